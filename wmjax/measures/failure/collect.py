"""Driving a test until enough of its rides have failed."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from jaxtyping import Int

from wmjax import progress
from wmjax.engine import Driven, Edit, Truncated
from wmjax.engine.rollout import default_max_moves
from wmjax.errors import Undefined, require_among
from wmjax.intervals import Estimate, mean_interval
from wmjax.measures.behaviour import detour_options, more_stress_pairs
from wmjax.measures.equivalence import route_pairs
from wmjax.measures.failure import traces
from wmjax.measures.failure.code import position_code
from wmjax.measures.study import Study, once
from wmjax.pytree import take
from wmjax.rides import Outcome, Rides
from wmjax.run import drive

Test = Literal["stress", "detour", "compression"]
TESTS: tuple[Test, ...] = get_args(Test)

PAPER_FAILURES = 1681
_SAMPLE = 4096
_LARGEST_ROUND = 32_768
_MOST_RIDES = 200_000


@dataclasses.dataclass(frozen=True)
class Traced:
    rides: Rides
    states: pd.DataFrame
    edits: Sequence[Edit] = ()  # that they were driven under


@dataclasses.dataclass(frozen=True)
class Collected:
    sample: Traced  # the first rides, however they ended
    failed: Traced  # rides that went off the graph after at least one move
    off_graph: Estimate  # over all that were driven
    at_the_first_move: int  # left out of `failed`: the goal token holds no position
    given_moves: Int[np.ndarray, "driven"]  # in the prompt of each ride, by its index
    options: dict[str, Any]  # for `drive`, to go on with any of these rides
    rounds: tuple[int, ...]  # how many rides each round asked for


@once
def _detours(study: Study) -> tuple[Rides, dict[str, Any]]:
    pairs = study.held_out(study.protocol.sample(_SAMPLE)).cut(0)
    return pairs, detour_options(study, pairs)


def _route_pairs(study: Study, n: int, turn: int) -> tuple[Rides, Rides]:
    return route_pairs(study, n, f"compression rides {turn}")[:2]


def second_routes(study: Study, index: Int[np.ndarray, "rides"]) -> Rides:
    """The other route of these compression rides. They are drawn again, since few are ever wanted."""
    rounds = enumerate(collected(study, "compression").rounds)
    return Rides.joined([_route_pairs(study, n, turn)[1] for turn, n in rounds])[index]


def _prompts(study: Study, test: Test, n: int, turn: int) -> tuple[Rides, dict[str, Any]]:
    if test == "detour":
        pairs, options = _detours(study)  # they are few, so each is forced anew
        return pairs[np.arange(n) % len(pairs)], options
    if test == "compression":  # one continuation a route, so that failures are independent
        return _route_pairs(study, n, turn)[0], {"policy": Truncated(study.protocol.epsilon)}
    return more_stress_pairs(study, n, f"stress rides {turn}"), {}


@once
def why_undefined(study: Study, test: Test) -> str | None:
    """A map may have no prompts for one test, as a ring has no two routes to one place."""
    try:
        _prompts(study, test, min(study.protocol.sample(_SAMPLE), _wanted(study)[1]), turn=0)
    except Undefined as reason:
        return str(reason)
    return None


def defined_tests(study: Study) -> list[Test]:
    """The tests that this map can have."""
    return [test for test in TESTS if why_undefined(study, test) is None]


def traced(study: Study, driven: Driven, rows: Any = slice(None)) -> Traced:
    """Of rides that were driven with `traces.readouts`."""
    rides = driven.rides[rows]
    states = traces.tabulate(study.taxi, rides, take(driven.readouts, rows))
    return Traced(rides.resized(default_max_moves(study.taxi) + 3), states)  # all tests share their compilations


def _wanted(study: Study) -> tuple[int, int]:
    protocol = study.protocol
    return protocol.failures or protocol.sample(PAPER_FAILURES), protocol.most_rides or protocol.sample(_MOST_RIDES)


@once
def collected(study: Study, test: Test) -> Collected:
    """Drive a test until enough rides have failed. Gives a first `sample`, the `failed` rides, and their rate.

    Past that sample only failed rides are kept, so memory does not grow with the rides driven.
    """
    require_among("the test", test, TESTS)
    (wanted, most), readouts = _wanted(study), traces.readouts(position_code(study))
    n = min(study.protocol.sample(_SAMPLE), most)
    off_graph, first_move, failed = np.zeros(0, bool), 0, list[Traced]()
    sample, found, given, pairs, rounds = None, 0, list[Any](), list[Any](), list[int]()
    while found < wanted and len(off_graph) < most:
        prompts, options = _prompts(study, test, n, turn=len(rounds))
        rounds.append(n)
        given.append(prompts.n_moves)
        pairs.append(prompts.pair)
        prompts = prompts.replace(index=len(off_graph) + np.arange(len(prompts), dtype=np.int32))
        options = options | {"seed": study.seed_for(test)}
        with progress.doing(f"{test}: {found:,} of {wanted:,} failures in {len(off_graph):,} rides"):
            driven = drive(study.taxi, prompts, readouts=readouts, **options)
        sample = sample or traced(study, driven)
        illegal, moved = np.asarray(driven.outcome) == Outcome.ILLEGAL, np.asarray(driven.rides.length) > 3
        if len(rows := np.flatnonzero(illegal & moved)[: wanted - found]):
            failed.append(traced(study, driven, rows))
        off_graph, first_move = np.append(off_graph, illegal), first_move + int((illegal & ~moved).sum())
        found += len(rows)
        likely_enough = 1.2 * (wanted - found) * len(off_graph) / max(found, 1)
        n = int(min(max(likely_enough, study.protocol.sample(_SAMPLE)), _LARGEST_ROUND, most - len(off_graph)))

    assert sample is not None
    failed = failed or [Traced(sample.rides[:0], sample.states[:0])]
    states = pd.concat([each.states for each in failed], ignore_index=True)
    everything = Traced(Rides.joined([each.rides for each in failed]), states)
    rate = mean_interval(off_graph, np.concatenate(pairs))
    return Collected(sample, everything, rate, first_move, np.concatenate(given), options, tuple(rounds))
