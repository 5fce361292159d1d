"""The kinds of label that a probe can have: how each is checked, coded as numbers, read back and scored."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from wmjax.errors import InputError
from wmjax.features.compass import degrees_apart
from wmjax.features.linear import Linear
from wmjax.pytree import Pytree, static
from wmjax.reductions import argmax
from wmjax.rides import IMPOSSIBLE
from wmjax.world.graph import bearing, heading

KindName = Literal["class", "number", "angle", "set"]
MAX_CLASSES, MAX_COLUMNS = 10_000, 128

_LARGEST_NUMBER = 1e30
_FULL_TURN = 2 * np.pi * (1 + 1e-6)  # as float32 rounds it


class Moments(Pytree):
    """Of the activations at one layer, and the codes of their labels."""

    covariance: Float[np.ndarray, "width width"]  # with the ridge penalty
    cross: Float[np.ndarray, "width outputs"]
    patterns: Float[np.ndarray, "outputs width"]  # the regression of the activations on the codes
    mean: Float[np.ndarray, "outputs"]


class Number(Pytree):
    """The plainest kind, on which the others build. Labels come as rows of `columns` numbers."""

    centre: Float[np.ndarray, "columns"]
    scale: Float[np.ndarray, "columns"]
    shape: tuple[int, ...] = static()  # of one label

    name = "number"
    measure = "R²"
    is_share = False

    @classmethod
    def rows(cls, what: str, values: Shaped[np.ndarray, "n *shape"]) -> Float[np.ndarray, "n columns"]:
        if values.dtype.kind not in "biuf":
            raise InputError(f"{what} must be numbers, not {values.dtype}; np.unique can number names")
        several = cls in (Number, Set)
        if values.ndim > 1 + several or not 1 <= (columns := np.prod(values.shape[1:], dtype=int)) <= MAX_COLUMNS:
            allowed = f"one value, or a row of up to {MAX_COLUMNS}" if several else "one value"
            raise InputError(f"{what} has shape {values.shape[1:]} for a state; kind={cls.name!r} takes {allowed}")
        rows = values.reshape(len(values), columns).astype(float)
        for value in rows[~(np.abs(rows) < _LARGEST_NUMBER)][:1]:
            raise InputError(f"{what} is {value}, which a probe cannot use; where= leaves states out")
        allowed_rows, expected = cls.allowed(rows)
        for value in rows[~allowed_rows][:1]:
            raise InputError(f"{what} is {value:g}, but kind={cls.name!r} takes {expected}")
        return rows

    @staticmethod
    def allowed(rows: np.ndarray) -> tuple[np.ndarray, str]:
        return np.ones(rows.shape, bool), "any number"

    def code(self, rows: Float[Array | np.ndarray, "*n columns"], outputs: int = 0) -> Any:
        return (rows - self.centre) / self.scale

    def reader(self, moments: Moments) -> Linear:
        """From centred activations to what `decode` takes."""
        return Linear(np.linalg.solve(moments.covariance, moments.cross), moments.mean)

    def decode(self, outputs: Float[Array, "outputs"]) -> Array:
        return (self.centre + self.scale * outputs).reshape(self.shape)

    def score(self, outputs: Float[Array, "outputs"], truth: Array, mean: Float[Array, "outputs"]) -> tuple[Any, Any]:
        """One state's share of a ratio of sums. `truth` is a code, or for a class its number."""
        spread = jnp.square(truth - mean).sum()
        return spread - jnp.square(truth - outputs).sum(), spread


class Angle(Number):
    name = "angle"
    measure = "mean error in degrees"

    @staticmethod
    def allowed(rows: np.ndarray) -> tuple[np.ndarray, str]:
        return np.abs(rows) <= _FULL_TURN, "radians from −2π to 2π"

    def code(self, rows: Float[Array | np.ndarray, "*n 1"], outputs: int = 0) -> Any:
        return heading(rows[..., 0])

    def decode(self, outputs: Float[Array, "2"]) -> Array:
        return jnp.asarray(bearing(outputs))

    def score(self, outputs: Float[Array, "2"], truth: Array, mean: Float[Array, "2"]) -> tuple[Any, Any]:
        return degrees_apart(bearing(outputs), bearing(truth)), 1.0


class Set(Number):
    name = "set"
    measure = "share of sets wholly right"
    is_share = True

    @staticmethod
    def allowed(rows: np.ndarray) -> tuple[np.ndarray, str]:
        return (rows == 0) | (rows == 1), "True and False"

    def code(self, rows: Float[Array | np.ndarray, "*n columns"], outputs: int = 0) -> Any:
        return rows

    def reader(self, moments: Moments) -> Linear:
        """Least squares, with each cut where linear discriminant analysis puts it: one at ½ would miss rare members."""
        weights, share = super().reader(moments).weights, moments.mean.clip(1e-9, 1 - 1e-9)
        variance = share * (1 - share)
        explained = ((weights * moments.cross).sum(axis=0) / variance).clip(0, 1)
        above_cut = variance * (1 - explained) * np.log(share / (1 - share)) + explained * (share - 0.5)
        return Linear(weights, np.where(variance < 1e-8, share - 0.5, above_cut))

    def decode(self, outputs: Float[Array, "outputs"]) -> Array:
        return (outputs > 0).reshape(self.shape)

    def score(self, outputs: Float[Array, "outputs"], truth: Array, mean: Float[Array, "outputs"]) -> tuple[Any, Any]:
        return ((outputs > 0) == truth).all(), 1.0


class Class(Number):
    name = "class"
    measure = "accuracy"
    is_share = True

    @staticmethod
    def allowed(rows: np.ndarray) -> tuple[np.ndarray, str]:
        whole = (rows == rows.round()) & (rows >= 0) & (rows < MAX_CLASSES)
        return whole, f"whole numbers from 0 to {MAX_CLASSES - 1:,}; where= leaves states out"

    def code(self, rows: Float[Array | np.ndarray, "*n 1"], outputs: int = 0) -> Any:
        """One-hot over `outputs` classes. Without them the class's number, which is all that sums by class need."""
        return 1.0 * (rows == np.arange(outputs)) if outputs else rows

    def reader(self, moments: Moments) -> Linear:
        """Linear discriminant analysis. Least squares would hide a class that lies between two others."""
        weights = np.linalg.solve(moments.covariance - moments.cross @ moments.patterns, moments.patterns.T)
        prior = np.log(moments.mean, where=moments.mean > 0, out=np.full(len(moments.mean), IMPOSSIBLE))
        return Linear(weights, prior - (moments.patterns.T * weights).sum(axis=0) / 2)

    def decode(self, outputs: Float[Array, "classes"]) -> Array:
        return argmax(outputs)

    def score(self, outputs: Float[Array, "classes"], truth: Array, mean: Float[Array, "classes"]) -> tuple[Any, Any]:
        return argmax(outputs) == truth[0], 1.0


KINDS: dict[str, type[Number]] = {kind.name: kind for kind in (Class, Number, Angle, Set)}
