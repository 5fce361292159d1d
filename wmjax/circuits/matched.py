"""Rides, each beside a counterfactual that differs in one thing."""

from typing import Literal, get_args

import numpy as np
from jaxtyping import Bool, Int

from wmjax.draws import Seed, generator_for
from wmjax.errors import InputError, Undefined, require_among
from wmjax.model import Taxi
from wmjax.rides import Rides, follow
from wmjax.rides.pairs import walks_into
from wmjax.world import NO_STREET

Change = Literal["origin", "goal", "route"]
Drawn = tuple[Int[np.ndarray, "rides tokens"], Bool[np.ndarray, "rides"]]  # the tokens, and which rides have any

_MOST_ORIGINS, _ENTRIES_AT_ONCE, _ROUTE_TRIES = 8192, 2**22, 32


def counterfactuals(taxi: Taxi, rides: Rides, change: Change, *, seed: Seed = 0) -> tuple[Rides, Rides]:
    """The rides that have a counterfactual, without their `end`; and those counterfactuals, row by row.

    Each is legal, as long as its ride, and has its `index`, so the two draw alike when driven on.

    - "origin": the same goal and moves from another origin, which lead to another intersection.
    - "goal": the same origin and moves, with another goal.
    - "route": the same goal, and other moves that lead to the same intersection.
    """
    require_among("change", change, get_args(Change))
    taxi.require_readable(rides)
    rides = rides.cut(rides.n_moves)
    state = follow(taxi.world, rides)
    for row in np.flatnonzero(state.live.sum(axis=1) < rides.length)[:1]:
        raise InputError(f"ride {row + 1}: it leaves the graph, so it has no true state to match; cut it before that")
    draw = {"origin": _other_origins, "goal": _other_goals, "route": _other_routes}[change]
    tokens, found = draw(taxi, rides, np.asarray(state.node[:, -1]), generator_for(seed, f"another {change}"))
    if not found.any():
        raise Undefined(f"none of these rides has another {change} that fits; try other lengths, with rides.cut(k)")
    return rides[found], rides.replace(tokens=tokens.astype(np.int32))[found]


def _other_goals(taxi: Taxi, rides: Rides, here: Int[np.ndarray, "rides"], rng: np.random.Generator) -> Drawn:
    words, tokens = np.flatnonzero(taxi.has_word), np.array(rides.tokens)
    place = np.searchsorted(words, rides.goal) + rng.integers(1, max(2, len(words)), len(rides))
    tokens[:, 1] = rides.first_node + words[place % len(words)]
    return tokens, tokens[:, 1] != rides.tokens[:, 1]


def _other_origins(taxi: Taxi, rides: Rides, here: Int[np.ndarray, "rides"], rng: np.random.Generator) -> Drawn:
    origins, tokens = rng.permutation(np.flatnonzero(taxi.has_word))[:_MOST_ORIGINS], np.array(rides.tokens)
    ahead, found = np.asarray(taxi.world.next_node), np.zeros(len(rides), bool)
    for rows in np.array_split(np.arange(len(rides)), -(-len(rides) * len(origins) // _ENTRIES_AT_ONCE)):
        node = np.tile(origins, (len(rows), 1))
        for move in tokens[rows, 2:].T[..., None]:
            node = np.where((move < rides.end) & (node != NO_STREET), ahead[node, move.clip(max=rides.end - 1)], node)
        fits = (node != NO_STREET) & (node != here[rows, None])
        tokens[rows, 0] = rides.first_node + origins[(fits * rng.random(fits.shape)).argmax(axis=1)]
        found[rows] = fits.any(axis=1)
    return tokens, found


def _other_routes(taxi: Taxi, rides: Rides, here: Int[np.ndarray, "rides"], rng: np.random.Generator) -> Drawn:
    tokens, found = np.array(rides.tokens), np.zeros(len(rides), bool)
    pairs = Rides.between(here, rides.goal, world=taxi.world)
    for _ in range(_ROUTE_TRIES):
        drawn, sound = walks_into(taxi.world, pairs, np.asarray(rides.n_moves), rng)
        new = ~found & sound & taxi.has_word[drawn.origin] & (drawn.tokens[:, 2:] != rides.tokens[:, 2:]).any(axis=1)
        tokens[new], found = drawn.tokens[new], found | new
    return tokens, found
