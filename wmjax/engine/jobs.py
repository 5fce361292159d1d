"""`drive` and `replay`: any number of rides, checked first, then run in batches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from wmjax import progress, runtime
from wmjax.engine import batching, seating
from wmjax.engine.edits import Edit
from wmjax.engine.hooks import PATTERN, for_rows, per_ride_values, require_fitted_for
from wmjax.engine.passes import branch, fork, read, read_in_twos, require_usable
from wmjax.engine.policies import Policy, Sample
from wmjax.engine.readouts import Readout, Totals, reads
from wmjax.engine.rollout import Driven, default_max_moves, drive_batch, require_drivable
from wmjax.engine.seating import Seats
from wmjax.errors import InputError
from wmjax.model import Taxi, Transformer
from wmjax.rides import Rides

_CPU_RIDES, _CPU_TOKENS = 256, 2048  # enough for full-speed matrix products; more only spills the caches
_WORTH_NARROWING = 1e11  # rides × moves × width². Below it, two more compilations cost more than they save
MAX_RECORDED_BYTES = 8 * 1024**3

Hooks = tuple[tuple[Edit, ...], tuple[Readout, ...]]
Program = Callable[[Taxi, Rides, Hooks], Any]  # of one batch


def drive(
    taxi: Taxi,
    prompts: Rides,
    *,
    edits: Sequence[Edit] = (),
    readouts: Sequence[Readout] = (),
    policy: Policy | None = None,
    max_moves: int | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> Driven:
    """`rollout` for any number of rides. The results are NumPy arrays, in the prompts' order."""
    max_moves = default_max_moves(taxi) if max_moves is None else max_moves
    taxi.require_readable(prompts)
    require_drivable(taxi, len(prompts), edits, readouts, policy, max_moves, seed)
    prompts, hooks = jax.device_get(prompts), (tuple(edits), tuple(readouts))
    for row in np.flatnonzero(prompts.n_moves > max_moves)[:1]:
        raise InputError(f"ride {row + 1}: its prompt has {prompts.n_moves[row]} moves, over the cap of {max_moves}")

    narrows = len(prompts) * max_moves * taxi.model.width**2 >= _WORTH_NARROWING
    program = runtime.outermost_jit(_drive, "max_moves", "narrows")
    options = Sample() if policy is None else policy, seed, max_moves, narrows

    seat = functools.partial(seating.in_order, len(prompts))
    cache = _cache_bytes(taxi, max_moves + 2) * (1 + 0.5 * narrows)
    # Every prompt gets the same width, so that their lengths do not cause a compilation.
    job = taxi, prompts.resized(max_moves + 3), hooks
    return _in_batches("Driving", program, job, seat, int(cache) + _token_bytes(taxi), _CPU_RIDES, batch_size, options)


def replay(
    taxi: Taxi, rides: Rides, readouts: Sequence[Readout], *, edits: Sequence[Edit] = (), batch_size: int | None = None
) -> list[Any]:
    """`read` for any number of rides: one NumPy value for each readout."""
    in_twos = isinstance(taxi.model, Transformer) and not reads(readouts, PATTERN)
    values = _replay(taxi, rides, (tuple(edits), tuple(readouts)), batch_size, _read, in_twos)

    def widened(x: Any) -> Any:
        """Back to the width of `rides`, whose last `end` may lie just past the context."""
        short = 0 if isinstance(x, Totals) else rides.tokens.shape[1] - x.shape[1]
        return np.pad(x, [(0, 0), (0, short), *[(0, 0)] * (x.ndim - 2)]) if short else x

    return jax.tree.map(widened, values, is_leaf=batching.is_totals)


def replay_last(
    taxi: Taxi, rides: Rides, readouts: Sequence[Readout], *, edits: Sequence[Edit] = (), batch_size: int | None = None
) -> list[Any]:
    """`fork` and `branch` for any number of rides: edits and readouts act on each ride's last state alone."""
    return _replay(taxi, rides, (tuple(edits), tuple(readouts)), batch_size, _read_last, in_twos=False)


def _drive(
    taxi: Taxi, prompts: Rides, hooks: Hooks, policy: Policy, seed: int, max_moves: int, narrows: bool
) -> Driven:
    narrower = (len(prompts) // 2, len(prompts) // 8) if narrows else ()
    return drive_batch(taxi, prompts, *hooks, policy, seed, max_moves, narrower)


def _read(taxi: Taxi, rides: Rides, hooks: Hooks) -> list[Any]:
    return read(taxi, rides, hooks[1], edits=hooks[0])


def _read_last(taxi: Taxi, rides: Rides, hooks: Hooks) -> list[Any]:
    return branch(taxi, fork(taxi, rides), hooks[1], edits=hooks[0])


def _replay(taxi: Taxi, rides: Rides, hooks: Hooks, batch_size: int | None, program: Program, in_twos: bool) -> Any:
    taxi.require_readable(rides)
    require_usable(taxi, len(rides), 2, *hooks[0], *hooks[1])
    rides, model = jax.device_get(rides), taxi.model
    tokens_read = rides.n_moves + 2
    for row in np.flatnonzero(tokens_read > model.context)[:1]:
        raise InputError(
            f"ride {row + 1}: its {tokens_read[row]} tokens are past the context of {taxi.card.name}, "
            f"which is {model.context}"
        )

    rides = rides.resized(min(rides.tokens.shape[1], model.context))  # only a last `end` can be cut
    width = rides.tokens.shape[1]
    in_twos = in_twos and not per_ride_values(hooks)  # those are looked up by row

    def seat(size: int) -> Seats:
        return seating.in_twos(tokens_read, width, size) if in_twos else seating.in_order(len(rides), size)

    bytes_per_row = _cache_bytes(taxi, width) + width * (_token_bytes(taxi) + 8 * model.n_heads * width)
    program = runtime.outermost_jit(read_in_twos if in_twos else program)
    enough = max(8, _CPU_TOKENS // width)
    return _in_batches("Replaying", program, (taxi, rides, hooks), seat, bytes_per_row, enough, batch_size)


def _in_batches(
    title: str,
    program: Any,
    job: tuple[Taxi, Rides, Hooks],
    seat: Callable[[int], Seats],
    bytes_per_row: int,
    enough_on_cpu: int,
    batch_size: int | None,
    options: tuple[Any, ...] = (),
) -> Any:
    taxi, rides, hooks = job
    require_fitted_for(taxi, hooks)

    def batch(hooks: Hooks, rows: np.ndarray) -> tuple[Rides, Hooks]:
        chosen = rides[rows]  # an empty seat holds a ride of no tokens
        return chosen.replace(length=np.where(rows == seating.EMPTY, 0, chosen.length)), for_rows(hooks, rows)

    def size_for(bytes_per_row: int, bytes_shared: int) -> int:
        most = batching.rows_that_fit(bytes_per_row, bytes_shared, enough_on_cpu, batch_size or 1)
        return batch_size or batching.batch_size_for(len(rides), most, batching.n_bytes(taxi))

    # What the readouts give is known once the program is traced, which the first batch would do anyway.
    size = size_for(bytes_per_row, batching.n_bytes((taxi, hooks)))
    seats = seat(size)
    result = program.eval_shape(taxi, *batch(hooks, seats[0]), *options)
    totals = batching.n_bytes(list(filter(batching.is_totals, jax.tree.leaves(result, is_leaf=batching.is_totals))))
    recorded = batching.n_bytes(result) - totals
    if (all_recorded := recorded / seats.shape[1] * len(rides)) > MAX_RECORDED_BYTES:
        raise InputError(
            f"the result would take {all_recorded / 1024**3:,.0f} GiB, over the limit of "
            f"{MAX_RECORDED_BYTES // 1024**3}; reduce the readouts with total_by, or use fewer rides at a time"
        )
    fitting = size_for(bytes_per_row + 2 * recorded // size, batching.n_bytes((taxi, hooks)) + 2 * totals)
    seats = seats if fitting == size else seat(fitting)

    def work(shared: tuple[Taxi, Hooks], rows: np.ndarray) -> Any:
        return program(shared[0], *batch(shared[1], rows), *options)

    results = batching.in_parallel(work, (taxi, hooks), seats)
    return batching.gather(progress.track(results, title, len(seats)), len(rides), seats)


def _cache_bytes(taxi: Taxi, n_tokens: int) -> int:
    return 2 * taxi.n_layers * n_tokens * taxi.model.width * jax.numpy.dtype(taxi.precision).itemsize


def _token_bytes(taxi: Taxi) -> int:
    """Its residual at every layer, one block's work, and the logits."""
    return 4 * ((taxi.n_layers + 12) * taxi.model.width + 2 * taxi.model.vocabulary)
