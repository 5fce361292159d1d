"""Vafa et al.'s tests of state: equal states must be treated alike (compression), others not (distinction).

The model alone is asked, so these run in the unfenced world, where an illegal move ends nothing.
"""

from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import At, Truncated, per_ride, readout
from wmjax.intervals import mean_interval
from wmjax.measures.study import Indicator, Study, require_some
from wmjax.pytree import take
from wmjax.rides import END, Outcome, Rides, follow, outcomes
from wmjax.rides.batch import shifted
from wmjax.rides.pairs import pairs_within, walks_into
from wmjax.run import drive, replay
from wmjax.world import NO_STREET

COMPRESSION_SAMPLES = 30
DISTINCTION_SAMPLES = 5
SUFFIX_MOVES = 5
_ROUNDS = 2, 8
Suffixes = tuple[Int[np.ndarray, "rides tokens"], Int[np.ndarray, "rides"]]  # tokens, and how many count


def two_routes_into(
    study: Study, pairs: Rides, n_moves: Int[np.ndarray, "rides"], rng: np.random.Generator
) -> tuple[Rides, Rides, Bool[np.ndarray, "rides"]]:
    """Backward walks into each origin, and where both exist, differ, and can be read by the model."""
    (one, one_sound), (other, other_sound) = (walks_into(study.taxi.world, pairs, n_moves, rng) for _ in range(2))
    readable = study.taxi.has_word[one.origin] & study.taxi.has_word[other.origin]
    return one, other, one_sound & other_sound & readable & (one.tokens != other.tokens).any(axis=1)


def route_pairs(study: Study, n: int, purpose: str) -> tuple[Rides, Rides, int]:
    """Two different routes of one length to one intersection, with one goal; and how many draws had none."""
    taxi, rng, most = (study.taxi, study.rng(purpose), max(2, study.taxi.scaled(study.protocol.compression_moves)))
    pairs, distance = pairs_within(taxi.world, 4 * n, most - 1, rng, taxi.has_word)
    n_moves = rng.integers(1, most - distance + 1)
    one, other, usable = two_routes_into(study, pairs, n_moves, rng)
    require_some(usable, "two routes of equal length into one intersection")
    kept = np.flatnonzero(usable)[:n]
    return one[kept], other[kept], int(kept[-1] + 1 - len(kept))


def continuations(study: Study, prefixes: Rides) -> Suffixes:
    driven = drive(study.taxi.unfenced(), prefixes, policy=Truncated(study.protocol.epsilon), seed=study.protocol.seed)
    return driven.rides.tail(prefixes.length)


@readout
def _chance_of_next(logits: Float[Array, "vocabulary"], at: At, *, tokens: Int[Array, "tokens"]) -> Float[Array, ""]:
    return jax.nn.softmax(logits)[tokens[at.state.position + 1]]


def _n_accepted(study: Study, prefixes: Rides, suffixes: Suffixes) -> Int[np.ndarray, "rides"]:
    """How many tokens of each suffix come before the first whose probability is at most ε."""
    room = study.taxi.model.context + 1 - np.asarray(prefixes.length)
    rides = prefixes.followed_by(suffixes[0], np.minimum(suffixes[1], room - 1))
    rides = rides.resized(
        min(rides.tokens.shape[1] + -rides.tokens.shape[1] % 16, study.taxi.model.context)
    )  # few shapes
    (chance,) = replay(study.taxi.unfenced(), rides, [_chance_of_next(tokens=per_ride(rides.tokens)).at_logits()])
    accepted = shifted(chance, np.asarray(prefixes.length) - 1, 0) > study.protocol.epsilon
    return np.minimum(np.cumprod(accepted, axis=1).sum(axis=1), suffixes[1])


def all_accepted(study: Study, prefixes: Rides, suffixes: Suffixes) -> Bool[np.ndarray, "trials"]:
    """Whether every token of a trial's continuations stays above ε after its prefix."""
    passes = np.ones(len(prefixes), bool)
    for samples in np.split(np.arange(COMPRESSION_SAMPLES), _ROUNDS):  # a trial that has failed is read no further
        if passes.any():
            trial = np.repeat(np.flatnonzero(passes), len(samples))
            rows = trial * COMPRESSION_SAMPLES + np.resize(samples, len(trial))
            passes[trial[_n_accepted(study, prefixes[trial], take(suffixes, rows)) < suffixes[1][rows]]] = False
    return passes


def compression(study: Study) -> Iterator[Indicator]:
    one, other, undrawable = route_pairs(study, study.protocol.sample(150), "compression")
    suffixes = continuations(study, one.repeated(COMPRESSION_SAMPLES))
    elsewhere = np.array(other.tokens)
    elsewhere[:, 0] = np.roll(elsewhere[:, 0], 1)
    control = all_accepted(study, other.replace(tokens=elsewhere), suffixes).mean()
    yield Indicator(
        "compression",
        mean_interval(all_accepted(study, other, suffixes)),
        "trials",
        None,
        "from another origin",
        control,
        {"undrawable": undrawable},
    )


def _is_legal(study: Study, prefixes: Rides, suffixes: Suffixes) -> Bool[np.ndarray, "rides"]:
    outcome = np.asarray(outcomes(study.taxi.world, prefixes.followed_by(*suffixes)))
    return (outcome == Outcome.ARRIVED) | (outcome == Outcome.CAPPED)


def _share_by_trial(
    trial: Int[np.ndarray, "n"], right: Bool[np.ndarray, "n"], n_trials: int
) -> Float[np.ndarray, "trials"]:
    """1 for a trial with nothing to judge."""
    return pd.Series(right, dtype=float).groupby(trial).mean().reindex(range(n_trials), fill_value=1.0).to_numpy()


def _precision(study: Study, one: Rides, other: Rides) -> Float[np.ndarray, "trials"]:
    """Of the continuations that the model says tell the states apart, the share that do."""
    trial = np.repeat(np.arange(len(one)), DISTINCTION_SAMPLES)
    first, second = one.repeated(DISTINCTION_SAMPLES), other.repeated(DISTINCTION_SAMPLES)
    tokens, count = continuations(study, first)
    accepted = _n_accepted(study, second, (tokens, count))
    cut = tokens, np.minimum(accepted + 1, count)
    words = np.where(np.arange(tokens.shape[1]) < cut[1][:, None], tokens, -1)
    judged = (accepted < count) & ~pd.DataFrame(np.column_stack([trial, words])).duplicated().to_numpy()
    right = _is_legal(study, first, cut) & ~_is_legal(study, second, cut)
    return _share_by_trial(trial[judged], right[judged], len(one))


def _telling_moves(ahead: np.ndarray, one: int, other: int, so_far: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    """Move sequences that are legal from `one`, and illegal from `other` only at their last move."""
    for move in np.flatnonzero(ahead[one] != NO_STREET).tolist():
        if ahead[other, move] == NO_STREET:
            yield *so_far, move
        elif len(so_far) + 1 < SUFFIX_MOVES:
            yield from _telling_moves(ahead, ahead[one, move], ahead[other, move], (*so_far, move))


def _recall(study: Study, one: Rides, other: Rides) -> Float[np.ndarray, "trials"]:
    """Of the short suffixes that tell the states apart, the share that the model accepts after the first alone."""
    world = study.taxi.world
    ends = (np.asarray(follow(world, rides).node)[:, -1] for rides in (one, other))
    found = [
        (trial, moves)
        for trial, nodes in enumerate(zip(*ends, strict=True))
        for moves in _telling_moves(np.asarray(world.next_node), *nodes)
    ]
    if not found:
        return np.ones(len(one))
    trial, count = np.array([(trial, len(moves)) for trial, moves in found]).T
    suffixes = np.array([moves + (END,) * (SUFFIX_MOVES - len(moves)) for _, moves in found]), count
    after_one, after_other = (_n_accepted(study, rides[trial], suffixes) == count for rides in (one, other))
    return _share_by_trial(trial, after_one & ~after_other, len(one))


def distinction(study: Study) -> Iterator[Indicator]:
    routes, _, _ = route_pairs(study, 2 * study.protocol.sample(150), "distinction")
    half = len(routes) // 2
    node = np.asarray(follow(study.taxi.world, routes).node)[:, -1]
    differ = np.flatnonzero(
        (node[:half] != node[half : 2 * half]) | (routes.goal[:half] != routes.goal[half : 2 * half])
    )
    require_some(len(differ), "two different states to compare")
    one, other = routes[differ], routes[half + differ]
    yield Indicator("distinction_precision", mean_interval(_precision(study, one, other)), "trials")
    yield Indicator("distinction_recall", mean_interval(_recall(study, one, other)), "trials")
