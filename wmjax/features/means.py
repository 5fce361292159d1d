"""Features as differences of means: one direction for each class of state, at every layer."""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import At, Edit, Readout, Totals, readout
from wmjax.engine.edits import Vector
from wmjax.engine.fitted import Layer, Source
from wmjax.engine.hooks import PerRide
from wmjax.engine.readouts import Label
from wmjax.engine.traced import as_data
from wmjax.features.decoder import Decoder, intersection, require_classes
from wmjax.model import Taxi
from wmjax.pytree import take
from wmjax.rides import Rides, State
from wmjax.run import replay
from wmjax.settings import PAPER

WhichClass = int | Int[Array, ""] | PerRide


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


class ClassMeans(Decoder):
    """A feature for each class, such as each intersection. A class that never occurred is never decoded.

    Attributes:
        centre: (layers, width) The mean of all states, μ̄.
        offsets: (layers, classes, width) Each class's mean less that, μₙ − μ̄; zero if it never occurred.
        count: (classes,) The states of each.
    """

    centre: Float[Array | np.ndarray, "layers width"]
    offsets: Float[Array | np.ndarray, "layers classes width"]
    count: Int[Array | np.ndarray, "classes"]
    label: Label

    @classmethod
    def of(cls, totals: Totals, label: Label, source: Source) -> "ClassMeans":
        totals = totals.replace(sum=source.by_layer(totals.sum, axis=1))
        centre = totals.sum.sum(axis=0) / totals.count.sum().clip(1)
        offsets = np.empty(totals.sum.swapaxes(0, 1).shape, np.float32)
        for layer, middle in enumerate(centre):  # all at once, the copies would take 10 GB for the paper's model
            offsets[layer] = np.nan_to_num(Totals(totals.sum[:, layer], totals.count).mean - middle)
        return cls(centre.astype(np.float32), offsets, totals.count, as_data(label), source=source)

    own_label = property(lambda self: self.label)

    @property
    def seen(self) -> Bool[Array | np.ndarray, "classes"]:
        return self.count > 0

    @property
    def directions(self) -> Float[Array | np.ndarray, "layers classes width"]:
        """(layers, classes, width) The offsets at unit length."""
        return unit(self.offsets)

    def subspace(self, layer: int, share: float = 0.9) -> Float[np.ndarray, "rank width"]:
        """The fewest orthonormal directions that hold this share of the features' variance."""
        _, singular, directions = np.linalg.svd(
            np.asarray(self.offsets[self.row(layer)])[self.seen], full_matrices=False
        )
        return directions[: dimensions_holding(singular**2, share)]

    def match(self, layer: Layer, v: Vector) -> Float[Array, "classes"]:
        """The score v · uₙ of each class, for a vector that is already centred."""
        offsets = self.offsets[self.row(layer)]
        lengths = jnp.linalg.norm(offsets, axis=-1).clip(1e-30)  # scaling the scores spares a copy
        return jnp.where(self.seen, offsets @ v / lengths, -jnp.inf)

    def class_scores(self, layer: Layer, h: Vector) -> Float[Array, "classes"]:
        return self.match(layer, h - self.centre[self.row(layer)])

    def teleport(
        self,
        source: WhichClass,
        target: WhichClass,
        alpha: float | Array = PAPER.teleport_alpha,
        beta: float | Array = PAPER.teleport_beta,
    ) -> Edit:
        """An edit that takes the model from one class to another: h + α(μ_target − μ̄) − β(μ_source − μ̄)."""
        return self._hook(Edit, _teleport, source=source, target=target, alpha=alpha, beta=beta)


def _teleport(h: Vector, at: At, *, fitted: ClassMeans, source: int, target: int, alpha: float, beta: float) -> Vector:
    def offset(which: int) -> Vector:  # NaN out of range, where plain indexing would read another class
        return jnp.asarray(fitted.offsets).at[fitted.row(at.layer), which].get(mode="fill", wrap_negative_indices=False)

    return h + alpha * offset(target) - beta * offset(source)


def every_layer(taxi: Taxi) -> range:
    return range(taxi.n_layers + 1)


@readout
def _flat(h: Float[Array, "..."], at: At) -> Vector:
    return h.reshape(-1)


def states_of(source: Source) -> Readout:
    """The activations that an object of this source is fitted on."""
    return _flat().at(source.place.layers, source.place.site)


def diff_means(
    taxi: Taxi, rides: Rides, label: Label = intersection, classes: int | None = None, *, site: str = "resid_post"
) -> ClassMeans:
    """The mean activation of each class at every layer, as `ClassMeans`. It streams, so any number of rides fits.

    Args:
        label: A function of the `State`, written with `jax.numpy`. By default, the true intersection.
        classes: How many values the label takes.
        site: Where to read. Heads are laid side by side.

    >>> wm.features.diff_means(taxi, rides).offsets.shape
    (9, 421, 96)
    """
    classes, source = taxi.world.n_nodes if classes is None else classes, Source.of_every_layer(taxi, site)
    capped = Partial(_capped, as_data(label), classes)
    (totals,) = replay(taxi, rides, [states_of(source).total_by(capped, classes + 1)])
    require_classes(totals.count[-1], classes)
    return ClassMeans.of(take(totals, slice(classes)), label, source)


def _capped(label: Label, most: int, state: State) -> Int[Array, "*shape"]:
    return jnp.minimum(label(state), most)
