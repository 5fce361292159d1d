"""The one pass over the held-out rides, from which decoding, compass reading and the next-token test all draw."""

import dataclasses

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from wmjax.engine import Readout, Totals, top_token
from wmjax.engine.readouts import Label
from wmjax.features import SoftmaxProbe, intersection, softmax_probe
from wmjax.measures.study import Study, once
from wmjax.rides import State
from wmjax.run import replay


@dataclasses.dataclass(frozen=True)
class Readings:
    top_token: Int[np.ndarray, "rides tokens"]
    decoded: Totals
    decoded_as_another: Totals
    bearings: list[Float[np.ndarray, "rides tokens layers"]]  # by the compass and by a random plane, if it has one


@once
def position_probe(study: Study) -> SoftmaxProbe:
    """A softmax probe for the intersection, at every layer."""
    return softmax_probe(study.taxi, study.fit_rides, study.layers, seed=study.protocol.seed)


def decodes(study: Study, label: Label = intersection) -> Readout:
    """By the protocol's decoder, at every layer, in totals by true intersection."""
    by_probe = study.protocol.decoder == "probe"
    each = position_probe(study).decodes(label) if by_probe else study.features.places.decodes(label).at(study.layers)
    return each.total_by(intersection, study.taxi.world.n_nodes)


def _another(others: Int[Array, "nodes"], state: State) -> Int[Array, ""]:
    return others[state.node]


def top_tokens(study: Study) -> Int[np.ndarray, "rides tokens"]:
    if study.taxi.n_layers:
        return readings(study).top_token
    return replay(study.taxi, study.report_rides, [top_token().at_logits()])[0]


@once
def readings(study: Study) -> Readings:
    """One pass over the report rides: their top tokens, decoded intersections and compass bearings."""
    compass, others = study.features.fitted_compass, study.others(np.arange(study.taxi.world.n_nodes), "decode control")
    readouts = [top_token().at_logits(), decodes(study), decodes(study, Partial(_another, others))]
    if compass is not None:
        readouts += [each.read().at(study.layers) for each in (compass, study.random_plane)]
    top, decoded, decoded_as_another, *bearings = replay(study.taxi, study.report_rides, readouts)
    return Readings(top, decoded, decoded_as_another, bearings)
