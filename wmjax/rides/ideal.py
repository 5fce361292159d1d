"""The ideal driver: the exact next-token distribution of the random-walk process.

Let W[t, v] be the chance that a walk at v after t moves ends at the goal. It can stop now, or move on:
W[t, v] = [v is the goal and t is a permitted length] + Σₘ P(m | v) · W[t + 1, next(v, m)].
Each term, divided by W, is the probability of one action. Far goals underflow float32, hence `tiny`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wmjax.pytree import take
from wmjax.rides import tiny
from wmjax.rides.batch import IMPOSSIBLE, Rides
from wmjax.rides.state import State, follow
from wmjax.rides.walks import SHORTEST_WALK
from wmjax.world import World

_PLAN_BYTES = 2**28
_MOST_PLANS = 256

Plans = Int[Array, "longest+1 nodes goals"]


def _exit_chance(world: World) -> Float[Array, "nodes"]:
    return 1 / jnp.sum(world.legal, axis=1).clip(1)


def _stop(node: Array, goal: Array, depth: Array, longest: int) -> tiny.Tiny:
    return jnp.where((node == goal) & (depth >= SHORTEST_WALK) & (depth <= longest), tiny.ONE, 0)


@functools.partial(jax.jit, static_argnames="longest")
def plan(world: World, goals: Int[Array, "goals"], longest: int) -> Plans:
    """W for each goal; entry t holds W[t + 1], which is what a choice after t moves looks at."""
    nodes, weights = jnp.arange(world.n_nodes)[:, None], [_exit_chance(world)[:, None]] * world.end + [1.0]

    def earlier(later: Array, depth: Array) -> tuple[Array, Array]:
        terms = [jnp.where(world.legal[:, [move]], later[world.next_node[:, move]], 0) for move in range(world.end)]
        return tiny.weighted_sum(weights, [*terms, _stop(nodes, goals, depth, longest)]), later

    too_late = jnp.zeros((world.n_nodes, len(goals)), jnp.int32)
    return jax.lax.scan(earlier, too_late, jnp.arange(longest + 1), reverse=True)[1]


@jax.jit
def action_log_probs(
    world: World, plans: Plans, column: Int[Array, "*shape"], state: State
) -> Float[Array, "*shape actions"]:
    """`column` says which of the plans is for each state's goal. With the goal out of reach, it stops."""
    longest = len(plans) - 1
    depth = jnp.clip(state.depth, 0, longest)
    ahead = plans[depth[..., None], jnp.asarray(world.next_node)[state.node], column[..., None]]
    moves = tiny.log(jnp.where(world.legal[state.node], ahead, 0)) + jnp.log(_exit_chance(world))[state.node, None]
    stop = tiny.log(_stop(state.node, state.goal, state.depth, longest))
    terms = jnp.concatenate([moves, stop[..., None]], axis=-1)
    hopeless = terms.max(axis=-1, keepdims=True) <= IMPOSSIBLE / 2
    give_up = jnp.where(jnp.arange(world.n_actions) == world.end, 0.0, IMPOSSIBLE)
    return jnp.where(hopeless, give_up, jnp.maximum(jax.nn.log_softmax(terms), IMPOSSIBLE))


def divergence(true: Float[Array | np.ndarray, "*shape n"], other: Float[Array | np.ndarray, "*shape n"]) -> Any:
    """KL(true ‖ other), from log-probabilities."""
    return (true.__array_namespace__().exp(true) * (true - other)).sum(axis=-1)


def kl_divergence(
    ideal: Float[Array, "*shape actions"], logits: Float[Array, "*shape vocab"]
) -> Float[Array, "*shape"]:
    """KL(ideal ‖ model) in nats, with the model normalised over its whole vocabulary."""
    return divergence(ideal, logits[..., : ideal.shape[-1]] - jax.nn.logsumexp(logits, axis=-1, keepdims=True))


def ride_log_probs(world: World, rides: Rides, longest: int) -> Float[np.ndarray, "rides tokens actions"]:
    """The ideal driver's answer at every token of many rides, planning once for each distinct goal."""
    rides = jax.device_get(rides)
    state = jax.device_get(follow(world, rides))
    goals, column = np.unique(rides.goal, return_inverse=True)
    at_once = int(np.clip(_PLAN_BYTES // (4 * (longest + 1) * world.n_nodes), 1, _MOST_PLANS))
    result = np.empty((*rides.tokens.shape, world.n_actions), np.float32)
    for first in range(0, len(goals), at_once):
        plans = plan(world, np.resize(goals[first : first + at_once], at_once), longest)
        mine = np.flatnonzero(column // at_once == first // at_once)
        padded = np.resize(mine, max(256, 1 << (len(mine) - 1).bit_length()))  # few shapes, so few compilations
        answers = action_log_probs(world, plans, column[padded, None] - first, take(state, padded))
        result[mine] = np.asarray(answers)[: len(mine)]
    return result
