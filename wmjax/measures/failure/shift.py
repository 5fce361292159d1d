"""How each test leaves the training distribution. (Figs. 22, 27, 32)"""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from wmjax.intervals import mean_interval, pooled_mean
from wmjax.rides import Outcome, Rides, outcomes
from wmjax.rides.walks import in_proportion
from wmjax.world import World, goal_distances

_PAPER_BAND_ENDS = 10, 20, 30, 40, 50, 60
_COVERED = 0.99


def bands(moves: Int[np.ndarray, "n"], longest_walk: int, paper_ends: tuple[int, ...] = _PAPER_BAND_ENDS) -> Any:
    """The paper's bands of distance or depth, in proportion to the longest training ride, as categories."""
    ends = np.unique(in_proportion(paper_ends, longest_walk).clip(1))
    starts = [int(np.min(moves, initial=1)), *(ends + 1)]
    names = [f"{start}–{end}" for start, end in zip(starts, ends, strict=False)] + [f"{starts[-1]}+"]
    return pd.Categorical.from_codes(np.searchsorted(ends, moves), pd.Index(names), ordered=True)


def illegal_by_distance(world: World, rides: Rides, longest_walk: int) -> pd.DataFrame:
    """For each band of origin-goal distance, its `share` of the rides and how many of them leave the graph."""
    distance = np.asarray(goal_distances(world, rides.goal)(rides.origin, rides.goal))
    illegal = pd.Series(np.asarray(outcomes(world, rides)) == Outcome.ILLEGAL)
    rows = [
        {"distance": band, "share": len(each) / len(rides)}
        | mean_interval(each.to_numpy(), rides.pair[each.index])._asdict()
        for band, each in illegal.groupby(bands(distance, longest_walk), observed=False)
    ]
    return pd.DataFrame(rows)


def occupancy(states: pd.DataFrame) -> pd.Series:
    """The share of states at each depth and distance to the goal."""
    return states.value_counts(subset=["depth", "distance"], normalize=True, sort=False)


def beyond_training(states: pd.DataFrame, training: pd.DataFrame) -> dict[str, float]:
    """The share of states outside the commonest cells that hold 99% of the training distribution's."""
    shares = occupancy(training).sort_values(ascending=False)
    familiar = shares.index[shares.cumsum() - shares < _COVERED]
    outside = ~pd.MultiIndex.from_frame(states[["depth", "distance"]]).isin(familiar)
    return pooled_mean(outside, states)._asdict()


def hazard(states: pd.DataFrame, moves_in_bin: int) -> pd.DataFrame:
    """Of the rides that enter each bin of depth, the share that leave the graph in it."""
    last = states.drop_duplicates("ride", keep="last")
    ended, illegal = (last.depth // moves_in_bin).to_numpy(), (last.outcome == Outcome.ILLEGAL).to_numpy()
    rows = [
        {"depth": (each + 0.5) * moves_in_bin}
        | mean_interval((illegal & (ended == each))[ended >= each], last.pair[ended >= each])._asdict()
        for each in range(ended.max() + 1)
    ]
    return pd.DataFrame(rows)
