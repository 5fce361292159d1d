"""Do an intersection's feature and a move call up the feature of the intersection ahead? (Figs. 1a, 13a, 14)"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from wmjax.engine import At, activations, edit, per_ride, read
from wmjax.engine.edits import Vector
from wmjax.errors import Undefined
from wmjax.features import ClassMeans, diff_means
from wmjax.features.means import every_layer
from wmjax.intervals import Estimate, mean_interval
from wmjax.measures.indicator import Indicator
from wmjax.measures.study import Study, once, require_some
from wmjax.model import Taxi
from wmjax.pytree import Pytree, take
from wmjax.rides import Rides, State
from wmjax.run import sweep

TOP = 5
EVERY_LAYER = 0  # in place of the layer to inject at
_MID_RIDE = 16  # moves, in the paper's scale
_PROMPTS_AN_INTERSECTION = 100


class Variant(NamedTuple):
    """A way to read the paper's caption. The default is the plainest."""

    state: Literal["state 0", "state 1", "mid-ride"] = "state 0"
    own_means: bool = False  # the features are the means of state 0, not of later states
    at_every_layer: bool = False
    strengths: tuple[float, ...] = (1.0,)


class _Injection(Pytree):
    features: Float[np.ndarray, "layers nodes width"]
    averages: Float[np.ndarray, "layers tokens width"] | None  # of the tokens up to the injection; None in a real ride


@edit
def _inject(h: Vector, at: At, *, how: _Injection, last: int, layer: Array, strength: Array, source: Array) -> Vector:
    """The token at `last` gets the source's feature. Up to there and that layer, states are averaged or left real."""
    position, throughout = at.state.position, layer == EVERY_LAYER
    here = (position == last) & (throughout | (at.layer == layer))
    added = here * strength * how.features[at.layer, source]
    if how.averages is None:
        return h + added - here * how.features[at.layer, at.state.node]
    averaged = (position < last) | ((position == last) & (throughout | (at.layer <= layer)))
    return jnp.where(averaged, how.averages[at.layer, position.clip(max=last)] + added, h)


def _trial(
    taxi: Taxi, streets: tuple[Rides, Array, Array], places: ClassMeans, how: _Injection, layer: Array, strength: Array
) -> dict[str, Array]:
    rides, source, target = streets
    last = rides.tokens.shape[1] - 2

    def after_the_move(strength: Array) -> Float[Array, "streets layers width"]:
        inject = _inject(how=how, last=last, layer=layer, strength=strength, source=per_ride(source))
        return read(taxi, rides, [activations().at(every_layer(taxi))], edits=[inject.at(every_layer(taxi))])[0][:, -1]

    return {"rank": rank_of_growth(after_the_move(strength) - after_the_move(0 * strength), places, target)}


def rank_of_growth(
    change: Float[Array, "streets layers width"], places: ClassMeans, target: Int[Array, "streets"]
) -> Int[Array, "streets layers"]:
    """Of the target's feature among all, from 1. A tie counts against it."""
    growth = jnp.einsum("slw,lnw->sln", change, places.directions)
    return jnp.sum(growth >= jnp.take_along_axis(growth, target[:, None, None], axis=2), axis=2)


def mid_ride_tokens(study: Study, n: int) -> Int[np.ndarray, "n tokens"]:
    """Real rides, all cut at one depth."""
    depth, rides = max(2, study.taxi.scaled(_MID_RIDE)), study.choice_rides
    require_some(long_enough := np.asarray(rides.n_moves) >= depth, f"rides of {depth} moves")
    return np.asarray(rides.tokens)[study.rng("street rides").choice(np.flatnonzero(long_enough), n), : 2 + depth]


def _origin_at_the_goal_token(state: State) -> Int[Array, "*shape"]:
    return jnp.where(state.depth == 0, state.node, -1)


def _setting(study: Study, variant: Variant, source: Int[np.ndarray, "streets"]) -> tuple[np.ndarray, _Injection]:
    """Each street's tokens before its move, and what is injected at the last of them."""
    taxi, places, prompt = study.taxi, study.features.places, study.features.prompt
    if variant.state == "mid-ride":
        return mid_ride_tokens(study, len(source)), _Injection(np.asarray(places.offsets), None)
    tokens, averages = np.column_stack([taxi.world.first_node + source] * 2), prompt.centre[:, None] + prompt.offsets
    if variant.state == "state 1":  # its token is averaged away, so any move will do
        tokens, averages = np.pad(tokens, ((0, 0), (0, 1))), np.hstack([averages, places.centre[:, None]])
    if variant.own_means:
        prompts = taxi.rides(study.protocol.sample(_PROMPTS_AN_INTERSECTION * taxi.world.n_nodes), data=study.data)
        places = diff_means(taxi, prompts.cut(0).resized(2), _origin_at_the_goal_token)
    return tokens, _Injection(np.asarray(places.offsets), np.asarray(averages))


@once
def street_ranks(study: Study, variant: Variant) -> pd.DataFrame:
    """For each street, the rank of its true end among the features that grow, at the best layers and strength."""
    if len(study.layers) < 2:
        raise Undefined("it needs one layer to inject at and a later one to read")
    streets = study.taxi.world.streets()
    source, move, target = (each[study.taxi.has_word[streets[0]]] for each in streets)
    choosing = study.for_choosing[source]
    require_some(choosing.any() and not choosing.all(), "streets to spare for choosing a layer")
    tokens, how = _setting(study, variant, source)
    rides = Rides.of(np.column_stack([tokens, move]), world=study.taxi.world)
    shared = {"places": study.features.places, "how": how}

    def ranks(rows: Any, injected: np.ndarray, **axes: Any) -> Int[np.ndarray, "layers strengths streets read"]:
        return sweep(_trial, study.taxi, take((rides, injected, target), rows), shared=shared, **axes)["rank"]

    if "street_read" in study.fixed_layers and variant == Variant():
        layer, strength, read_at = study.fixed_layers["street_steer"], 1.0, study.fixed_layers["street_read"]
    else:
        layers = np.array([EVERY_LAYER] if variant.at_every_layer else study.layers[:-1])
        tried = ranks(choosing, source, layer=layers, strength=variant.strengths)
        score = (tried <= TOP).mean(axis=2) + 1e-3 * (1 / tried).mean(axis=2)
        later = np.arange(score.shape[2]) > layers[:, None, None]  # earlier layers cannot change
        row, column, read_at = map(int, np.unravel_index(np.where(later, score, -1).argmax(), score.shape))
        layer, strength = int(layers[row]), variant.strengths[column]
    found = {
        name: ranks(slice(None), injected, layer=[layer], strength=[strength])[0, 0, :, read_at]
        for name, injected in {"rank": source, "control_rank": study.others(source, "street control")}.items()
    }
    chosen = {"chose_layer": choosing, "layer": layer, "read_layer": read_at, "strength": strength}
    return pd.DataFrame({"source": source, "move": move, "target": target} | found | chosen)


def recovered(ranks: pd.DataFrame, column: str = "rank", top: int = TOP) -> Estimate:
    """The share of these streets whose true end is among the `top` features that grow most."""
    return mean_interval(ranks[column].to_numpy() <= top, ranks.source)


def street_steer(study: Study) -> Iterator[Indicator]:
    ranks = street_ranks(study, Variant()).query("not chose_layer")
    details = {"top_1": recovered(ranks, top=1).value, "read_layer": ranks.read_layer.iloc[0]}
    control = "a random source", recovered(ranks, "control_rank").value
    yield Indicator("street_steer", recovered(ranks), "streets", ranks.layer.iloc[0], *control, details).above_control()
