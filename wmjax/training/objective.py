"""Packed batches of fresh walks, and the loss on them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from wmjax.engine import At, per_ride, readout, replay
from wmjax.engine.forward import forward, within_rides
from wmjax.model import Model, Taxi
from wmjax.pytree import Pytree
from wmjax.rides import Rides, State, follow, ideal
from wmjax.rides.walks import SHORTEST_WALK, draw_walks, is_held_out
from wmjax.world import World

_ALL_PLANS_BYTES = 2**30
Plans = Float[Array, "longest+1 nodes nodes"] | None


class Batch(Pytree):
    state: State
    targets: Float[Array, "rows tokens 9"]  # the ideal driver's log-probabilities
    counts: Bool[Array, "rows tokens"]


def plans_for_every_goal(world: World, longest: int) -> Plans:
    """Worked out once where the table is small; otherwise None, and each batch plans for its own goals."""
    small = 4 * (longest + 1) * world.n_nodes**2 <= _ALL_PLANS_BYTES
    return ideal.plan(world, jnp.arange(world.n_nodes), longest) if small else None


def draw_batch(world: World, plans: Plans, key: PRNGKeyArray, rows: int, longest: int) -> Batch:
    """Each row holds a walk of k moves and one of longest + 2 − k: lengths stay uniform, with no padding."""
    length_key, walk_key = jax.random.split(key)
    first = jax.random.randint(length_key, (rows,), SHORTEST_WALK, longest + 1)
    rides, sound = draw_walks(world, walk_key, jnp.concatenate([first, longest + SHORTEST_WALK - first]), longest)
    slot, first_tokens = jnp.arange(longest + SHORTEST_WALK + 4), first[:, None] + 2  # `end` is never read
    in_second = slot >= first_tokens
    ride, position = jnp.arange(rows)[:, None] + rows * in_second, slot - first_tokens * in_second
    state = jax.tree.map(lambda field: field[ride, position], follow(world, rides))

    plans, column = (ideal.plan(world, rides.goal, longest), ride) if plans is None else (plans, state.goal)
    usable = sound & ~is_held_out(rides.origin, rides.goal)
    return Batch(state, ideal.action_log_probs(world, plans, column, state), usable[ride] & (state.depth >= 0))


def total_kl(model: Model, batch: Batch) -> Float[Array, ""]:
    """Next-token cross-entropy, averaged exactly over the next token and less its floor."""
    logits = model.unembed(forward(model, batch.state, within_rides(batch.state)).last)
    return jnp.sum(ideal.kl_divergence(batch.targets, logits), where=batch.counts)


@readout
def _kl(logits: Float[Array, "vocabulary"], at: At, *, targets: Float[Array, "tokens 9"]) -> Float[Array, ""]:
    return ideal.kl_divergence(targets[at.state.position], logits)


def _after_the_origin(state: State) -> Int[Array, "*shape"]:
    return jnp.where(state.depth >= 0, 0, -1)


def held_out_kl(taxi: Taxi, rides: Rides) -> float:
    """Nats for each move or `end`, from the ideal driver to the model."""
    targets = per_ride(ideal.ride_log_probs(taxi.world, rides, taxi.longest_walk))
    (totals,) = replay(taxi, rides, [_kl(targets=targets).at_logits().total_by(_after_the_origin, 1)])
    return float(totals.mean[0])
