"""Sweeps: one trial, compiled once, over every combination of named settings."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeGuard

import jax
import jax.extend.core
import numpy as np
import pandas as pd

from wmjax import progress
from wmjax.engine import batching, seating
from wmjax.engine.passes import full_precision
from wmjax.errors import InputError
from wmjax.intervals import Estimate, means_table
from wmjax.model import Taxi
from wmjax.pytree import take
from wmjax.rides import Rides

MAX_RESULT_BYTES = 8 * 1024**3
_CPU_ROWS = 1024  # cells × items in one call


@dataclasses.dataclass(frozen=True)
class Grid:
    """`values[name]` has one dimension for each axis, then one for the items."""

    axes: Mapping[str, np.ndarray]
    values: Mapping[str, np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.values:
            raise InputError(f"the trial returned no {name!r}, only {', '.join(self.values)}")
        return self.values[name]

    def summary(self, name: str) -> pd.DataFrame:
        """One row a cell: the mean over items, its 95% interval and n."""
        if self[name].ndim != len(self.axes) + 1:
            raise InputError(f"{name!r} is not one number for each item")
        cells = np.ndindex(self[name].shape[:-1])
        table = means_table({cell: self[name][cell] for cell in cells}, *self.axes)
        return table.assign(**{axis: values[table[axis]] for axis, values in self.axes.items()})


@dataclasses.dataclass(frozen=True)
class _Fixed:
    """A `functools.partial` that compares by value, so that an equal one reuses the compilation."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.function(*self.args, *args, **dict(self.keywords), **keywords)


def sweep(
    trial: Callable[..., Mapping[str, Any]],
    taxi: Taxi,
    items: Any,
    /,
    *,
    prepare: Callable[[Taxi, Any], Any] | None = None,
    shared: Mapping[str, Any] | None = None,
    rows: int | None = None,
    **axes: Iterable[float],
) -> Grid:
    """Run `trial(taxi, items, **shared, **cell)` for every cell of the axes, vmapped in chunks that fit memory.

    `items` is a pytree with one row an item, such as `Rides`. The trial gets a batch of them and returns
    a dict of arrays with one row an item. `prepare(taxi, items)`, such as `fork`, runs once a batch, and
    the trial gets its result instead. `shared` passes arrays without compiling them in. `rows` overrides
    how many (cell, item) combinations run at once.
    """
    grid_axes = {name: _axis(name, values) for name, values in axes.items()}
    if not grid_axes:
        raise InputError("a sweep needs at least one axis, such as layer=[1, 2]")
    trial = _Fixed(trial.func, trial.args, tuple(trial.keywords.items())) if _by_value(trial) else trial
    items, shared = jax.device_get(items), dict(shared or {})
    n_items = _count(taxi, items)
    # Cells of one layer run together, so that a branch skips the blocks before it.
    order = sorted(grid_axes, key=lambda name: name != "layer")
    shape = [len(grid_axes[name]) for name in order]
    n_cells = math.prod(shape)

    bytes_per_row, result_bytes = _dry_run(trial, prepare, taxi, take(items, np.zeros(2, int)), shared, grid_axes)
    if (size := result_bytes * n_cells * n_items) > MAX_RESULT_BYTES:
        raise InputError(f"the sweep's results would take {size / 1024**3:,.0f} GiB; the limit is 8 GiB")
    rows = rows or batching.rows_that_fit(bytes_per_row, batching.n_bytes((taxi, shared)), _CPU_ROWS)
    together = math.prod(shape[1:]) if order[0] == "layer" else n_cells
    items_at_once = batching.batch_size_for(
        n_items, min(rows, max(rows // together, rows // 8, 1)), batching.n_bytes(taxi)
    )
    cells_at_once = _even_part(together, max(1, rows // items_at_once))
    columns = np.unravel_index(np.arange(n_cells), shape)
    cells = {name: grid_axes[name][column] for name, column in zip(order, columns, strict=True)}

    def work(constants: tuple[Taxi, dict[str, Any]], rows: np.ndarray) -> Any:
        batch = _prepare(prepare, constants[0], take(items, rows))
        parts = [
            jax.device_get(_run_cells(trial, *constants, batch, take(cells, cell_rows)))
            for cell_rows in seating.in_order(n_cells, cells_at_once)
        ]
        return jax.tree.map(lambda *x: np.concatenate(x)[:n_cells].swapaxes(0, 1), *parts)

    seats = seating.in_order(n_items, items_at_once)
    results = batching.in_parallel(work, (taxi, shared), seats)
    by_item = batching.gather(progress.track(results, "Sweeping", len(seats)), n_items, seats)

    def arrange(x: np.ndarray) -> np.ndarray:
        sources = [1 + order.index(name) for name in grid_axes] + [0]
        return np.moveaxis(x.reshape(n_items, *shape, *x.shape[2:]), sources, range(len(sources)))

    return Grid(grid_axes, {name: arrange(x) for name, x in by_item.items()})


@functools.partial(jax.jit, static_argnums=0)
def _prepare(prepare: Callable[[Taxi, Any], Any] | None, taxi: Taxi, items: Any) -> Any:
    return items if prepare is None else prepare(taxi, items)


@functools.partial(jax.jit, static_argnums=0)
@full_precision
def _run_cells(trial: Callable[..., Any], taxi: Taxi, shared: dict[str, Any], batch: Any, cells: dict[str, Any]) -> Any:
    return jax.vmap(lambda cell: dict(trial(taxi, batch, **shared, **cell)))(cells)


def _by_value(trial: Any) -> TypeGuard[functools.partial[Any]]:
    return isinstance(trial, functools.partial) and all(
        isinstance(value, int | float | str) for value in (*trial.args, *trial.keywords.values())
    )


def _axis(name: str, values: Iterable[float]) -> np.ndarray:
    axis = np.asarray(list(values) if isinstance(values, Iterable) else None)
    if axis.ndim != 1 or not axis.size or axis.dtype.kind not in "biuf" or not np.isfinite(axis).all():
        raise InputError(f"the axis {name} must be a list of one or more finite numbers")
    if name in Estimate._fields:
        raise InputError(f"an axis cannot be called {name}, which is a column of the summary")
    return axis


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


def _dry_run(
    trial: Callable[..., Any],
    prepare: Any,
    taxi: Taxi,
    two_items: Any,
    shared: dict[str, Any],
    axes: Mapping[str, np.ndarray],
) -> tuple[int, int]:
    """Bytes of work and of result for one item in one cell.

    The trial is traced with each axis's lowest and highest value as plain numbers, so that a layer out of
    range raises here: under `vmap` it could not.
    """
    batch = _prepare.eval_shape(prepare, taxi, two_items)
    numbers = {name: value for name, value in shared.items() if np.isscalar(value)}
    arrays = {name: value for name, value in shared.items() if name not in numbers}
    for extreme in (np.min, np.max):
        cell = numbers | {name: extreme(axis).item() for name, axis in axes.items()}
        jaxpr, result = jax.make_jaxpr(
            lambda taxi, batch, arrays, cell=cell: trial(taxi, batch, **arrays, **cell), return_shape=True
        )(taxi, batch, arrays)
    if not isinstance(result, Mapping) or any(getattr(x, "shape", ())[:1] != (2,) for x in result.values()):
        raise InputError("a sweep's trial must return a dict of arrays with one row for each item")
    activations = 4 * (2 * taxi.model.vocabulary + (2 * taxi.n_layers + 12) * taxi.model.width)
    return activations + batching.n_bytes(batch) // 2 + _largest_step(jaxpr.jaxpr), batching.n_bytes(result) // 2


def _largest_step(jaxpr: Any) -> int:
    """The most bytes that one operation puts out. For a rollout that is its loop, which holds the cache."""
    made = (batching.n_bytes([var.aval for var in equation.outvars]) for equation in jaxpr.eqns)
    return max([0, *made, *map(_largest_step, jax.extend.core.subjaxprs(jaxpr))])
