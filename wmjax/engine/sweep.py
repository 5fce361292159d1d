"""Sweeps: one trial, compiled once, over every combination of named settings."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import math
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wmjax import hosts, progress
from wmjax.engine import batching, stored
from wmjax.engine.axes import CHECKPOINT, Axis, Models, Source, axis_of, checkpoint_axis
from wmjax.engine.grid import Grid
from wmjax.engine.hooks import Hook
from wmjax.engine.program import Program, data_of, digest, form_of, generation, trace
from wmjax.errors import InputError, require_between
from wmjax.files import json_checksum
from wmjax.model import Taxi, load
from wmjax.pytree import take
from wmjax.rides import Rides

_CPU_ROWS = 1024  # cells × items in one call
_CALLS_A_PART = 8  # a part is what is stored at once, and what Ctrl-C waits for
Trial = Callable[..., Mapping[str, Any]]
Prepare = Callable[[Taxi, Any], Any]
Settings = dict[str, Any]


def sweep(
    trial: Trial,
    taxi: Models,
    items: Any,
    /,
    *,
    prepare: Prepare | None = None,
    shared: Mapping[str, Any] | Callable[[Taxi], Mapping[str, Any]] | None = None,
    rows: int | None = None,
    out: Path | str | None = None,
    **axes: Any,
) -> Grid:
    """Run `trial(taxi, items, **shared, **cell)` for every cell of the axes, vmapped in chunks that fit memory.

    An axis is a list of numbers or of words, or a dict from names to values of any kind. A list or a dict of
    taxis or model folders, in place of `taxi`, is the first axis, `checkpoint`.

    `items` is a pytree with one row an item, such as `Rides`. The trial gets a batch of them and returns
    a dict of arrays with one row an item. `prepare(taxi, items)`, such as `fork`, runs once a batch, and
    the trial gets its result instead. `shared` passes arrays without compiling them in; as a function of the
    taxi, it is called once a checkpoint. `rows` overrides how many (cell, item) combinations run at once.
    Finished parts are kept in the folder `out`, and the same call goes on from them.
    """
    own = {name: axis_of(name, given) for name, given in axes.items()}
    models = {} if isinstance(taxi, Source) else {CHECKPOINT: checkpoint_axis(taxi)}
    if not own and not models:
        raise InputError("a sweep needs at least one axis, such as layer=[1, 2]")
    if rows is not None:
        require_between("rows", rows, 1, 2**24)
    labels = {name: axis.labels for name, axis in (models | own).items()}
    items, results, precisions, maps = jax.device_get(items), None, [], set()

    with contextlib.ExitStack() as stack:
        folder = None if out is None else stack.enter_context(stored.opened(Path(out)))
        # JAX keeps what an edit's globals held when it was first traced, which must not pass for today's settings.
        fresh = None if out is None else uuid.uuid4()
        for number, source in enumerate(models[CHECKPOINT].values if models else [taxi]):
            model = source if isinstance(source, Taxi) else load(source)
            maps.add(model.world.unfenced().fingerprint() if models else None)
            if len(maps) > 1:
                raise InputError(f"{model.card.name} has another map than the checkpoints before it")
            fitted = dict(shared(model) if callable(shared) else shared or {})
            job = _Job(trial, prepare, model, items, fitted, own, fresh)
            layout = stored.layout_of(labels, job.n_items, job.dry_run[0])
            results = results or stored.Results(layout)
            if layout != results.layout:
                raise InputError(f"the trial's results for {model.card.name} have other shapes than those before")
            if folder is not None:
                folder.begin(number, layout, job.settings(layout))
                folder.resume(results, number)
            for cells, item_rows, values in job.run(rows, number * job.n_cells, results.done):
                results.put(cells, item_rows, values)
                if folder is not None:
                    folder.write(number, cells, item_rows, values)
            precisions.append(model.precision)
            del model, fitted, job  # before the next one is loaded
    assert results is not None
    return results.grid(precisions)


class _Call(NamedTuple):
    variant: int
    rows: np.ndarray  # of the mapped cells; the last is repeated to fill the compiled shape
    n_real: int


class _Part(NamedTuple):
    wave: int  # one batch of items for each lane
    items: slice
    calls: list[_Call]


@dataclasses.dataclass(eq=False)
class _Job:
    """A sweep of one model. A *variant* is one combination of the axes that are looped over."""

    trial: Trial
    prepare: Prepare | None
    taxi: Taxi
    items: Any
    shared: Settings
    axes: Mapping[str, Axis]
    generation: Hashable

    def __post_init__(self) -> None:
        self.n_items = _count(self.taxi, self.items)
        self.n_cells = math.prod(len(axis.labels) for axis in self.axes.values())
        self.looped = {name: axis.values for name, axis in self.axes.items() if isinstance(axis.values, list)}
        # Cells of one layer run together, so that a branch skips the blocks before it.
        order = sorted((name for name in self.axes if name not in self.looped), key=lambda name: name != "layer")
        self.mapped = {name: self.axes[name].labels for name in order}
        self.variants = [
            self.shared | dict(zip(self.looped, values, strict=True))
            for values in itertools.product(*self.looped.values())
        ]
        _require_parameters(self.trial, self.shared, self.axes)
        for hook in jax.tree.leaves((self.shared, self.looped), is_leaf=lambda node: isinstance(node, Hook)):
            if isinstance(hook, Hook) and hook.layers is not None:
                hook.require_within(self.taxi.n_layers)

    def _trace_prepare(self, n_items: int) -> Program:
        with generation(self.generation):
            prepare = self.prepare or (lambda taxi, items: items)
            return trace(prepare, self.taxi, take(self.items, np.zeros(n_items, int)))

    def _trace_trial(self, batch: Any, variant: Settings, numbers: Settings | None = None) -> Program:
        """Of one cell. `numbers` stand in for traced values."""

        def one_cell(taxi: Taxi, batch: Any, variant: Settings, cell: list[Any]) -> dict[str, Any]:
            settings = variant | dict(zip(self.mapped, cell, strict=True)) | (numbers or {})
            return _checked(self.trial(taxi, batch, **settings))

        with generation(self.generation):
            return trace(one_cell, self.taxi, batch, variant, [values[0] for values in self.mapped.values()])

    def _programs(self, n_items: int) -> tuple[Program, list[Program]]:
        """That of `prepare`, and the trial's for each variant."""
        prepare, forms = self._trace_prepare(n_items), list(map(form_of, self.variants))
        examples = dict(zip(forms, self.variants, strict=True))
        programs = {form: self._trace_trial(prepare.result, variant) for form, variant in examples.items()}
        return prepare, [programs[form] for form in forms]

    @functools.cached_property
    def dry_run(self) -> tuple[Mapping[str, Any], int]:
        """The shapes of a batch's results, and the bytes of work for one item in one cell.

        The trial is traced with each axis's lowest and highest value as plain numbers, so that a layer out of
        range raises here: under `vmap` it could not.
        """
        batch, cases = self._trace_prepare(2).result, {}
        for variant, extreme in itertools.product(self.variants, (np.min, np.max)):
            numbers = {name: value for name, value in variant.items() if np.isscalar(value)}
            numbers |= {name: extreme(values).item() for name, values in self.mapped.items()}
            cases[form_of(variant), *numbers.values()] = variant, numbers
        first, *others = programs = [self._trace_trial(batch, *case) for case in cases.values()]
        if any(x.shape[:1] != (2,) for x in first.result.values()):
            raise InputError(_RETURN)
        if any(_forms(other.result) != _forms(first.result) for other in others):
            raise InputError("a sweep's trial must return the same names, shapes and types in every cell")
        model = self.taxi.model
        activations = 4 * (2 * model.vocabulary + (2 * model.n_layers + 12) * model.width)
        largest = max(each.facts.largest_step for each in programs)
        return first.result, activations + batching.n_bytes(batch) // 2 + largest

    def settings(self, layout: stored.Layout) -> dict[str, str]:
        """All that decides the results. The trial is traced at one size, so that any machine can go on."""
        prepare, trials = self._programs(2)
        if any(each.facts.calls_python for each in (prepare, *trials)):
            raise InputError("a trial that calls back into Python cannot be compared with a stored one; drop out=")
        return {
            "weights": digest(self.taxi.model),
            "precision": self.taxi.precision,
            "world": json_checksum([self.taxi.world.fingerprint(), digest(self.taxi.world)]),
            "items": digest(self.items),
            "axes": json_checksum([layout["axes"], digest(self.looped)]),
            "shared arrays": digest(self.shared),
            "trial": json_checksum([layout["results"], *(each.facts.sha256 for each in (prepare, *trials))]),
        }

    def _sizes(self, rows: int | None) -> tuple[int, int]:
        """Items and cells in one call."""
        taxi_bytes, held = batching.n_bytes(self.taxi), batching.n_bytes((self.shared, self.looped))
        rows = rows or batching.rows_that_fit(self.dry_run[1], taxi_bytes + held, _CPU_ROWS)
        together = math.prod(len(values) for name, values in self.mapped.items() if name != "layer")
        n_items = batching.batch_size_for(self.n_items, min(rows, max(rows // together, rows // 8, 1)), taxi_bytes)
        return n_items, _even_part(together, max(1, rows // n_items))

    def run(self, rows: int | None, first_cell: int, done: np.ndarray) -> Iterator[tuple[np.ndarray, slice, Settings]]:
        """Each part that is not `done`: its cells' places in the grid, its items, and its results."""
        items_at_once, cells_at_once = self._sizes(rows)
        places = first_cell + np.arange(self.n_cells).reshape([len(axis.labels) for axis in self.axes.values()])
        order = [list(self.axes).index(name) for name in (*self.looped, *self.mapped)]
        places = places.transpose(order).reshape(len(self.variants), -1)
        columns = [column.ravel() for column in np.meshgrid(*self.mapped.values(), indexing="ij")]
        chunks = batching.chunks(places.shape[1], cells_at_once)
        calls = [_Call(variant, *chunk) for variant, chunk in itertools.product(range(len(places)), chunks)]

        def cells_of(part: _Part) -> np.ndarray:
            return np.concatenate([places[call.variant, call.rows[: call.n_real]] for call in part.calls])

        parts = [each for each in self._parts(calls, items_at_once) if not done[cells_of(each), each.items].all()]
        if not parts:
            return
        prepare, trials = self._programs(items_at_once)
        names, longest = list(trials[0].result), min(len(calls), _CALLS_A_PART) * cells_at_once
        prepared: dict[tuple[int, int, int], list[Any]] = {}  # of the running wave, on each device

        def work(constants: tuple[list[Any], list[list[Any]]], part: _Part) -> list[np.ndarray]:
            (taxi, variants), key = constants, (part.wave, part.items.start, id(constants))
            for earlier in [each for each in list(prepared) if each[0] < part.wave]:
                prepared.pop(earlier, None)
            if (batch := prepared.get(key)) is None:
                item_rows = np.minimum(part.items.start + np.arange(items_at_once), self.n_items - 1)
                batch = data_of(take(self.items, item_rows))
                batch = prepared[key] = batch if self.prepare is None else _run(prepare, taxi + batch)
            made = []
            for variant, cell_rows, n_real in part.calls:
                leaves = _run_cells(trials[variant], taxi + batch + variants[variant], take(columns, cell_rows))
                made.append([np.asarray(x)[:n_real] for x in leaves])
            # Hosts can only exchange parts of one shape.
            return [np.resize(np.concatenate(x), (longest, *x[0].shape[1:])) for x in zip(*made, strict=True)]

        results = batching.in_parallel(work, (data_of(self.taxi), list(map(data_of, self.variants))), parts)
        for part, leaves in zip(parts, progress.track(results, "Sweeping", len(parts)), strict=True):
            cells, n_items = cells_of(part), part.items.stop - part.items.start
            yield cells, part.items, {name: x[: len(cells), :n_items] for name, x in zip(names, leaves, strict=True)}

    def _parts(self, calls: list[_Call], items_at_once: int) -> Iterator[_Part]:
        """Each lane keeps to one batch of items until its cells are done, so `prepare` runs once a batch."""
        n_lanes = hosts.agreed(len(batching.lanes(batching.n_bytes(self.taxi)))) * jax.process_count()
        starts = range(0, self.n_items, items_at_once)
        for wave, call in itertools.product(range(0, len(starts), n_lanes), range(0, len(calls), _CALLS_A_PART)):
            for start in starts[wave : wave + n_lanes]:
                items = slice(start, min(start + items_at_once, self.n_items))
                yield _Part(wave, items, calls[call : call + _CALLS_A_PART])


@functools.partial(jax.jit, static_argnums=0)
def _run(program: Program, data: list[Any]) -> list[Any]:
    return program(*data)


@functools.partial(jax.jit, static_argnums=0)
def _run_cells(program: Program, data: list[Any], cells: list[Any]) -> list[Any]:
    return jax.vmap(lambda cell: program(*data, *cell), axis_size=None if cells else 1)(cells)


_RETURN = "a sweep's trial must return a dict of arrays with one row for each item"


def _checked(result: Any) -> dict[str, Any]:
    if not isinstance(result, Mapping) or not result or not all(hasattr(x, "dtype") for x in result.values()):
        raise InputError(_RETURN)
    return {name: x.astype(jnp.float32) if x.dtype == jnp.bfloat16 else x for name, x in result.items()}  # for NumPy


def _forms(result: Mapping[str, Any]) -> dict[str, Any]:
    return {name: (x.shape, x.dtype) for name, x in result.items()}


def _require_parameters(trial: Trial, shared: Settings, axes: Mapping[str, Axis]) -> None:
    for name in shared.keys() & axes.keys():
        raise InputError(f"{name} is both an axis and shared")
    try:
        inspect.signature(trial).bind(None, None, **shared, **axes)
    except TypeError as error:
        raise InputError(f"the trial must take the taxi, the items, and each axis and shared value: {error}") from None


def _count(taxi: Taxi, items: Any) -> int:
    for part in jax.tree.leaves(items, is_leaf=lambda node: isinstance(node, Rides)):
        if isinstance(part, Rides):
            taxi.require_readable(part)
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(items)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError("every array in a sweep's items needs the same number of rows, and at least one")
    return lengths.pop()[0]


def _even_part(n: int, most: int) -> int:
    """The largest divisor of n up to `most`, unless that would make the parts tiny."""
    divisor = max(size for size in range(1, min(n, most) + 1) if n % size == 0)
    return divisor if 4 * divisor > min(n, most) else most
