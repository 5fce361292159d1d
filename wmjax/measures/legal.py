"""Legal: does an intersection's feature favour its legal moves? (Table 6, Fig. 12)"""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from wmjax.features import ridge
from wmjax.intervals import mean_interval
from wmjax.measures.indicator import Indicator
from wmjax.measures.study import Study, once, require_some
from wmjax.model import Model
from wmjax.reductions import full_precision

_THRESHOLDS = np.linspace(0.01, 0.99, 197)


@jax.jit(static_argnames="end")
@full_precision()
def _move_logits(
    model: Model, features: Float[Array, "layers nodes width"], end: int
) -> Float[Array, "layers nodes moves"]:
    return model.unembed(features, first=end)


@once
def lens(study: Study) -> Float[np.ndarray, "layers nodes moves"]:
    """The move logits of μₙ − μ̄, by layer from 0."""
    return np.asarray(_move_logits(study.taxi.model, study.features.places.offsets, study.taxi.world.end))


def probe_scores(study: Study, layer: int) -> Float[np.ndarray, "nodes moves"]:
    """A ridge probe for the legal moves, fitted on the intersections that are not `for_choosing`."""
    places = study.features.places
    fitting, features = places.seen & ~study.for_choosing, np.asarray(places.offsets[layer])
    return np.asarray(ridge(features[fitting], np.asarray(study.taxi.world.legal[fitting], float))(features))


def best_f1(scores: Float[np.ndarray, "*n"], legal: Bool[np.ndarray, "*n"]) -> float:
    """Pooled over (intersection, move), at the best threshold."""
    order = np.argsort(-scores, axis=None)
    hits, ranked = np.cumsum(legal.flat[order]), scores.flat[order]
    cut_possible = np.append(ranked[:-1] > ranked[1:], True)
    return float((2 * hits / (np.arange(1, legal.size + 1) + legal.sum()))[cut_possible].max())


def _best_threshold(
    scores: Float[np.ndarray, "nodes moves"], legal: Bool[np.ndarray, "nodes moves"]
) -> tuple[float, float]:
    """The share of whole sets that one threshold gets right, and that threshold (the middle one of equals)."""
    thresholds = np.quantile(scores, _THRESHOLDS)
    right = ((scores > thresholds[:, None, None]) == legal).all(axis=2).mean(axis=1)
    best = thresholds[right == right.max()]
    return right.max(), best[len(best) // 2]


def legal(study: Study) -> Iterator[Indicator]:
    """The table's row `legal`."""
    seen, truth = study.features.places.seen, np.asarray(study.taxi.world.legal)
    require_some(~truth, "illegal moves in this world")
    choosing, reporting = seen & study.for_choosing, seen & ~study.for_choosing
    require_some(choosing.any() and reporting.any(), "intersections to spare for choosing a layer")
    raw = lens(study)[1:]
    readings = np.stack([raw, raw - raw.mean(axis=2, keepdims=True)], axis=1)  # centred over the moves, if that helps
    right, thresholds = np.moveaxis(
        np.array([[_best_threshold(each[choosing], truth[choosing]) for each in both] for both in readings]), 2, 0
    )
    layer = study.fixed_layers.get("legal") or study.best_layer(right.max(axis=1))
    centred = right[layer - 1].argmax()
    scores, threshold, truth = (
        readings[layer - 1, centred, reporting],
        thresholds[layer - 1, centred],
        truth[reporting],
    )
    whole = ((scores > threshold) == truth).all(axis=1)
    control = ((scores > threshold) == study.rng("shuffled legal moves").permutation(truth)).all(axis=1).mean()
    details = {
        "threshold": threshold,
        "centred": bool(centred),
        "at_threshold_zero": ((scores > 0) == truth).all(axis=1).mean(),
    }
    row = Indicator("legal", mean_interval(whole), "intersections", layer, "shuffled intersections", control, details)
    yield row.above_control()
