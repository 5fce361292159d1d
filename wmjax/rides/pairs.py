"""Origins and goals that are far apart, as in the stress test."""

import numpy as np
from jaxtyping import Bool, Int

from wmjax.draws import generator_for
from wmjax.errors import InputError, require_between
from wmjax.rides.batch import Rides
from wmjax.rides.walks import MAX_WALKS, PAPER_LONGEST_WALK
from wmjax.world import World
from wmjax.world.distances import UNREACHABLE, distances_to

# Quantile to moves, measured on the 6,400 random-walk stress pairs that Vafa et al. released.
_STRESS_DISTANCES = {
    0: 1,
    0.01: 5,
    0.05: 11,
    0.1: 15,
    0.25: 23,
    0.5: 32,
    0.75: 41,
    0.9: 49,
    0.95: 54,
    0.99: 62,
    1: 76,
}
_MAX_TABLE_ENTRIES = 2**24


def pairs_at(
    world: World, wanted: Int[np.ndarray, "rides"], rng: np.random.Generator, ends: Bool[np.ndarray, "nodes"]
) -> tuple[Rides, Int[np.ndarray, "rides"]]:
    """For each wanted distance, a uniform pair that far apart (or as far as there is), and its distance."""
    goals = rng.permutation(np.flatnonzero(ends))[: max(16, _MAX_TABLE_ENTRIES // world.n_nodes)]
    table = np.where(ends, distances_to(world, goals), UNREACHABLE).ravel()
    by_distance = np.argsort(table, kind="stable")
    distances, first, count = np.unique(table[by_distance], return_index=True, return_counts=True)
    usable = np.flatnonzero((distances > 0) & (distances < UNREACHABLE))
    if not usable.size:
        raise InputError("no intersection of this world can reach another")
    level = np.searchsorted(distances, wanted).clip(usable[0], usable[-1])
    goal, origin = np.divmod(by_distance[first[level] + rng.integers(count[level])], world.n_nodes)
    return Rides.between(origin, goals[goal]), distances[level].astype(int)


def stress_pairs(world: World, n: int, *, longest: int, seed: int, ends: Bool[np.ndarray, "nodes"]) -> Rides:
    """Pairs whose distances stand to `longest` as the released pairs' do to 99."""
    require_between("the number of rides", n, 1, MAX_WALKS)
    rng = generator_for(seed, "stress pairs")
    in_paper = np.interp(rng.random(n), list(_STRESS_DISTANCES), list(_STRESS_DISTANCES.values()))
    return pairs_at(world, np.round(in_paper * longest / PAPER_LONGEST_WALK), rng, ends)[0]
