"""Generation with the world inside the loop: step, edit, readout and draw are one compiled program."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from wmjax.draws import Seed, key_for, require_seed
from wmjax.engine import nan_watch
from wmjax.engine.binding import Hooks, bound, hooks_of, require_usable
from wmjax.engine.edits import Edit
from wmjax.engine.fitted import require_fitted_for
from wmjax.engine.forward import forward
from wmjax.engine.passes import Prefix
from wmjax.engine.policies import NO_WORD, Detour, Policy, Sample
from wmjax.engine.readouts import Readout, Totals, read_all
from wmjax.engine.traced import as_of_now
from wmjax.engine.unbatched import anywhere
from wmjax.errors import InputError, require_between
from wmjax.model import Taxi
from wmjax.model.attention import Reweigh
from wmjax.model.cache import Cache
from wmjax.model.interface import Heads
from wmjax.model.paged_cache import PagedCache
from wmjax.pytree import Pytree, instances, is_traced
from wmjax.reductions import full_precision
from wmjax.rides import Outcome, Rides, State
from wmjax.rides.state import start, step

_PAPER_MAX_MOVES = 128
_BLOCK = 16  # tokens, at the least, to a stage. Each stage compiles the model again


class Driven(Pytree):
    """What `drive` and `rollout` give.

    Attributes:
        rides: The prompts, with the tokens that were added.
        outcome: (rides,) Each ride's `Outcome`.
        node: (rides,) The intersection where each ended.
        readouts: A value for each readout, in the order asked for.
        broken: (rides,) Ended as illegal because the logits were NaN. `drive` and `sweep` raise an error instead.
    """

    rides: Rides
    outcome: Int[Array | np.ndarray, "rides"]
    node: Int[Array | np.ndarray, "rides"]
    readouts: list[Any]
    broken: Bool[Array | np.ndarray, "rides"]

    @property
    def on_graph(self) -> Bool[Array | np.ndarray, "rides"]:
        """(rides,) Whether the ride made no illegal move."""
        return self.outcome != Outcome.ILLEGAL.value

    @property
    def arrived(self) -> Bool[Array | np.ndarray, "rides"]:
        """(rides,) Whether it said `end` at its goal."""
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
    seed: Seed = 0,
) -> Driven:
    """Drive one batch of rides to their end. It takes the arguments of `drive`.

    Pure: it goes inside `jit`, `vmap` and `sweep`. Rides are drawn, so it has no derivative.

    Args:
        prompts: Pairs, partial rides, or a `Prefix`. From a prefix, edits and readouts start at its last token.

    >>> jax.vmap(lambda seed: wm.rollout(taxi, pairs, seed=seed, max_moves=4).on_graph)(np.arange(3)).shape
    (3, 8)
    """
    max_moves = default_max_moves(taxi) if max_moves is None else max_moves
    hooks, rides = hooks_of(edits, readouts), prompts.rides if isinstance(prompts, Prefix) else prompts
    require_drivable(taxi, prompts, hooks, policy, max_moves, seed)
    _refuse_derivatives((taxi, prompts, hooks, policy))
    taxi, hooks = bound(taxi, hooks, (len(rides), 1), max_moves + 3)
    logits, key = jax.ShapeDtypeStruct((taxi.model.vocabulary,), jnp.float32), jax.eval_shape(jax.random.key, 0)
    policy = as_of_now(Sample() if policy is None else policy, logits, State.shaped(), taxi.world, key)
    driven = _rollout(taxi, prompts, hooks, policy, seed, max_moves)
    nan_watch.mark(driven.broken)
    return driven


def require_drivable(
    taxi: Taxi, prompts: Rides | Prefix, hooks: Hooks, policy: Policy | None, max_moves: int, seed: Seed
) -> None:
    if not 0 <= max_moves <= taxi.model.context - 2:
        raise InputError(
            f"a ride of {max_moves} moves is {'negative' if max_moves < 0 else 'past the context'}: "
            f"{taxi.card.name} reads {taxi.model.context} tokens, so 0 to {taxi.model.context - 2} moves"
        )
    rides = prompts.rides if isinstance(prompts, Prefix) else prompts
    require_usable(taxi, rides, max_moves + 2, hooks, "onward" if isinstance(prompts, Prefix) else "driven")
    require_fitted_for(taxi, policy)
    for detour in instances(Detour, policy):
        detour.distances.require_for(taxi.world, rides.goal)
    require_seed(seed)
    if isinstance(policy, Sample) and isinstance(policy.temperature, int | float | np.number):
        require_between("temperature", float(policy.temperature), 0, 1000)


@jax.custom_jvp
def _drawn_from(numbers: list[Array]) -> Array:
    return jnp.zeros(())


@_drawn_from.defjvp
def _no_derivative(*_: Any) -> NoReturn:
    raise InputError(
        "rides are drawn, so they have no derivative. Differentiate wm.read or wm.branch on given rides; "
        "to draw those here, give rollout its inputs through jax.lax.stop_gradient"
    )


def _refuse_derivatives(inputs: Any) -> None:
    """JAX would give a silent zero for a share of arrivals."""
    _drawn_from(
        [leaf for leaf in jax.tree.leaves(inputs) if is_traced(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)]
    )


class _Loop(Pytree):
    cursor: Int[Array, ""]  # the cache slot of the token in `state`
    state: State
    cache: list[Cache]
    rides: Rides
    readings: list[Any]


@functools.partial(jax.jit, static_argnames="max_moves")
@full_precision()
def _rollout(taxi: Taxi, prompts: Rides | Prefix, hooks: Hooks, policy: Policy, seed: Seed, max_moves: int) -> Driven:
    loop, first = _first_loop(taxi, prompts, max_moves), prompts.cursor if isinstance(prompts, Prefix) else 0
    taxi = taxi.prepared(loop.rides.goal)
    if hooks[1]:
        shapes = jax.eval_shape(functools.partial(_read_token, taxi, hooks, 1), loop)[2]
        loop = loop.replace(readings=[_blank(each, max_moves + 3) for each in shapes])
    for end, block in _stages(max_moves + 2, taxi.longest_walk + 2):
        advance = functools.partial(_advance, taxi, hooks, policy, seed, max_moves, first + end)
        loop = _run_stage(advance, loop, first + end, block)
    return Driven(
        loop.rides, loop.state.outcome, loop.state.node, loop.readings, (loop.rides.tokens == NO_WORD).any(axis=1)
    )


def _stages(n_tokens: int, usual: int) -> list[tuple[int, int]]:
    """The token at which each stage ends, and how many it reads before it asks whether any ride goes on.

    An accelerator waits for the host at each such question, and so cannot stop reading the cache at the cursor.
    It reads up to the end of the stage. Few rides outlast the `usual` length, so a stage ends just there.
    """
    if jax.default_backend() == "cpu":
        return [(n_tokens, 1)]
    usual = usual if usual + _BLOCK // 2 < n_tokens else n_tokens
    ends = np.linspace(0, usual, max(1, usual // _BLOCK) + 1).round().astype(int).tolist()
    return [(end, end - start) for start, end in itertools.pairwise(ends)] + [(n_tokens, _BLOCK)] * (usual < n_tokens)


def _run_stage(advance: Callable[[_Loop], _Loop], loop: _Loop, end: int, block: int) -> _Loop:
    """The last block may run past the cap. Every ride has ended by then, and stays as it is."""

    def run_block(loop: _Loop) -> _Loop:
        return advance(loop) if block == 1 else jax.lax.fori_loop(0, block, lambda _, loop: advance(loop), loop)

    return jax.lax.while_loop(lambda loop: anywhere(loop.state.live) & (loop.cursor < end), run_block, loop)


def _read_token(taxi: Taxi, hooks: Hooks, n_slots: int, loop: _Loop) -> tuple[Array, list[Cache], list[Any]]:
    state = jax.tree.map(lambda field: field[:, None], loop.state)

    def attention(layer: int, q: Heads, k: Heads, v: Heads, reweigh: Reweigh) -> tuple[Heads, Cache]:
        cache, where = loop.cache[layer - 1].written(loop.cursor, k, v), (loop.cursor, state.position)
        used, n_positions = cache.first(n_slots), loop.rides.tokens.shape[1]
        return used.attend_reweighed(q, *where, reweigh, n_positions) if reweigh else used.attend(q, *where), cache

    result = forward(taxi, state, attention, *hooks)
    return taxi.model.unembed(result.last[:, 0]), result.kept, read_all(hooks[1], taxi.model, result, state)


def _advance(taxi: Taxi, hooks: Hooks, policy: Policy, seed: Seed, max_moves: int, n_slots: int, loop: _Loop) -> _Loop:
    def choose(logits: Array, state: State) -> Array:
        return policy(logits, state, taxi.world, key_for(seed, "drive", state.ride_seed, state.position))

    state, rides, slot, rows = loop.state, loop.rides, loop.state.position + 1, jnp.arange(len(loop.rides))
    logits, cache, values = _read_token(taxi, hooks, n_slots, loop)
    given = slot < rides.length  # a longer prompt is fed along with the others' own moves
    chosen = jnp.where(
        jnp.isnan(logits[:, : taxi.world.n_actions]).any(axis=1), NO_WORD, jax.vmap(choose)(logits, state)
    )
    token = jnp.where(given, rides.tokens[rows, slot], chosen)
    present = state.live & (given | (state.depth < max_moves) | (token >= taxi.world.end))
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
    kind = PagedCache if jax.default_backend() == "cpu" else Cache
    cache = [kind.empty(cursor + max_moves + 2, token_shape, taxi.precision)] * taxi.n_layers
    state = start(rides)
    if isinstance(prompts, Prefix):
        cache = [empty.starting_with(*known) for empty, known in zip(cache, prompts.cache, strict=True)]
        state = prompts.state.replace(read=prompts.state.live)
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
