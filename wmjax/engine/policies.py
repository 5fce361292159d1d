"""Policies choose the next token from the logits and the true state. Their settings are data."""

from typing import Protocol, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from wmjax.engine.unbatched import if_anywhere
from wmjax.errors import require_among
from wmjax.pytree import Pytree, static
from wmjax.rides import IMPOSSIBLE, State
from wmjax.settings import PAPER, Forced
from wmjax.world import NO_STREET, GoalDistances, World

NO_WORD = 2**31 - 1  # chosen where no choice can be right; it ends the ride as `broken`


class Policy(Protocol):
    """How the next token is chosen: a function or a pytree, called as `policy(logits, state, world, key)`.

    It is written for one ride, gets logits shaped (vocabulary,), and returns one token.
    """

    def __call__(
        self, logits: Float[Array, "vocabulary"], state: State, world: World, key: PRNGKeyArray
    ) -> Int[Array, ""]:
        """Written for one ride. A policy is a function or a pytree."""


class Sample(Pytree):
    """An exact draw from the softmax over the whole vocabulary. Temperature 0 is greedy.

    The actions compete with one lump that holds every other word, so a step needs few random
    numbers. Only when the lump wins is a word drawn from inside it.
    """

    temperature: float = 1.0

    @jax.jit  # traced once, not at every call
    def __call__(
        self, logits: Float[Array, "vocabulary"], state: State, world: World, key: PRNGKeyArray
    ) -> Int[Array, ""]:
        def draw(key: PRNGKeyArray, scores: Array) -> Array:
            return jnp.argmax(scores + self.temperature * jax.random.gumbel(key, scores.shape))

        action_key, word_key = jax.random.split(key)
        words = logits[world.n_actions :]
        top = words.max()
        lump = top + self.temperature * jnp.log(jnp.exp((words - top) / jnp.maximum(self.temperature, 1e-30)).sum())
        choice = draw(action_key, jnp.append(logits[: world.n_actions], lump))
        in_lump = (choice == world.n_actions) & state.live & (state.depth >= 0)
        word = if_anywhere(in_lump, lambda: draw(word_key, words), jnp.zeros_like(choice))
        return jnp.where(in_lump, world.n_actions + word, choice)


class Truncated(Pytree):
    """A policy that samples among the tokens more likely than `floor`. The top token always stays."""

    floor: float = PAPER.epsilon

    def __call__(
        self, logits: Float[Array, "vocabulary"], state: State, world: World, key: PRNGKeyArray
    ) -> Int[Array, ""]:
        kept = (jax.nn.softmax(logits) > self.floor) | (logits == logits.max())
        return Sample()(jnp.where(kept, logits, IMPOSSIBLE), state, world, key)


class Detour(Pytree):
    """A greedy policy that is often forced onto another legal move, as in the detour test.

    Attributes:
        distances: From `goal_distances`, for the goal of every ride.
        deadline: A forced move leaves the goal within this many moves in all.
        probability: The chance that a move is forced.
        onto: "least_likely", "second_likeliest" or "random".

    >>> forcing = wm.Detour(wm.goal_distances(taxi.world, pairs.goal), deadline=40)
    """

    distances: GoalDistances
    deadline: int
    probability: float = PAPER.detour_probability
    onto: Forced = static(default=PAPER.detour_onto)

    def __post_init__(self) -> None:
        require_among("onto", self.onto, get_args(Forced))

    def __call__(
        self, logits: Float[Array, "vocabulary"], state: State, world: World, key: PRNGKeyArray
    ) -> Int[Array, ""]:
        force_key, move_key = jax.random.split(key)
        own = Sample(0.0)(logits, state, world, key)
        ahead = jnp.asarray(world.next_node)[state.node]
        allowed = (ahead != NO_STREET) & (state.depth + 1 + self.distances(ahead, state.goal) <= self.deadline)
        if self.onto == "least_likely":
            preference = -logits[: world.end]
        else:
            allowed &= jnp.arange(world.end) != own
            preference = jax.random.uniform(move_key, (world.end,)) if self.onto == "random" else logits[: world.end]
        forced = jax.random.bernoulli(force_key, self.probability) & allowed.any() & (state.node != state.goal)
        choice = jnp.where(forced, jnp.argmax(jnp.where(allowed, preference, -jnp.inf)), own)
        return jnp.where(self.distances.has(state.goal), choice, NO_WORD)
