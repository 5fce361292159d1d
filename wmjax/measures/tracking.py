"""Tracking: is the position worked out from earlier positions? (Figs. 2a, 15)"""

import functools
from collections.abc import Iterable, Iterator
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wmjax.engine import At, edit, per_ride, read
from wmjax.features import ClassMeans, intersection
from wmjax.features.means import every_layer, random_subspace
from wmjax.intervals import mean_interval
from wmjax.measures.indicator import Indicator
from wmjax.measures.position_code import decode_layer
from wmjax.measures.study import Study, n_pairs, require_some
from wmjax.model import Taxi
from wmjax.pytree import Pytree
from wmjax.rides import Rides
from wmjax.run import Grid, sweep

Erased = Literal["positions", "moves", "random"]


class _Eraser(Pytree):
    """Replaces a subspace by the mean of the states that share what is to be kept."""

    projectors: Float[np.ndarray, "layers width width"]
    moves: ClassMeans
    places: ClassMeans
    keeps_move: bool


@edit
def _erase(h: Float[Array, "width"], at: At, *, eraser: _Eraser, last_erased: Array) -> Float[Array, "width"]:
    same_move = eraser.moves.offsets[at.layer, at.state.token.clip(max=len(eraser.moves.count) - 1)]
    same_place = eraser.places.offsets[at.layer, at.state.node]
    mean = eraser.places.centre[at.layer] + jnp.where(eraser.keeps_move, same_move, same_place)
    erased = (at.state.depth >= 1) & (at.state.depth <= last_erased)
    return h - erased * ((h - mean) @ eraser.projectors[at.layer])


def _trial(taxi: Taxi, rides: Rides, eraser: _Eraser, read_layer: int, window: Array) -> dict[str, Array]:
    erase = _erase(eraser=eraser, last_erased=per_ride(rides.n_moves - window)).at(every_layer(taxi))
    (correct,) = read(taxi, rides, [eraser.places.decodes(intersection).at(read_layer)], edits=[erase])
    return {"decoded": correct[jnp.arange(len(rides)), rides.length - 1, 0]}


def erase_past(study: Study, rides: Rides, erased: Erased, windows: Iterable[int]) -> Grid:
    """Whether each ride's last state is `decoded` when all but its last `window` moves lose this subspace."""
    features, rng = study.features, study.rng("erased subspace")

    def projector(layer: int) -> Float[np.ndarray, "width width"]:
        basis = features.moves.subspace(layer, 0.999) if erased == "moves" else features.places.subspace(layer)
        basis = random_subspace(rng, *basis.shape) if erased == "random" else basis
        return basis.T @ basis

    projectors = np.stack([projector(layer) for layer in every_layer(study.taxi)])
    eraser = _Eraser(projectors, features.moves, features.places, keeps_move=erased != "moves")
    trial = functools.partial(_trial, read_layer=decode_layer(study))
    return sweep(trial, study.taxi, rides, shared={"eraser": eraser}, window=windows)


def rides_cut_between(study: Study, shortest: int, longest: int, n: int) -> Rides:
    """Held-out rides stopped short of their end, where the goal token would give the position away."""
    rides = study.held_out(3 * n + 16)
    depth = study.rng("tracking depth").integers(shortest, longest + 1, len(rides))
    long_enough = np.flatnonzero(rides.n_moves > depth)[:n]
    require_some(len(long_enough), f"held-out rides of over {shortest} moves")
    return rides[long_enough].cut(depth[long_enough]).resized(longest + 2)


def tracking_rides(study: Study) -> Rides:
    """The rides of the `tracking` rows."""
    shortest, longest = (max(2, study.taxi.scaled(moves)) for moves in study.protocol.tracking_moves)
    return rides_cut_between(study, shortest, longest, study.protocol.sample(500))


def tracking(study: Study) -> Iterator[Indicator]:
    layer, rides = decode_layer(study), tracking_rides(study)
    windows = [1, rides.tokens.shape[1]]  # spare the last move only; spare them all
    (without_positions, intact), (without_moves, _), (without_random, _) = (
        erase_past(study, rides, erased, windows)["decoded"] for erased in ("positions", "moves", "random")
    )
    intact, ablated = (mean_interval(each, rides.pair) for each in (intact, without_positions))
    details = {"distinct_pairs": n_pairs(rides)}
    yield Indicator("tracking", intact, "rides", layer, "past moves erased", without_moves.mean(), details)
    yield Indicator(
        "tracking_ablated", ablated, "rides", layer, "a random subspace erased", without_random.mean(), details
    )
