"""The ideal driver as a model, so that every test runs on it through the same code."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from wmjax.model.interface import Attend, Residual, Tap
from wmjax.pytree import Pytree, static
from wmjax.rides import IMPOSSIBLE, State, ideal, vocabulary_size
from wmjax.world import World


def with_impossible_words(actions: Float[Array, "*shape actions"], world: World) -> Float[Array, "*shape vocabulary"]:
    never = IMPOSSIBLE + 0 * actions[..., :1]  # a true constant would be folded, slowly, at compile time
    return jnp.concatenate([actions, jnp.broadcast_to(never, (*never.shape[:-1], world.n_nodes))], axis=-1)


class IdealDriver(Pytree):
    """It has no blocks: its embedding is the log-probability of each action."""

    world: World
    longest_walk: int = static()
    plans: ideal.Plans | None = None

    n_layers = 0
    width = property(lambda self: self.world.n_actions)
    n_heads = 1
    context = 4096

    @property
    def vocabulary(self) -> int:
        return vocabulary_size(self.world)

    def prepare(self, goals: Int[ArrayLike, "rides"]) -> Self:
        return self.replace(plans=ideal.plan(self.world, goals, self.longest_walk))

    def embed(self, state: State) -> Residual:
        assert self.plans is not None, "prepare() comes first"
        return ideal.action_log_probs(self.world, self.plans, jnp.indices(state.node.shape)[0], state)

    def block(self, layer: int, h: Residual, state: State, attend: Attend, tap: Tap) -> Residual:
        return h

    def unembed(self, h: Float[Array, "*shape actions"], first: int | None = None) -> Float[Array, "*shape words"]:
        return with_impossible_words(h, self.world)[..., :first]
