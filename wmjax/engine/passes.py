"""Reading given rides: whole (`read`), or once up to their last token (`fork`) to try edits there (`branch`).

These are pure functions of one batch, for use inside `jit`, `vmap` and `wmjax.sweep`.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wmjax.engine import nan_watch
from wmjax.engine.edits import Edit
from wmjax.engine.forward import forward, within_rides
from wmjax.engine.hooks import PATTERN, Hook, require_one_per_ride
from wmjax.engine.readouts import LOGITS, Readout, Totals, read_all, reads
from wmjax.errors import InputError
from wmjax.model import Model, Taxi
from wmjax.model.attention import Earlier, Pattern, attend_back, attend_causally
from wmjax.model.interface import Heads
from wmjax.pytree import Pytree, take
from wmjax.rides import END, Rides, State, follow

full_precision = jax.default_matmul_precision("highest")  # accelerators would otherwise round float32 products


class Prefix(Pytree):
    """Rides read up to their last token. The cache is aligned on the right, so one cursor serves all."""

    rides: Rides
    state: State  # at the last token, shaped (rides, 1)
    residuals: Float[Array, "layers+1 rides 1 width"]  # of the last token
    cache: list[list[Earlier]]  # the keys and values of the tokens before it

    def __len__(self) -> int:
        return len(self.rides)

    @property
    def cursor(self) -> int:
        return self.rides.tokens.shape[-1] - 1


def require_usable(taxi: Taxi, n_rides: int, n_tokens: int, *hooks: Hook) -> None:
    """Checks that need no array's value, or only a concrete one. They run before anything is compiled."""
    if n_tokens > taxi.model.context:
        raise InputError(
            f"a ride of {n_tokens} tokens is past the context of {taxi.card.name}, which is {taxi.model.context}"
        )
    for hook in hooks:
        if not isinstance(hook, Hook):
            raise InputError(f"expected an edit or a readout, found {hook!r}; call it and place it with .at()")
        hook.require_within(taxi.n_layers)
    require_one_per_ride(hooks, n_rides)


def read(taxi: Taxi, rides: Rides, readouts: Sequence[Readout], *, edits: Sequence[Edit] = ()) -> list[Any]:
    """One value for each readout. Blocks past the deepest one read are skipped."""
    require_usable(taxi, *rides.tokens.shape, *edits, *readouts)
    return _read(taxi, rides, tuple(readouts), tuple(edits))


@jax.jit
@full_precision
def read_in_twos(taxi: Taxi, rides: Rides, hooks: tuple[Sequence[Edit], Sequence[Readout]]) -> list[Any]:
    """`read`, with each second ride put in the padding of the one before it. The caller sees to it that it fits."""
    apart, column = follow(taxi.world, rides), jnp.arange(rides.tokens.shape[1])
    taken = apart.live[::2].sum(axis=1, keepdims=True)
    second = column >= taken
    source = 2 * jnp.arange(len(taken))[:, None] + second, column - taken * second
    # A label gets whole rows, and may look along them, so it must see the rides apart.
    readouts = [each.with_labels_of(apart, source) for each in hooks[1]]
    offset = jnp.stack([0 * taken, taken], axis=1).reshape(-1, 1)
    place = jnp.arange(len(rides))[:, None] // 2, jnp.where(apart.live, column + offset, len(column))
    values = _read_states(taxi.model.prepare(rides.goal), take(apart, source), readouts, hooks[0])
    return [
        each if isinstance(each, Totals) else jax.tree.map(lambda x: x.at[place].get(mode="fill", fill_value=0), each)
        for each in values
    ]


def fork(taxi: Taxi, rides: Rides, *, edits: Sequence[Edit] = ()) -> Prefix:
    """Read the rides once, for `branch` or `rollout` to go on from. `edits` act before the last token.

    A ride that has ended is forked at the state from which it ended.
    """
    require_usable(taxi, *rides.tokens.shape, *edits)
    return _fork(taxi, rides, tuple(edits))


def branch(taxi: Taxi, prefix: Prefix, readouts: Sequence[Readout], *, edits: Sequence[Edit] = ()) -> list[Any]:
    """Read the last token again under `edits`, running only the blocks from the first edit to the last readout.

    Recorded values have no token axis.
    """
    require_usable(taxi, *prefix.rides.tokens.shape, *edits, *readouts)
    values, broken = _branch(taxi, prefix, tuple(readouts), tuple(edits))
    nan_watch.note(broken)
    return values


def _deepest(model: Model, readouts: Sequence[Readout]) -> Int[Array, ""]:
    return jnp.concatenate([jnp.zeros(1, int), *(each.reach(model.n_layers) for each in readouts)]).max()


@jax.jit
@full_precision
def _read(taxi: Taxi, rides: Rides, readouts: tuple[Readout, ...], edits: tuple[Edit, ...]) -> list[Any]:
    return _read_states(taxi.model.prepare(rides.goal), follow(taxi.world, rides), readouts, edits)


def _read_states(model: Model, state: State, readouts: Sequence[Readout], edits: Sequence[Edit]) -> list[Any]:
    patterns = reads(readouts, PATTERN)
    needed = (
        None if patterns or reads(readouts, LOGITS) else jnp.arange(model.n_layers + 1) <= _deepest(model, readouts)
    )
    return read_all(readouts, model, forward(model, state, within_rides(state, patterns), edits, needed), state)


@jax.jit
@full_precision
def _fork(taxi: Taxi, rides: Rides, edits: tuple[Edit, ...]) -> Prefix:
    model, state = taxi.model.prepare(rides.goal), follow(taxi.world, rides)
    n_rides, n_tokens = rides.tokens.shape
    rows, last = jnp.arange(n_rides), (state.live.sum(axis=1) - 1).clip(0)
    rides = rides.replace(tokens=jnp.where(state.live, rides.tokens, END), length=last + 1)
    slots = (jnp.arange(1 - n_tokens, 0) + last[:, None]).clip(0)

    def attention(layer: int, q: Heads, k: Heads, v: Heads) -> tuple[Heads, None, list[Earlier]]:
        earlier = [x[rows[:, None], slots].swapaxes(1, 2) for x in (k, v)]
        return attend_causally(q, k, v, state.position)[0], None, earlier

    def at_last(x: Array) -> Array:
        return x[rows, last][:, None]

    result = forward(model, state, attention, edits, editable=state.position < last[:, None])
    residuals = jnp.stack([at_last(h) for h in result.activations["resid_post"]])
    return Prefix(rides, jax.tree.map(at_last, state), residuals, result.kept)


@jax.jit
@full_precision
def _branch(
    taxi: Taxi, prefix: Prefix, readouts: tuple[Readout, ...], edits: tuple[Edit, ...]
) -> tuple[list[Any], Array]:
    model, state = taxi.model.prepare(prefix.rides.goal), prefix.state

    def attention(layer: int, q: Heads, k: Heads, v: Heads) -> tuple[Heads, Pattern | None, None]:
        mixed, pattern = attend_back(q, k, v, *prefix.cache[layer - 1], state.position)
        return mixed, pattern if reads(readouts, PATTERN) else None, None

    # The prefix holds residuals only, so a hook inside a block has that block run again.
    inside = [each for each in readouts if each.site not in ("resid_post", LOGITS)]
    starts = [hook.placed_layers() + (hook.site == "resid_post") for hook in (*edits, *inside)]
    first = jnp.concatenate([jnp.array([model.n_layers + 1]), *starts]).min()
    layer = jnp.arange(model.n_layers + 1)
    needed = None if reads(readouts, PATTERN) else (layer >= first) & (layer <= _deepest(model, readouts))
    result = forward(model, state, attention, edits, needed, prefix.residuals)
    values = read_all(readouts, model, result, state)
    # NaN spreads over the whole vector in the next block, and only the last layer has none.
    spread = [h[..., 0] for h in result.activations["resid_post"]]
    broken = jnp.isnan(sum(spread, result.last.sum(axis=-1)))
    return [each if isinstance(each, Totals) else jax.tree.map(lambda x: x[:, 0], each) for each in values], broken
