"""`drive` and `replay`: any number of rides, checked first, then run in batches."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from wmjax.engine import batching, seating
from wmjax.engine.edits import Edit
from wmjax.engine.hooks import PATTERN, per_ride_values
from wmjax.engine.job import Job, is_totals
from wmjax.engine.nan_watch import ADVICE
from wmjax.engine.passes import Hooks, Reading, hooks_of, read_apart, read_in_twos, read_last, require_usable
from wmjax.engine.policies import Policy, as_bound
from wmjax.engine.readouts import Readout, Totals, reads
from wmjax.engine.rollout import Driven, default_max_moves, drive_batch, require_drivable
from wmjax.engine.seating import Seats
from wmjax.errors import InputError
from wmjax.model import Taxi, Transformer
from wmjax.rides import Rides

_CPU_RIDES, _CPU_TOKENS = 256, 2048  # enough for full-speed matrix products; more only spills the caches
_FEW_CPU_RIDES, _CPU_CACHE_BYTES = 64, 2**25  # as fast, with fewer shapes, if their cache fits in the processor's
_FEW_ROWS, _COPIED_BYTES = 32, 2**29  # up to here, a batch gains by its own transposed copy of the weights
_WORTH_NARROWING = 1e11  # rides × moves × width². Below it, two more compilations cost more than they save

Reader = Callable[[Taxi, Rides, Hooks], Reading]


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
    edits, readouts = hooks_of(edits, readouts)
    taxi.require_readable(prompts)
    require_drivable(taxi, len(prompts), edits, readouts, policy, max_moves, seed)
    prompts = jax.device_get(prompts)
    for row in np.flatnonzero(prompts.n_moves > max_moves)[:1]:
        raise InputError(f"ride {row + 1}: its prompt has {prompts.n_moves[row]} moves, over the cap of {max_moves}")

    narrows = len(prompts) * max_moves * taxi.model.width**2 >= _WORTH_NARROWING
    settings = (edits, readouts, as_bound(policy), seed)
    cache = _cache_bytes(taxi, max_moves + 2) * (1 + 0.5 * narrows)
    few = jax.default_backend() == "cpu" and _FEW_CPU_RIDES * cache <= _CPU_CACHE_BYTES
    # Every prompt gets the same width, so that their lengths do not cause a compilation.
    job = Job(_Drive(max_moves, narrows), taxi, prompts.resized(max_moves + 3), settings)
    seat = functools.partial(seating.in_order, len(prompts))
    driven = job.run(
        "Driving", seat, int(cache) + batching.token_bytes(taxi), _FEW_CPU_RIDES if few else _CPU_RIDES, batch_size
    )
    for row in np.flatnonzero(driven.broken)[:1]:
        raise InputError(f"ride {row + 1}: the logits are NaN after {driven.rides.n_moves[row]} moves; {ADVICE}")
    return driven


def replay(
    taxi: Taxi, rides: Rides, readouts: Sequence[Readout], *, edits: Sequence[Edit] = (), batch_size: int | None = None
) -> list[Any]:
    """`read` for any number of rides: one NumPy value for each readout."""
    hooks = hooks_of(edits, readouts)
    in_twos = isinstance(taxi.model, Transformer) and not reads(hooks[1], PATTERN)
    values = _replay(taxi, rides, hooks, batch_size, read_apart, in_twos)

    def widened(x: Any) -> Any:
        """Back to the width of `rides`, whose last `end` may lie just past the context."""
        short = 0 if isinstance(x, Totals) else rides.tokens.shape[1] - x.shape[1]
        return np.pad(x, [(0, 0), (0, short), *[(0, 0)] * (x.ndim - 2)]) if short else x

    return jax.tree.map(widened, values, is_leaf=is_totals)


def replay_last(
    taxi: Taxi, rides: Rides, readouts: Sequence[Readout], *, edits: Sequence[Edit] = (), batch_size: int | None = None
) -> list[Any]:
    """`fork` and `branch` for any number of rides: edits and readouts act on each ride's last state alone."""
    return _replay(taxi, rides, hooks_of(edits, readouts), batch_size, read_last, in_twos=False)


@dataclasses.dataclass(frozen=True)  # equal ones share a compilation
class _Drive:
    max_moves: int
    narrows: bool

    def __call__(self, taxi: Taxi, prompts: Rides, settings: tuple[Any, ...]) -> Driven:
        narrower = (len(prompts) // 2, len(prompts) // 8) if self.narrows else ()
        few = jax.default_backend() == "cpu" and len(prompts) <= _FEW_ROWS and batching.n_bytes(taxi) <= _COPIED_BYTES
        if few and isinstance(taxi.model, Transformer) and taxi.precision == "float32":
            taxi = taxi.replace(model=taxi.model.for_few_rows())
        return drive_batch(taxi, prompts, *settings, self.max_moves, narrower)


@dataclasses.dataclass(frozen=True)
class _Replay:
    reader: Reader

    def __call__(self, taxi: Taxi, rides: Rides, hooks: Hooks) -> tuple[list[Any], Totals]:
        values, n_broken = self.reader(taxi, rides, hooks)
        return values, Totals((), n_broken)


def _replay(taxi: Taxi, rides: Rides, hooks: Hooks, batch_size: int | None, reader: Reader, in_twos: bool) -> Any:
    taxi.require_readable(rides)
    require_usable(taxi, len(rides), 2, *hooks[0], *hooks[1])
    rides, model = jax.device_get(rides), taxi.model
    tokens_read = np.asarray(rides.n_moves) + 2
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

    bytes_per_row = _cache_bytes(taxi, width) + width * (batching.token_bytes(taxi) + 8 * model.n_heads * width)
    job = Job(_Replay(read_in_twos if in_twos else reader), taxi, rides, hooks)
    values, broken = job.run("Replaying", seat, bytes_per_row, max(8, _CPU_TOKENS // width), batch_size)
    if broken.count:
        raise InputError(f"the activations are NaN at {broken.count:,} states; {ADVICE}")
    return values


def _cache_bytes(taxi: Taxi, n_tokens: int) -> int:
    return 2 * taxi.n_layers * n_tokens * taxi.model.width * jax.numpy.dtype(taxi.precision).itemsize
