"""Generation with the world inside the loop: step, edit, readout and draw are one compiled program."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from wmjax.draws import key_for
from wmjax.engine.edits import Edit
from wmjax.engine.forward import forward
from wmjax.engine.passes import Prefix, full_precision, require_usable
from wmjax.engine.policies import Policy, Sample
from wmjax.engine.readouts import Readout, Totals, read_all
from wmjax.engine.unbatched import anywhere
from wmjax.errors import InputError, require_between
from wmjax.model import Model, Taxi
from wmjax.model.attention import KeysValues, attend_to_cache, whole_pages
from wmjax.model.interface import Heads
from wmjax.pytree import Pytree
from wmjax.rides import END, Outcome, Rides, State
from wmjax.rides.state import start, step
from wmjax.settings import MAX_SEED

_PAPER_MAX_MOVES = 128


class Driven(Pytree):
    rides: Rides
    outcome: Int[Array | np.ndarray, "rides"]
    node: Int[Array | np.ndarray, "rides"]  # where each ride ended
    readouts: list[Any]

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
    require_drivable(taxi, len(prompts), edits, readouts, policy, max_moves, seed)
    policy = Sample() if policy is None else policy
    return _rollout(taxi, prompts, tuple(edits), tuple(readouts), policy, seed, max_moves)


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
    if isinstance(seed, int):
        require_between("seed", seed, 0, MAX_SEED)
    if isinstance(policy, Sample) and isinstance(policy.temperature, int | float):
        require_between("temperature", policy.temperature, 0, 1000)


class _Loop(Pytree):
    cursor: Int[Array, ""]  # the cache slot of the token in `state`
    state: State
    cache: list[KeysValues]
    rides: Rides
    readings: list[Any]


@functools.partial(jax.jit, static_argnames="max_moves")
@full_precision
def _rollout(
    taxi: Taxi,
    prompts: Rides | Prefix,
    edits: tuple[Edit, ...],
    readouts: tuple[Readout, ...],
    policy: Policy,
    seed: int,
    max_moves: int,
) -> Driven:
    loop = _first_loop(taxi.model, prompts, max_moves)
    model, rows = taxi.model.prepare(loop.rides.goal), jnp.arange(len(prompts))

    def read_token(loop: _Loop) -> tuple[Array, list[KeysValues], list[Any]]:
        state = jax.tree.map(lambda field: field[:, None], loop.state)

        def attention(layer: int, q: Heads, k: Heads, v: Heads) -> tuple[Heads, KeysValues]:
            write = functools.partial(jax.lax.dynamic_update_index_in_dim, index=loop.cursor, axis=0)
            cache = jax.tree.map(write, loop.cache[layer - 1], (k[:, 0].astype(float), v[:, 0].astype(float)))
            return attend_to_cache(q, k, v, cache, loop.cursor, state.position), cache

        result = forward(model, state, attention, edits)
        return model.unembed(result.last[:, 0]), result.kept, read_all(readouts, model, result, state)

    def choose(logits: Array, state: State) -> Array:
        return policy(logits, state, taxi.world, key_for(seed, "drive", state.ride, state.position))

    def advance(loop: _Loop) -> _Loop:
        state, rides, slot = loop.state, loop.rides, loop.state.position + 1
        logits, cache, values = read_token(loop)
        given = slot < rides.length  # a longer prompt is fed along with the others' own moves
        token = jnp.where(given, rides.tokens[rows, slot], jax.vmap(choose)(logits, state))
        present = state.live & (given | (state.depth < max_moves) | (token >= END))
        tokens = (
            jnp.asarray(rides.tokens).at[rows, jnp.where(present, slot, rides.tokens.shape[1])].set(token, mode="drop")
        )
        rides = rides.replace(tokens=tokens, length=rides.length + (present & ~given))
        readings = [_keep(*pair, state) for pair in zip(loop.readings, values, strict=True)]
        return _Loop(loop.cursor + 1, step(taxi.world, state, token, present), cache, rides, readings)

    if readouts:
        shapes = jax.eval_shape(read_token, loop)[2]
        loop = loop.replace(readings=[_blank(each, loop.rides.tokens.shape[1]) for each in shapes])
    loop = jax.lax.while_loop(lambda loop: anywhere(loop.state.live), advance, loop)
    return Driven(loop.rides, loop.state.outcome, loop.state.node, loop.readings)


def _first_loop(model: Model, prompts: Rides | Prefix, max_moves: int) -> _Loop:
    rides = prompts.rides if isinstance(prompts, Prefix) else prompts
    if rides.tokens.shape[1] > max_moves + 3:
        raise InputError(f"the prompts hold {rides.tokens.shape[1] - 2} moves, more than max_moves={max_moves}")
    cursor = prompts.cursor if isinstance(prompts, Prefix) else 0
    shape = whole_pages(cursor + max_moves + 2), len(rides), model.n_heads, model.width // model.n_heads
    cache = [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(model.n_layers)]
    state = start(rides)
    if isinstance(prompts, Prefix):
        cache = jax.tree.map(lambda empty, known: empty.at[:cursor].set(known[:cursor]), cache, prompts.cache)
        state = jax.tree.map(lambda field: field[:, 0], prompts.state)
    return _Loop(jnp.array(cursor), state, cache, rides.resized(max_moves + 3), [])


def _blank(shapes: Any, n_tokens: int) -> Any:
    if isinstance(shapes, Totals):
        return jax.tree.map(jnp.zeros_like, shapes)
    return jax.tree.map(lambda x: jnp.zeros((x.shape[0], n_tokens, *x.shape[2:]), x.dtype), shapes)


def _keep(so_far: Any, new: Any, state: State) -> Any:
    if isinstance(new, Totals):
        return jax.tree.map(jnp.add, so_far, new)
    rows = jnp.arange(len(state.position))
    return jax.tree.map(lambda kept, x: kept.at[rows, state.position].set(x[:, 0], mode="drop"), so_far, new)
