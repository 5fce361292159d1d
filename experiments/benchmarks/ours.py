"""The wmjax side, through its public functions with their default batching."""

import resource
import sys
from pathlib import Path

import numpy as np
from jaxtyping import Array

import wmjax as wm
from experiments.benchmarks import workloads
from experiments.benchmarks.workloads import MOVES_PER_RIDE, N_MOVES, N_NODES, STRENGTHS, Shape, Timing


def _load(folder: Path) -> wm.Taxi:
    """In a world where every move is legal. The step costs the same as on a real map."""
    next_node = (np.arange(N_NODES)[:, None] + 37 * np.arange(1, N_MOVES + 1)) % N_NODES
    return wm.import_model(
        folder, wm.World.build([f"{node:04}" for node in range(N_NODES)], np.zeros((N_NODES, 2)), next_node)
    )


def rides(folder: Path, shape: Shape, repeats: int) -> Timing:
    taxi, prompts = _load(folder), wm.Rides.of(workloads.pairs(shape.rides))

    def work() -> None:
        if (wm.drive(taxi, prompts, max_moves=MOVES_PER_RIDE).rides.n_moves != MOVES_PER_RIDE).any():
            raise RuntimeError("a ride ended early, so the two sides did unequal work")

    first, seconds = workloads.seconds_for(work), workloads.median_seconds(work, repeats)
    greedy = wm.drive(taxi, prompts[: workloads.GREEDY_RIDES], policy=wm.Sample(0.0), max_moves=MOVES_PER_RIDE)
    return Timing("drive", first, seconds, np.asarray(greedy.rides.tokens[:, : 2 + MOVES_PER_RIDE]))


def _read_scenes(taxi: wm.Taxi, scenes: tuple) -> tuple:
    return wm.fork(taxi, scenes[0]), *scenes[1:]


def _trial(
    taxi: wm.Taxi, scenes: tuple, places: wm.features.ClassMeans, layer: Array, alpha: Array, beta: Array
) -> dict[str, Array]:
    prefix, source, target = scenes
    jump = places.teleport(wm.per_ride(source), wm.per_ride(target), alpha, beta).at(layer)
    return {"action": wm.branch(taxi, prefix, [wm.top_token().at_logits(actions_only=True)], edits=[jump])[0]}


def teleports(folder: Path, shape: Shape, repeats: int) -> Timing:
    taxi, (tokens, source, target, features) = _load(folder), workloads.teleports(shape)
    places = wm.features.ClassMeans(features[:, 0], features, np.ones(N_NODES, int))

    def work() -> wm.Grid:
        scenes, layers = (wm.Rides.of(tokens), source, target), range(1, shape.layers + 1)
        return wm.sweep(
            _trial,
            taxi,
            scenes,
            prepare=_read_scenes,
            shared={"places": places},
            layer=layers,
            alpha=STRENGTHS,
            beta=STRENGTHS,
        )

    return Timing(
        "sweep", workloads.seconds_for(work), workloads.median_seconds(work, repeats), work()["action"].ravel()
    )


def peak_megabytes(folder: Path, n_rides: int) -> float:
    """Of the whole process, after driving this many rides."""
    wm.drive(_load(folder), wm.Rides.of(workloads.pairs(n_rides)), max_moves=MOVES_PER_RIDE)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
