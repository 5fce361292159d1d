"""The true state of a ride at each token, and the one rule that advances it."""

import collections
import enum
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from wmjax.errors import InputError
from wmjax.pytree import Pytree, namespace_of
from wmjax.rides.batch import Rides
from wmjax.world import NO_STREET, World


class Outcome(enum.IntEnum):
    """How a ride ended: `ARRIVED`, `WRONG_STOP`, `ILLEGAL` or `CAPPED`."""

    ARRIVED = 0
    WRONG_STOP = 1
    ILLEGAL = 2
    CAPPED = 3  # the tokens ran out before any of the others


class State(Pytree):
    """What is true once a token has been read. All fields have one shape, and are single numbers inside an edit.

    Attributes:
        token: The token.
        position: Its place in the ride: 0 is the origin, and 1 the goal.
        node: The intersection that the taxi is at.
        goal: The intersection that it is heading for.
        ride_seed: The ride's `Rides.index`, which decides its random draws. It is not its row.
        outcome: The `Outcome`, if the ride stopped here.
        live: False from the token that ends the ride on. `node` then stays as it was.
        read: Whether the model reads the token. In a given ride it does so after an illegal move too.
    """

    token: Int[Array, "*shape"]
    position: Int[Array, "*shape"]
    node: Int[Array, "*shape"]
    goal: Int[Array, "*shape"]
    ride_seed: Int[Array, "*shape"]
    outcome: Int[Array, "*shape"]
    live: Bool[Array, "*shape"]
    read: Bool[Array, "*shape"]

    @classmethod
    def shaped(cls, *shape: int) -> "State":
        """Shapes in place of arrays, to trace a function with."""
        whole: Any = jax.ShapeDtypeStruct(shape, jnp.int32)
        flag = whole.update(dtype=bool)
        return cls(whole, whole, whole, whole, whole, whole, live=flag, read=flag)

    @property
    def depth(self) -> Int[Array, "*shape"]:
        """Moves made: 0 on the goal token, and -1 on the origin token."""
        return self.position - 1

    @property
    def on_graph(self) -> Bool[Array, "*shape"]:
        """False from an illegal token on."""
        return self.outcome != Outcome.ILLEGAL.value


def start(rides: Rides) -> State:
    """The state at the origin token."""
    xp = namespace_of(rides)
    zeros, live = xp.zeros(len(rides), np.int32), xp.asarray(rides.length) > 0
    return State(
        token=xp.asarray(rides.tokens[:, 0]),
        position=zeros,
        node=xp.asarray(rides.origin),
        goal=xp.asarray(rides.goal),
        ride_seed=xp.asarray(rides.index),
        outcome=zeros + Outcome.CAPPED.value,
        live=live,
        read=live,
    )


def where_to(
    world: World, node: Int[ArrayLike, "*shape"], token: Int[Array | np.ndarray, "*shape"]
) -> Int[Array, "*shape"]:
    """The intersection that a token leads to, or `NO_STREET` if it is no legal move."""
    xp = namespace_of(world.next_node, node, token)
    return xp.where(token < world.end, xp.asarray(world.next_node)[node, xp.minimum(token, world.end - 1)], NO_STREET)


def step(world: World, state: State, token: Int[Array, "*shape"], present: Bool[Array, "*shape"]) -> State:
    """Read one more token, or padding where not `present`. An illegal move leaves the taxi where it is."""
    xp = namespace_of(world.next_node, state, token)
    acts = state.live & present & (state.position >= 1)  # the goal token is read, not driven
    target = where_to(world, state.node, token)
    drives = target != NO_STREET
    stop = xp.where(state.node == state.goal, np.int32(Outcome.ARRIVED), np.int32(Outcome.WRONG_STOP))
    ends = acts & ~drives
    live = state.live & present & ~ends
    return state.replace(
        token=token,
        position=state.position + 1,
        node=xp.where(acts & drives, target, state.node),
        outcome=xp.where(ends, xp.where(token == world.end, stop, Outcome.ILLEGAL.value), state.outcome),
        live=live,
        read=live,
    )


def follow(world: World, rides: Rides) -> State:
    """The true `State` at every token, shaped (rides, tokens). Pure, and needs no model. NumPy rides give NumPy arrays.

    >>> wm.follow(taxi.world, rides).depth[0].tolist()
    [-1, 0, 1, 2]
    """
    if namespace_of(world.next_node, rides) is jnp:
        return _follow(world, rides)
    return _as_read(jax.tree.map(lambda *by_token: np.stack(by_token).T, *_on_the_host(world, rides)), rides)


def _advance(world: World, rides: Rides, state: State, token: Int[Array, "rides"]) -> State:
    return step(world, state, token, state.position + 1 < rides.length)


def _as_read(state: State, rides: Rides) -> State:
    return state.replace(read=state.position < rides.n_read[:, None])


def _on_the_host(world: World, rides: Rides) -> Iterator[State]:
    rides.require_moves_of(world)
    if len(begun := rides.resized(2)[rides.length > 0]):
        begun.require_on(world)
    return itertools.accumulate(rides.tokens.T[1:], functools.partial(_advance, world, rides), initial=start(rides))


@jax.jit
def _follow(world: World, rides: Rides) -> State:
    rides.require_moves_of(world)
    next_tokens = jnp.roll(rides.tokens, -1, axis=1).T
    _, states = jax.lax.scan(lambda state, x: (_advance(world, rides, state, x), state), start(rides), next_tokens)
    return _as_read(jax.tree.map(jnp.transpose, states), rides)


def outcomes(world: World, rides: Rides) -> Int[Array, "rides"]:
    """(rides,) Each ride's `Outcome` on this map. Pure."""
    if namespace_of(world.next_node, rides) is jnp:
        return _follow(world, rides).outcome[:, -1]
    return collections.deque(_on_the_host(world, rides), maxlen=1).pop().outcome


def count_outcomes(outcome: Int[Array | np.ndarray, "rides"]) -> dict[str, int]:
    """How many `rides` there are, and how many had each outcome.

    >>> wm.count_outcomes(wm.outcomes(taxi.world, taxi.walks(8)))
    {'rides': 8, 'arrived': 8, 'wrong_stop': 0, 'illegal': 0, 'capped': 0}
    """
    counts = np.bincount(np.asarray(outcome), minlength=len(Outcome))
    return {"rides": len(outcome)} | {kind.name.lower(): int(counts[kind]) for kind in Outcome}


def last_position(state: State) -> Int[Array, "rides"]:
    """A ride whose last move is its first illegal one has failed from the state before. One that goes on is read on."""
    n_read, n_live = state.read.sum(axis=1), state.live.sum(axis=1)
    return (n_read - 1 - (n_read == n_live + 1)).clip(0)


def require_true_last_state(world: World, rides: Rides) -> None:
    """For rides that are judged there."""
    state = follow(world, rides)
    for row in np.flatnonzero(np.asarray(last_position(state) >= state.live.sum(axis=1)))[:1]:
        raise InputError(f"ride {row + 1}: it goes on off the graph, so it has no true state to be judged by; cut it")
