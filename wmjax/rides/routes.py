"""The shortest-path datasets: by street length, or by one of 50 noisy weightings of it."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.sparse import csgraph

from wmjax.draws import Seed, generator_for
from wmjax.rides.batch import Rides
from wmjax.rides.walks import is_held_out
from wmjax.world import World

WEIGHTINGS = 50
_RIDES = 2**15
_MOST_TREES = 2048
_TREE_ENTRIES = 2**22
_SHORTEST_STREET = 1e-3  # metres; SciPy reads a weight of zero as no street


def street_weights(world: World, weighting: int | None) -> Float[np.ndarray, "nodes moves"]:
    """Straight-line metres; with a `weighting`, plus Gamma noise of that mean. Infinite where there is no street.

    The weightings define the dataset, so they take no seed. An automaton's moves are all of length 1.
    """
    length = np.ones(world.next_node.shape)
    if world.is_street_map:
        metres = world.metres
        length = np.linalg.norm(metres[np.asarray(world.next_node)] - metres[:, None], axis=2).clip(_SHORTEST_STREET)
    if weighting is not None:
        length += generator_for(weighting, "street noise").exponential(length)  # Gamma, of shape 1
    return np.where(world.legal, length, np.inf)


def _best_moves(
    world: World, weights: Float[np.ndarray, "nodes moves"], goals: Int[np.ndarray, "trees"]
) -> Int[np.ndarray, "trees nodes"]:
    """The first move of the lightest route to each goal: `end` at the goal, and where there is no route."""
    ahead = np.asarray(world.next_node)
    parallel = ahead[:, :, None] == ahead[:, None, :]
    lightest = np.where(parallel, weights[:, None, :], np.inf).argmin(axis=2) == np.arange(world.end)
    source, move = np.nonzero(lightest & np.asarray(world.legal))  # a sparse matrix would add parallel streets up
    backwards = sparse.csr_array((weights[source, move], (ahead[source, move], source)), shape=(world.n_nodes,) * 2)
    _, following = csgraph.dijkstra(backwards, indices=goals, return_predecessors=True)
    best = np.full(following.shape, world.end, np.int8)
    for each in range(world.end):
        best[(following == ahead[:, each]) & lightest[:, each]] = each
    return best


def draw_routes(
    world: World, seed: Seed, block: int, held_out: bool, longest: int, percent: int, *, noisy: bool
) -> tuple[Rides, Bool[np.ndarray, "rides"]]:
    """Routes between uniform pairs of one split, and which of them arrive within `longest` moves.

    One search from a goal serves many origins, so a block's rides share a limited number of goals.
    """
    rng = generator_for(seed, f"routes {held_out} {block}")
    n_trees = int(np.clip(_TREE_ENTRIES // world.n_nodes, WEIGHTINGS, _MOST_TREES))
    goals = rng.integers(world.n_nodes, size=n_trees)
    parts = enumerate(np.array_split(goals, WEIGHTINGS)) if noisy else [(None, goals)]
    best = np.concatenate([_best_moves(world, street_weights(world, weighting), part) for weighting, part in parts])

    in_split = np.asarray(is_held_out(np.arange(world.n_nodes), goals[:, None], percent)) == held_out
    usable = np.flatnonzero(in_split & (best != world.end))
    tree, origin = np.divmod(rng.choice(usable, _RIDES if len(usable) else 0), world.n_nodes)
    tokens = np.empty((len(tree), longest + 3), np.int32)
    tokens[:, 0], tokens[:, 1] = world.first_node + origin, world.first_node + goals[tree]
    node, ahead = origin, np.column_stack([world.next_node, np.arange(world.n_nodes)])  # `end` stays put
    for depth in range(longest + 1):
        tokens[:, 2 + depth] = best[tree, node]
        node = ahead[node, tokens[:, 2 + depth]]
    return Rides.of(tokens, (tokens < world.end).sum(axis=1) + 3, world=world), tokens[:, -1] == world.end
