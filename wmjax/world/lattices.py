"""Generated worlds on a square lattice: a grid city and a maze."""

import math

import numpy as np
from jaxtyping import Int
from scipy import sparse
from scipy.sparse import csgraph

from wmjax.draws import generator_for
from wmjax.errors import require_between
from wmjax.world.graph import MAX_GENERATED, World, label_streets, on_equator

_BLOCK_METRES = 100.0


def grid_city(size: int = 400, seed: int = 0, *, one_way: float = 0.5) -> World:
    """About `size` intersections. Each road is one-way from end to end with chance `one_way`, but for the outer four.

    Those keep every intersection within reach of every other.
    """
    require_between("one_way", one_way, 0, 1)
    nodes, rng, streets = _lattice(size), generator_for(seed, "grid"), []
    for roads in (nodes, nodes.T):
        direction = np.where(rng.random(len(roads)) < one_way, rng.choice([-1, 1], len(roads)), 0)
        direction[[0, -1]] = 0
        streets += [_blocks(roads[direction >= 0]), _blocks(roads[direction <= 0, ::-1])]
    return _world(nodes, np.concatenate(streets))


def maze(size: int = 400, seed: int = 0, *, shortcuts: float = 0.0) -> World:
    """About `size` intersections, with one route between any two until a share `shortcuts` of the walls is opened."""
    require_between("shortcuts", shortcuts, 0, 1)
    nodes, rng = _lattice(size), generator_for(seed, "maze")
    walls = np.concatenate([_blocks(nodes), _blocks(nodes.T)])
    weights = sparse.csr_array((1.0 + rng.permutation(len(walls)), tuple(walls.T)), shape=(nodes.size,) * 2)
    tree = np.transpose(csgraph.minimum_spanning_tree(weights).nonzero())
    passages = np.concatenate([tree, walls[rng.random(len(walls)) < shortcuts]])
    return _world(nodes, np.concatenate([passages, passages[:, ::-1]]))


def _lattice(size: int) -> Int[np.ndarray, "rows columns"]:
    require_between("the size", size, 4, MAX_GENERATED)
    rows = math.isqrt(size)
    return np.arange(rows * round(size / rows)).reshape(rows, -1)


def _blocks(roads: Int[np.ndarray, "roads corners"]) -> Int[np.ndarray, "streets 2"]:
    return np.stack([roads[:, :-1], roads[:, 1:]], axis=-1).reshape(-1, 2)


def _world(nodes: Int[np.ndarray, "rows columns"], streets: Int[np.ndarray, "streets 2"]) -> World:
    """An id names its row from the south and its column from the west, as in r03c12."""
    row, column = np.divmod(nodes.ravel(), nodes.shape[1])
    digits = len(str(max(nodes.shape) - 1))
    ids = [f"r{north:0{digits}}c{east:0{digits}}" for north, east in zip(row.tolist(), column.tolist(), strict=True)]
    metres = _BLOCK_METRES * np.stack([column, row], axis=1)
    offset = metres[streets[:, 1]] - metres[streets[:, 0]]
    return World.build(ids, np.round(on_equator(metres), 7), label_streets(nodes.size, streets, offset))
