"""The street graph as arrays: distances, districts, generated worlds and map files."""

from wmjax.world.automata import automaton, lattice, permutations
from wmjax.world.distances import GoalDistances, goal_distances, median_distance
from wmjax.world.district import district, strongly_connected
from wmjax.world.folder import load_world, save_world
from wmjax.world.graph import NO_STREET, World
from wmjax.world.island import island
from wmjax.world.lattices import grid_city, maze
from wmjax.world.moves import MOVES
from wmjax.world.networks import from_networkx
from wmjax.world.osm import read_place
from wmjax.world.sources import read_map

__all__ = [
    "MOVES",
    "NO_STREET",
    "GoalDistances",
    "World",
    "automaton",
    "district",
    "from_networkx",
    "goal_distances",
    "grid_city",
    "island",
    "lattice",
    "load_world",
    "maze",
    "median_distance",
    "permutations",
    "read_map",
    "read_place",
    "save_world",
    "strongly_connected",
]
