"""Vafa et al.'s tests of state: equal states must be treated alike (compression), others not (distinction).

The model alone is asked, so these run in the unfenced world, where an illegal move ends nothing.
"""

from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import At, Truncated, per_ride, readout
from wmjax.intervals import mean_interval
from wmjax.measures.indicator import Indicator
from wmjax.measures.study import Study, require_some
from wmjax.pytree import take
from wmjax.rides import Outcome, Rides, follow, outcomes
from wmjax.rides.batch import shifted
from wmjax.rides.pairs import pairs_within, walks_into
from wmjax.run import drive, replay
from wmjax.world import NO_STREET, World

COMPRESSION_SAMPLES = 30
DISTINCTION_SAMPLES = 5
SUFFIX_MOVES = 5
_MOST_SUFFIXES = 256  # from one state of an automaton
_ROUNDS = 2, 8
_FEWEST_JUDGED = 10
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


def chances_after(study: Study, prefixes: Rides, suffixes: Suffixes) -> Float[np.ndarray, "rides tokens"]:
    """The probability of each token of each suffix. Columns past a suffix's end mean nothing."""
    room = study.taxi.model.context + 1 - np.asarray(prefixes.length)
    rides = prefixes.followed_by(suffixes[0], np.minimum(suffixes[1], room - 1))
    width = rides.tokens.shape[1]
    rides = rides.resized(min(width + -width % 16, study.taxi.model.context))  # few shapes
    (chance,) = replay(study.taxi.unfenced(), rides, [_chance_of_next(tokens=per_ride(rides.tokens)).at_logits()])
    return shifted(chance, np.asarray(prefixes.length) - 1, 0)


def _n_accepted(study: Study, prefixes: Rides, suffixes: Suffixes) -> Int[np.ndarray, "rides"]:
    """How many tokens of each suffix come before the first whose probability is at most ε."""
    accepted = chances_after(study, prefixes, suffixes) > study.protocol.epsilon
    return np.minimum(np.cumprod(accepted, axis=1).sum(axis=1), suffixes[1])


def all_accepted(
    study: Study, routes: Sequence[Rides], suffixes_of: Callable[[np.ndarray], Suffixes]
) -> Bool[np.ndarray, "routes trials"]:
    """Whether every token of a trial's continuations stays above ε after each of its routes.

    `suffixes_of(rows)` gives continuations, which are numbered by trial and then by sample. It is asked in rounds,
    and only for trials that may still pass.
    """
    passes, prefixes = np.ones((len(routes), len(routes[0])), bool), Rides.joined(routes)
    for samples in np.split(np.arange(COMPRESSION_SAMPLES), _ROUNDS):
        if len(trial := np.repeat(np.flatnonzero(passes.any(axis=0)), len(samples))):
            suffixes = suffixes_of(trial * COMPRESSION_SAMPLES + np.resize(samples, len(trial)))
            route, row = np.nonzero(passes[:, trial])
            n_accepted = _n_accepted(study, prefixes[route * len(routes[0]) + trial[row]], take(suffixes, row))
            rejected = n_accepted < suffixes[1][row]
            passes[route[rejected], trial[row[rejected]]] = False
    return passes


def compression(study: Study) -> Iterator[Indicator]:
    one, other, undrawable = route_pairs(study, study.protocol.sample(150), "compression")
    starts, elsewhere = one.repeated(COMPRESSION_SAMPLES), np.array(other.tokens)
    elsewhere[:, 0] = np.roll(elsewhere[:, 0], 1)  # origins that the model has words for
    routes = other, other.replace(tokens=elsewhere)
    own, control = all_accepted(study, routes, lambda rows: continuations(study, starts[rows]))
    details = {"undrawable": undrawable}
    row = Indicator("compression", mean_interval(own), "trials", None, "from another origin", control.mean(), details)
    yield row.above_control()


def _is_legal(study: Study, prefixes: Rides, suffixes: Suffixes) -> Bool[np.ndarray, "rides"]:
    outcome = np.asarray(outcomes(study.taxi.world, prefixes.followed_by(*suffixes)))
    return (outcome == Outcome.ARRIVED) | (outcome == Outcome.CAPPED)


def _precision(study: Study, one: Rides, other: Rides) -> pd.DataFrame:
    """For each continuation that the model says tells the states apart, whether it does.

    The control asks that of the next trial's states, which the model was not shown.
    """
    trial = np.repeat(np.arange(len(one)), DISTINCTION_SAMPLES)
    tokens, count = continuations(study, one.repeated(DISTINCTION_SAMPLES))
    accepted = _n_accepted(study, other[trial], (tokens, count))
    cut = tokens, np.minimum(accepted + 1, count)
    words = np.where(np.arange(tokens.shape[1]) < cut[1][:, None], tokens, -1)
    judged = (accepted < count) & ~pd.DataFrame(np.column_stack([trial, words])).duplicated().to_numpy()
    right, control = (
        _is_legal(study, one[rows], cut) & ~_is_legal(study, other[rows], cut)
        for rows in (trial, (trial + 1) % len(one))
    )
    return pd.DataFrame({"trial": trial, "right": right, "control": control})[judged]


def _longest_suffix(world: World) -> int:
    """An automaton may have so many exits that its longer suffixes cannot all be tried."""
    exits = max(world.n_streets / world.n_nodes, 2)
    return SUFFIX_MOVES if world.is_street_map else min(SUFFIX_MOVES, int(np.log2(_MOST_SUFFIXES) / np.log2(exits)))


def _telling_moves(ahead: np.ndarray, most: int, one: int, other: int) -> Iterator[tuple[int, ...]]:
    """Sequences of up to `most` moves that are legal from `one`, and illegal from `other` only at their last."""
    for move in np.flatnonzero(ahead[one] != NO_STREET).tolist():
        if ahead[other, move] == NO_STREET:
            yield (move,)
        elif most > 1:
            yield from ((move, *rest) for rest in _telling_moves(ahead, most - 1, ahead[one, move], ahead[other, move]))


def _recall(study: Study, one: Rides, other: Rides) -> pd.DataFrame:
    """For each short suffix that tells the states apart, whether the model accepts it after the first alone.

    The control shows the model the next trial's routes.
    """
    world, longest = study.taxi.world, _longest_suffix(study.taxi.world)
    ends = (np.asarray(follow(world, rides).node)[:, -1] for rides in (one, other))
    found = [
        (trial, moves)
        for trial, nodes in enumerate(zip(*ends, strict=True))
        for moves in _telling_moves(np.asarray(world.next_node), longest, *nodes)
    ]
    if not found:
        return pd.DataFrame(columns=["trial", "right", "control"])
    trial, count = np.array([(trial, len(moves)) for trial, moves in found]).T
    suffixes = np.array([moves + (world.end,) * (SUFFIX_MOVES - len(moves)) for _, moves in found]), count
    right, control = (
        (_n_accepted(study, one[rows], suffixes) == count) & (_n_accepted(study, other[rows], suffixes) < count)
        for rows in (trial, (trial + 1) % len(one))
    )
    return pd.DataFrame({"trial": trial, "right": right, "control": control})


def _over_judged_trials(name: str, verdicts: pd.DataFrame, n_trials: int) -> Indicator:
    """Vafa et al. score a trial with nothing to judge as 1, which rewards a model that tells no states apart."""
    shares = verdicts.astype(float).groupby("trial").mean()
    details = {"trials": n_trials, "with_unjudged_as_1": (shares.right.sum() + n_trials - len(shares)) / n_trials}
    too_few = f"only {len(shares)} of {n_trials} trials have anything to judge"
    estimate, why_not = (
        mean_interval(shares.right.to_numpy(), share=True),
        too_few if len(shares) < _FEWEST_JUDGED else None,
    )
    row = Indicator(name, estimate, "trials", None, "another trial's states", shares.control.mean(), details, why_not)
    return row.above_control()


def distinction(study: Study) -> Iterator[Indicator]:
    routes, _, _ = route_pairs(study, 2 * study.protocol.sample(150), "distinction")
    half = len(routes) // 2
    node = np.asarray(follow(study.taxi.world, routes).node)[:, -1]
    differ = np.flatnonzero(
        (node[:half] != node[half : 2 * half]) | (routes.goal[:half] != routes.goal[half : 2 * half])
    )
    require_some(len(differ), "two different states to compare")
    one, other = routes[differ], routes[half + differ]
    yield _over_judged_trials("distinction_precision", _precision(study, one, other), len(one))
    yield _over_judged_trials("distinction_recall", _recall(study, one, other), len(one))
