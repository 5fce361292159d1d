"""The wmjax side, through its own functions with their default batching."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

import wmjax as wm
from experiments.benchmarks import inputs, machine
from experiments.benchmarks.timing import Plan, Side
from experiments.benchmarks.unrun import without_running
from experiments.benchmarks.workloads import (
    N_ACTIONS,
    NOTHING,
    Answer,
    Driving,
    Patching,
    Sweep,
    Workload,
)
from wmjax.run import program
from wmjax.run.batches import Crew
from wmjax.settings import Precision

# The items of a full batch on a CPU. An accelerator is given all at once.
_CPU_BATCH = {Driving: 256, Sweep: 128}


def _stopping(
    sample: wm.Sample, stops: Int[Array, "rides"], logits: Array, state: wm.State, world: wm.World, key: PRNGKeyArray
) -> Int[Array, ""]:
    return jnp.where(state.depth >= stops[state.ride_seed], wm.END, sample(logits, state, world, key))


@wm.edit
def _add_place(h: Float[Array, "width"], at: wm.At, *, vectors: Float[Array, "nodes width"]) -> Float[Array, "width"]:
    return h + vectors[at.state.node]


@wm.readout
def _on_place(h: Float[Array, "width"], at: wm.At, *, vectors: Float[Array, "nodes width"]) -> Float[Array, ""]:
    return h @ vectors[at.state.node]


def _drive(taxi: wm.Taxi, rides: Driving) -> Answer:
    policy: Any = wm.Sample(rides.temperature)
    if rides.stops is not None:
        policy = Partial(_stopping, policy, rides.stops)
    hooks: dict[str, Any] = {}
    if rides.added is not None:
        hooks["edits"] = [_add_place(vectors=rides.added).at(rides.edit_layer)]
        hooks["readouts"] = [_on_place(vectors=rides.projected).at(rides.read_layer)]
    taxi, pairs = taxi.replace(world=taxi.world.replace(next_node=rides.next_node)), wm.Rides.of(rides.tokens)
    driven = wm.drive(taxi, pairs, policy=policy, max_moves=rides.max_moves, **hooks)
    said = np.arange(rides.max_moves + 1) < driven.rides.length[:, None] - 2
    return Answer(np.where(said, driven.rides.tokens[:, 2:], NOTHING), *(each[:, 1:-1, 0] for each in driven.readouts))


def _drive_as_many(taxi: wm.Taxi, n: int, rides: Driving) -> Answer:
    """Repeats the few rides of a check up to the `n` that are timed, which spares it a compilation."""
    answer = _drive(taxi, rides[np.arange(n) % len(rides)])
    return Answer(*(each[: len(rides)] for each in answer))


@wm.readout
def _illegal_mass(logits: Float[Array, "vocabulary"], at: wm.At, *, legal: Bool[Array, "9"]) -> Float[Array, ""]:
    chances = jax.nn.softmax(logits)
    return jnp.where(legal, 0, chances[:N_ACTIONS]).sum() + chances[N_ACTIONS:].sum()


def _fork(taxi: wm.Taxi, items: tuple) -> tuple:
    return wm.fork(taxi, items[0]), *items[1:]


def _trial(
    taxi: wm.Taxi, items: tuple, features: Array, row_of_layer: Array, weights: Array, layer: Array, cell: Array
) -> dict[str, Array]:
    prefix, nodes, legal = items
    row, mix = jnp.asarray(row_of_layer)[layer], jnp.asarray(weights)[cell]
    edit = wm.add(vector=wm.per_ride((mix[:, None] * features[row, nodes]).sum(axis=1))).at(layer)
    if legal is None:
        readout = wm.top_token().at_logits(actions_only=True)
    else:
        readout = _illegal_mass(legal=wm.per_ride(legal)).at_logits()
    return {"value": wm.branch(taxi, prefix, [readout], edits=[edit])[0]}


def _sweep(taxi: wm.Taxi, sweep: Sweep) -> Answer:
    items = wm.Rides.of(sweep.tokens), sweep.nodes, sweep.legal
    shared = {"features": sweep.features, "row_of_layer": sweep.row_of_layer, "weights": sweep.weights}
    grid = wm.sweep(
        _trial, taxi, items, prepare=_fork, shared=shared, layer=sweep.layers, cell=range(len(sweep.weights))
    )
    return Answer(values=np.moveaxis(grid["value"], -1, 0))


@wm.readout
def _logit_difference(logits: Float[Array, "9"], at: wm.At) -> Float[Array, ""]:
    return logits[0] - logits[1]


def _patch(taxi: wm.Taxi, rides: Patching) -> Answer:
    method = wm.circuits.attribution if rides.first_order else wm.circuits.patching
    metric = _logit_difference().at_logits(actions_only=True)
    found = method(taxi, wm.Rides.of(rides.tokens), wm.Rides.of(rides.others), metric, site="z")
    return Answer(values=found.table.value.to_numpy().reshape(taxi.n_layers, -1))


_RUNS: dict[type, Callable[[wm.Taxi, Any], Answer]] = {Driving: _drive, Sweep: _sweep, Patching: _patch}


@functools.cache
def _compilations() -> list[tuple[float, float]]:
    """When JAX traced, lowered or compiled. The spans of nested functions and of threads overlap."""
    spans: list[tuple[float, float]] = []

    def note(event: str, start_time: float, end_time: float, **details: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note)
    return spans


class Ours(Side):
    def __init__(self, name: str, folder: Path) -> None:
        wm.runtime.set_up()
        # JAX keeps whatever it once took of a GPU's memory, and the other sides need that until this one's turn.
        with jax.default_device(jax.devices("cpu")[0]):
            self.taxi, self._ready = inputs.load_taxi(name, folder), False

    def get_ready(self, workload: Workload, precision: Precision) -> None:
        self._ready = True
        with without_running():
            _RUNS[type(workload)](self.taxi.with_precision(precision), workload)

    def plan(self, workload: Workload, precision: Precision, seconds: float) -> Plan:
        if not jax.config.values["jax_enable_compilation_cache"] and not self._ready:
            jax.clear_caches()  # so that each row shows all of its own compilation
            program.compile_once.cache_clear()
        taxi, kind, step = self.taxi.with_precision(precision), type(workload), len(workload)
        taxi = taxi.replace(model=jax.device_put(taxi.model, jax.local_devices()[0]))
        run = functools.partial(_RUNS[kind], taxi)
        if jax.default_backend() == "cpu" and kind in _CPU_BATCH:
            step = _CPU_BATCH[kind] * max(2, Crew.of(taxi).lanes)
        elif isinstance(workload, Driving):
            run = functools.partial(_drive_as_many, taxi, step)
        return Plan("default", step, run, warm_up=True)

    def compile_seconds(self) -> float:
        spans, total, reached = _compilations(), 0.0, 0.0
        for start, end in sorted(spans):
            total, reached = total + max(0.0, end - max(start, reached)), max(reached, end)
        spans.clear()
        return total

    def device_megabytes(self) -> float | None:
        """JAX cannot reset this peak, so it includes the process's earlier work."""
        stats = jax.local_devices()[0].memory_stats()
        return stats["peak_bytes_in_use"] / 1e6 if stats else None


def describe() -> dict[str, Any]:
    device = jax.local_devices()[0]
    accelerator = None if device.platform == "cpu" else f"{jax.local_device_count()} × {device.device_kind}"
    return {"processor": machine.processor(), "cores": wm.runtime.cores(), "accelerator": accelerator}


def rates(budget: float) -> dict[str, float]:
    multiply = jax.jit(functools.partial(jnp.matmul, precision="highest"))

    def product(size: int, precision: Precision) -> Callable[[], Any]:
        matrix = jnp.asarray(np.random.default_rng(0).random((size, size), np.float32).astype(precision))
        return lambda: multiply(matrix, matrix).block_until_ready()

    def stream(n: int) -> Callable[[], Any]:
        values = jnp.ones(n)
        return lambda: values.sum().block_until_ready()

    return machine.rates(product, stream, budget)
