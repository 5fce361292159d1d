"""Fitting what the analysis reads: the position code, the give-up direction and their typical values. (Fig. 26)"""

import dataclasses

import numpy as np
import pandas as pd

from wmjax.errors import Undefined, require_between
from wmjax.features import Contrast, PositionCode
from wmjax.features.means import unit
from wmjax.features.position import Typical
from wmjax.intervals import Estimate, mean_interval, pooled_mean
from wmjax.measures import stopping
from wmjax.measures.behaviour import more_stress_pairs
from wmjax.measures.failure import traces
from wmjax.measures.position_code import decode_scores
from wmjax.measures.study import Study, once, require_some
from wmjax.rides import Rides
from wmjax.rides.walks import is_hardly_in_reach
from wmjax.run import drive, replay_last

_FEWEST_GIVING_UP = 16
_MATCHES = 8
_FALSE_ALARMS = 0.05


@dataclasses.dataclass(frozen=True)
class GiveUp:
    contrast: Contrast
    threshold: float
    hits: Estimate  # on states that neither the direction nor the threshold has seen
    false_alarms: Estimate
    p_end: tuple[Estimate, Estimate]  # where the goal is hardly in reach, and where it is easy

    @property
    def beats_chance(self) -> bool:
        return self.hits.low > self.false_alarms.high


@once
def _plain_code(study: Study) -> PositionCode:
    """At the best layer for decoding but the last, after which no block would be left to respond to an edit."""
    layer = study.protocol.failure_layer
    if layer is None:
        require_some(len(study.layers) > 1, "blocks after its first to respond to an edit")
        layer = study.best_layer(*(scores[:-1] for scores in decode_scores(study)))
    require_between("the failure layer", layer, 1, study.taxi.n_layers)
    require_some(np.any(study.features.places.offsets[layer]), "distinct intersection features")
    return PositionCode.of(study.features.places, layer, study.taxi.world, study.protocol.seed)


def deep(study: Study, states: pd.DataFrame) -> pd.DataFrame:
    """The states that are late against the median length of these rides."""
    return states[states.depth >= max(1, study.protocol.deep_share * states.groupby("ride").depth.max().median())]


@once
def give_up(study: Study) -> GiveUp | None:
    """Deep states whose goal is out of reach or nearly so, against equally deep ones whose goal is easy.

    Half of the rides fit the direction, a quarter set the threshold and a quarter test it. None if there are few.
    """
    taxi, code, seed = study.taxi, _plain_code(study), study.seed_for("give-up")
    pairs = more_stress_pairs(study, study.protocol.sample(8192), "give-up pairs")
    driven = drive(taxi, pairs, readouts=traces.readouts(code), seed=seed)
    late = deep(study, traces.tabulate(taxi, driven.rides, driven.readouts, with_ideal=False))
    moves_left = taxi.longest_walk - late.depth
    is_hard = is_hardly_in_reach(late.distance, moves_left)
    easy = late[~is_hard & (late.distance > 0) & (2 * late.distance <= moves_left)]
    hard = late[is_hard].sample(frac=1, random_state=study.rng("give-up states"))
    hard = hard[hard.depth.isin(easy.depth)].drop_duplicates("ride")
    rng, parts = study.rng("give-up matches"), []
    for quarters, matches in (([0, 1], 1), ([2], _MATCHES), ([3], _MATCHES)):
        positive, negative = (each[(each.ride % 4).isin(quarters)] for each in (hard, easy))
        negative = traces.depth_matched(negative, positive.depth.repeat(matches), rng)
        positive = traces.depth_matched(positive, negative.depth, rng)
        if len(positive) < _FEWEST_GIVING_UP * len(quarters) / 4:
            return None
        parts.append([traces.prefixes(driven.rides, each) for each in (positive, negative.drop_duplicates("ride"))])

    contrast = stopping.contrast(study, *parts[0])
    vitals = code.replace(give_up=unit(contrast.vector[code.layer])).vitals()
    (high, low), tested = ([replay_last(taxi, x, [vitals])[0]["give_up"][:, 0] for x in part] for part in parts[1:])
    threshold = float(max(np.quantile(low, 1 - _FALSE_ALARMS), (np.median(high) + np.median(low)) / 2))
    hits, false_alarms = (
        mean_interval(scores >= threshold, rides.pair) for scores, rides in zip(tested, parts[2], strict=True)
    )
    as_deep = traces.depth_matched(easy, hard.depth, rng)
    p_end = pooled_mean(hard.p_end, hard), pooled_mean(as_deep.p_end, as_deep)
    return GiveUp(contrast, threshold, hits, false_alarms, p_end)


def give_up_threshold(study: Study) -> float:
    """A direction that is no better than chance would claim failures at random, so it claims none."""
    return found.threshold if (found := give_up(study)) and found.beats_chance else np.inf


def _reference_rides(study: Study) -> Rides:
    """They only set the typical values, so a world too small to hold pairs out makes do with new training rides."""
    n = study.protocol.sample(4096)
    try:
        return study.held_out(n)
    except Undefined:
        return study.taxi.rides(n, data=study.data, seed=study.seed_for("reference"))


@once
def _code_and_reference(study: Study) -> tuple[PositionCode, pd.DataFrame]:
    code = _plain_code(study)
    if found := give_up(study):
        code = code.replace(give_up=unit(found.contrast.vector[code.layer]))
    states = traces.trace(study.taxi, code, _reference_rides(study))
    clean = states[(states.depth > 0) & ~states.slip]
    if clean.empty:
        raise Undefined("no held-out state decodes to its intersection")
    typical = Typical(*(float(clean[name].median()) for name in ("write", "noise", "give_up", "norm")))
    return code.replace(typical=typical), states


def position_code(study: Study) -> PositionCode:
    """The study's `PositionCode`, with its typical values and its give-up direction."""
    return _code_and_reference(study)[0]


def in_typical_units(study: Study, states: pd.DataFrame) -> pd.DataFrame:
    """Traces whose write, wrong score, noise and norm are shares of their typical values."""
    typical = position_code(study).typical
    units = {"write": typical.write, "wrong_score": typical.write, "noise": typical.noise, "norm": typical.norm}
    return states.assign(**{name: states[name] / size for name, size in units.items()})


def held_out_states(study: Study) -> pd.DataFrame:
    """The traces of rides from the training distribution."""
    return _code_and_reference(study)[1]
