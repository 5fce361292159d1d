"""`drive` and `replay`: any number of rides, checked first, then run in batches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from wmjax.draws import Seed
from wmjax.engine.binding import Hooks, bound, hooks_of, require_usable
from wmjax.engine.edits import Edit
from wmjax.engine.hooks import any_at, per_ride_values
from wmjax.engine.nan_watch import ADVICE
from wmjax.engine.passes import Reading, read_apart, read_in_twos, read_last
from wmjax.engine.policies import Policy
from wmjax.engine.readouts import Readout, Totals
from wmjax.engine.rollout import Driven, default_max_moves, require_drivable, rollout
from wmjax.engine.sites import PATTERN
from wmjax.errors import InputError, require_between
from wmjax.model import Taxi, Transformer
from wmjax.pytree import is_traced, n_bytes
from wmjax.rides import Rides
from wmjax.run import seating
from wmjax.run.batches import Crew
from wmjax.run.job import is_totals, over_rides

_CPU_RIDES, _CPU_TOKENS = 256, 2048
_FEW_CPU_RIDES, _CPU_CACHE_BYTES = 64, 2**25  # enough, if their cache then fits in the processor's
_FEW_ROWS, _COPIED_BYTES = 32, 2**29  # up to here, a batch gains by its own transposed copy of the weights

Reader = Callable[[Taxi, Hooks, Rides], Reading]


def drive(
    taxi: Taxi,
    prompts: Rides,
    *,
    edits: Sequence[Edit] = (),
    readouts: Sequence[Readout] = (),
    policy: Policy | None = None,
    max_moves: int | None = None,
    seed: Seed = 0,
    batch_size: int | None = None,
) -> Driven:
    """Let the model drive any number of rides to their end.

    Batched: it checks its input, splits it to fit memory, and gives NumPy arrays. Under `jit`, use `rollout`.

    Args:
        prompts: Pairs, or partial rides of any lengths.
        edits: Applied in this order, at each token as it is read.
        readouts: What to record. The values are in the result's `readouts`.
        policy: How the next token is chosen. By default, `Sample()`.
        max_moves: The cap on a ride, its prompt included. It may still say `end` after that many. By default 128,
            in proportion to the model's longest training ride.
        seed: A whole number or a JAX key.
        batch_size: Rides at a time. By default, chosen from the device's memory.

    Returns:
        A `Driven`, in the order of the prompts.

    >>> wm.drive(taxi, pairs).arrived.shape
    (8,)
    """
    max_moves = default_max_moves(taxi) if max_moves is None else max_moves
    hooks = hooks_of(edits, readouts)
    _require_runnable(taxi, prompts, (hooks, policy), batch_size)
    require_drivable(taxi, prompts, hooks, policy, max_moves, seed)
    prompts = jax.device_get(prompts)
    for row in np.flatnonzero(prompts.n_moves > max_moves)[:1]:
        raise InputError(f"ride {row + 1}: its prompt has {prompts.n_moves[row]} moves, over the cap of {max_moves}")

    cache = 2 * taxi.n_layers * (max_moves + 2) * taxi.model.width * jax.numpy.dtype(taxi.precision).itemsize
    driven = over_rides(
        "Driving",
        functools.partial(_drive, max_moves),
        taxi,
        prompts.resized(max_moves + 3),  # one width, so that the prompts' lengths do not cause a compilation
        (*hooks, policy, seed),
        most=Crew.of(taxi).enough_rows(_FEW_CPU_RIDES if _FEW_CPU_RIDES * cache <= _CPU_CACHE_BYTES else _CPU_RIDES),
        batch_size=batch_size,
        rows=seating.singly(len(prompts)),
    )
    for row in np.flatnonzero(driven.broken)[:1]:
        raise InputError(f"ride {row + 1}: the logits are NaN after {driven.rides.n_moves[row]} moves; {ADVICE}")
    return driven


def replay(
    taxi: Taxi, rides: Rides, readouts: Sequence[Readout], *, edits: Sequence[Edit] = (), batch_size: int | None = None
) -> list[Any]:
    """Run the model over any number of given rides, and record from it.

    Batched, like `drive`. Under `jit` or `grad`, use `read`.

    Returns:
        A value for each readout: a NumPy array shaped (rides, tokens, layers, …), or `Totals`.

    >>> (h,) = wm.replay(taxi, rides, [wm.activations().at([3, 7])])
    >>> h.shape
    (8, 4, 2, 96)
    """
    hooks = hooks_of(edits, readouts)
    in_twos = isinstance(taxi.model, Transformer) and not any_at(PATTERN, taxi.edits, *hooks)
    values = _replay(taxi, rides, hooks, batch_size, read_apart, in_twos)

    def widened(x: Any) -> Any:
        """Back to the width of `rides`, whose last `end` may lie just past the context."""
        short = 0 if isinstance(x, Totals) else rides.tokens.shape[1] - x.shape[1]
        return np.pad(x, [(0, 0), (0, short), *[(0, 0)] * (x.ndim - 2)]) if short else x

    return jax.tree.map(widened, values, is_leaf=is_totals)


def replay_last(
    taxi: Taxi, rides: Rides, readouts: Sequence[Readout], *, edits: Sequence[Edit] = (), batch_size: int | None = None
) -> list[Any]:
    """Like `replay`, but edits and readouts act on each ride's last state alone.

    Batched. Under `jit` or `grad`, use `fork` and `branch`.

    Returns:
        A value for each readout, shaped (rides, layers, …).

    >>> (token,) = wm.replay_last(taxi, rides, [wm.top_token().at_logits()])
    >>> token.shape
    (8,)
    """
    return _replay(taxi, rides, hooks_of(edits, readouts), batch_size, read_last, in_twos=False)


def _require_runnable(taxi: Taxi, rides: Rides, settings: Any, batch_size: int | None) -> None:
    if is_traced((taxi, rides, settings)):
        raise InputError(
            "drive, replay and replay_last run on the host. Under grad, jit or vmap, use wm.read, or wm.fork and "
            "wm.branch; wm.rollout drives there, but has no derivative"
        )
    taxi.require_readable(rides)
    require_between("the batch size", 1 if batch_size is None else batch_size, 1, 2**24)


def _drive(max_moves: int, taxi: Taxi, prompts: Rides, settings: tuple[Any, ...]) -> Driven:
    edits, readouts, policy, seed = settings
    few = jax.default_backend() == "cpu" and len(prompts) <= _FEW_ROWS and n_bytes(taxi) <= _COPIED_BYTES
    if few and isinstance(taxi.model, Transformer) and taxi.precision == "float32":
        taxi = taxi.replace(model=taxi.model.for_few_rows())
    return rollout(taxi, prompts, edits=edits, readouts=readouts, policy=policy, max_moves=max_moves, seed=seed)


def _read(reader: Reader, taxi: Taxi, rides: Rides, hooks: Hooks) -> tuple[list[Any], Totals]:
    n_rides, n_tokens = rides.tokens.shape
    shape = n_rides, 1 if reader is read_last else n_tokens
    values, n_broken = reader(*bound(taxi, hooks, shape, n_tokens), rides)
    return values, Totals((), n_broken)


def _replay(taxi: Taxi, rides: Rides, hooks: Hooks, batch_size: int | None, reader: Reader, in_twos: bool) -> Any:
    _require_runnable(taxi, rides, hooks, batch_size)
    rides, model = jax.device_get(rides), taxi.model
    tokens_read = np.asarray(rides.n_read)
    unknown = (rides.tokens >= model.vocabulary) & (np.arange(rides.tokens.shape[1]) < tokens_read[:, None])
    for row in np.flatnonzero(unknown.any(axis=1))[:1]:
        raise InputError(f"ride {row + 1}: it goes on after a word that {taxi.card.name} does not have")
    for row in np.flatnonzero(tokens_read > model.context)[:1]:
        raise InputError(
            f"ride {row + 1}: its {tokens_read[row]} tokens are past the context of {taxi.card.name}, "
            f"which is {model.context}"
        )

    rides = rides.resized(min(rides.tokens.shape[1], model.context))  # only a last `end` can be cut
    require_usable(taxi, rides, width := rides.tokens.shape[1], hooks, "last" if reader is read_last else "given")
    in_twos = in_twos and not per_ride_values(hooks)  # those are looked up by row
    values, broken = over_rides(
        "Replaying",
        functools.partial(_read, read_in_twos if in_twos else reader),
        taxi,
        rides,
        hooks,
        most=max(8, Crew.of(taxi).enough_rows(_CPU_TOKENS) // width),
        batch_size=batch_size,
        rows=seating.in_twos(tokens_read, width) if in_twos else seating.singly(len(rides)),
    )
    if broken.count:
        raise InputError(f"the activations are NaN at {broken.count:,} states; {ADVICE}")
    return values
