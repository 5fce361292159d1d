"""The goal compass: a plane in which the state's angle is the bearing to the goal."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wmjax.draws import Seed, generator_for
from wmjax.engine import At, Edit, Readout, Totals
from wmjax.engine.edits import Vector
from wmjax.engine.fitted import Fitted, Layer
from wmjax.engine.hooks import PerRide
from wmjax.features.means import ClassMeans, random_subspace
from wmjax.rides import State
from wmjax.settings import PAPER
from wmjax.world.graph import bearing, heading

BINS = 16
BIN_BEARINGS = np.arange(BINS) * 2 * np.pi / BINS


def degrees_apart(
    one: Float[Array | np.ndarray, "*n"], other: Float[Array | np.ndarray, "*n"]
) -> Float[Array | np.ndarray, "*n"]:
    """The angle in degrees between two bearings in radians."""
    return abs((one - other + np.pi) % (2 * np.pi) - np.pi) * 180 / np.pi


def bearing_bin(metres: Float[Array, "nodes 2"], state: State) -> Int[Array, "*shape"]:
    """States at their goal have no bearing, and are left out with state 0."""
    nearest = jnp.round(bearing(metres[state.goal] - metres[state.node]) * BINS / (2 * np.pi)).astype(jnp.int32)
    return jnp.where((state.depth >= 1) & (state.node != state.goal), nearest % BINS, -1)


class Compass(Fitted):
    """The plane that holds the bearing to the goal, at each layer from 0.

    Coordinates in it are (east, north), in units of the typical amplitude.
    """

    axes: Float[np.ndarray, "layers 2 width"]
    duals: Float[np.ndarray, "layers 2 width"]  # duals @ (h − centre) gives the coordinates
    centre: Float[Array | np.ndarray, "layers width"]

    @classmethod
    def of(
        cls,
        by_bin: Totals,
        visits: Int[np.ndarray, "nodes bins"],
        places: ClassMeans,
        covariance: Float[np.ndarray, "layers width width"],
    ) -> "Compass":
        """Each intersection's mean comes off first: from the map's edge, every goal lies one way."""
        position_part = ((visits / by_bin.count.clip(1)).T.astype(np.float32) @ places.offsets).swapaxes(0, 1)
        bin_means = np.nan_to_num(by_bin.mean - places.centre - position_part)
        axes = np.einsum("ba,blw->law", heading(BIN_BEARINGS), bin_means) * 2 / BINS
        duals = np.linalg.pinv(axes, rtol=1e-4).swapaxes(1, 2)
        radius = np.sqrt(np.einsum("law,lwv,lav->l", duals, covariance, duals, optimize=True)).clip(1e-12)[
            :, None, None
        ]
        axes, duals = (axes * radius).astype(np.float32), (duals / radius).astype(np.float32)
        return cls(axes, duals, places.centre, source=places.source)

    def random(self, seed: Seed = 0) -> "Compass":
        """The control: axes of the same lengths in a random plane."""
        rng = generator_for(seed, "random plane")
        plane = np.stack([random_subspace(rng, *axes.shape) for axes in self.axes])
        length = np.linalg.norm(self.axes, axis=2, keepdims=True).clip(1e-12)
        return self.replace(axes=plane * length, duals=plane / length)

    def coordinates(self, layer: Layer, h: Vector) -> Float[Array, "2"]:
        return self.duals[self.row(layer)] @ (h - self.centre[self.row(layer)])

    def component(self, layer: Layer, h: Vector) -> Vector:
        return self.coordinates(layer, h) @ self.axes[self.row(layer)]

    def read(self) -> Readout:
        """A readout of the bearing, in radians clockwise from north."""
        return self._hook(Readout, _read).at(self.layers)

    def steer(
        self,
        angle: float | Array | PerRide,
        alpha: float | Array = PAPER.compass_alpha,
        beta: float | Array = PAPER.compass_beta,
    ) -> Edit:
        """An edit that removes β times the present component and adds α times that of this bearing, at every state."""
        return self._hook(Edit, _steer, angle=angle, alpha=alpha, beta=beta)

    def ablate(self, strength: float | Array = 1.0) -> Edit:
        """An edit that removes the component."""
        return self.steer(0.0, alpha=0.0, beta=strength)


def _read(h: Vector, at: At, *, fitted: Compass) -> Float[Array, ""]:
    return jnp.asarray(bearing(fitted.coordinates(at.layer, h)))


def _steer(h: Vector, at: At, *, fitted: Compass, angle: float, alpha: float, beta: float) -> Vector:
    imposed = heading(jnp.asarray(angle)) @ fitted.axes[fitted.row(at.layer)]
    return h + (alpha * imposed - beta * fitted.component(at.layer, h)) * (at.state.depth >= 0)
