"""Decode: can the current intersection be read from the residual? (Fig. 8a, Table 3)"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from wmjax.engine import Totals
from wmjax.features import softmax_probe
from wmjax.intervals import mean_interval, ratio_interval
from wmjax.measures.held_out import decodes, readings
from wmjax.measures.indicator import Indicator
from wmjax.measures.study import Study, n_pairs, once
from wmjax.run import replay

_AT_THE_DECODE_LAYER = "decode", "tracking", "tracking_ablated", "angle", "d90", "affordance", "slips", "recovery"


def accuracy(totals: Totals) -> tuple[Float[np.ndarray, "seen layers"], Int[np.ndarray, "seen"]]:
    """For each intersection that the rides visit: how often it is decoded, and its visits."""
    return totals.mean[totals.count > 0], np.asarray(totals.count[totals.count > 0])


@once
def decode_scores(study: Study) -> tuple[Float[np.ndarray, "layers"], Float[np.ndarray, "layers"]]:
    """On the rides for choosing a layer: the share of intersections decoded, and the number of states."""
    each, visits = accuracy(*replay(study.taxi, study.choice_rides, [decodes(study)]))
    return (each >= study.protocol.decode_accuracy).mean(axis=0), visits @ each


def decode_layer(study: Study) -> int:
    """The layer at which the intersection is read best."""
    if fixed := [study.fixed_layers[name] for name in _AT_THE_DECODE_LAYER if name in study.fixed_layers]:
        return fixed[0]
    return study.best_layer(*decode_scores(study))


def decode(study: Study) -> Iterator[Indicator]:
    """The table's row `decode`."""
    layer, needed = decode_layer(study), study.protocol.decode_accuracy
    (each, visits), (as_another, _) = accuracy(readings(study).decoded), accuracy(readings(study).decoded_as_another)
    each = each[:, layer - 1]
    details = {
        "at_least_half": (each >= 0.5).mean(),
        "perfect": (each == 1).mean(),
        "share_of_states": visits @ each / visits.sum(),
        "distinct_pairs": n_pairs(study.report_rides),
        "unseen": study.taxi.world.n_nodes - len(each),
    }
    control = (as_another[:, layer - 1] >= needed).mean()
    estimate = mean_interval(each >= needed)
    yield Indicator(
        "decode", estimate, "intersections", layer, "a wrong intersection", control, details
    ).above_control()


def probe(study: Study) -> Iterator[Indicator]:
    """Vafa et al.'s test: a softmax probe's accuracy over states, at the last layer."""
    layer, rides = study.layers[-1], study.report_rides[: study.protocol.sample(1000)]
    fitted = softmax_probe(study.taxi, study.fit_rides, [0, layer], seed=study.protocol.seed)
    (correct,) = replay(study.taxi, rides, [fitted.decodes()])
    hits = correct.sum(axis=1).T
    at_embedding, at_last = (ratio_interval(each, np.asarray(rides.n_moves), rides.pair, share=True) for each in hits)
    details = {"distinct_pairs": n_pairs(rides)}
    yield Indicator("probe", at_last, "rides", layer, "the embedding", at_embedding.value, details).above_control()
