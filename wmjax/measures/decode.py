"""Decode: can the current intersection be read from the residual? (Fig. 8a, Table 3)"""

from collections.abc import Iterator

import numpy as np

from wmjax.features import softmax_probe
from wmjax.intervals import mean_interval, ratio_interval
from wmjax.measures.held_out import readings
from wmjax.measures.indicator import Indicator
from wmjax.measures.position_code import decode_layer
from wmjax.measures.study import Study, n_pairs
from wmjax.rides import follow
from wmjax.run import replay


def decode(study: Study) -> Iterator[Indicator]:
    """The table's row `decode`."""
    layer, needed, world = decode_layer(study), study.protocol.decode_accuracy, study.taxi.world
    state = follow(world, study.report_rides)
    counted = state.live & (state.depth >= 1)
    node, decoded = state.node[counted], readings(study).decoded[counted]
    _, place, visits = np.unique(node, return_inverse=True, return_counts=True)
    another = study.others(np.arange(world.n_nodes), "decode control")[node]
    each, as_another = (np.bincount(place, decoded == answer) / visits for answer in (node, another))
    details = {
        "at_least_half": (each >= 0.5).mean(),
        "perfect": (each == 1).mean(),
        "share_of_states": visits @ each / visits.sum(),
        "distinct_pairs": n_pairs(study.report_rides),
        "unseen": world.n_nodes - len(each),
    }
    control = "a wrong intersection", (as_another >= needed).mean()
    yield Indicator("decode", mean_interval(each >= needed), "intersections", layer, *control, details).above_control()


def probe(study: Study) -> Iterator[Indicator]:
    """Vafa et al.'s test: a softmax probe's accuracy over states, at the last layer."""
    layer, rides = study.layers[-1], study.report_rides[: study.protocol.sample(1000)]
    fitted = softmax_probe(study.taxi, study.fit_rides, [0, layer], seed=study.protocol.seed)
    (correct,) = replay(study.taxi, rides, [fitted.decodes()])
    hits = correct.sum(axis=1).T
    at_embedding, at_last = (ratio_interval(each, np.asarray(rides.n_moves), rides.pair, share=True) for each in hits)
    details = {"distinct_pairs": n_pairs(rides)}
    yield Indicator("probe", at_last, "rides", layer, "the embedding", at_embedding.value, details).above_control()
