"""Slips under stress: how often the decoded intersection is wrong, and how often it comes right. (Table 15)"""

from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool

from wmjax.engine import drive
from wmjax.features import intersection
from wmjax.intervals import Estimate, ratio_interval
from wmjax.measures.behaviour import stress_pairs
from wmjax.measures.decode import decode_layer
from wmjax.measures.study import Indicator, Study, require_some
from wmjax.rides import Outcome, follow

RECOVERY_MOVES = 5


def recoveries(states: pd.DataFrame) -> tuple[Bool[np.ndarray, "states"], Bool[np.ndarray, "states"]]:
    """Which states are slips that come right within five moves, and which are slips that can be judged.

    A ride that goes off the graph first has not recovered. One that stops first says nothing.
    """
    by_ride = states.groupby("ride")
    right_again = states.depth.where(~states.slip).groupby(states.ride).bfill() - states.depth <= RECOVERY_MOVES
    had_time = by_ride.depth.transform("max") - states.depth >= RECOVERY_MOVES
    judged = states.slip & (right_again | had_time | (states.outcome == Outcome.ILLEGAL))
    return (states.slip & right_again).to_numpy(), judged.to_numpy()


def slips(study: Study) -> Iterator[Indicator]:
    taxi, layer = study.taxi, decode_layer(study)
    right = study.features.places.decodes(intersection).at(layer)
    driven = drive(taxi, stress_pairs(study), readouts=[right], seed=study.protocol.seed)
    state = jax.device_get(follow(taxi.world, driven.rides))
    kept = state.live & (state.depth >= 1)
    require_some(kept, "stress rides with a legal first move")
    ride = np.nonzero(kept)[0]
    columns = {"ride": ride, "depth": state.depth[kept], "outcome": driven.outcome[ride]}
    states = pd.DataFrame(columns | {"slip": ~driven.readouts[0][kept, 0]})

    def rate(hits: np.ndarray, tries: np.ndarray) -> Estimate:
        totals = [np.bincount(ride, each) for each in (hits, tries)]
        return ratio_interval(*(each[totals[1] > 0] for each in totals))

    yield Indicator("slips", rate(states.slip.to_numpy(), np.ones(len(states))), "rides", layer)
    yield Indicator("recovery", rate(*recoveries(states)), "rides", layer)
