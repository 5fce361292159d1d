"""One direction that tells two kinds of state apart, such as at the goal and away from it."""

import numpy as np
from jaxtyping import Array, Float

from wmjax.draws import Seed, generator_for
from wmjax.engine import At, Edit, Readout, edit, readout
from wmjax.features.means import unit
from wmjax.pytree import Pytree

States = Float[np.ndarray, "states layers width"]


class Contrast(Pytree):
    """Indexed by layer, from 0. A score is +½ at the mean of one kind and −½ at the mean of the other."""

    vector: Float[np.ndarray, "layers width"]
    midpoint: Float[np.ndarray, "layers width"]

    @classmethod
    def of(cls, positive: States, negative: States) -> "Contrast":
        high, low = positive.mean(axis=0), negative.mean(axis=0)
        return cls(high - low, (high + low) / 2)

    def random(self, seed: Seed = 0) -> "Contrast":
        """The control: a random direction of the same length."""
        direction = unit(generator_for(seed, "random direction").normal(size=self.vector.shape).astype(np.float32))
        return self.replace(vector=direction * np.linalg.norm(self.vector, axis=1, keepdims=True))

    def score(self) -> Readout:
        return _score(contrast=self)

    def push(self, strength: float | Array) -> Edit:
        """Add the difference of the two means, times `strength`, at every state."""
        return _push(vector=self.vector, strength=strength)


@readout
def _score(h: Float[Array, "width"], at: At, *, contrast: Contrast) -> Float[Array, ""]:
    vector = contrast.vector[at.layer]
    return (h - contrast.midpoint[at.layer]) @ vector / (vector @ vector).clip(1e-30)


@edit
def _push(h: Float[Array, "width"], at: At, *, vector: Array, strength: Array) -> Float[Array, "width"]:
    return h + strength * vector[at.layer] * (at.state.depth >= 0)
