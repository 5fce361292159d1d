"""The random-walk dataset, generated on the device and split by (origin, goal) pair."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from wmjax.draws import Seed, key_for
from wmjax.pytree import namespace_of
from wmjax.rides.batch import Rides
from wmjax.world import World, median_distance

SHORTEST_WALK = 2
PAPER_LONGEST_WALK = 99
_PAPER_MEDIAN_DISTANCE = 42
FEWEST_HELD_OUT_PAIRS, _ENOUGH_HELD_OUT_PAIRS = 10, 100
_STRIDE = 27  # through the hash's hundred values; with 1, a tiny world would hold out every pair of one goal
_CANDIDATES = 2**15


def default_longest_walk(world: World) -> int:
    """As long, against the distance between a typical pair, as the paper's walks are on Manhattan."""
    scaled = PAPER_LONGEST_WALK * median_distance(world) / _PAPER_MEDIAN_DISTANCE
    return int(np.clip(round(scaled), 8, PAPER_LONGEST_WALK))


def in_proportion(moves_in_paper: ArrayLike | Sequence[int], longest_walk: int) -> Int[np.ndarray, "*n"]:
    """Lengths or distances of the paper's, for a model whose longest training ride is another."""
    return np.round(np.asarray(moves_in_paper) * longest_walk / PAPER_LONGEST_WALK).astype(int)


def is_hardly_in_reach(distance: Any, moves_left: Any) -> Any:
    """Of a goal that is not yet reached: it leaves at most one move to spare within the longest walk."""
    return (distance > 0) & (distance >= moves_left - 1)


def default_held_out_percent(world: World) -> int:
    """1 from a hundred intersections on. A smaller world holds out about a hundred pairs, but at most a third.

    Where those are too few to measure on, nothing is gained, and it is 1 again.
    """
    n = world.n_nodes
    for percent in range(min(math.ceil(100 * _ENOUGH_HELD_OUT_PAIRS / n**2), 33), 1, -1):
        if 3 * (n_held := is_held_out(np.c_[:n], np.r_[:n], percent).sum()) <= n**2:
            return percent if n_held >= FEWEST_HELD_OUT_PAIRS else 1
    return 1


def is_held_out(origin: Int[ArrayLike, "*n"], goal: Int[ArrayLike, "*n"], percent: int = 1) -> Bool[Array, "*n"]:
    """A larger `percent` only adds pairs. Stored models rely on this hash: it must never change."""
    xp = namespace_of(origin, goal)
    first, second = (xp.asarray(each).astype(np.uint32) for each in (origin, goal))
    mixed = xp.add(xp.multiply(first, np.uint32(0x9E3779B1)), second + 1)  # NumPy's operators warn of a lone overflow
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        mixed = xp.multiply(mixed ^ (mixed >> 16), np.uint32(multiplier))
    return ((mixed ^ (mixed >> 16)) % 100).astype(np.int32) * _STRIDE % 100 < percent


def draw_walks(
    world: World, key: PRNGKeyArray, n_moves: Int[Array, "rides"], longest: int
) -> tuple[Rides, Bool[Array, "rides"]]:
    """Walks of the given lengths, and which of them avoided getting stuck in a dead end."""
    origin_key, move_key = jax.random.split(key)
    origin = jax.random.randint(origin_key, n_moves.shape, 0, world.n_nodes)
    next_node, n_exits = jnp.asarray(world.next_node), jnp.sum(world.legal, axis=1)
    exits = jnp.argsort(~jnp.asarray(world.legal), axis=1)  # legal moves first

    def advance(carry: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (node, sound), (depth, uniform) = carry, inputs
        wanted, possible = depth < n_moves, n_exits[node] > 0
        move = exits[node, (uniform * n_exits[node]).astype(jnp.int32)]
        node = jnp.where(wanted & possible, next_node[node, move], node)
        return (node, sound & (possible | ~wanted)), jnp.where(wanted, move, world.end)

    inputs = jnp.arange(longest + 1), jax.random.uniform(move_key, (longest + 1, len(n_moves)))
    (goal, sound), actions = jax.lax.scan(advance, (origin, n_moves > 0), inputs)
    tokens = jnp.column_stack([origin + world.first_node, goal + world.first_node, actions.T])
    return Rides(tokens, n_moves + 3, jnp.arange(len(n_moves)), world.moves), sound


@functools.partial(jax.jit, static_argnames="longest")
def draw_block_of_walks(
    world: World, seed: Seed, block: int, held_out: bool, longest: int, percent: int
) -> tuple[Rides, Array]:
    """Walks of 2 to `longest` moves, and which of them are sound and in the split."""
    length_key, walk_key = jax.random.split(key_for(seed, "walks", held_out, block))
    n_moves = jax.random.randint(length_key, (_CANDIDATES,), SHORTEST_WALK, longest + 1)
    rides, sound = draw_walks(world, walk_key, n_moves, longest)
    return rides, sound & (is_held_out(rides.origin, rides.goal, percent) == held_out)
