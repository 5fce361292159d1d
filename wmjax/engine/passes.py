"""Reading given rides: whole (`read`), or once up to their last token (`fork`) to try edits there (`branch`).

These are pure functions of one batch, for use inside `jit`, `vmap` and `wmjax.sweep`.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import nan_watch
from wmjax.engine.binding import Hooks, bound, hooks_of, require_usable
from wmjax.engine.edits import Edit
from wmjax.engine.forward import Pass, forward, within_rides
from wmjax.engine.hooks import any_at
from wmjax.engine.readouts import Readout, Totals, read_all
from wmjax.engine.sites import LOGITS
from wmjax.model import Model, Taxi
from wmjax.model.attention import Earlier, Reweigh, attend_back, attend_causally
from wmjax.model.interface import Heads
from wmjax.pytree import Pytree, is_traced, require_shape, take
from wmjax.reductions import full_precision
from wmjax.rides import Rides, State, follow
from wmjax.rides.state import last_position

Reading = tuple[list[Any], Int[Array, ""]]  # a value for each readout, and how many states were NaN


class Prefix(Pytree):
    """Rides that `fork` has read up to their last token. `prefix[rows]` selects some.

    Attributes:
        rides: The rides, up to that token.
        state: The true `State` there, with one entry a ride.
        residuals: (layers + 1, rides, width) That token's residual at each layer.
        cache: The keys and values of the tokens before it, aligned on the right so that one cursor serves all.
    """

    rides: Rides
    state: State
    residuals: Float[Array, "layers+1 rides width"]
    cache: list[list[Earlier]]

    def __len__(self) -> int:
        return len(self.rides)

    def __getitem__(self, rows: Any) -> "Prefix":
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        rows = (
            jnp.asarray(rows) if is_traced(rows) else np.arange(len(self))[rows]
        )  # JAX would clamp a row past the end
        rides, state, cache = take((self.rides, self.state, self.cache), rows)
        return Prefix(rides, state, self.residuals[:, rows], cache)

    @property
    def cursor(self) -> int:
        return self.rides.tokens.shape[-1] - 1


def read(taxi: Taxi, rides: Rides, readouts: Sequence[Readout], *, edits: Sequence[Edit] = ()) -> list[Any]:
    """Run the model over one batch of given rides. Blocks past the deepest readout are skipped.

    Pure: it goes inside `jit`, `vmap`, `grad` and `sweep`.

    Returns:
        A value for each readout: an array shaped (rides, tokens, layers, …), or `Totals`.

    >>> (h,) = wm.read(taxi, rides, [wm.activations().at(2, "z")])
    >>> h.shape
    (8, 4, 1, 3, 32)
    """
    hooks = hooks_of(edits, readouts)
    require_usable(taxi, rides, n_tokens := rides.tokens.shape[-1], hooks, "given")
    return _watched(read_apart(*bound(taxi, hooks, rides.tokens.shape, n_tokens), rides))


@jax.jit
@full_precision()
def read_apart(taxi: Taxi, hooks: Hooks, rides: Rides) -> Reading:
    """`read`, with hooks that are checked and bound."""
    return _read_states(taxi.prepared(rides.goal), follow(taxi.world, rides), *hooks)


@jax.jit
@full_precision()
def read_in_twos(taxi: Taxi, hooks: Hooks, rides: Rides) -> Reading:
    """With each second ride put in the padding of the one before it. The caller sees to it that it fits."""
    apart, column = follow(taxi.world, rides), jnp.arange(rides.tokens.shape[1])
    taken = apart.read[::2].sum(axis=1, keepdims=True)
    second = column >= taken
    source = 2 * jnp.arange(len(taken))[:, None] + second, column - taken * second
    # A label gets whole rows, and may look along them, so it must see the rides apart.
    readouts = [each.with_labels_of(apart, source) for each in hooks[1]]
    offset = jnp.stack([0 * taken, taken], axis=1).reshape(-1, 1)
    place = jnp.arange(len(rides))[:, None] // 2, jnp.where(apart.read, column + offset, len(column))
    values, broken = _read_states(taxi.prepared(rides.goal), take(apart, source), hooks[0], readouts)
    return [
        each if isinstance(each, Totals) else jax.tree.map(lambda x: x.at[place].get(mode="fill", fill_value=0), each)
        for each in values
    ], broken


@jax.jit
def read_last(taxi: Taxi, hooks: Hooks, rides: Rides) -> Reading:
    """`fork` and `branch`, with hooks that are checked and bound."""
    return _branch(taxi, hooks, _fork(taxi, ((), ()), rides))


def fork(taxi: Taxi, rides: Rides, *, edits: Sequence[Edit] = ()) -> Prefix:
    """Read one batch of rides once, so that `branch` or `rollout` can go on from their last token many times.

    Pure. A ride that ends with `end`, or with its first illegal move, is forked at the state from which it ended.

    Args:
        edits: They act on the tokens before the last.

    >>> wm.fork(taxi, rides).residuals.shape
    (9, 8, 96)
    """
    hooks = hooks_of(edits, ())
    require_usable(taxi, rides, n_tokens := rides.tokens.shape[-1], hooks, "earlier")
    return _fork(*bound(taxi, hooks, rides.tokens.shape, n_tokens), rides)


def branch(taxi: Taxi, prefix: Prefix, readouts: Sequence[Readout], *, edits: Sequence[Edit] = ()) -> list[Any]:
    """Read a prefix's last token again, under edits. Only the blocks from the first edit to the last readout run.

    Pure: it goes inside `jit`, `vmap`, `grad` and `sweep`.

    Returns:
        A value for each readout, shaped (rides, layers, …).

    >>> push = wm.add(vector=np.ones(96)).at(7)
    >>> (logits,) = wm.branch(taxi, wm.fork(taxi, rides), [wm.activations().at_logits()], edits=[push])
    >>> logits.shape
    (8, 430)
    """
    hooks = hooks_of(edits, readouts)
    require_usable(taxi, prefix.rides, n_tokens := prefix.rides.tokens.shape[-1], hooks, "last")
    require_shape("the prefix's residuals", prefix.residuals, (taxi.n_layers + 1, len(prefix), taxi.model.width))
    return _watched(_branch(*bound(taxi, hooks, (len(prefix), 1), n_tokens), prefix))


def read_to_the_end(
    taxi: Taxi,
    rides: Rides,
    readouts: Sequence[Readout],
    *,
    edits: Sequence[Edit] = (),
    residuals: Float[Array, "layers+1 rides tokens width"] | None = None,
    judged_as: Rides | None = None,
) -> list[Any]:
    """Edit every token, and read the last. With the unedited `residuals`, the blocks before the first edit are spared.

    The readouts get the true state of `judged_as`, which are rides of the same lengths; by default their own.
    """
    hooks = hooks_of(edits, readouts)
    require_usable(taxi, rides, n_tokens := rides.tokens.shape[-1], hooks, "given")
    ready = bound(taxi, hooks, (len(rides), 1), n_tokens)
    return _watched(_read_to_the_end(*ready, rides, residuals, rides if judged_as is None else judged_as))


def _watched(reading: Reading) -> list[Any]:
    nan_watch.mark(reading[1] > 0)
    return reading[0]


def _n_broken(result: Pass, state: State) -> Int[Array, ""]:
    """NaN spreads over the whole vector in the next block, and only the last layer has none."""
    spread = [h[..., 0] for h in result.activations["resid_post"]]
    return (jnp.isnan(sum(spread, result.last.sum(axis=-1))) & state.read).sum()


def _layers_between(model: Model, starts: Sequence[Any], readouts: Sequence[Readout]) -> Bool[Any, "layers+1"]:
    """From the first of `starts` to the deepest readout. It stays NumPy, and so needs no branch, if all are known."""
    layer, none = np.arange(model.n_layers + 1)[:, None], np.zeros(model.n_layers + 1, bool)
    begun = functools.reduce(operator.or_, ((layer >= first).any(axis=1) for first in starts), none)
    to_read = functools.reduce(operator.or_, ((layer <= x.reach(model.n_layers)).any(axis=1) for x in readouts), none)
    return begun & to_read


def _rerun(model: Model, edits: Sequence[Edit], readouts: Sequence[Readout]) -> Bool[Any, "layers+1"]:
    """Where only the residuals are known, a hook inside a block has that block run again."""
    inside = [each for each in readouts if each.site not in ("resid_post", LOGITS)]
    starts = [hook.placed_layers() + (hook.site == "resid_post") for hook in (*edits, *inside)]
    return _layers_between(model, starts, readouts)


def _read_states(taxi: Taxi, state: State, edits: Sequence[Edit], readouts: Sequence[Readout]) -> Reading:
    needed = None if any_at(LOGITS, readouts) else _layers_between(taxi.model, [0], readouts)
    result = forward(taxi, state, within_rides(state), edits, readouts, needed)
    return read_all(readouts, taxi.model, result, state), _n_broken(result, state)


def _at_one_token(readouts: Sequence[Readout], model: Model, result: Pass, state: State) -> list[Any]:
    values = read_all(readouts, model, result, state)
    return [each if isinstance(each, Totals) else jax.tree.map(lambda x: x[:, 0], each) for each in values]


@jax.jit
@full_precision()
def _fork(taxi: Taxi, hooks: Hooks, rides: Rides) -> Prefix:
    taxi, state = taxi.prepared(rides.goal), follow(taxi.world, rides)
    n_rides, n_tokens = rides.tokens.shape
    rows, last = jnp.arange(n_rides), last_position(state)
    rides = rides.replace(tokens=jnp.where(state.position <= last[:, None], rides.tokens, rides.end), length=last + 1)
    slots = (jnp.arange(1 - n_tokens, 0) + last[:, None]).clip(0)

    def attention(layer: int, q: Heads, k: Heads, v: Heads, reweigh: Reweigh) -> tuple[Heads, list[Earlier]]:
        earlier = [x[rows[:, None], slots].swapaxes(1, 2) for x in (k, v)]
        return attend_causally(q, k, v, state.position, reweigh), earlier

    def at_last(x: Array) -> Array:
        return x[rows, last]

    result = forward(taxi, state, attention, hooks[0], editable=state.position < last[:, None])
    residuals = jnp.stack([at_last(h) for h in result.activations["resid_post"]])
    return Prefix(rides, jax.tree.map(at_last, state), residuals, result.kept)


@jax.jit
@full_precision()
def _branch(taxi: Taxi, hooks: Hooks, prefix: Prefix) -> Reading:
    taxi, state = taxi.prepared(prefix.rides.goal), take(prefix.state, np.s_[:, None])

    def attention(layer: int, q: Heads, k: Heads, v: Heads, reweigh: Reweigh) -> tuple[Heads, None]:
        keys, values = prefix.cache[layer - 1]
        return attend_back(q, k, v, keys, values, state.position, reweigh), None

    result = forward(taxi, state, attention, *hooks, _rerun(taxi.model, *hooks), prefix.residuals[:, :, None])
    return _at_one_token(hooks[1], taxi.model, result, state), _n_broken(result, state)


@jax.jit
@full_precision()
def _read_to_the_end(taxi: Taxi, hooks: Hooks, rides: Rides, residuals: Array | None, judged_as: Rides) -> Reading:
    taxi, state, (edits, readouts) = taxi.prepared(rides.goal), follow(taxi.world, rides), hooks
    needed = None if residuals is None else _rerun(taxi.model, edits, readouts)
    result = forward(taxi, state, within_rides(state), edits, readouts, needed, residuals)
    truth = follow(taxi.world, judged_as)
    at_last, truth = take((result, truth), (jnp.arange(len(rides))[:, None], last_position(truth)[:, None]))
    return _at_one_token(readouts, taxi.model, at_last, truth), _n_broken(result, state)
