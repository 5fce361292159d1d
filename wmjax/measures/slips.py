"""Slips under stress: how often the decoded intersection is wrong, and how often it comes right. (Table 15)"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Bool

from wmjax.features import intersection
from wmjax.intervals import pooled_mean
from wmjax.measures.behaviour import stress_rides
from wmjax.measures.indicator import Indicator
from wmjax.measures.position_code import decode_layer
from wmjax.measures.study import Study, once, require_some
from wmjax.rides import Outcome, follow
from wmjax.run import replay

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


@once
def _stress_states(study: Study) -> pd.DataFrame:
    taxi, right = study.taxi, study.features.places.decodes(intersection).at(decode_layer(study))
    driven = stress_rides(study)
    state = follow(taxi.world, driven.rides)
    kept = np.asarray(state.live & (state.depth >= 1))
    require_some(kept, "stress rides with a legal first move")
    ride = np.nonzero(kept)[0]
    columns = {
        "ride": ride,
        "pair": driven.rides.pair[ride],
        "depth": state.depth[kept],
        "outcome": driven.outcome[ride],
    }
    (decoded,) = replay(taxi, driven.rides, [right])
    return pd.DataFrame(columns | {"slip": ~decoded[kept, 0]})


def slips(study: Study) -> Iterator[Indicator]:
    states = _stress_states(study)
    yield Indicator("slips", pooled_mean(states.slip, states), "rides", decode_layer(study))


def recovery(study: Study) -> Iterator[Indicator]:
    states = _stress_states(study)
    recovered, judged = recoveries(states)
    require_some(judged, "slips to recover from")
    yield Indicator("recovery", pooled_mean(recovered[judged], states[judged]), "rides", decode_layer(study))
