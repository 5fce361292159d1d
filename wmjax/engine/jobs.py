"""`drive` and `replay`: any number of rides, checked first, then run in batches."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from wmjax import progress
from wmjax.engine import batching
from wmjax.engine.edits import Edit
from wmjax.engine.hooks import require_one_per_ride
from wmjax.engine.passes import branch, fork, read, require_usable
from wmjax.engine.policies import Policy
from wmjax.engine.readouts import Readout, Totals
from wmjax.engine.rollout import Driven, default_max_moves, require_drivable, rollout
from wmjax.errors import InputError
from wmjax.model import Taxi
from wmjax.rides import Rides

_CPU_RIDES, _CPU_TOKENS = 256, 2048  # enough for full-speed matrix products; more only spills the caches
MAX_RECORDED_BYTES = 8 * 1024**3
Run = Callable[[Taxi, Rides, Any, Any], Any]  # one batch, with its edits and readouts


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
    for row in np.flatnonzero(np.asarray(prompts.n_moves) > max_moves)[:1]:
        raise InputError(f"ride {row + 1}: its prompt has {prompts.n_moves[row]} moves, over the cap of {max_moves}")

    def run(taxi: Taxi, rides: Rides, edits: Any, readouts: Any) -> Driven:
        return rollout(taxi, rides, edits=edits, readouts=readouts, policy=policy, max_moves=max_moves, seed=seed)

    # Every prompt gets the same width, so that their lengths do not cause a compilation.
    prompts = prompts.resized(max_moves + 3)
    return _in_batches("Driving", run, taxi, prompts, edits, readouts, _CPU_RIDES, batch_size)


def replay(
    taxi: Taxi, rides: Rides, readouts: Sequence[Readout], *, edits: Sequence[Edit] = (), batch_size: int | None = None
) -> list[Any]:
    """`read` for any number of rides: one NumPy value for each readout."""

    def run(taxi: Taxi, rides: Rides, edits: Any, readouts: Any) -> list[Any]:
        return read(taxi, rides, readouts, edits=edits)

    def widened(x: Any) -> Any:
        """Back to the width of `rides`, whose last `end` may lie just past the context."""
        short = 0 if isinstance(x, Totals) else rides.tokens.shape[1] - x.shape[1]
        return np.pad(x, [(0, 0), (0, short), *[(0, 0)] * (x.ndim - 2)]) if short else x

    return jax.tree.map(widened, _replay(run, taxi, rides, edits, readouts, batch_size), is_leaf=batching.is_totals)


def replay_last(
    taxi: Taxi, rides: Rides, readouts: Sequence[Readout], *, edits: Sequence[Edit] = (), batch_size: int | None = None
) -> list[Any]:
    """`fork` and `branch` for any number of rides: edits and readouts act on each ride's last state alone."""

    def run(taxi: Taxi, rides: Rides, edits: Any, readouts: Any) -> list[Any]:
        return branch(taxi, fork(taxi, rides), readouts, edits=edits)

    return _replay(run, taxi, rides, edits, readouts, batch_size)


def _replay(
    run: Run, taxi: Taxi, rides: Rides, edits: Sequence[Edit], readouts: Sequence[Readout], batch_size: int | None
) -> list[Any]:
    taxi.require_readable(rides)
    require_usable(taxi, len(rides), 2, *edits, *readouts)
    tokens_read = np.asarray(rides.n_moves) + 2
    for row in np.flatnonzero(tokens_read > taxi.model.context)[:1]:
        raise InputError(
            f"ride {row + 1}: its {tokens_read[row]} tokens are past the context of {taxi.card.name}, "
            f"which is {taxi.model.context}"
        )

    rides = rides.resized(min(rides.tokens.shape[1], taxi.model.context))  # only a last `end` can be cut
    enough = max(8, _CPU_TOKENS // rides.tokens.shape[1])
    return _in_batches("Replaying", run, taxi, rides, edits, readouts, enough, batch_size)


def _in_batches(
    title: str,
    run: Run,
    taxi: Taxi,
    rides: Rides,
    edits: Sequence[Edit],
    readouts: Sequence[Readout],
    enough_on_cpu: int,
    batch_size: int | None,
) -> Any:
    hooks = list(edits), list(readouts)
    require_one_per_ride(hooks, len(rides))
    rides = jax.device_get(rides)
    if batch_size is None:
        most = batching.rows_that_fit(_bytes_per_ride(taxi, rides), batching.n_bytes(taxi), enough_on_cpu)
        batch_size = batching.batch_size_for(len(rides), most, batching.n_bytes(taxi))

    def work(shared: tuple[Taxi, Any], chunk: tuple[np.ndarray, int]) -> Any:
        (taxi, hooks), (rows, n_real) = shared, chunk
        batch = rides[rows]
        batch = batch.replace(length=np.where(np.arange(len(rows)) < n_real, batch.length, 0))  # filler is not read
        result = run(taxi, batch, *batching.for_rows(hooks, rows))
        recorded = jax.tree.map(lambda x: None if isinstance(x, Totals) else x, result, is_leaf=batching.is_totals)
        if (size := batching.n_bytes(recorded) / len(rows) * len(rides)) > MAX_RECORDED_BYTES:
            raise InputError(
                f"the result would take {size / 1024**3:.0f} GiB, over the limit of {MAX_RECORDED_BYTES // 1024**3}; "
                "reduce the readouts with total_by, or use fewer rides at a time"
            )
        return result

    results = batching.in_parallel(work, (taxi, hooks), batching.chunks(len(rides), batch_size))
    return batching.gather(progress.track(results, title, -(-len(rides) // batch_size)), len(rides))


def _bytes_per_ride(taxi: Taxi, rides: Rides) -> int:
    """A cache or a stack of activations, plus one block's attention scores and the logits."""
    model, n_tokens = taxi.model, rides.tokens.shape[1]
    per_token = (3 * model.n_layers + 12) * model.width + 2 * model.n_heads * n_tokens + 2 * model.vocabulary
    return 4 * n_tokens * per_token
