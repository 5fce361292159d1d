"""Edits of a ride's last state that are learned by gradient: a subspace to swap, and a vector to add."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, ArrayLike, Bool, Float

from wmjax.draws import Seed, generator_for
from wmjax.engine import At, Edit, Prefix, Readout, branch, fork
from wmjax.engine.edits import Vector
from wmjax.engine.fitted import Fitted, Source
from wmjax.engine.hooks import PerRide, map_per_ride
from wmjax.errors import InputError, Undefined, require_between
from wmjax.features.descent import beside_control, descend, require_budget
from wmjax.features.means import random_subspace
from wmjax.features.streaming import one_layer, with_truth
from wmjax.intervals import Estimate, mean_interval, ratio_interval
from wmjax.model import Taxi
from wmjax.pytree import n_bytes, take
from wmjax.rides import Rides, State
from wmjax.rides.state import require_true_last_state
from wmjax.run import replay_last

_KEPT_BYTES = 2**30  # of forks; the rest are read again at each use
# Unlike Adam's, these steps favour no coordinate axes, and the metric's scale does not matter.
_DIRECTION = optax.chain(optax.ema(0.9), optax.normalize_by_update_norm(eps=1e-30))

Values = Float[np.ndarray, "rides"]
Measure = Callable[[Readout, Edit], Float[Array, "rides"]]


class Subspace(Fitted):
    """Found by distributed alignment search (Geiger et al., 2024), at one layer and site."""

    basis: Float[np.ndarray, "rank width"]  # orthonormal

    @classmethod
    def fit(
        cls,
        taxi: Taxi,
        base: Rides,
        source: Rides,
        metric: Readout,
        layer: int,
        site: str = "resid_post",
        *,
        rank: int,
        steps: int = 300,
        batch_size: int = 128,
        learning_rate: float = 0.1,
        seed: Seed = 0,
    ) -> "Subspace":
        """Such that a base ride, given its source's part in it, has the source's value of `metric`.

        Rides are matched row by row. The metric is always told the source's true state.
        """
        place = one_layer(taxi, layer, site)
        require_between("the rank", rank, 1, place.width)
        require_budget(steps, batch_size, learning_rate)
        base, metric, vectors, wanted = _as_in_source(taxi, base, source, metric, place)
        if (_values(taxi, base, metric) == wanted).all():
            raise InputError("the metric is the same for each base ride as for its source, so there is nothing to fit")
        start = cls(random_subspace(generator_for(seed, "subspace"), rank, place.width), source=place)

        def made_of(rows: Any) -> Any:
            return start.replace(basis=jnp.linalg.qr(rows.T)[0].T)

        def loss(rows: Array, measure: Measure, metric: Readout, vectors: PerRide, wanted: PerRide) -> Array:
            return jnp.square(measure(metric, made_of(rows).swap(vectors)) - wanted.values).mean()

        settings, budget = (metric, vectors, PerRide(wanted)), _Budget(steps, batch_size, learning_rate, seed)
        return jax.device_get(made_of(_learned(taxi, base, start, start.basis, loss, settings, budget)))

    def random(self, seed: Seed = 0) -> Self:
        """The control: a random subspace of the same rank."""
        return self.replace(basis=random_subspace(generator_for(seed, "random subspace"), *self.basis.shape))

    def read(self) -> Readout:
        """The coordinates in `basis`."""
        return self._hook(Readout, _coordinates).at(self.layers)

    def swap(self, vector: Float[ArrayLike, "..."] | PerRide, strength: float | Array | PerRide = 1.0) -> Edit:
        """Replace the activation's part in the subspace by that of `vector`, another activation."""
        return self._hook(Edit, _swap, vector=vector, strength=strength).at(self.layers)

    def score(self, taxi: Taxi, base: Rides, source: Rides, metric: Readout) -> pd.DataFrame:
        """One row a measure, beside a random subspace. `n` counts the rides."""
        self.require_for(taxi)
        base, metric, vectors, wanted = _as_in_source(taxi, base, source, metric, self.source)
        before = _values(taxi, base, metric)

        def scores(subspace: Subspace) -> dict[str, Estimate]:
            after, gap = _values(taxi, base, metric, subspace.swap(vectors)), abs(wanted - before)
            closed = ratio_interval(gap - abs(wanted - after), gap, base.pair, share=False)
            return _effects(base, before, after) | {"gap closed": closed}

        return beside_control(scores(self), "random subspace", scores(self.random()))


class Steering(Fitted):
    """A vector to add at one layer and site."""

    vector: Float[np.ndarray, "width"]

    @classmethod
    def fit(
        cls,
        taxi: Taxi,
        rides: Rides,
        metric: Readout,
        layer: int,
        site: str = "resid_post",
        *,
        norm: float | None = None,
        steps: int = 300,
        batch_size: int = 128,
        learning_rate: float = 0.1,
        seed: Seed = 0,
    ) -> "Steering":
        """The vector of at most this `norm` that raises the mean of `metric` most.

        By default the norm is the typical distance of the last states' activations from their mean.
        """
        place = one_layer(taxi, layer, site)
        require_budget(steps, batch_size, learning_rate)
        rides = rides[_judged(taxi, rides, metric)]
        _, vectors, _ = _last_states(taxi, rides, metric, place)
        if norm is None and not np.ptp(vectors, axis=0).any():
            raise InputError("the activation is the same at every last state, and so sets no scale; give norm=")
        most = float(vectors.var(axis=0, dtype=float).sum() ** 0.5) if norm is None else norm
        require_between("the norm", most, 1e-12, 1e12)
        start = cls(np.zeros(place.width, np.float32), source=place)

        def made_of(free: Any) -> Any:
            return start.replace(vector=most * free / jnp.sqrt(jnp.maximum(jnp.square(free).sum(), 1)))

        def loss(free: Array, measure: Measure, metric: Readout) -> Array:
            return -measure(metric, made_of(free).push()).mean()

        budget = _Budget(steps, batch_size, learning_rate, seed)
        return jax.device_get(made_of(_learned(taxi, rides, start, start.vector, loss, (metric,), budget)))

    def random(self, seed: Seed = 0) -> Self:
        """The control: a random vector of the same norm."""
        (direction,) = random_subspace(generator_for(seed, "random direction"), 1, len(self.vector))
        return self.replace(vector=direction * np.linalg.norm(self.vector))

    def push(self, strength: float | Array | PerRide = 1.0) -> Edit:
        """Add the vector, times `strength`, from the goal token on."""
        return self._hook(Edit, _push, strength=strength).at(self.layers)

    def score(self, taxi: Taxi, rides: Rides, metric: Readout) -> pd.DataFrame:
        """One row a measure, beside a random vector. `n` counts the rides."""
        self.require_for(taxi)
        rides = rides[_judged(taxi, rides, metric)]
        before = _values(taxi, rides, metric)
        real, control = (_values(taxi, rides, metric, each.push()) for each in (self, self.random()))
        return beside_control(_effects(rides, before, real), "random vector", _effects(rides, before, control))


def _coordinates(h: Vector, at: At, *, fitted: Subspace) -> Float[Array, "rank"]:
    return h @ fitted.basis.T


def _swap(h: Vector, at: At, *, fitted: Subspace, vector: Array, strength: float) -> Vector:
    if (other := jnp.asarray(vector)).size != h.size:
        raise InputError(f"the vector has shape {other.shape}, not {h.shape}; one for each ride needs wm.per_ride")
    return h + strength * (other.reshape(-1) - h) @ fitted.basis.T @ fitted.basis


def _push(h: Vector, at: At, *, fitted: Steering, strength: float) -> Vector:
    return h + strength * fitted.vector * (at.state.depth >= 0)


def _effects(rides: Rides, before: Values, after: Values) -> dict[str, Estimate]:
    return {"metric": mean_interval(after, rides.pair), "gain": mean_interval(after - before, rides.pair)}


def _one_a_ride(values: Any) -> Values:
    if not isinstance(values, np.ndarray) or values.size != len(values):
        found = f"shape {values.shape[1:]}" if isinstance(values, np.ndarray) else f"a {type(values).__name__}"
        raise InputError(f"a metric must give one number a ride, not {found}")
    return values.reshape(-1).astype(np.float32)


def _judged(taxi: Taxi, rides: Rides, metric: Readout) -> Bool[np.ndarray, "rides"]:
    """A metric gives NaN for a state that it cannot judge."""
    values = _one_a_ride(*replay_last(taxi, rides, [metric]))
    require_true_last_state(taxi.world, rides)
    if np.isnan(values).all():
        raise Undefined("the metric cannot judge the last state of any of these rides; cut them earlier")
    return ~np.isnan(values)


def _values(taxi: Taxi, rides: Rides, metric: Readout, *edits: Edit) -> Values:
    values = _one_a_ride(*replay_last(taxi, rides, [metric], edits=edits))
    if not np.isfinite(values).all():
        raise InputError("the metric is not a finite number for some ride")
    return values


def _last_states(taxi: Taxi, rides: Rides, metric: Readout, place: Source) -> tuple[State, np.ndarray, Values]:
    read, values = replay_last(taxi, rides, [with_truth(place), metric])
    state, vectors = take(read, np.s_[:, 0])
    return state, vectors, _one_a_ride(values)


@dataclasses.dataclass(frozen=True)
class _Told:
    """A metric's function, given another true state than that of the ride that it reads."""

    function: Callable[..., Any]

    __name__ = property(lambda self: self.function.__name__)

    def __call__(self, h: Vector, at: At, *, told_state: State, **settings: Any) -> Any:
        return self.function(h, at.replace(state=told_state), **settings)


def _as_in_source(
    taxi: Taxi, base: Rides, source: Rides, metric: Readout, place: Source
) -> tuple[Rides, Readout, PerRide, Values]:
    """The base rides whose source can be judged; the metric as it judges those; their activations and its values."""
    if len(base) != len(source):
        raise InputError(f"there are {len(base):,} base rides and {len(source):,} source rides; match them row by row")
    for row in np.flatnonzero(base.n_moves != source.n_moves)[:1]:
        raise InputError(f"ride {row + 1}: the base has {base.n_moves[row]} moves and its source {source.n_moves[row]}")
    base, source = take((base, source), _judged(taxi, source, metric))
    state, vectors, wanted = _last_states(taxi, source, metric, place)
    settings = metric.settings | {"told_state": jax.tree.map(PerRide, state)}
    return base, metric.replace(function=_Told(metric.function), settings=settings), PerRide(vectors), wanted


@dataclasses.dataclass(frozen=True)
class _Budget:
    steps: int
    batch_size: int
    learning_rate: float
    seed: Seed


def _learned(
    taxi: Taxi, rides: Rides, of: Fitted, start: np.ndarray, loss: Callable[..., Array], settings: Any, budget: _Budget
) -> np.ndarray:
    """The array that minimises `loss(array, measure, *settings)`, whose `per_ride` parts follow the batch."""

    def on_batch(free: Any, batch: tuple[Taxi, Prefix, Any]) -> tuple[Array, None]:
        taxi, prefix, settings = batch

        def measure(metric: Readout, edit: Edit) -> Array:
            return branch(taxi, prefix, [metric], edits=[edit])[0].reshape(-1).astype(float)

        return loss(free, measure, *settings), None

    title, rate = (
        f"Learning the {type(of).__name__.lower()}",
        budget.learning_rate * (start.size / of.source.width) ** 0.5,
    )
    batches = _forks(taxi, rides, settings, budget)
    end = descend(title, on_batch, start, batches, steps=budget.steps, direction=_DIRECTION, rate=rate)
    if np.array_equal(start, end):
        raise InputError(
            f"the metric has no gradient at {of.source.place.site} of layer {of.layers[0]}; "
            "it must be smooth, and read something that comes later"
        )
    return end


def _forks(taxi: Taxi, rides: Rides, settings: Any, budget: _Budget) -> Iterator[tuple[Taxi, Prefix, Any]]:
    """Batches of one size, for ever. A step on one that is kept runs only the last token, from the edit on."""
    rng, size = generator_for(budget.seed, "forks"), min(budget.batch_size, len(rides))
    batches = np.resize(rng.permutation(len(rides)), (-(-len(rides) // size), size))
    rides, taxi = jax.device_get(rides).resized(int(rides.n_read.max())), jax.device_put(taxi)
    kept: dict[int, tuple[Taxi, Prefix, Any]] = {}

    def forked(rows: np.ndarray) -> tuple[Taxi, Prefix, Any]:
        return taxi, fork(taxi, rides[rows]), map_per_ride(lambda marked: take(marked, rows), settings)

    while True:
        for number in rng.permutation(len(batches)).tolist():
            batch = kept.get(number) or forked(batches[number])
            if (len(kept) + 1) * n_bytes(batch[1]) <= _KEPT_BYTES:
                kept[number] = batch
            yield batch
