"""The protocol's decoder for the true intersection, and the layer at which it reads best."""

import numpy as np
from jaxtyping import Float, Int

from wmjax.engine import Readout, Totals
from wmjax.features import SoftmaxProbe, intersection, softmax_probe
from wmjax.features.decoder import Decoder
from wmjax.measures.study import Study, once
from wmjax.run import replay

_AT_THE_DECODE_LAYER = "decode", "tracking", "tracking_ablated", "angle", "d90", "affordance", "slips", "recovery"


@once
def position_probe(study: Study) -> SoftmaxProbe:
    """A softmax probe for the intersection, at every layer."""
    return softmax_probe(study.taxi, study.fit_rides, study.layers, seed=study.protocol.seed)


def decoder(study: Study) -> Decoder:
    return position_probe(study) if study.protocol.decoder == "probe" else study.features.places


def decodes(study: Study) -> Readout:
    """At every layer, in totals by true intersection."""
    return decoder(study).decodes().at(study.layers).total_by(intersection, study.taxi.world.n_nodes)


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
