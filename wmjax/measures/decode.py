"""Decode: can the current intersection be read from the residual? (Fig. 8a, Table 3)"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from wmjax.engine import Readout, replay
from wmjax.features import intersection, softmax_probe
from wmjax.intervals import mean_interval, ratio_interval
from wmjax.measures.study import Indicator, Study, once, require_some
from wmjax.rides import Rides


def accuracy(study: Study, rides: Rides, decodes: Readout) -> tuple[Float[np.ndarray, "seen layers"], np.ndarray]:
    """For each intersection that the rides visit: how often it is decoded, and its visits."""
    (totals,) = replay(study.taxi, rides, [decodes.total_by(intersection, study.taxi.world.n_nodes)])
    return totals.mean[totals.count > 0], totals.count[totals.count > 0]


def by_means(study: Study, shuffled: bool = False) -> Readout:
    """With `shuffled`, each feature is given to another intersection."""
    places = study.features.places
    if shuffled:
        order = study.rng("shuffled features").permutation(len(places.count))
        places = places.replace(offsets=places.offsets[:, order], count=places.count[order])
    return places.decodes(intersection).at(study.layers)


@once
def decode_layer(study: Study) -> int:
    each, visits = accuracy(study, study.choice_rides, by_means(study))
    return study.best_layer((each >= study.protocol.decode_accuracy).mean(axis=0), visits @ each)


def decode(study: Study) -> Iterator[Indicator]:
    layer, needed = decode_layer(study), study.protocol.decode_accuracy
    each, visits = accuracy(study, study.report_rides, by_means(study))
    shuffled, _ = accuracy(study, study.report_rides, by_means(study, shuffled=True))
    require_some(visits, "held-out rides")
    each = each[:, layer - 1]
    details = {
        "at_least_half": (each >= 0.5).mean(),
        "perfect": (each == 1).mean(),
        "share_of_states": visits @ each / visits.sum(),
        "unseen": study.taxi.world.n_nodes - len(each),
    }
    control = (shuffled[:, layer - 1] >= needed).mean()
    yield Indicator(
        "decode", mean_interval(each >= needed), "intersections", layer, "shuffled features", control, details
    )


def probe(study: Study) -> Iterator[Indicator]:
    """Vafa et al.'s test: a softmax probe's accuracy over states, at the last layer."""
    layer, rides = study.layers[-1], study.report_rides[: study.protocol.sample(1000)]
    fitted = softmax_probe(study.taxi, study.fit_rides, [0, layer], seed=study.protocol.seed)
    (correct,) = replay(study.taxi, rides, [fitted.decodes()])
    at_embedding, at_last = (ratio_interval(each, np.asarray(rides.n_moves)) for each in correct.sum(axis=1).T)
    yield Indicator("probe", at_last, "rides", layer, "the embedding", at_embedding.value)
