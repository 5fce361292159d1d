"""The street graph as arrays: distances, districts, generated cities and map files."""

from wmjax.world.distances import GoalDistances, goal_distances, median_distance
from wmjax.world.district import district
from wmjax.world.folder import load_world, save_world
from wmjax.world.graph import MOVES, NO_STREET, World
from wmjax.world.island import island
from wmjax.world.sources import read_map

__all__ = [
    "MOVES",
    "NO_STREET",
    "GoalDistances",
    "World",
    "district",
    "goal_distances",
    "island",
    "load_world",
    "median_distance",
    "read_map",
    "save_world",
]
