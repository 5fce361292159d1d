"""Can the intersections ahead be read from the state of an ordinary ride? (Fig. 13b)"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import At, readout
from wmjax.features import ClassMeans, Linear, intersection, ridge
from wmjax.intervals import Estimate, mean_interval
from wmjax.measures.indicator import Indicator
from wmjax.measures.study import Study, once, require_some
from wmjax.pytree import stack
from wmjax.reductions import argmax
from wmjax.run import replay
from wmjax.world import NO_STREET

_SHARE_FOR_FITTING, _SHARE_FOR_CHOOSING = 0.7, 0.1
_ENOUGH_SOURCES = 4  # a dimension of the features; the paper has 5.5


class Probed(NamedTuple):
    onward: Estimate
    current: Estimate  # the reference: the same probes, asked for the intersection that the taxi is at
    layer: int
    sources: int  # that a street's probe was fitted on, on average
    dimensions: int  # that hold 90% of the features' variance


@readout
def _finds_neighbours(
    h: Float[Array, "width"], at: At, *, probes: Linear, places: ClassMeans, answers: Array
) -> Float[Array, ""]:
    """The share of this intersection's streets whose probe lands on the right feature."""
    guesses = (h - places.centre[at.layer]) @ probes.weights[at.layer - 1] + probes.bias[at.layer - 1]
    found = argmax(jax.vmap(places.match, in_axes=(None, 0))(at.layer, guesses))
    answer = answers[at.state.node]
    return jnp.sum(found == answer) / jnp.sum(answer != NO_STREET).clip(1)


def _fit_probes(study: Study, sources: Bool[np.ndarray, "nodes"], answers: Int[np.ndarray, "nodes moves"]) -> Linear:
    """One ridge probe for each layer and move, from the streamed means and covariance."""
    places = study.features.places

    def at_layer(layer: int) -> Linear:
        means = np.asarray(places.offsets[layer])
        noise = study.features.covariance[layer] - (means.T * (places.count / places.count.sum())) @ means
        rows = [np.flatnonzero(sources & (by_move != NO_STREET)) for by_move in answers.T]
        return stack([ridge(means[row], means[answers[row, move]], noise=noise) for move, row in enumerate(rows)])

    return stack([at_layer(layer) for layer in study.layers])


@once
def probed(study: Study, share: float) -> Probed:
    """With this share of the sources that are set aside for fitting. Those that choose and report stay the same."""
    places, world = study.features.places, study.taxi.world
    turn = study.rng("probe sources").permutation(world.n_nodes) / world.n_nodes
    usable = np.asarray(places.seen & world.legal.any(axis=1))
    fitting = usable & (turn < share * _SHARE_FOR_FITTING)
    rides = study.choice_rides[: max(study.protocol.sample(500), len(study.choice_rides) // 2)]

    def accuracy(answers: np.ndarray) -> Float[np.ndarray, "nodes layers"]:
        finds = _finds_neighbours(probes=_fit_probes(study, fitting, answers), places=places, answers=answers)
        return replay(study.taxi, rides, [finds.at(study.layers).total_by(intersection, world.n_nodes)])[0].mean

    onward = accuracy(np.asarray(world.next_node))
    current = accuracy(np.where(world.legal, np.arange(world.n_nodes)[:, None], NO_STREET).astype(np.int32))
    held_out = usable & ~np.isnan(onward[:, 0]) & (turn >= _SHARE_FOR_FITTING)
    choosing = held_out & (turn < _SHARE_FOR_FITTING + _SHARE_FOR_CHOOSING)
    reporting = held_out & ~choosing
    require_some(choosing.any() and reporting.any(), "intersections to hold out")
    layer = study.fixed_layers.get("street_probe") or study.best_layer(onward[choosing].mean(axis=0))
    sources = np.average(world.legal[fitting].sum(axis=0), weights=world.legal.sum(axis=0))
    ahead, here = (mean_interval(each[reporting, layer - 1], share=True) for each in (onward, current))
    return Probed(ahead, here, layer, round(sources), len(places.subspace(layer)))


def street_probe(study: Study) -> Iterator[Indicator]:
    onward, current, layer, sources, dimensions = probed(study, 1.0)
    few = f"is underdetermined: each probe had only {sources} intersections to learn {dimensions} dimensions from"
    details, caveat = {"sources": sources, "dimensions": dimensions}, sources < _ENOUGH_SOURCES * dimensions
    reference = "the current intersection", current.value
    yield Indicator("street_probe", onward, "intersections", layer, *reference, details, caveat=few if caveat else None)
