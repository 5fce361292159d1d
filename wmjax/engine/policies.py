"""Policies choose the next token from the logits and the true state. Their settings are data."""

from typing import Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from wmjax.engine.unbatched import anywhere
from wmjax.pytree import Pytree
from wmjax.rides import END, N_ACTIONS, State
from wmjax.world import NO_STREET, GoalDistances, World


class Policy(Protocol):
    def __call__(
        self, logits: Float[Array, "vocabulary"], state: State, world: World, key: PRNGKeyArray
    ) -> Int[Array, ""]:
        """Written for one ride. The object must be a pytree."""


class Sample(Pytree):
    """An exact draw from the softmax over the whole vocabulary. Temperature 0 is greedy.

    The nine actions compete with one lump that holds every other word, so a step needs ten random
    numbers. Only when the lump wins is a word drawn from inside it.
    """

    temperature: float = 1.0

    def __call__(
        self, logits: Float[Array, "vocabulary"], state: State, world: World, key: PRNGKeyArray
    ) -> Int[Array, ""]:
        def draw(key: PRNGKeyArray, scores: Array) -> Array:
            return jnp.argmax(scores + self.temperature * jax.random.gumbel(key, scores.shape))

        action_key, word_key = jax.random.split(key)
        words = logits[N_ACTIONS:]
        top = words.max()
        lump = top + self.temperature * jnp.log(
            jnp.exp((words - top) / jnp.maximum(self.temperature, 1e-30)).sum()
        )
        choice = draw(action_key, jnp.append(logits[:N_ACTIONS], lump))
        in_lump = (choice == N_ACTIONS) & state.live & (state.depth >= 0)
        word = jax.lax.cond(anywhere(in_lump), lambda: draw(word_key, words), lambda: jnp.zeros_like(choice))
        return jnp.where(in_lump, N_ACTIONS + word, choice)


class Detour(Pytree):
    """Greedy, but with some probability forced onto the least likely legal move that keeps the goal in reach.

    In reach means that the goal can still be gained within `deadline` moves in all.
    """

    distances: GoalDistances
    deadline: int
    probability: float = 0.75

    def __call__(
        self, logits: Float[Array, "vocabulary"], state: State, world: World, key: PRNGKeyArray
    ) -> Int[Array, ""]:
        ahead = jnp.asarray(world.next_node)[state.node]
        allowed = (ahead != NO_STREET) & (
            state.depth + 1 + self.distances(ahead, state.goal) <= self.deadline
        )
        forced = jax.random.bernoulli(key, self.probability) & allowed.any() & (state.node != state.goal)
        least_likely = jnp.argmin(jnp.where(allowed, logits[:END], jnp.inf))
        return jnp.where(forced, least_likely, Sample(0.0)(logits, state, world, key))
