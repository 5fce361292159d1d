"""Generation with the world inside the loop: step, edit, readout and draw are one compiled program."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from wmjax.draws import key_for
from wmjax.engine import nan_watch
from wmjax.engine.edits import Edit
from wmjax.engine.forward import forward
from wmjax.engine.hooks import PATTERN, for_rows
from wmjax.engine.passes import Prefix, full_precision, hooks_of, require_usable
from wmjax.engine.policies import Policy, Sample, as_bound
from wmjax.engine.readouts import Readout, Totals, read_all, reads
from wmjax.engine.unbatched import anywhere
from wmjax.errors import InputError, require_between
from wmjax.model import Model, Taxi
from wmjax.model.attention import Pattern
from wmjax.model.cache import Cache
from wmjax.model.interface import Heads
from wmjax.pytree import Pytree, take
from wmjax.rides import END, N_ACTIONS, Outcome, Rides, State
from wmjax.rides.state import start, step
from wmjax.settings import MAX_SEED

_PAPER_MAX_MOVES = 128
_NO_WORD = 2**31 - 1


class Driven(Pytree):
    rides: Rides
    outcome: Int[Array | np.ndarray, "rides"]
    node: Int[Array | np.ndarray, "rides"]  # where each ride ended
    readouts: list[Any]
    broken: Bool[Array | np.ndarray, "rides"]  # ended as illegal by NaN logits; `drive` and `sweep` raise instead

    @property
    def on_graph(self) -> Bool[Array | np.ndarray, "rides"]:
        return self.outcome != Outcome.ILLEGAL.value

    @property
    def arrived(self) -> Bool[Array | np.ndarray, "rides"]:
        return self.outcome == Outcome.ARRIVED.value


def default_max_moves(taxi: Taxi) -> int:
    return min(taxi.scaled(_PAPER_MAX_MOVES), taxi.model.context - 2)


def rollout(
    taxi: Taxi,
    prompts: Rides | Prefix,
    *,
    edits: Sequence[Edit] = (),
    readouts: Sequence[Readout] = (),
    policy: Policy | None = None,
    max_moves: int | None = None,
    seed: int | Int[Array, ""] = 0,
) -> Driven:
    """Drive one batch to its end. Pure, for use inside `jit`, `vmap` and `wmjax.sweep`.

    Prompts may be pairs or partial rides of any lengths. From a `Prefix`, edits and readouts start at its
    last token. A ride has at most `max_moves` moves, its prompt's included, and may still say `end` then.
    """
    max_moves = default_max_moves(taxi) if max_moves is None else max_moves
    edits, readouts = hooks_of(edits, readouts)
    require_drivable(taxi, len(prompts), edits, readouts, policy, max_moves, seed)
    driven = drive_batch(taxi, prompts, edits, readouts, as_bound(policy), seed, max_moves)
    nan_watch.note(driven.broken)
    return driven


def require_drivable(
    taxi: Taxi,
    n_rides: int,
    edits: Sequence[Edit],
    readouts: Sequence[Readout],
    policy: Policy | None,
    max_moves: int,
    seed: int | Array,
) -> None:
    if not 0 <= max_moves <= taxi.model.context - 2:
        raise InputError(
            f"a ride of {max_moves} moves is {'negative' if max_moves < 0 else 'past the context'}: "
            f"{taxi.card.name} reads {taxi.model.context} tokens, so 0 to {taxi.model.context - 2} moves"
        )
    require_usable(taxi, n_rides, max_moves + 2, *edits, *readouts)
    if isinstance(seed, int | np.integer):
        require_between("seed", int(seed), 0, MAX_SEED)
    if isinstance(policy, Sample) and isinstance(policy.temperature, int | float | np.number):
        require_between("temperature", float(policy.temperature), 0, 1000)


class _Loop(Pytree):
    cursor: Int[Array, ""]  # the cache slot of the token in `state`
    state: State
    cache: list[Cache]
    rides: Rides
    readings: list[Any]


@functools.partial(jax.jit, static_argnames=("max_moves", "narrower"))
@full_precision
def drive_batch(
    taxi: Taxi,
    prompts: Rides | Prefix,
    edits: Sequence[Edit],
    readouts: Sequence[Readout],
    policy: Policy,
    seed: int,
    max_moves: int,
    narrower: tuple[int, ...] = (),
) -> Driven:
    """`rollout` without its checks. Once no more rides go on than a size in `narrower`, the batch shrinks to it."""

    def finish(loop: _Loop, hooks: tuple[Any, Any], narrower: tuple[int, ...]) -> _Loop:
        model = taxi.model.prepare(loop.rides.goal)
        advance = functools.partial(_advance, taxi.replace(model=model), *hooks, policy, seed, max_moves)
        if readouts and not loop.readings:
            shapes = jax.eval_shape(_read_token, model, *hooks, loop)[2]
            loop = loop.replace(readings=[_blank(each, loop.rides.tokens.shape[1]) for each in shapes])
        fewer = narrower[0] if narrower else 0
        loop = jax.lax.while_loop(lambda loop: anywhere(loop.state.live.sum() > fewer), advance, loop)
        if not fewer:
            return loop
        rows = jnp.argsort(~loop.state.live)[:fewer]
        return _merged(loop, rows, finish(_narrowed(loop, rows), for_rows(hooks, rows), narrower[1:]))

    loop = finish(_first_loop(taxi, prompts, max_moves), (edits, readouts), narrower)
    return Driven(
        loop.rides, loop.state.outcome, loop.state.node, loop.readings, (loop.rides.tokens == _NO_WORD).any(axis=1)
    )


def _read_token(
    model: Model, edits: Sequence[Edit], readouts: Sequence[Readout], loop: _Loop
) -> tuple[Array, list[Cache], list[Any]]:
    state = jax.tree.map(lambda field: field[:, None], loop.state)

    def attention(layer: int, q: Heads, k: Heads, v: Heads) -> tuple[Heads, Pattern | None, Cache]:
        cache, where = loop.cache[layer - 1].written(loop.cursor, k, v), (loop.cursor, state.position)
        pattern = cache.pattern(q, *where, loop.rides.tokens.shape[1]) if reads(readouts, PATTERN) else None
        return cache.attend(q, *where), pattern, cache

    result = forward(model, state, attention, edits)
    return model.unembed(result.last[:, 0]), result.kept, read_all(readouts, model, result, state)


def _advance(
    taxi: Taxi,
    edits: Sequence[Edit],
    readouts: Sequence[Readout],
    policy: Policy,
    seed: int,
    max_moves: int,
    loop: _Loop,
) -> _Loop:
    def choose(logits: Array, state: State) -> Array:
        return policy(logits, state, taxi.world, key_for(seed, "drive", state.ride, state.position))

    state, rides, slot, rows = loop.state, loop.rides, loop.state.position + 1, jnp.arange(len(loop.rides))
    logits, cache, values = _read_token(taxi.model, edits, readouts, loop)
    given = slot < rides.length  # a longer prompt is fed along with the others' own moves
    chosen = jnp.where(jnp.isnan(logits[:, :N_ACTIONS]).any(axis=1), _NO_WORD, jax.vmap(choose)(logits, state))
    token = jnp.where(given, rides.tokens[rows, slot], chosen)
    present = state.live & (given | (state.depth < max_moves) | (token >= END))
    column = jnp.where(present, slot, rides.tokens.shape[1])
    tokens = jnp.asarray(rides.tokens).at[rows, column].set(token, mode="drop")
    rides = rides.replace(tokens=tokens, length=rides.length + (present & ~given))
    readings = [_keep(*pair, state) for pair in zip(loop.readings, values, strict=True)]
    return _Loop(loop.cursor + 1, step(taxi.world, state, token, present), cache, rides, readings)


def _first_loop(taxi: Taxi, prompts: Rides | Prefix, max_moves: int) -> _Loop:
    rides = prompts.rides if isinstance(prompts, Prefix) else prompts
    if rides.tokens.shape[1] > max_moves + 3:
        raise InputError(f"the prompts hold {rides.tokens.shape[1] - 2} moves, more than max_moves={max_moves}")
    cursor = prompts.cursor if isinstance(prompts, Prefix) else 0
    token_shape = len(rides), taxi.model.n_heads, taxi.model.width // taxi.model.n_heads
    cache = [Cache.empty(cursor + max_moves + 2, token_shape, taxi.precision)] * taxi.n_layers
    state = start(rides)
    if isinstance(prompts, Prefix):
        cache = [empty.starting_with(*known) for empty, known in zip(cache, prompts.cache, strict=True)]
        state = jax.tree.map(lambda field: field[:, 0], prompts.state)
    return _Loop(jnp.array(cursor), state, cache, rides.resized(max_moves + 3), [])


def _narrowed(loop: _Loop, rows: Int[Array, "fewer"]) -> _Loop:
    readings = [each if isinstance(each, Totals) else take(each, rows) for each in loop.readings]
    cache = [each.for_rides(rows) for each in loop.cache]
    return _Loop(loop.cursor, take(loop.state, rows), cache, take(loop.rides, rows), readings)


def _merged(loop: _Loop, rows: Int[Array, "fewer"], finished: _Loop) -> _Loop:
    def merge(whole: Any, part: Any) -> Any:
        return part if isinstance(part, Totals) else jax.tree.map(lambda x, new: x.at[rows].set(new), whole, part)

    readings = list(map(merge, loop.readings, finished.readings))
    return _Loop(loop.cursor, merge(loop.state, finished.state), [], merge(loop.rides, finished.rides), readings)


def _blank(shapes: Any, n_tokens: int) -> Any:
    if isinstance(shapes, Totals):
        return jax.tree.map(jnp.zeros_like, shapes)
    return jax.tree.map(lambda x: jnp.zeros((x.shape[0], n_tokens, *x.shape[2:]), x.dtype), shapes)


def _keep(so_far: Any, new: Any, state: State) -> Any:
    if isinstance(new, Totals):
        return jax.tree.map(jnp.add, so_far, new)
    rows = jnp.arange(len(state.position))
    return jax.tree.map(lambda kept, x: kept.at[rows, state.position].set(x[:, 0], mode="drop"), so_far, new)
