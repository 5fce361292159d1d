"""Directed shortest paths, counted in moves."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int
from scipy.sparse import csgraph

from wmjax.errors import InputError
from wmjax.pytree import Pytree, is_traced, namespace_of
from wmjax.world.graph import NO_STREET, World

UNREACHABLE = np.iinfo(np.int16).max
_GOALS_AT_ONCE = 256
_MAX_ENTRIES = 2**31
_ROWS_CHECKED = 16


def distances_to(world: World, goals: Int[np.ndarray, "goals"]) -> Int[np.ndarray, "goals nodes"]:
    """Moves from every intersection to each goal, or `UNREACHABLE`."""
    if len(goals) * world.n_nodes > _MAX_ENTRIES:
        raise InputError(f"distances to {len(goals):,} goals would take over 4 GiB; ask for fewer goals")
    backwards = world.adjacency().T.tocsr()
    table = np.empty((len(goals), world.n_nodes), np.int16)
    for start in range(0, len(goals), _GOALS_AT_ONCE):  # SciPy answers in float64
        part = slice(start, start + _GOALS_AT_ONCE)
        table[part] = np.minimum(csgraph.dijkstra(backwards, indices=goals[part], unweighted=True), UNREACHABLE)
    return table


class GoalDistances(Pytree):
    """Distances to some goals. Other goals are refused; in compiled code, which cannot raise, they are unreachable."""

    table: Int[np.ndarray, "goals+1 nodes"]
    row_of_goal: Int[np.ndarray, "nodes"]

    def __call__(self, node: Int[ArrayLike, "*n"], goal: Int[ArrayLike, "*n"]) -> Int[Array | np.ndarray, "*n"]:
        self._require_goals(goal)
        xp = namespace_of(self.table, node, goal)
        return xp.asarray(self.table)[xp.asarray(self.row_of_goal)[goal], node].astype(np.int32)

    def has(self, goal: Int[Array, "*n"]) -> Bool[Array, "*n"]:
        return jnp.asarray(self.row_of_goal)[goal] < len(self.table) - 1

    def require_for(self, world: World, goals: Int[ArrayLike, "n"]) -> None:
        """On this map, each of some rows must fall by one move along the best street from every intersection."""
        fits = self.table.shape[1] == world.n_nodes
        if fits and not is_traced((self, world)):
            rows, ahead = np.asarray(self.table[:-1][:_ROWS_CHECKED], np.int32), np.asarray(world.next_node)
            by_best_street = np.where(ahead == NO_STREET, UNREACHABLE, rows[:, ahead]).min(axis=2) + 1
            fits = ((rows == 0) | (rows == by_best_street.clip(max=UNREACHABLE))).all()
        if not fits:
            raise InputError("the distances were measured on another map")
        self._require_goals(goals)

    def _require_goals(self, goals: Int[ArrayLike, "*n"]) -> None:
        if not is_traced((self, goals)):
            for goal in np.extract(np.take(self.row_of_goal, np.asarray(goals)) == len(self.table) - 1, goals)[:1]:
                raise InputError(f"there are no distances to intersection {goal}; give every goal to goal_distances")


def goal_distances(world: World, goals: Int[ArrayLike, "n"]) -> GoalDistances:
    """A table of the fewest moves to these goals. Call it as `distances(node, goal)`, in an edit too.

    Another goal is refused. Compiled code cannot raise an error, so there it reads as unreachable: 32,767.

    >>> int(wm.goal_distances(taxi.world, [7])(7, 7))
    0
    """
    distinct = np.unique(np.asarray(goals))
    row_of_goal = np.full(world.n_nodes, len(distinct), np.int32)
    row_of_goal[distinct] = np.arange(len(distinct))
    table = np.pad(distances_to(world, distinct), ((0, 1), (0, 0)), constant_values=UNREACHABLE)
    return GoalDistances(table, row_of_goal)


def median_distance(world: World) -> float:
    """Over connected pairs, estimated from evenly spread goals."""
    goals = np.unique(np.linspace(0, world.n_nodes - 1, _GOALS_AT_ONCE).astype(int))
    table = distances_to(world, goals)
    connected = table[(table > 0) & (table < UNREACHABLE)]
    if not connected.size:
        raise InputError("the world has no street that joins two intersections")
    return float(np.median(connected))
