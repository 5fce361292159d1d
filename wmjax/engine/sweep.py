"""Sweeps: one trial, compiled once, over every combination of named settings."""

import contextlib
import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from wmjax import hosts, progress, runtime
from wmjax.engine import batching, seating, stored
from wmjax.engine.axes import CHECKPOINT, Models, Source, axis_of, checkpoint_axis
from wmjax.engine.grid import Grid
from wmjax.engine.nan_watch import ADVICE
from wmjax.engine.program import Program, data_of
from wmjax.engine.trial import BoundTrial, Prepare, Trial
from wmjax.errors import InputError, require_between
from wmjax.model import Taxi, load
from wmjax.pytree import take

_CPU_ROWS = 1024  # cells × items in one call
_CALLS_A_PART = 8  # a part is what is stored at once, and what Ctrl-C waits for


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
    sources: Any = models[CHECKPOINT].values if models else [taxi]
    labels = {name: axis.labels for name, axis in (models | own).items()}
    items, results, precisions, maps = jax.device_get(items), None, [], set()

    with contextlib.ExitStack() as stack:
        folder = None if out is None else stack.enter_context(stored.opened(Path(out)))
        # JAX keeps what an edit's globals held when it was first traced, which must not pass for today's settings.
        fresh = None if out is None else uuid.uuid4()
        for number, source in enumerate(sources):
            model = source if isinstance(source, Taxi) else load(source)
            maps.add(model.world.unfenced().fingerprint() if models else None)
            if len(maps) > 1:
                raise InputError(f"{model.card.name} has another map than the checkpoints before it")
            fitted = dict(shared(model) if callable(shared) else shared or {})
            bound = BoundTrial(trial, prepare, model, items, fitted, own, fresh)
            layout = stored.layout_of(labels, bound.n_items, bound.dry_run[0])
            results = results or stored.Results(layout)
            if layout != results.layout:
                raise InputError(f"the trial's results for {model.card.name} have other shapes than those before")
            if folder is not None:
                folder.begin(number, layout, bound.settings(layout))
                folder.resume(results, number)
                if len({each.tobytes() for each in hosts.from_each(np.packbits(results.done))}) > 1:
                    raise InputError(
                        f"{out}: the hosts see different parts in it; they need one folder that all can read"
                    )
            for cells, item_rows, values in _run_parts(bound, rows, number * bound.n_cells, results.done):
                results.put(cells, item_rows, values)
                if folder is not None:
                    folder.write(number, cells, item_rows, values)
            precisions.append(model.precision)
            del model, fitted, bound  # before the next one is loaded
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


def _sizes(bound: BoundTrial, rows: int | None) -> tuple[int, int]:
    """Items and cells in one call."""
    taxi_bytes, held = batching.n_bytes(bound.taxi), batching.n_bytes((bound.shared, bound.looped))
    rows = rows or batching.rows_that_fit(bound.dry_run[1], taxi_bytes + held, _CPU_ROWS)
    together = math.prod(len(values) for name, values in bound.mapped.items() if name != "layer")
    n_items = batching.batch_size_for(bound.n_items, min(rows, max(rows // together, rows // 8, 1)), taxi_bytes)
    return n_items, _even_part(together, max(1, rows // n_items))


def _run_parts(
    bound: BoundTrial, rows: int | None, first_cell: int, done: np.ndarray
) -> Iterator[tuple[np.ndarray, slice, dict[str, np.ndarray]]]:
    """Each part that is not `done`: its cells' places in the grid, its items, and its results."""
    items_at_once, cells_at_once = _sizes(bound, rows)
    places = first_cell + np.arange(bound.n_cells).reshape([len(axis.labels) for axis in bound.axes.values()])
    order = [list(bound.axes).index(name) for name in (*bound.looped, *bound.mapped)]
    places = places.transpose(order).reshape(len(bound.variants), -1)
    columns = [column.ravel() for column in np.meshgrid(*bound.mapped.values(), indexing="ij")]
    chunks = [(rows, (rows != seating.EMPTY).sum()) for rows in seating.in_order(places.shape[1], cells_at_once)]
    calls = [_Call(variant, *chunk) for variant, chunk in itertools.product(range(len(places)), chunks)]

    def cells_of(part: _Part) -> np.ndarray:
        return np.concatenate([places[call.variant, call.rows[: call.n_real]] for call in part.calls])

    parts = [each for each in _parts(bound, calls, items_at_once) if not done[cells_of(each), each.items].all()]
    if not parts:
        return
    prepare, trials = bound.programs(items_at_once)
    names, longest = list(trials[0].result[0]), min(len(calls), _CALLS_A_PART) * cells_at_once
    prepared: dict[tuple[int, int, int], list[Any]] = {}  # of the running wave, on each device

    run_once, run_cells = (runtime.outermost_jit(each, static=("program",)) for each in (_run_once, _run_cells))

    def work(constants: tuple[list[Any], list[list[Any]]], part: _Part) -> list[np.ndarray]:
        (taxi, variants), key = constants, (part.wave, part.items.start, id(constants))
        for earlier in [each for each in list(prepared) if each[0] < part.wave]:
            prepared.pop(earlier, None)
        if (batch := prepared.get(key)) is None:
            item_rows = np.minimum(part.items.start + np.arange(items_at_once), bound.n_items - 1)
            batch = data_of(take(bound.items, item_rows))
            batch = prepared[key] = batch if bound.prepare is None else run_once(prepare, taxi + batch)
        made = []
        for variant, cell_rows, n_real in part.calls:
            *leaves, broken = run_cells(trials[variant], taxi + batch + variants[variant], take(columns, cell_rows))
            for cell in places[variant, cell_rows[np.asarray(broken)]][:1]:
                raise InputError(f"the activations are NaN at {_named(bound, cell - first_cell)}; {ADVICE}")
            made.append([np.asarray(x)[:n_real] for x in leaves])
        # Hosts can only exchange parts of one shape.
        return [np.resize(np.concatenate(x), (longest, *x[0].shape[1:])) for x in zip(*made, strict=True)]

    results = batching.in_parallel(work, (data_of(bound.taxi), list(map(data_of, bound.variants))), parts)
    for part, leaves in zip(parts, progress.track(results, "Sweeping", len(parts)), strict=True):
        cells, n_items = cells_of(part), part.items.stop - part.items.start
        yield cells, part.items, {name: x[: len(cells), :n_items] for name, x in zip(names, leaves, strict=True)}


def _named(bound: BoundTrial, cell: int) -> str:
    place = np.unravel_index(cell, [len(axis.labels) for axis in bound.axes.values()])
    values = (f"{name} = {axis.labels[at]}" for (name, axis), at in zip(bound.axes.items(), place, strict=True))
    return ", ".join([bound.taxi.card.name, *values])


def _parts(bound: BoundTrial, calls: list[_Call], items_at_once: int) -> Iterator[_Part]:
    """Each lane keeps to one batch of items until its cells are done, so `prepare` runs once a batch."""
    n_lanes = batching.n_lanes(batching.n_bytes(bound.taxi))
    starts = range(0, bound.n_items, items_at_once)
    for wave, call in itertools.product(range(0, len(starts), n_lanes), range(0, len(calls), _CALLS_A_PART)):
        for start in starts[wave : wave + n_lanes]:
            items = slice(start, min(start + items_at_once, bound.n_items))
            yield _Part(wave, items, calls[call : call + _CALLS_A_PART])


def _run_once(program: Program, data: list[Any]) -> list[Any]:
    return program(*data)


def _run_cells(program: Program, data: list[Any], cells: list[Any]) -> list[Any]:
    return jax.vmap(lambda cell: program(*data, *cell), axis_size=None if cells else 1)(cells)


def _even_part(n: int, most: int) -> int:
    """The largest divisor of n up to `most`, unless that would make the parts tiny."""
    divisor = max(size for size in range(1, min(n, most) + 1) if n % size == 0)
    return divisor if 4 * divisor > min(n, most) else most
