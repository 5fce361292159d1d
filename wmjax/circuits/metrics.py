"""Ready metrics: readouts that give one number for a state, by what is true there."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from wmjax.engine import At, Readout, readout
from wmjax.engine.edits import Vector
from wmjax.engine.fitted import Fitted, Source
from wmjax.engine.hooks import Place
from wmjax.engine.sites import LOGITS
from wmjax.errors import InputError
from wmjax.features import ClassMeans, intersection
from wmjax.model import Taxi
from wmjax.model.identity import Identity
from wmjax.world import NO_STREET, GoalDistances, World, goal_distances


def legal_probability(taxi: Taxi) -> Readout:
    """The probability of the moves that have a street, and of `end` at the goal."""
    return _legal_probability(streets=_Streets.of(taxi)).at_logits()


def goalward(taxi: Taxi, goals: Int[ArrayLike, "n"] | None = None) -> Readout:
    """The mean logit of the legal moves that shorten the way to the goal, less that of the other legal moves.

    A state that lacks either kind cannot be judged, and gives NaN. On a large map, name the `goals` to spare the
    distances to all others.
    """
    distances = goal_distances(taxi.world, np.arange(taxi.world.n_nodes) if goals is None else goals)
    return _goalward(streets=_Streets.of(taxi), distances=distances).at_logits(actions_only=True)


def write(places: ClassMeans, layer: int) -> Readout:
    """How strongly a state holds its true intersection's feature: (h − μ̄) · uₙ."""
    if getattr(places.label, "func", None) is not intersection:
        raise InputError("the write needs the means of intersections, and these were fitted to another label")
    return places._hook(Readout, _write).at(layer)


class _Streets(Fitted):
    """They serve any model of their map."""

    world: World

    @classmethod
    def of(cls, taxi: Taxi) -> "_Streets":
        return cls(taxi.world, source=Source(Identity("", taxi.world.unfenced().fingerprint()), 0, Place(LOGITS, ())))

    def _require(self, identity: Identity, taxi: Taxi, name: str | None = None) -> None:
        if identity.map != self.source.identity.map:
            raise InputError(f"the metric was made for another map than that of {taxi.card.name}")


@readout
def _legal_probability(logits: Float[Array, "vocabulary"], at: At, *, streets: _Streets) -> Float[Array, ""]:
    allowed = jnp.append(streets.world.legal[at.state.node], at.state.node == at.state.goal)
    return jnp.sum(jax.nn.softmax(logits)[: len(allowed)], where=allowed)


@readout
def _goalward(
    logits: Float[Array, "actions"], at: At, *, streets: _Streets, distances: GoalDistances
) -> Float[Array, ""]:
    node, goal = at.state.node, at.state.goal
    legal = (ahead := streets.world.next_node[node]) != NO_STREET
    nearer = distances(ahead, goal) < distances(node, goal)
    good, bad = legal & nearer, legal & ~nearer
    weights = good / good.sum().clip(1) - bad / bad.sum().clip(1)
    judged = jnp.where(good.any() & bad.any(), weights @ logits[:-1], jnp.nan)
    return jnp.where(distances.has(goal), judged, jnp.inf)  # which every method refuses


def _write(h: Vector, at: At, *, fitted: ClassMeans) -> Float[Array, ""]:
    row = fitted.row(at.layer)
    own = jnp.asarray(fitted.offsets[row, at.state.node])
    return (h - fitted.centre[row]) @ own / jnp.linalg.norm(own).clip(1e-30)
