"""The position code at one layer: how well a state holds its intersection, and edits that harm or mend it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wmjax.draws import Seed, generator_for, key_for
from wmjax.engine import At, Edit, Readout
from wmjax.engine.edits import Vector
from wmjax.engine.fitted import Fitted
from wmjax.engine.hooks import PerRide, Place
from wmjax.features.means import ClassMeans, unit, with_norm_of
from wmjax.pytree import Pytree
from wmjax.reductions import argmax
from wmjax.world import World

NOISE_FEATURES = 96
REPAIRS = "−wrong", "−noise", "+write", "−stop", "−norm"
_ROWS_AT_ONCE = 1024


class Typical(Pytree):
    """Medians over the correctly decoded states of held-out rides."""

    write: float = 0.0
    noise: float = 0.0
    give_up: float = 0.0
    norm: float = 0.0


class PositionCode(Fitted):
    """The intersections' features at one layer, as the failure analysis reads, harms and repairs them."""

    centre: Float[np.ndarray, "width"]
    directions: Float[np.ndarray, "nodes width"]  # zero for an intersection that was never visited
    projector: Float[np.ndarray, "width width"]  # onto the position subspace
    sampled: Float[np.ndarray, "96 width"]  # the features on which noise is measured
    legal: Bool[np.ndarray, "nodes moves"]
    give_up: Float[np.ndarray, "width"]  # a unit vector, or zero if the model has none
    typical: Typical = Typical()

    @classmethod
    def of(cls, places: ClassMeans, layer: int, world: World, seed: Seed = 0) -> "PositionCode":
        directions, basis = np.asarray(unit(places.offsets[layer])), places.subspace(layer)
        sampled = generator_for(seed, "noise features").permutation(directions[places.seen])[:NOISE_FEATURES]
        centre = np.asarray(places.centre[layer])
        source = dataclasses.replace(places.source, place=Place(places.source.place.site, (layer,)))
        return cls(centre, directions, basis.T @ basis, sampled, np.asarray(world.legal), 0 * centre, source=source)

    @property
    def layer(self) -> int:
        return self.source.place.layers[0]

    def crowding(self, cosine: float) -> Int[np.ndarray, "nodes"]:
        """How many other features lie closer to each than this."""
        parts = np.array_split(self.directions, -(-len(self.directions) // _ROWS_AT_ONCE))
        return np.concatenate([(part @ self.directions.T > cosine).sum(axis=1) - 1 for part in parts]).clip(0)

    @property
    def rms_cosine(self) -> float:
        """Between two different features."""
        n = int(self.directions.any(axis=1).sum())
        return float(np.sqrt(max(np.square(self.directions.T @ self.directions).sum() - n, 0) / (n * (n - 1))))

    def rival_scores(self, v: Vector, node: Int[Array, ""]) -> Float[Array, "nodes"]:
        others = self.directions.any(axis=1) & (jnp.arange(len(self.directions)) != node)
        return jnp.where(others, self.directions @ v, -jnp.inf)

    def shared_moves(self, node: Int[Array, "*n"], wrong: Int[Array, "*n"]) -> Float[Array, "*n"]:
        """The share of the wrong intersection's moves that are legal at the true one."""
        return 1 - (self.legal[wrong] & ~self.legal[node]).sum(axis=-1) / self.legal[wrong].sum(axis=-1).clip(1)

    def vitals(self) -> Readout:
        """`write`, `noise`, `give_up`, `norm`, and the strongest wrong intersection with its score and likeness."""
        return self._hook(Readout, _vitals).at(self.layer)

    def rivals(self, n: int) -> Readout:
        """The `n` wrong intersections with the highest scores."""
        return self._hook(Readout, _rivals, places=np.arange(min(n, len(self.directions) - 1))).at(self.layer)

    def harm(self, write: float | Array, noise: float | Array, inside: bool | Array = True, seed: Seed = 0) -> Edit:
        """Lower the write to at most `write`, and add noise of this size in each dimension of the position subspace.

        Both are in multiples of the typical value. If not `inside`, as much noise goes outside the subspace.
        """
        return self._hook(Edit, _harm, write=write, noise=noise, inside=inside, seed=seed).at(self.layer)

    def repair(self, which: int | Array | PerRide, random: bool | Array = False, seed: Seed = 0) -> Edit:
        """One of `REPAIRS`, by number; or its control, a random edit of the same norm."""
        return self._hook(Edit, _repair, which=which, random=random, seed=seed).at(self.layer)


def _vitals(h: Vector, at: At, *, fitted: PositionCode) -> dict[str, Array]:
    v, node = h - fitted.centre, at.state.node
    own, scores = jnp.asarray(fitted.directions[node]), fitted.rival_scores(v, node)
    write, wrong = v @ own, argmax(scores)
    return {
        "write": write,
        "wrong": wrong,
        "wrong_score": scores[wrong],
        "cosine": own @ fitted.directions[wrong],
        "shared_moves": fitted.shared_moves(node, wrong),
        "noise": jnp.sqrt(jnp.mean((fitted.sampled @ (v - write * own)) ** 2)),
        "give_up": v @ fitted.give_up,
        "norm": jnp.linalg.norm(v),
    }


def _rivals(h: Vector, at: At, *, fitted: PositionCode, places: Array) -> Int[Array, "n"]:
    return jax.lax.top_k(fitted.rival_scores(h - fitted.centre, at.state.node), len(places))[1]


def _gaussian(h: Vector, at: At, seed: Array, purpose: str) -> Vector:
    return jax.random.normal(key_for(seed, purpose, at.state.ride_seed, at.state.position), h.shape)


def _harm(h: Vector, at: At, *, fitted: PositionCode, write: float, noise: float, inside: bool, seed: Array) -> Vector:
    own, draw = fitted.directions[at.state.node], _gaussian(h, at, seed, "position noise")
    excess = jnp.maximum((h - fitted.centre) @ own - write * fitted.typical.write, 0)
    within = fitted.projector @ draw
    added = jnp.where(inside, within, with_norm_of(within, draw - within))
    return h - excess * own + noise * fitted.typical.noise * added


def _orthogonal_to(own: Vector, other: Vector) -> Vector:
    """A unit vector, or next to nothing where the two are parallel."""
    rest = other - (other @ own) * own
    return rest / jnp.maximum(jnp.linalg.norm(rest), 1e-3)


def _repair(h: Vector, at: At, *, fitted: PositionCode, which: int, random: bool, seed: Array) -> Vector:
    v, own, typical = h - fitted.centre, jnp.asarray(fitted.directions[at.state.node]), fitted.typical
    wrong = _orthogonal_to(own, jnp.asarray(fitted.directions[argmax(fitted.rival_scores(v, at.state.node))]))
    # The subspace holds most of the true feature. With the rest of it added, removing it leaves the write as it is.
    rest, beyond = v - (v @ own) * own, _orthogonal_to(jnp.asarray(unit(fitted.projector @ own)), own)
    changes = [
        -(v @ wrong) * wrong,
        -fitted.projector @ rest - (rest @ beyond) * beyond,
        jnp.maximum(typical.write - v @ own, 0) * own,
        -jnp.maximum(v @ fitted.give_up - typical.give_up, 0) * fitted.give_up,
        -jnp.maximum(jnp.linalg.norm(v) - typical.norm, 0) * unit(v),
    ]
    change = jnp.stack(changes).at[which].get(mode="fill", wrap_negative_indices=False)  # NaN out of range
    return h + jnp.where(random, with_norm_of(change, _gaussian(h, at, seed, "random repair")), change)
