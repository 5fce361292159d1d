"""What the objects that name a class for a state have in common."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import At, Readout
from wmjax.engine.edits import Vector
from wmjax.engine.fitted import Fitted, Layer
from wmjax.engine.readouts import Label
from wmjax.engine.traced import as_data
from wmjax.errors import InputError
from wmjax.reductions import argmax
from wmjax.rides import State


def intersection(state: State) -> Int[Array, "*shape"]:
    """The label of position features. It leaves out state 0, on the goal token, and rides that are off the graph."""
    return jnp.where((state.depth >= 1) & state.live, state.node, -1)


class Decoder(Fitted):
    """Its readouts are at every fitted layer, unless placed with `.at()`."""

    def class_scores(self, layer: Layer, h: Vector) -> Float[Array, "classes"]:
        raise NotImplementedError

    @property
    def own_label(self) -> Label:
        """The one that it was fitted to."""
        raise NotImplementedError

    def decode(self) -> Readout:
        """The class with the top score."""
        return self._hook(Readout, _decode).at(self.layers)

    def decodes(self, label: Label | None = None) -> Readout:
        """Whether that is the true class, by default under the label that it was fitted to."""
        return self._hook(Readout, _decodes, label=as_data(self.own_label if label is None else label)).at(self.layers)


def _decode(h: Vector, at: At, *, fitted: Decoder) -> Int[Array, ""]:
    return argmax(fitted.class_scores(at.layer, h))


def _decodes(h: Vector, at: At, *, fitted: Decoder, label: Label) -> Bool[Array, ""]:
    return (_decode(h, at, fitted=fitted) == label(at.state)) & at.state.live


def require_classes(n_beyond: int, classes: int) -> None:
    if n_beyond:
        raise InputError(f"the label is {classes} or more at {n_beyond:,} states; pass more classes")
