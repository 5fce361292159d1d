"""One function over any number of rides: seated in batches, run, and gathered in the rides' order."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wmjax import progress
from wmjax.engine.hooks import PerRide, map_per_ride, per_ride_values
from wmjax.engine.readouts import Totals
from wmjax.errors import InputError
from wmjax.model import Taxi
from wmjax.pytree import n_bytes, take
from wmjax.rides import Rides
from wmjax.run import batches, seating
from wmjax.run.batches import Crew
from wmjax.run.program import Program, fitted, placed
from wmjax.run.seating import EMPTY

_LARGE_TOTALS = 2**22  # bytes
_LONGEST_RUN = 16  # calls whose large totals add up on the device, in float32, before the host takes them

Split = tuple[list[Totals], list[Any]]


def over_rides(
    title: str,
    function: Callable[[Taxi, Rides, Any], Any],
    taxi: Taxi,
    rides: Rides,
    settings: Any,
    *,
    most: int,
    batch_size: int | None,
    rows: seating.Rows,
) -> Any:
    """`function(taxi, batch, settings)` gives `Totals`, and arrays with one row a ride.

    A batch is `batch_size` of the `rows`, or else up to `most`.
    """
    crew, n = Crew.of(taxi), len(rides)
    shared, by_ride = (taxi, map_per_ride(lambda _: PerRide(None), settings)), (rides, per_ride_values(settings))

    def one_batch(shared: Any, batch: Any) -> Any:
        mine = iter(batch[1])
        return function(shared[0], batch[0], map_per_ride(lambda _: PerRide(next(mine)), shared[1]))

    def plan(most: int) -> tuple[int, list[Program], tuple[int, Program]]:
        size = crew.batch_size(n, most) if batch_size is None else batch_size
        n_seats = size * rows.shape[1]
        program = Program.of(one_batch, shared, batches.shapes_of_rows(by_ride, crew.devices, n_seats))
        if (total := n_bytes(_split(program.traced.result)[1]) / crew.devices / n_seats * n) > batches.MAX_RESULT_BYTES:
            raise InputError(
                f"the result would take {total / 1024**3:,.0f} GiB, over the limit of "
                f"{batches.MAX_RESULT_BYTES >> 30}; reduce the readouts with total_by, or use fewer rides at a time"
            )
        return size, [program], (size, program)

    size, program = fitted(plan, most, crew.lanes, asked=batch_size is not None)
    calls = seating.in_batches(rows, crew.devices * size).reshape(-1, crew.devices, size * rows.shape[1])
    runs = _in_runs(calls, n_bytes(_split(program.traced.result)[0]) // crew.devices, crew.calls_at_once)
    results = crew.in_parallel(functools.partial(_run, program, placed([shared])[0], jax.device_get(by_ride)), runs)
    totals, recorded = map(iter, _gathered(progress.track(results, title, len(runs)), runs, n))
    return jax.tree.map(lambda x: next(totals if is_totals(x) else recorded), program.traced.result, is_leaf=is_totals)


def is_totals(node: Any) -> bool:
    return isinstance(node, Totals)


def _split(result: Any) -> Split:
    parts = jax.tree.leaves(result, is_leaf=is_totals)
    return [part for part in parts if is_totals(part)], [part for part in parts if not is_totals(part)]


def _in_runs(calls: np.ndarray, totals_bytes: int, calls_at_once: int) -> np.ndarray:
    """Large totals cost more to hand over than a batch takes to run, so a lane keeps them for a run of calls."""
    n_runs = calls_at_once * -(-len(calls) // (calls_at_once * _LONGEST_RUN))
    length = -(-len(calls) // n_runs) if totals_bytes > _LARGE_TOTALS else 1
    return seating.in_batches(calls.reshape(len(calls), -1), length).reshape(-1, length, *calls.shape[1:])


@functools.partial(jax.jit, donate_argnums=0)
def _added(totals: list[Totals], more: list[Totals]) -> list[Totals]:
    return jax.tree.map(jnp.add, totals, more)


def _run(program: Program, shared: list[jax.Array], by_ride: Any, run: np.ndarray) -> Split:
    totals, parts = None, []
    for seats in run[(run != EMPTY).any(axis=(1, 2))]:
        rides, settings = take(by_ride, seats)
        rides = rides.replace(length=np.where(seats == EMPTY, 0, rides.length))  # an empty seat has no tokens
        more, recorded = _split(program(shared, (rides, settings)))
        totals = _added(totals, more) if totals else more
        parts.append(jax.device_get(recorded))
    parts += parts[-1:] * (len(run) - len(parts))  # hosts can only exchange results of one shape
    return jax.device_get(totals), [np.stack(each) for each in zip(*parts, strict=True)]


def _gathered(results: Iterator[Split], runs: np.ndarray, n: int) -> Split:
    """Totals add up in double precision, and the rest fills `n` rows as seated."""
    sums, wholes = None, []
    for (totals, recorded), seats in zip(results, runs, strict=True):
        if sums is None:
            sums = jax.tree.map(lambda x: np.zeros(x.shape[1:], np.result_type(x.dtype, np.int64)), totals)
            wholes = [np.empty((n, *part.shape[seats.ndim :]), part.dtype) for part in recorded]
        for total, by_device in zip(jax.tree.leaves(sums), jax.tree.leaves(totals), strict=True):
            for more in by_device:
                total += more
        for whole, part in zip(wholes, recorded, strict=True):
            whole[seats[seats != EMPTY]] = part[seats != EMPTY]
    return sums or [], wholes
