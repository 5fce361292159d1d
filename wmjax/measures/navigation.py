"""Compass: can the bearing to the goal be read, and does imposing one steer the taxi? (Figs. 2b, 16; Table 7)"""

import functools
from collections.abc import Iterable, Iterator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wmjax.engine import Sample, rollout
from wmjax.features import Compass
from wmjax.features.compass import BIN_BEARINGS, degrees_apart
from wmjax.intervals import Estimate, median_interval
from wmjax.measures.held_out import readings
from wmjax.measures.indicator import Indicator
from wmjax.measures.study import Study, once
from wmjax.model import Taxi
from wmjax.rides import Rides, follow
from wmjax.run import Grid, sweep
from wmjax.world.graph import bearing

CHANCE_DEGREES = 90.0


def reading_errors(study: Study, angles: Float[np.ndarray, "rides tokens layers"]) -> list[Estimate]:
    """By layer, the median error of the bearings read at one random state of each held-out ride, away from its goal."""
    rides, metres = study.report_rides, study.taxi.world.metres
    rows, position = np.arange(len(rides)), 2 + study.rng("compass states").integers(np.asarray(rides.n_moves))
    node = np.asarray(follow(study.taxi.world, rides).node)[rows, position]
    errors = degrees_apart(angles[rows, position], bearing(metres[rides.goal] - metres[node])[:, None])
    away = node != rides.goal
    return [median_interval(each, rides.pair[away]) for each in np.asarray(errors)[away].T]


def _trial(
    taxi: Taxi,
    pairs: Rides,
    compass: Compass,
    metres: Array,
    layer: Array,
    alpha: Array,
    beta: Array,
    angle: Array,
    moves: int,
) -> dict[str, Array]:
    steer = compass.steer(angle, alpha, beta).at(layer)
    driven = rollout(taxi, pairs, edits=[steer], policy=Sample(0.0), max_moves=moves)
    moved = driven.node != pairs.origin
    error = jnp.where(moved, degrees_apart(bearing(metres[driven.node] - metres[pairs.origin]), angle), CHANCE_DEGREES)
    return {
        "error": error,
        "alignment": jnp.cos(jnp.radians(error)),
        "moved": moved,
        "on_graph": jnp.asarray(driven.on_graph),
    }


def steered_moves(study: Study) -> int:
    """The moves in a steered ride."""
    return max(2, study.taxi.scaled(study.protocol.compass_moves))


def steering_grid(
    study: Study,
    compass: Compass,
    pairs: Rides,
    *,
    layer: Iterable[int],
    alpha: Iterable[float] | None = None,
    beta: Iterable[float] | None = None,
    angle: Iterable[float] = tuple(BIN_BEARINGS),
) -> Grid:
    """Greedy rides under an imposed bearing. `error` is the angle to the net displacement; none counts as 90°."""
    return sweep(
        functools.partial(_trial, moves=steered_moves(study)),
        study.taxi,
        pairs,
        shared={"compass": compass, "metres": study.taxi.world.metres},
        layer=layer,
        alpha=[study.protocol.compass_alpha] if alpha is None else alpha,
        beta=[study.protocol.compass_beta] if beta is None else beta,
        angle=angle,
    )


def steering_pairs(study: Study) -> tuple[Rides, Rides]:
    """For choosing the layer, and for reporting."""
    n_choosing = study.protocol.sample(32)
    pairs = study.taxi.stress_pairs(n_choosing + study.protocol.sample(100), seed=study.protocol.seed)
    return pairs[:n_choosing], pairs[n_choosing:]


@once
def compass_layer(study: Study) -> int:
    """The layer at which the compass steers best."""
    if "compass" in study.fixed_layers:
        return study.fixed_layers["compass"]
    grid = steering_grid(study, study.features.compass, steering_pairs(study)[0], layer=study.layers)
    errors = grid["error"].reshape(len(study.layers), -1)
    return study.best_layer(-np.median(errors, axis=1), -errors.mean(axis=1))


def compass(study: Study) -> Iterator[Indicator]:
    layer, fitted, pairs = compass_layer(study), study.features.compass, steering_pairs(study)[1]
    steered, control = (steering_grid(study, each, pairs, layer=[layer]) for each in (fitted, study.random_plane))
    details = {
        "reading_error": reading_errors(study, readings(study).bearings[0][..., [layer - 1]])[0].value,
        "moved": steered["moved"].mean(),
        "on_graph": steered["on_graph"].mean(),
    }
    estimate, by_chance = median_interval(steered["error"][0, 0, 0].T, pairs.pair), np.median(control["error"])
    row = Indicator("compass", estimate, "pairs × 16 bearings", layer, "a random plane", by_chance, details)
    yield row.above_control(chance=CHANCE_DEGREES, perfect=0.0)
