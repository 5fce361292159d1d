"""Features as differences of means: one direction for each class of state, at every layer."""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import At, Edit, Readout, Totals, activations, edit, readout
from wmjax.engine.hooks import PerRide
from wmjax.engine.readouts import Label
from wmjax.engine.traced import as_data
from wmjax.errors import InputError
from wmjax.model import Taxi
from wmjax.pytree import Pytree, take
from wmjax.reductions import argmax
from wmjax.rides import Rides, State
from wmjax.run import replay
from wmjax.settings import PAPER

WhichClass = int | Int[Array, ""] | PerRide


def intersection(state: State) -> Int[Array, "*shape"]:
    """The label of position features. State 0 sits on the goal token and is left out."""
    return jnp.where(state.depth >= 1, state.node, -1)


def unit(vectors: Float[Array | np.ndarray, "*n width"]) -> Float[Array | np.ndarray, "*n width"]:
    """Zero vectors stay zero."""
    return vectors / ((vectors**2).sum(axis=-1, keepdims=True) ** 0.5).clip(1e-30)


def with_norm_of(like: Float[Array, "width"], vector: Float[Array, "width"]) -> Float[Array, "width"]:
    return jnp.linalg.norm(like) * unit(vector)


def dimensions_holding(variance: Float[np.ndarray, "rank"], share: float) -> int:
    """`variance` is in falling order."""
    return int(np.searchsorted(np.cumsum(variance), share * variance.sum()) + 1) if variance.sum() > 0 else 0


def random_subspace(rng: np.random.Generator, rank: int, width: int) -> Float[np.ndarray, "rank width"]:
    return np.linalg.qr(rng.normal(size=(width, rank)))[0].T.astype(np.float32)


class ClassMeans(Pytree):
    """Indexed by layer, from 0. A class that never occurred has a zero offset and is never decoded."""

    centre: Float[Array | np.ndarray, "layers width"]  # the mean state, μ̄
    offsets: Float[Array | np.ndarray, "layers classes width"]  # μₙ − μ̄
    count: Int[Array | np.ndarray, "classes"]

    @classmethod
    def of(cls, totals: Totals) -> "ClassMeans":
        centre = totals.sum.sum(axis=0) / totals.count.sum().clip(1)
        offsets = np.empty(totals.sum.swapaxes(0, 1).shape, np.float32)
        for layer, middle in enumerate(centre):  # all at once, the copies would take 10 GB for the paper's model
            offsets[layer] = np.nan_to_num(Totals(totals.sum[:, layer], totals.count).mean - middle)
        return cls(centre.astype(np.float32), offsets, totals.count)

    @property
    def seen(self) -> Bool[Array | np.ndarray, "classes"]:
        return self.count > 0

    @property
    def directions(self) -> Float[Array | np.ndarray, "layers classes width"]:
        return unit(self.offsets)

    def subspace(self, layer: int, share: float = 0.9) -> Float[np.ndarray, "rank width"]:
        """The fewest orthonormal directions that hold this share of the features' variance."""
        _, singular, directions = np.linalg.svd(np.asarray(self.offsets[layer])[self.seen], full_matrices=False)
        return directions[: dimensions_holding(singular**2, share)]

    def match(self, layer: Int[Array, ""], v: Float[Array, "width"]) -> Float[Array, "classes"]:
        """The score v · uₙ of each class, for a vector that is already centred."""
        lengths = jnp.linalg.norm(self.offsets[layer], axis=-1).clip(1e-30)  # scaling the scores spares a copy
        return jnp.where(self.seen, self.offsets[layer] @ v / lengths, -jnp.inf)

    def decode(self) -> Readout:
        """The class with the top score."""
        return _decode(means=self)

    def decodes(self, label: Label) -> Readout:
        """Whether the top score is the true class's."""
        return _decodes(means=self, label=as_data(label))

    def teleport(
        self,
        source: WhichClass,
        target: WhichClass,
        alpha: float | Array = PAPER.teleport_alpha,
        beta: float | Array = PAPER.teleport_beta,
    ) -> Edit:
        """h + α(μ_target − μ̄) − β(μ_source − μ̄)."""
        return _teleport(offsets=self.offsets, source=source, target=target, alpha=alpha, beta=beta)


@readout
def _decode(h: Float[Array, "width"], at: At, *, means: ClassMeans) -> Int[Array, ""]:
    return argmax(means.match(at.layer, h - means.centre[at.layer]))


@readout
def _decodes(h: Float[Array, "width"], at: At, *, means: ClassMeans, label: Label) -> Bool[Array, ""]:
    return argmax(means.match(at.layer, h - means.centre[at.layer])) == label(at.state)


@edit
def _teleport(
    h: Float[Array, "width"], at: At, *, offsets: Array, source: Array, target: Array, alpha: Array, beta: Array
) -> Float[Array, "width"]:
    def offset(which: Array) -> Array:  # NaN out of range, where plain indexing would read another class
        return offsets.at[at.layer, which].get(mode="fill", wrap_negative_indices=False)

    return h + alpha * offset(target) - beta * offset(source)


def every_layer(taxi: Taxi) -> range:
    return range(taxi.n_layers + 1)


def diff_means(taxi: Taxi, rides: Rides, label: Label = intersection, classes: int | None = None) -> ClassMeans:
    """Fit at every layer in one streamed pass. By default the classes are the intersections."""
    classes = taxi.world.n_nodes if classes is None else classes
    capped = Partial(_capped, as_data(label), classes)
    (totals,) = replay(taxi, rides, [activations().at(every_layer(taxi)).total_by(capped, classes + 1)])
    if totals.count[-1]:
        raise InputError(f"the label is {classes} or more at {totals.count[-1]:,} states; pass more classes")
    return ClassMeans.of(take(totals, slice(classes)))


def _capped(label: Label, most: int, state: State) -> Int[Array, "*shape"]:
    return jnp.minimum(label(state), most)
