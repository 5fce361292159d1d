"""Reading given rides: whole (`read`), or once up to their last token (`fork`) to try edits there (`branch`).

These are pure functions of one batch, for use inside `jit`, `vmap` and `wmjax.sweep`.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import nan_watch
from wmjax.engine.edits import Edit
from wmjax.engine.fitted import require_fitted_for
from wmjax.engine.forward import Pass, forward, within_rides
from wmjax.engine.hooks import LOGITS, PATTERN, PER_RIDE_ADVICE, listed, require_one_per_ride
from wmjax.engine.readouts import Readout, Totals, read_all, reads
from wmjax.errors import InputError
from wmjax.model import Model, Taxi
from wmjax.model.attention import Earlier, Pattern, attend_back, attend_causally
from wmjax.model.interface import Heads
from wmjax.pytree import Pytree, is_traced, require_shape, take
from wmjax.reductions import full_precision
from wmjax.rides import END, Rides, State, follow

Hooks = tuple[tuple[Edit, ...], tuple[Readout, ...]]
Reading = tuple[list[Any], Int[Array, ""]]  # a value for each readout, and how many states were NaN
Tokens = Literal["given", "earlier", "last", "driven", "onward"]  # that a pass edits; "onward" from the last given


class Prefix(Pytree):
    """Rides read up to their last token. The cache is aligned on the right, so one cursor serves all."""

    rides: Rides
    state: State  # at the last token, one entry a ride
    residuals: Float[Array, "layers+1 rides width"]  # of the last token
    cache: list[list[Earlier]]  # the keys and values of the tokens before it

    def __len__(self) -> int:
        return len(self.rides)

    @property
    def cursor(self) -> int:
        return self.rides.tokens.shape[-1] - 1


def hooks_of(edits: Sequence[Edit], readouts: Sequence[Readout]) -> Hooks:
    return listed(edits, Edit), listed(readouts, Readout)


def bound(model: Model, hooks: Hooks, shape: tuple[int, ...], n_positions: int) -> Hooks:
    """As their functions are at this moment, for a pass over (rides, tokens) of this `shape`."""
    edits = tuple(each.bound_for(model) for each in hooks[0])
    return edits, tuple(each.bound_for(model, State.shaped(*shape), n_positions) for each in hooks[1])


def require_usable(taxi: Taxi, rides: Rides, n_tokens: int, hooks: Hooks, tokens: Tokens) -> None:
    """Checks that need no array's value, or only a concrete one. They run before anything is compiled."""
    require_shape("the rides' table of tokens", rides.tokens, (None, None))
    for name in ("length", "index"):
        require_shape(f"the rides' {name}", getattr(rides, name), rides.tokens.shape[:1])
    if n_tokens > taxi.model.context:
        raise InputError(
            f"a ride of {n_tokens} tokens is past the context of {taxi.card.name}, which is {taxi.model.context}"
        )
    require_fitted_for(taxi, hooks)
    for hook in (*hooks[0], *hooks[1]):
        hook.require_within(taxi.n_layers)
    require_one_per_ride(hooks, len(rides))
    for edit in hooks[0]:
        if (n_flags := getattr(edit.mask, "size", 0)) > taxi.model.context + 1:
            raise InputError(f"a mask of {n_flags:,} flags is longer than any ride; {PER_RIDE_ADVICE}")
        if taxi.is_known:  # in the runner's batches the number of rides means nothing
            edit.require_unambiguous(len(rides))
        if edit.depths is not None or edit.mask is not None:
            edit.require_to_act(_reached(taxi, rides, n_tokens, tokens))


def _reached(taxi: Taxi, rides: Rides, n_tokens: int, tokens: Tokens) -> Bool[np.ndarray, "positions"]:
    """The positions at which a pass can edit some ride."""
    position = np.arange(n_tokens)
    if tokens == "driven" or is_traced((rides, taxi.world)):
        return position >= 0
    if tokens == "given":
        return position < rides.n_read.max()
    last = np.asarray(_last_position(follow(taxi.world, rides)))
    return {"earlier": position < last.max(), "last": np.isin(position, last), "onward": position >= last.min()}[tokens]


def read(taxi: Taxi, rides: Rides, readouts: Sequence[Readout], *, edits: Sequence[Edit] = ()) -> list[Any]:
    """One value for each readout. Blocks past the deepest one read are skipped."""
    hooks = hooks_of(edits, readouts)
    require_usable(taxi, rides, n_tokens := rides.tokens.shape[-1], hooks, "given")
    return _watched(read_apart(taxi.anonymous(), rides, bound(taxi.model, hooks, rides.tokens.shape, n_tokens)))


@jax.jit
@full_precision()
def read_apart(taxi: Taxi, rides: Rides, hooks: Hooks) -> Reading:
    """`read`, with hooks that are checked and bound."""
    return _read_states(taxi.model.prepare(rides.goal), follow(taxi.world, rides), *hooks)


@jax.jit
@full_precision()
def read_in_twos(taxi: Taxi, rides: Rides, hooks: Hooks) -> Reading:
    """With each second ride put in the padding of the one before it. The caller sees to it that it fits."""
    apart, column = follow(taxi.world, rides), jnp.arange(rides.tokens.shape[1])
    taken = apart.read[::2].sum(axis=1, keepdims=True)
    second = column >= taken
    source = 2 * jnp.arange(len(taken))[:, None] + second, column - taken * second
    # A label gets whole rows, and may look along them, so it must see the rides apart.
    readouts = [each.with_labels_of(apart, source) for each in hooks[1]]
    offset = jnp.stack([0 * taken, taken], axis=1).reshape(-1, 1)
    place = jnp.arange(len(rides))[:, None] // 2, jnp.where(apart.read, column + offset, len(column))
    values, broken = _read_states(taxi.model.prepare(rides.goal), take(apart, source), hooks[0], readouts)
    return [
        each if isinstance(each, Totals) else jax.tree.map(lambda x: x.at[place].get(mode="fill", fill_value=0), each)
        for each in values
    ], broken


@jax.jit
def read_last(taxi: Taxi, rides: Rides, hooks: Hooks) -> Reading:
    """`fork` and `branch`, with hooks that are checked and bound."""
    return _branch(taxi, _fork(taxi, rides, ()), *hooks)


def fork(taxi: Taxi, rides: Rides, *, edits: Sequence[Edit] = ()) -> Prefix:
    """Read the rides once, for `branch` or `rollout` to go on from. `edits` act before the last token.

    A ride that ends with `end`, or with its first illegal move, is forked at the state from which it ended.
    """
    hooks = hooks_of(edits, ())
    require_usable(taxi, rides, n_tokens := rides.tokens.shape[-1], hooks, "earlier")
    return _fork(taxi.anonymous(), rides, bound(taxi.model, hooks, rides.tokens.shape, n_tokens)[0])


def branch(taxi: Taxi, prefix: Prefix, readouts: Sequence[Readout], *, edits: Sequence[Edit] = ()) -> list[Any]:
    """Read the last token again under `edits`, running only the blocks from the first edit to the last readout.

    Recorded values have no token axis.
    """
    hooks = hooks_of(edits, readouts)
    require_usable(taxi, prefix.rides, n_tokens := prefix.rides.tokens.shape[-1], hooks, "last")
    require_shape("the prefix's residuals", prefix.residuals, (taxi.n_layers + 1, len(prefix), taxi.model.width))
    return _watched(_branch(taxi.anonymous(), prefix, *bound(taxi.model, hooks, (len(prefix), 1), n_tokens)))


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


def _read_states(model: Model, state: State, edits: Sequence[Edit], readouts: Sequence[Readout]) -> Reading:
    patterns = reads(readouts, PATTERN)
    needed = None if patterns or reads(readouts, LOGITS) else _layers_between(model, [0], readouts)
    result = forward(model, state, within_rides(state, patterns), edits, needed)
    return read_all(readouts, model, result, state), _n_broken(result, state)


def _last_position(state: State) -> Int[Array, "rides"]:
    """A ride whose last move is its first illegal one has failed from the state before. One that goes on is read on."""
    n_read, n_live = state.read.sum(axis=1), state.live.sum(axis=1)
    return (n_read - 1 - (n_read == n_live + 1)).clip(0)


@jax.jit
@full_precision()
def _fork(taxi: Taxi, rides: Rides, edits: tuple[Edit, ...]) -> Prefix:
    model, state = taxi.model.prepare(rides.goal), follow(taxi.world, rides)
    n_rides, n_tokens = rides.tokens.shape
    rows, last = jnp.arange(n_rides), _last_position(state)
    rides = rides.replace(tokens=jnp.where(state.position <= last[:, None], rides.tokens, END), length=last + 1)
    slots = (jnp.arange(1 - n_tokens, 0) + last[:, None]).clip(0)

    def attention(layer: int, q: Heads, k: Heads, v: Heads) -> tuple[Heads, None, list[Earlier]]:
        earlier = [x[rows[:, None], slots].swapaxes(1, 2) for x in (k, v)]
        return attend_causally(q, k, v, state.position)[0], None, earlier

    def at_last(x: Array) -> Array:
        return x[rows, last]

    result = forward(model, state, attention, edits, editable=state.position < last[:, None])
    residuals = jnp.stack([at_last(h) for h in result.activations["resid_post"]])
    return Prefix(rides, jax.tree.map(at_last, state), residuals, result.kept)


@jax.jit
@full_precision()
def _branch(taxi: Taxi, prefix: Prefix, edits: tuple[Edit, ...], readouts: tuple[Readout, ...]) -> Reading:
    model, state = taxi.model.prepare(prefix.rides.goal), take(prefix.state, np.s_[:, None])

    def attention(layer: int, q: Heads, k: Heads, v: Heads) -> tuple[Heads, Pattern | None, None]:
        mixed, pattern = attend_back(q, k, v, *prefix.cache[layer - 1], state.position)
        return mixed, pattern if reads(readouts, PATTERN) else None, None

    # The prefix holds residuals only, so a hook inside a block has that block run again.
    inside = [each for each in readouts if each.site not in ("resid_post", LOGITS)]
    starts = [hook.placed_layers() + (hook.site == "resid_post") for hook in (*edits, *inside)]
    needed = None if reads(readouts, PATTERN) else _layers_between(model, starts, readouts)
    result = forward(model, state, attention, edits, needed, prefix.residuals[:, :, None])
    values, broken = read_all(readouts, model, result, state), _n_broken(result, state)
    return [each if isinstance(each, Totals) else jax.tree.map(lambda x: x[:, 0], each) for each in values], broken
