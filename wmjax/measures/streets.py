"""Are the streets represented? A steering test and a probing test. (Figs. 1a, 13, 14)"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from wmjax.engine import At, activations, edit, per_ride, read, readout
from wmjax.errors import Undefined
from wmjax.features import ClassMeans, Linear, intersection, ridge
from wmjax.features.means import every_layer
from wmjax.intervals import mean_interval
from wmjax.measures.indicator import Indicator
from wmjax.measures.study import Study, once, require_some
from wmjax.model import Taxi
from wmjax.pytree import stack
from wmjax.reductions import argmax
from wmjax.rides import END, FIRST_NODE, Rides
from wmjax.run import replay, sweep
from wmjax.world import NO_STREET

TOP = 5
_SHARE_FOR_FITTING = 0.7


@edit
def _average_prompt(
    h: Float[Array, "width"], at: At, *, prompt: ClassMeans, layer: Array, feature: Array
) -> Float[Array, "width"]:
    """The origin token is its average throughout. State 0 is its average up to `layer`, and there gets `feature`."""
    position = at.state.position
    average = prompt.centre[at.layer] + prompt.offsets[at.layer, position.clip(max=1)]
    average += feature * ((position == 1) & (at.layer == layer))
    return jnp.where((position == 0) | ((position == 1) & (at.layer <= layer)), average, h)


def _trial(
    taxi: Taxi, streets: tuple[Rides, Array, Array], places: ClassMeans, prompt: ClassMeans, layer: Array
) -> dict[str, Array]:
    rides, injected, target = streets

    def state_one(feature: Array) -> Float[Array, "streets layers width"]:
        average = _average_prompt(prompt=prompt, layer=layer, feature=per_ride(feature)).at(every_layer(taxi))
        return read(taxi, rides, [activations().at(every_layer(taxi))], edits=[average])[0][:, 2]

    feature = places.offsets[layer, injected]
    growth = jnp.einsum("slw,lnw->sln", state_one(feature) - state_one(0 * feature), places.directions)
    own = jnp.take_along_axis(growth, target[:, None, None], axis=2)
    return {"rank": jnp.sum(growth >= own, axis=2)}  # a tie counts against the street


@once
def street_ranks(study: Study) -> pd.DataFrame:
    """For each street, the rank of its true end among the features that grow, at the best pair of layers."""
    if len(study.layers) < 2:
        raise Undefined("it needs one layer to inject at and a later one to read")
    source, move, target = (
        each[study.taxi.has_word[study.taxi.world.streets()[0]]] for each in study.taxi.world.streets()
    )
    choosing = study.for_choosing[source]
    require_some(choosing.any() and not choosing.all(), "streets to spare for choosing a layer")
    rides = Rides.of(np.column_stack([FIRST_NODE + source, FIRST_NODE + source, move]))
    shared = {"places": study.features.places, "prompt": study.features.prompt}
    true, control = (
        sweep(_trial, study.taxi, (rides, injected, target), shared=shared, layer=study.layers[:-1])["rank"]
        for injected in (source, study.others(source, "street control"))
    )
    # Earlier layers cannot change, so all features tie there and the rank is the worst.
    score = (true[:, choosing] <= TOP).mean(axis=1) + 1e-3 * (1 / true[:, choosing]).mean(axis=1)
    score[np.arange(score.shape[1]) <= np.array(study.layers[:-1])[:, None]] = -1
    row, read_at = np.unravel_index(score.argmax(), score.shape)
    if "street_read" in study.fixed_layers:
        row, read_at = np.array([study.fixed_layers["street_steer"] - 1, study.fixed_layers["street_read"]])
    columns = {"source": source, "move": move, "target": target, "rank": true[row, :, read_at]}
    return pd.DataFrame(columns).assign(
        control_rank=control[row, :, read_at], chose_layer=choosing, layer=study.layers[row], read_layer=read_at
    )


def street_steer(study: Study) -> Iterator[Indicator]:
    ranks = street_ranks(study).query("not chose_layer")
    estimate, control = mean_interval(ranks["rank"].to_numpy() <= TOP, ranks.source), (ranks.control_rank <= TOP).mean()
    details = {"top_1": (ranks["rank"] == 1).mean(), "read_layer": ranks.read_layer.iloc[0]}
    row = Indicator("street_steer", estimate, "streets", ranks.layer.iloc[0], "a random source", control, details)
    yield row.above_control()


@readout
def _finds_neighbours(
    h: Float[Array, "width"], at: At, *, probes: Linear, places: ClassMeans, answers: Array
) -> Float[Array, ""]:
    """The share of this intersection's streets whose probe lands on the right feature."""
    guesses = (h - places.centre[at.layer]) @ probes.weights[at.layer - 1] + probes.bias[at.layer - 1]
    found = argmax(jax.vmap(places.match, in_axes=(None, 0))(at.layer, guesses))
    answer = answers[at.state.node]
    return jnp.sum(found == answer) / jnp.sum(answer != NO_STREET).clip(1)


def _fit_probes(study: Study, sources: np.ndarray, answers: Int[np.ndarray, "nodes 8"]) -> Linear:
    """One ridge probe for each layer and move, from the streamed means and covariance."""
    places = study.features.places

    def at_layer(layer: int) -> Linear:
        means = np.asarray(places.offsets[layer])
        noise = study.features.covariance[layer] - (means.T * (places.count / places.count.sum())) @ means
        rows = [np.flatnonzero(sources & (answers[:, move] != NO_STREET)) for move in range(END)]
        return stack([ridge(means[row], means[answers[row, move]], noise=noise) for move, row in enumerate(rows)])

    return stack([at_layer(layer) for layer in study.layers])


def street_probe(study: Study) -> Iterator[Indicator]:
    places, world = study.features.places, study.taxi.world
    turn = study.rng("probe sources").permutation(world.n_nodes) / world.n_nodes
    usable = np.asarray(places.seen & world.legal.any(axis=1))
    fitting, reporting = usable & (turn < _SHARE_FOR_FITTING), usable & (turn >= _SHARE_FOR_FITTING + 0.1)
    rides = study.choice_rides[: max(study.protocol.sample(500), len(study.choice_rides) // 2)]

    def accuracy(answers: np.ndarray) -> Float[np.ndarray, "nodes layers"]:
        finds = _finds_neighbours(probes=_fit_probes(study, fitting, answers), places=places, answers=answers)
        return replay(study.taxi, rides, [finds.at(study.layers).total_by(intersection, world.n_nodes)])[0].mean

    onward = accuracy(np.asarray(world.next_node))
    current = accuracy(np.where(world.legal, np.arange(world.n_nodes)[:, None], NO_STREET).astype(np.int32))
    visited = ~np.isnan(onward[:, 0])
    choosing, reporting = usable & visited & ~fitting & ~reporting, reporting & visited
    require_some(choosing.any() and reporting.any(), "intersections to hold out")
    layer = study.fixed_layers.get("street_probe") or study.best_layer(onward[choosing].mean(axis=0))
    control = current[reporting, layer - 1].mean()
    yield Indicator(
        "street_probe",
        mean_interval(onward[reporting, layer - 1], share=True),
        "intersections",
        layer,
        "the current intersection",
        control,
    )
