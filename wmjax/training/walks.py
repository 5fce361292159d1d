"""Batches of fresh random walks, drawn on the device that trains on them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from wmjax import hosts, runtime
from wmjax.pytree import Pytree, take
from wmjax.rides import Rides, State, follow, ideal
from wmjax.rides.walks import SHORTEST_WALK, draw_walks, is_held_out
from wmjax.training.packing import Batch
from wmjax.world import World

Plans = ideal.Plans | None

_ALL_PLANS_SHARE = 0.15  # of a device's memory
_TRIES = 4


def every_plan_fits(world: World, longest: int) -> bool:
    """Otherwise each batch plans for its own goals."""
    return hosts.agreed(4 * (longest + 1) * world.n_nodes**2 <= _ALL_PLANS_SHARE * runtime.device_bytes())


def plan_every_goal(world: World, longest: int) -> Plans:
    return ideal.plan(world, jnp.arange(world.n_nodes), longest)


def _row(world: World, key: PRNGKeyArray, longest: int, percent: int) -> tuple[Rides, Array]:
    """Walks of k and longest + 2 − k moves: lengths stay uniform, and the two fill a row.

    A walk that gets stuck or joins a held-out pair would be padding, so a few are drawn in its place.
    """
    length_key, walk_key = jax.random.split(key)
    first = jax.random.randint(length_key, (), SHORTEST_WALK, longest + 1)
    n_moves = jnp.array([first, longest + SHORTEST_WALK - first])
    rides, sound = draw_walks(world, walk_key, n_moves.repeat(_TRIES), longest)
    usable = (sound & ~is_held_out(rides.origin, rides.goal, percent)).reshape(2, _TRIES)
    return rides[_TRIES * jnp.arange(2) + usable.argmax(axis=1)], usable.any(axis=1)


class Walks(Pytree):
    """Two walks to a row, with what their soft targets need."""

    batch: Batch
    state: State
    ride: Int[Array, "rows tokens"]
    goals: Int[Array, "rides"]

    @classmethod
    def draw(cls, world: World, keys: PRNGKeyArray, longest: int, held_out_percent: int = 1) -> "Walks":
        """One row for each key."""
        drawn = jax.vmap(lambda key: _row(world, key, longest, held_out_percent))(keys)
        rides, usable = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), drawn)
        slot, first_tokens = jnp.arange(longest + SHORTEST_WALK + 4), rides.length[::2, None] - 1
        in_second = slot >= first_tokens
        ride, position = 2 * jnp.arange(len(keys))[:, None] + in_second, slot - first_tokens * in_second
        counts = usable[ride] & (position > 0)
        batch = Batch(rides.tokens[ride, position], position, rides.tokens[ride, position + 1], counts)
        return cls(batch, take(follow(world, rides), (ride, position)), ride, rides.goal)

    def with_soft_targets(self, world: World, plans: Plans, longest: int) -> Batch:
        column = self.ride if plans is None else self.state.goal
        plans = ideal.plan(world, self.goals, longest) if plans is None else plans
        return self.batch.replace(ideal=ideal.action_log_probs(world, plans, column, self.state))
