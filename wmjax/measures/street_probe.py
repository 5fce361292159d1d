"""Can the intersections ahead be read from the state of an ordinary ride? (Fig. 13b)"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import At, Readout, Totals, readout
from wmjax.features import ClassMeans, Linear, intersection, ridge
from wmjax.intervals import Estimate, mean_interval
from wmjax.measures.indicator import Indicator
from wmjax.measures.study import Study, once, require_some
from wmjax.pytree import stack, take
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
    h: Float[Array, "width"], at: At, *, probes: Linear, first: int, places: ClassMeans, exits: Array, answers: Array
) -> Float[Array, ""]:
    """The share of this intersection's streets whose probe lands on the right feature."""
    moves = exits[at.state.node]
    guesses = take(probes, at.layer - first)(h - places.centre[at.layer])[moves]
    found = argmax(jax.vmap(places.match, in_axes=(None, 0))(at.layer, guesses))
    answer = answers[at.state.node, moves]
    return jnp.sum(found == answer) / jnp.sum(answer != NO_STREET).clip(1)


def _finds(
    study: Study, sources: Bool[np.ndarray, "nodes"], answers: Int[np.ndarray, "nodes moves"], layers: range
) -> Readout:
    """Totals by intersection, of one ridge probe for each layer and move, from the streamed means and covariance."""
    places, legal = study.features.places, np.asarray(study.taxi.world.legal)

    def at_layer(layer: int) -> Linear:
        means = np.asarray(places.offsets[layer])
        noise = study.features.covariance[layer] - (means.T * (places.count / places.count.sum())) @ means
        rows = [np.flatnonzero(sources & by_move) for by_move in legal.T]
        return stack([ridge(means[row], means[answers[row, move]], noise=noise) for move, row in enumerate(rows)])

    # Each guess is matched against every intersection, so only those of open moves are.
    exits = np.argsort(~legal, axis=1)[:, : legal.sum(axis=1).max()]
    probes = stack(map(at_layer, layers))
    finds = _finds_neighbours(probes=probes, first=layers[0], places=places, exits=exits, answers=answers)
    return finds.at(layers).total_by(intersection, len(legal))


@once
def probed(study: Study, share: float) -> Probed:
    """With this share of the sources that are set aside for fitting. Those that choose and report stay the same."""
    places, world, rides = study.features.places, study.taxi.world, study.choice_rides
    turn = study.rng("probe sources").permutation(world.n_nodes) / world.n_nodes
    usable, onward = np.asarray(places.seen & world.legal.any(axis=1)), np.asarray(world.next_node)
    fitting = usable & (turn < share * _SHARE_FOR_FITTING)
    reporting = usable & (turn >= _SHARE_FOR_FITTING + _SHARE_FOR_CHOOSING)
    choosing, n_choosing = usable & ~reporting & (turn >= _SHARE_FOR_FITTING), study.protocol.sample(500)

    def accuracy(totals: Totals, nodes: Bool[np.ndarray, "nodes"]) -> Float[np.ndarray, "visited layers"]:
        require_some(visited := nodes & (totals.count > 0), "intersections to hold out")
        return totals.mean[visited]

    if not (layer := study.fixed_layers.get("street_probe")):
        (tried,) = replay(study.taxi, rides[:n_choosing], [_finds(study, fitting, onward, study.layers)])
        layer = study.best_layer(accuracy(tried, choosing).mean(axis=0))
    current = np.where(world.legal, np.arange(world.n_nodes)[:, None], NO_STREET).astype(np.int32)
    both = [_finds(study, fitting, answers, range(layer, layer + 1)) for answers in (onward, current)]
    found = replay(study.taxi, rides[: max(n_choosing, len(rides) // 2)], both)
    ahead, here = (mean_interval(accuracy(each, reporting)[:, 0], share=True) for each in found)
    sources = np.average(world.legal[fitting].sum(axis=0), weights=world.legal.sum(axis=0))
    return Probed(ahead, here, layer, round(sources), len(places.subspace(layer)))


def street_probe(study: Study) -> Iterator[Indicator]:
    onward, current, layer, sources, dimensions = probed(study, 1.0)
    few = f"is underdetermined: each probe had only {sources} intersections to learn {dimensions} dimensions from"
    details, caveat = {"sources": sources, "dimensions": dimensions}, sources < _ENOUGH_SOURCES * dimensions
    reference = "the current intersection", current.value
    yield Indicator("street_probe", onward, "intersections", layer, *reference, details, caveat=few if caveat else None)
