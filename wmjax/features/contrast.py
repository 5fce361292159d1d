"""One direction that tells two kinds of state apart, such as at the goal and away from it."""

import numpy as np
from jaxtyping import Array, Float

from wmjax.draws import Seed, generator_for
from wmjax.engine import At, Edit, Readout
from wmjax.engine.edits import Vector
from wmjax.engine.fitted import Fitted, Source
from wmjax.engine.hooks import Integers
from wmjax.engine.sites import BY_HEAD
from wmjax.errors import InputError
from wmjax.features.means import unit
from wmjax.model import Taxi
from wmjax.pytree import require_shape

States = Float[np.ndarray, "states layers width"]


class Contrast(Fitted):
    """The direction between two kinds of state, with a row of `vector` for each of its `layers`."""

    vector: Float[np.ndarray, "layers width"]
    midpoint: Float[np.ndarray, "layers width"]

    @classmethod
    def of(
        cls, positive: States, negative: States, taxi: Taxi, layers: Integers | None = None, site: str = "resid_post"
    ) -> "Contrast":
        """From activations of `taxi`, each (states, layers, width), at these layers (by default all) and site."""
        source = Source.of(taxi, layers, site)
        positive, negative = (
            x.reshape(*x.shape[:2], -1) if x.ndim == 4 and site in BY_HEAD else x for x in (positive, negative)
        )
        shape = None, len(source.place.layers), source.width
        for name, states in {"positive": positive, "negative": negative}.items():
            require_shape(f"{name}, of (states, layers, width) for layers={list(source.place.layers)},", states, shape)
            if not len(states):
                raise InputError(f"there are no {name} states")
        high, low = positive.mean(axis=0), negative.mean(axis=0)
        return cls(high - low, (high + low) / 2, source=source)

    def random(self, seed: Seed = 0) -> "Contrast":
        """The control: a random direction of the same length."""
        direction = unit(generator_for(seed, "random direction").normal(size=self.vector.shape).astype(np.float32))
        return self.replace(vector=direction * np.linalg.norm(self.vector, axis=1, keepdims=True))

    def score(self) -> Readout:
        """A readout that is +½ at the mean of the first kind, and −½ at the mean of the second."""
        return self._hook(Readout, _score).at(self.layers)

    def push(self, strength: float | Array) -> Edit:
        """Add the difference of the two means, times `strength`, at every state."""
        return self._hook(Edit, _push, strength=strength)


def _score(h: Vector, at: At, *, fitted: Contrast) -> Float[Array, ""]:
    vector, midpoint = fitted.vector[row := fitted.row(at.layer)], fitted.midpoint[row]
    return (h - midpoint) @ vector / (vector @ vector).clip(1e-30)


def _push(h: Vector, at: At, *, fitted: Contrast, strength: float) -> Vector:
    return h + strength * fitted.vector[fitted.row(at.layer)] * (at.state.depth >= 0)
