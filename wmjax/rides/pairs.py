"""Prompts for the behavioural tests: far pairs, and routes that end at a given intersection."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from wmjax.draws import Seed, generator_for
from wmjax.errors import InputError, require_between
from wmjax.rides.batch import MAX_SAMPLED, Rides
from wmjax.rides.walks import in_proportion
from wmjax.world import World
from wmjax.world.distances import UNREACHABLE, distances_to

# Quantile to moves, measured on the 6,400 random-walk stress pairs that Vafa et al. released.
_STRESS_DISTANCES = {0: 1, 0.01: 5, 0.05: 11, 0.1: 15, 0.25: 23, 0.5: 32, 0.75: 41, 0.9: 49, 0.95: 54, 0.99: 62, 1: 76}
_MAX_TABLE_ENTRIES = 2**24


def _candidates(
    world: World, rng: np.random.Generator, ends: Bool[np.ndarray, "nodes"]
) -> tuple[Int[np.ndarray, "pairs"], Callable[[np.ndarray], Rides]]:
    """The distances of many connected pairs, sorted, and the way from their ranks back to the pairs."""
    goals = rng.permutation(np.flatnonzero(ends))[: max(16, _MAX_TABLE_ENTRIES // world.n_nodes)]
    table = distances_to(world, goals)
    connected = np.flatnonzero(ends & (table > 0) & (table < UNREACHABLE))
    if not connected.size:
        raise InputError("no intersection of this world can reach another")
    entries = connected[np.argsort(table.flat[connected], kind="stable")]

    def pairs(rank: np.ndarray) -> Rides:
        goal, origin = np.divmod(entries[rank], world.n_nodes)
        return Rides.between(origin, goals[goal], world=world)

    return table.flat[entries].astype(int), pairs


def pairs_within(
    world: World, n: int, farthest: int, rng: np.random.Generator, ends: Bool[np.ndarray, "nodes"]
) -> tuple[Rides, Int[np.ndarray, "rides"]]:
    """Uniform pairs at most `farthest` moves apart, and their distances."""
    distances, pairs = _candidates(world, rng, ends)
    rank = rng.integers(max(1, int((distances <= farthest).sum())), size=n)
    return pairs(rank), distances[rank]


def stress_pairs(world: World, n: int, *, longest: int, seed: Seed, ends: Bool[np.ndarray, "nodes"]) -> Rides:
    """Pairs whose distances stand to `longest` as the released pairs' do to 99."""
    require_between("the number of rides", n, 1, MAX_SAMPLED)
    rng = generator_for(seed, "stress pairs")
    in_paper = np.interp(rng.random(n), list(_STRESS_DISTANCES), list(_STRESS_DISTANCES.values()))
    distances, pairs = _candidates(world, rng, ends)
    nearest_there_is = np.searchsorted(distances, in_proportion(in_paper, longest))
    wanted = distances[nearest_there_is.clip(max=len(distances) - 1)]
    return pairs(rng.integers(np.searchsorted(distances, wanted), np.searchsorted(distances, wanted, side="right")))


def walks_into(
    world: World, pairs: Rides, n_moves: Int[np.ndarray, "rides"], rng: np.random.Generator
) -> tuple[Rides, Bool[np.ndarray, "rides"]]:
    """Backward random walks: rides with each pair's goal whose last move reaches its origin.

    Also gives which of them found a street to come from at every step.
    """
    source, move, target = world.streets()
    by_target = np.argsort(target, kind="stable")
    first, n_entries = (
        np.searchsorted(target[by_target], np.arange(world.n_nodes)),
        np.bincount(target, minlength=world.n_nodes),
    )
    tokens = np.array(pairs.resized(2 + n_moves.max()).tokens)
    node, sound = np.array(pairs.origin), np.ones(len(pairs), bool)
    for steps_back in range(n_moves.max()):
        sound &= (steps_back >= n_moves) | (n_entries[node] > 0)
        going = np.flatnonzero(sound & (steps_back < n_moves))
        street = by_target[first[node[going]] + rng.integers(n_entries[node[going]])]
        tokens[going, 1 + n_moves[going] - steps_back], node[going] = move[street], source[street]
    tokens[:, 0] = world.first_node + node
    return Rides.of(tokens, 2 + n_moves, world=world), sound
