"""The one pass over the held-out rides, from which decoding, compass reading and the next-token test all draw."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from wmjax.engine import top_token
from wmjax.measures.position_code import decode_layer, decoder
from wmjax.measures.study import Study, once
from wmjax.run import replay


@dataclasses.dataclass(frozen=True)
class Readings:
    top_token: Int[np.ndarray, "rides tokens"]
    decoded: Int[np.ndarray, "rides tokens"]  # at the decode layer alone: on a large map it costs more than a block
    bearings: list[Float[np.ndarray, "rides tokens layers"]]  # by the compass and by a random plane, if it has one


def top_tokens(study: Study) -> Int[np.ndarray, "rides tokens"]:
    if study.taxi.n_layers:
        return readings(study).top_token
    return replay(study.taxi, study.report_rides, [top_token().at_logits()])[0]


@once
def readings(study: Study) -> Readings:
    """One pass over the report rides: their top tokens, decoded intersections and compass bearings."""
    readouts = [top_token().at_logits(), decoder(study).decode().at(decode_layer(study))]
    if (compass := study.features.fitted_compass) is not None:
        readouts += [each.read().at(study.layers) for each in (compass, study.random_plane)]
    top, decoded, *bearings = replay(study.taxi, study.report_rides, readouts)
    return Readings(top, decoded[..., 0], bearings)
