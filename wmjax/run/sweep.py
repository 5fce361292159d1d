"""Sweeps: one trial, compiled once, over every combination of named settings."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from wmjax import hosts, progress
from wmjax.engine.nan_watch import ADVICE
from wmjax.errors import InputError, require_between
from wmjax.model import Taxi, load
from wmjax.pytree import instances, n_bytes, take
from wmjax.rides import Rides
from wmjax.run import seating, store
from wmjax.run.axes import CHECKPOINT, Models, Source, axis_of, checkpoint_axis
from wmjax.run.batches import Crew
from wmjax.run.grid import Grid
from wmjax.run.program import Program, distinct_data, fitted, placed
from wmjax.run.trial import BoundTrial, Prepare, Trial

_CPU_ROWS = 1536  # cells × items in one call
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
    """Run a trial for every combination of some settings. It compiles once, and works in chunks that fit memory.

    Batched. The trial itself must be pure, so it calls `rollout`, `read` or `branch`.

    Args:
        trial: `trial(taxi, items, **shared, **cell)` gets a batch of items and one value of each axis. It returns a
            dict of arrays with one row an item.
        taxi: One taxi. A list or a dict of taxis or model folders is the first axis, `checkpoint`.
        items: A pytree with one row an item, such as `Rides`.
        prepare: `prepare(taxi, items)`, such as `fork`, runs once a batch. The trial gets its result as the items.
        shared: Arrays for every cell, which are not compiled in. A function of the taxi is called once a checkpoint.
        rows: How many (cell, item) combinations run at once. By default, chosen from the device's memory.
        out: A folder that keeps finished parts. The same call goes on from them.
        axes: Each is a list of numbers, a list of words, or a dict from names to values of any kind.

    >>> def trial(taxi, rides, layer, strength):
    ...     push = wm.add(vector=np.ones(96), strength=strength).at(layer)
    ...     (token,) = wm.branch(taxi, rides, [wm.top_token().at_logits()], edits=[push])
    ...     return {"stops": token == wm.END}
    >>> wm.sweep(trial, taxi, rides, prepare=wm.fork, layer=[3, 7], strength=[0.0, 1.0, 2.0])["stops"].shape
    (2, 3, 8)
    """
    own = {name: axis_of(name, given) for name, given in axes.items()}
    models = {} if isinstance(taxi, Source) else {CHECKPOINT: checkpoint_axis(taxi)}
    if not own and not models:
        raise InputError("a sweep needs at least one axis, such as layer=[1, 2]")
    if rows is not None:
        require_between("rows", rows, 1, 2**24)
    sources: Any = models[CHECKPOINT].values if models else [taxi]
    labels = {name: axis.labels for name, axis in (models | own).items()}
    items, results, runs, maps = jax.device_get(items), None, [], set()

    with contextlib.ExitStack() as stack:
        folder = None if out is None else stack.enter_context(store.opened(Path(out)))
        for number, source in enumerate(sources):
            model = source if isinstance(source, Taxi) else load(source)
            maps.add(model.world.unfenced().fingerprint() if models else None)
            if len(maps) > 1:
                raise InputError(f"{model.card.name} has another map than the checkpoints before it")
            arrays = dict(shared(model) if callable(shared) else shared or {})
            bound = BoundTrial(trial, prepare, model, items, arrays, own)
            layout = store.layout_of(labels, bound.n_items, units_of(items), bound.dry_run)
            results = results or store.Results(layout)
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
            runs.append(bound.about_the_model)
            del model, arrays, bound  # before the next one is loaded
    assert results is not None
    return results.grid(runs)


def units_of(items: Any) -> np.ndarray | None:
    """The pairs of the first rides among the items, if any recur. Copies of one ride are independent draws of it."""
    for rides in instances(Rides, items)[:1]:
        pairs, unit = np.unique(rides.pair, return_inverse=True)
        return unit if 1 < len(pairs) < len(rides) else None
    return None


class _Call(NamedTuple):
    variant: int
    rows: np.ndarray  # of the mapped cells; the last is repeated to fill the compiled shape
    n_real: int


class _Part(NamedTuple):
    items: slice  # a batch for each device
    calls: list[_Call]


class _Plan(NamedTuple):
    n_items: int  # in one call, on one device
    n_cells: int
    prepare: Program | None
    trials: list[Program]  # by variant


def _plan(bound: BoundTrial, crew: Crew, rows: int) -> tuple[int, list[Program], _Plan]:
    together = math.prod(len(values) for name, values in bound.mapped.items() if name != "layer")
    n_items = crew.batch_size(bound.n_items, max(rows // together, rows // 32, 1))
    n_cells = _even_part(together, max(1, rows // n_items))
    prepare, trials = bound.programs(crew.devices, n_items, n_cells)
    programs = [*filter(None, [prepare]), *dict.fromkeys(trials)]
    return n_items * n_cells, programs, _Plan(n_items, n_cells, prepare, trials)


def _run_parts(
    bound: BoundTrial, rows: int | None, first_cell: int, done: np.ndarray
) -> Iterator[tuple[np.ndarray, slice, dict[str, np.ndarray]]]:
    """Each part that is not `done`: its cells' places in the grid, its items, and its results."""
    places = first_cell + np.arange(bound.n_cells).reshape([len(axis.labels) for axis in bound.axes.values()])
    if done[places].all():
        return
    order = [list(bound.axes).index(name) for name in (*bound.looped, *bound.mapped)]
    places = places.transpose(order).reshape(len(bound.variants), -1)
    columns = dict(zip(bound.mapped, map(np.ravel, np.meshgrid(*bound.mapped.values(), indexing="ij")), strict=True))

    crew = Crew.of(bound.taxi)
    most, held = rows or crew.enough_rows(_CPU_ROWS), n_bytes(distinct_data((bound.taxi, bound.variants)))
    plan = fitted(functools.partial(_plan, bound, crew), most, crew.lanes, asked=bool(rows), held=held)
    chunks = seating.in_batches(seating.singly(places.shape[1]), plan.n_cells)
    calls = [_Call(variant, each, (each != seating.EMPTY).sum()) for variant in range(len(places)) for each in chunks]
    longest, items_at_once = min(len(calls), _CALLS_A_PART) * plan.n_cells, crew.devices * plan.n_items
    kept: dict[int, Any] = {}
    taxi, *variants = placed([bound.taxi, *bound.variants])

    def cells_of(part: _Part) -> np.ndarray:
        return np.concatenate([places[call.variant, call.rows[: call.n_real]] for call in part.calls])

    def prepared(start: int) -> Any:
        """Kept for the batch's other parts. Those of the wave before go first, as they may be as large as a cache."""
        for earlier in [each for each in list(kept) if each <= start - crew.calls_at_once * items_at_once]:
            kept.pop(earlier, None)
        if (batches := kept.get(start)) is None:
            item_rows = np.minimum(start + np.arange(items_at_once), bound.n_items - 1)
            batches = take(bound.items, item_rows.reshape(crew.devices, -1))
            batches, broken = (batches, False) if plan.prepare is None else plan.prepare(taxi, batches)
            if np.any(broken):
                raise InputError(f"the activations are NaN in prepare, for {bound.taxi.card.name}; {ADVICE}")
            kept[start] = batches
        return batches

    def work(part: _Part) -> dict[str, np.ndarray]:
        batches, made = prepared(part.items.start), []
        for variant, cell_rows, n_real in part.calls:
            cells = take(columns, np.tile(cell_rows, (crew.devices, 1)))
            values, broken = jax.device_get(plan.trials[variant](taxi + variants[variant], (batches, cells)))
            for cell in places[variant, cell_rows[broken.any(axis=0)]][:1]:
                raise InputError(f"the activations are NaN at {_named(bound, cell - first_cell)}; {ADVICE}")
            made.append({name: np.hstack(list(x))[:n_real] for name, x in values.items()})
        # Hosts can only exchange parts of one shape.
        return jax.tree.map(lambda *x: np.resize(np.concatenate(x), (longest, *x[0].shape[1:])), *made)

    parts = _parts(bound.n_items, items_at_once, calls, crew.calls_at_once)
    parts = [each for each in parts if not done[cells_of(each), each.items].all()]
    for part, values in zip(parts, progress.track(crew.in_parallel(work, parts), "Sweeping", len(parts)), strict=True):
        cells, n_items = cells_of(part), part.items.stop - part.items.start
        yield cells, part.items, {name: x[: len(cells), :n_items] for name, x in values.items()}


def _named(bound: BoundTrial, cell: int) -> str:
    place = np.unravel_index(cell, [len(axis.labels) for axis in bound.axes.values()])
    values = (f"{name} = {axis.labels[at]}" for (name, axis), at in zip(bound.axes.items(), place, strict=True))
    return ", ".join([bound.taxi.card.name, *values])


def _parts(n_items: int, items_at_once: int, calls: list[_Call], n_lanes: int) -> list[_Part]:
    """The lanes keep to one batch of items each until its cells are done, so `prepare` runs once a batch."""
    starts = range(0, n_items, items_at_once)
    return [
        _Part(slice(start, min(start + items_at_once, n_items)), calls[call : call + _CALLS_A_PART])
        for wave, call in itertools.product(range(0, len(starts), n_lanes), range(0, len(calls), _CALLS_A_PART))
        for start in starts[wave : wave + n_lanes]
    ]


def _even_part(n: int, most: int) -> int:
    """The largest divisor of n up to `most`, unless that would make the parts tiny."""
    divisor = max(size for size in range(1, min(n, most) + 1) if n % size == 0)
    return divisor if 4 * divisor > min(n, most) else most
