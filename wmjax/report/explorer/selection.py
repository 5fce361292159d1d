"""Which rides the page shows."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from wmjax.measures import Study, failure
from wmjax.measures.failure import traces
from wmjax.measures.failure.classes import classified
from wmjax.measures.failure.collect import Test, Traced, traced
from wmjax.measures.failure.repair import driven_on
from wmjax.rides import Outcome, Rides
from wmjax.run import drive

OWN = "your pairs"


@dataclasses.dataclass(frozen=True)
class Shown:
    test: str
    traced: Traced
    given_moves: pd.Series  # by ride: the moves of its prompt
    failures: pd.DataFrame  # last states, with `kind` and the name of the `repair`
    repaired: Traced | None


def _only(whole: Traced, index: Any) -> Traced:
    return Traced(whole.rides[np.isin(whole.rides.index, index)], whole.states[whole.states.ride.isin(index)])


def _with_repairs(study: Study, test: str, shown: Traced, given: pd.Series, options: dict[str, Any]) -> Shown:
    last = shown.states.drop_duplicates("ride", keep="last")
    failed = _only(shown, last.ride[(last.outcome == Outcome.ILLEGAL) & (last.depth > 0)])
    failures = classified(study, failed)
    if failures.empty:
        return Shown(test, shown, given, failures, None)
    repaired, names = driven_on(study, failed.rides, failures, **options)
    return Shown(test, shown, given, failures.assign(repair=names), repaired)


def from_test(study: Study, test: Test, n: int) -> Shown:
    """Up to half are failures, taken from each class in turn. The rest are the first rides that stay on the graph."""
    rides, last = failure.collected(study, test), failure.failures(study, test)
    failed = _only(rides.failed, last.ride.iloc[last.groupby("kind").cumcount().argsort(kind="stable")][: -(-n // 2)])
    states = rides.sample.states
    others = states.ride[(states.outcome != Outcome.ILLEGAL) | (len(failed.rides) == 0)].unique()
    sound = _only(rides.sample, others[: n - len(failed.rides)])
    shown = Traced(Rides.joined([failed.rides, sound.rides]), pd.concat([failed.states, sound.states]))
    return _with_repairs(study, test, shown, pd.Series(rides.given_moves), rides.options)


def from_pairs(study: Study, pairs: Rides) -> Shown:
    options: dict[str, Any] = {"seed": study.protocol.seed}
    driven = drive(study.taxi, pairs, readouts=traces.readouts(failure.position_code(study)), **options)
    return _with_repairs(
        study, OWN, traced(study, driven), pd.Series(np.asarray(pairs.n_moves), np.asarray(pairs.index)), options
    )
