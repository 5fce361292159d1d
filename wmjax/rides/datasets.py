"""The paper's three datasets. Each is an endless series of blocks, so nothing is stored."""

import functools
from collections.abc import Callable
from typing import Literal, get_args

import jax
import numpy as np
from jaxtyping import Array, Bool

from wmjax.draws import Seed, require_seed
from wmjax.errors import Undefined, require_among, require_between
from wmjax.rides.batch import MAX_SAMPLED, Rides
from wmjax.rides.routes import draw_routes
from wmjax.rides.walks import draw_block_of_walks
from wmjax.settings import DATASETS, Dataset
from wmjax.world import World

Split = Literal["train", "held_out"]

_DRAWS: dict[Dataset, Callable[[World, Seed, int, bool, int, int], tuple[Rides, Array | np.ndarray]]] = {
    "random-walks": draw_block_of_walks,
    "shortest-paths": functools.partial(draw_routes, noisy=False),
    "noisy-shortest-paths": functools.partial(draw_routes, noisy=True),
}
_MOST_EMPTY_BLOCKS = 8


def draw_block(world: World, data: Dataset, longest: int, percent: int, split: Split, seed: Seed, block: int) -> Rides:
    rides, usable = jax.device_get(_DRAWS[data](world, seed, block, split == "held_out", longest, percent))
    return rides[usable]


def sample_rides(
    world: World,
    n: int,
    *,
    longest: int,
    data: Dataset = "random-walks",
    split: Split = "train",
    held_out_percent: int = 1,
    seed: Seed = 0,
    ends: Bool[np.ndarray, "nodes"] | None = None,
) -> Rides:
    """`n` rides of at most `longest` moves that end at their goal. A larger `n` only adds rides.

    `ends` limits which intersections may be an origin or a goal.
    """
    require_between("the number of rides", n, 1, MAX_SAMPLED)
    require_seed(seed)
    require_among("the dataset", data, DATASETS)
    require_among("the split", split, get_args(Split))
    parts: list[Rides] = []
    found = 0
    while found < n:
        if len(parts) == _MOST_EMPTY_BLOCKS and not found:
            raise Undefined(f"this world is too small or too broken up to have {split} rides")
        rides = draw_block(world, data, longest, held_out_percent, split, seed, len(parts))
        parts.append(rides if ends is None else rides[ends[rides.origin] & ends[rides.goal]])
        found += len(parts[-1])
    rides = Rides.joined(parts)[:n]
    return rides.renumbered()
