"""One program run over any number of rides: sized to the device's memory, refused if it cannot fit, and gathered."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wmjax import progress, runtime
from wmjax.engine import batching
from wmjax.engine.hooks import explaining_tracers, for_rows, require_fitted_for
from wmjax.engine.readouts import Totals
from wmjax.engine.seating import EMPTY, Seats
from wmjax.errors import InputError
from wmjax.model import Taxi
from wmjax.rides import Rides

_LARGE_TOTALS = 2**22  # bytes
_LONGEST_RUN = 16  # batches whose large totals add up on the device, in float32, before the host takes them

OneBatch = Callable[[Taxi, Rides, Any], Any]
"""Of one batch and the job's settings. It gives `Totals`, and arrays with one row a ride."""


@dataclasses.dataclass(frozen=True)
class Job:
    program: OneBatch
    taxi: Taxi
    rides: Rides
    settings: Any

    def run(
        self, title: str, seat: Callable[[int], Seats], bytes_per_row: int, enough_on_cpu: int, batch_size: int | None
    ) -> Any:
        """`seat(size)` places the rides in batches of `size` rows."""
        require_fitted_for(self.taxi, self.settings)
        held, n = batching.n_bytes((self.taxi, self.settings)), len(self.rides)
        bytes_per_row += batching.prepared_bytes(self.taxi)

        def size_for(bytes_per_row: int, bytes_held: int) -> int:
            most = batching.rows_that_fit(bytes_per_row, bytes_held, enough_on_cpu, batch_size or 1)
            return batch_size or batching.batch_size_for(n, most, batching.n_bytes(self.taxi))

        # What the readouts give is known once the program is traced, which the first batch would do anyway.
        seats = seat(size := size_for(bytes_per_row, held))
        with explaining_tracers():
            result = jax.eval_shape(self.program, self.taxi, *self._batch(self.settings, seats[0]))
        totals, recorded = _split(result)
        if (n_bytes := batching.n_bytes(recorded) / seats.shape[1] * n) > batching.MAX_RESULT_BYTES:
            raise InputError(
                f"the result would take {n_bytes / 1024**3:,.0f} GiB, over the limit of "
                f"{batching.MAX_RESULT_BYTES >> 30}; reduce the readouts with total_by, or use fewer rides at a time"
            )
        fitting = size_for(bytes_per_row + 2 * batching.n_bytes(recorded) // size, held + 2 * batching.n_bytes(totals))
        runs = _in_runs(seats if fitting == size else seat(fitting), totals, held)
        results = batching.in_parallel(functools.partial(self._work, totals), (self.taxi, self.settings), runs)
        return _joined(_gathered(progress.track(results, title, len(runs)), runs, n), result)

    def _batch(self, settings: Any, rows: np.ndarray) -> tuple[Rides, Any]:
        chosen = self.rides[rows]  # an empty seat holds a ride of no tokens
        return chosen.replace(length=np.where(rows == EMPTY, 0, chosen.length)), for_rows(settings, rows)

    def _work(self, shapes: list[Totals], shared: tuple[Taxi, Any], run: Seats) -> tuple[list[Totals], list[Any]]:
        step = runtime.outermost_jit(_adding, static=("program",), donated=("totals",))
        device = jax.tree.leaves(shared[0])[0].sharding
        totals, parts = jax.device_put(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), device), []
        for rows in run[(run != EMPTY).any(axis=1)]:
            totals, recorded = step(self.program, totals, shared[0], *self._batch(shared[1], rows))
            parts.append(jax.device_get(recorded))
        parts += parts[-1:] * (len(run) - len(parts))  # hosts can only exchange results of one shape
        return totals, [np.concatenate(each) for each in zip(*parts, strict=True)]


def _adding(program: OneBatch, totals: list[Totals], taxi: Taxi, rides: Rides, settings: Any) -> tuple[Any, Any]:
    more, recorded = _split(program(taxi, rides, settings))
    return jax.tree.map(jnp.add, totals, more), recorded


def is_totals(node: Any) -> bool:
    return isinstance(node, Totals)


def _split(result: Any) -> tuple[list[Totals], list[Any]]:
    parts = jax.tree.leaves(result, is_leaf=is_totals)
    return [part for part in parts if is_totals(part)], [part for part in parts if not is_totals(part)]


def _joined(split: tuple[list[Totals], list[Any]], like: Any) -> Any:
    totals, recorded = map(iter, split)
    return jax.tree.map(lambda part: next(totals if is_totals(part) else recorded), like, is_leaf=is_totals)


def _in_runs(seats: Seats, totals: list[Totals], held: int) -> np.ndarray:
    """Large totals cost more to hand over than a batch takes to run, so a lane keeps them for a run of batches."""
    n_lanes = batching.n_lanes(held)
    n_runs = n_lanes * -(-len(seats) // (n_lanes * _LONGEST_RUN))
    length = -(-len(seats) // n_runs) if batching.n_bytes(totals) > _LARGE_TOTALS else 1
    return np.pad(seats, ((0, -len(seats) % length), (0, 0)), constant_values=EMPTY).reshape(-1, length, seats.shape[1])


def _gathered(results: Iterator[Any], runs: np.ndarray, n: int) -> tuple[list[Totals], list[np.ndarray]]:
    """Totals add up in double precision, and the rest fills `n` rows as seated."""
    sums, wholes = None, []
    for (totals, recorded), rows in zip(results, runs.reshape(len(runs), -1), strict=True):
        if sums is None:
            sums = jax.tree.map(lambda x: np.zeros(x.shape, np.result_type(x.dtype, np.int64)), totals)
            wholes = [np.empty((n, *part.shape[1:]), part.dtype) for part in recorded]
        jax.tree.map(lambda total, more: np.add(total, more, out=total), sums, totals)
        for whole, part in zip(wholes, recorded, strict=True):
            whole[rows[rows != EMPTY]] = part[rows != EMPTY]
    return sums or [], wholes
