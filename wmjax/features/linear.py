"""Linear probes: ridge regression in closed form, and a softmax classifier."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from wmjax.draws import Seed, key_for
from wmjax.engine.edits import Vector
from wmjax.engine.fitted import Layer, Source
from wmjax.engine.readouts import Label, labels_of
from wmjax.engine.traced import as_data
from wmjax.errors import InputError
from wmjax.features.decoder import Decoder, intersection, require_classes
from wmjax.features.means import states_of
from wmjax.model import Taxi
from wmjax.pytree import Pytree, stack, take
from wmjax.reductions import full_precision
from wmjax.rides import Rides, follow
from wmjax.run import replay

_HELD_BYTES = 2**30
_BATCH = 512


class Linear(Pytree):
    """`weights` and a `bias`, from `ridge`. Call it to predict."""

    weights: Float[Array | np.ndarray, "*stack inputs outputs"]
    bias: Float[Array | np.ndarray, "*stack outputs"]

    def __call__(self, x: Float[Array | np.ndarray, "*n inputs"]) -> Float[Array | np.ndarray, "..."]:
        return x @ self.weights + self.bias


def penalised(covariance: Float[np.ndarray, "inputs inputs"], penalty: float) -> Float[np.ndarray, "inputs inputs"]:
    return covariance + np.eye(len(covariance)) * max(penalty * np.trace(covariance) / len(covariance), 1e-12)


def ridge(
    x: Float[np.ndarray, "n inputs"],
    y: Float[np.ndarray, "n outputs"],
    penalty: float = 1e-3,
    noise: Float[np.ndarray, "inputs inputs"] | float = 0.0,
) -> Linear:
    """Least squares with an intercept. `penalty` is relative to the inputs' mean variance.

    Where each row of `x` is the mean of many states, `noise` is their covariance around it; the fit is then
    the one to the states themselves.
    """
    if not len(x):
        return Linear(np.zeros((x.shape[1], y.shape[1]), np.float32), np.zeros(y.shape[1], np.float32))
    centred = (x - x.mean(axis=0)).astype(float)
    weights = np.linalg.solve(penalised(centred.T @ centred / len(x) + noise, penalty), centred.T @ y / len(x))
    return Linear(weights.astype(np.float32), (y.mean(axis=0) - x.mean(axis=0) @ weights).astype(np.float32))


class SoftmaxProbe(Decoder):
    """A classifier for each of its layers, from `softmax_probe`."""

    linear: Linear  # one for each of `layers`
    label: Label

    own_label = property(lambda self: self.label)

    def class_scores(self, layer: Layer, h: Vector) -> Float[Array, "classes"]:
        return take(self.linear, self.row(layer))(h)


def softmax_probe(
    taxi: Taxi,
    rides: Rides,
    layers: Sequence[int],
    label: Label = intersection,
    classes: int | None = None,
    seed: Seed = 0,
    *,
    site: str = "resid_post",
) -> SoftmaxProbe:
    """Fit on as many of the rides as have 1 GiB of activations at one layer."""
    classes, source = taxi.world.n_nodes if classes is None else classes, Source.of(taxi, layers, site)
    taxi.require_readable(rides)
    rides = rides[: _HELD_BYTES // (4 * source.width * rides.tokens.shape[1])]
    labels = np.asarray(labels_of(label, follow(taxi.world, rides)))
    require_classes(int((labels >= classes).sum()), classes)
    if labels.max() < 0:
        raise InputError("there is no state to fit: the label is negative at all of them")

    def fit(layer: int) -> Linear:
        (states,) = replay(taxi, rides, [states_of(source).at(layer, site)])
        return _fit_softmax(states[labels >= 0, 0], labels[labels >= 0], seed, classes, steps=max(600, classes))

    return SoftmaxProbe(stack(map(fit, source.place.layers)), as_data(label), source=source)


@functools.partial(jax.jit, static_argnames=("classes", "steps"))
@full_precision()
def _fit_softmax(x: Float[Array, "n width"], y: Int[Array, "n"], seed: Seed, classes: int, steps: int) -> Linear:
    mean, scale = x.mean(axis=0), x.var(axis=0).mean() ** 0.5 + 1e-12
    adam = optax.adam(optax.linear_schedule(0.5 / x.shape[1] ** 0.5, 0.0, steps))

    def loss(probe: Linear, rows: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(probe((x[rows] - mean) / scale), y[rows]).mean()

    def step(index: Array, carry: tuple[Linear, optax.OptState]) -> tuple[Linear, optax.OptState]:
        rows = jax.random.randint(key_for(seed, "probe", index), (_BATCH,), 0, len(x))
        changes, moments = adam.update(jax.grad(loss)(carry[0], rows), carry[1])
        return optax.apply_updates(carry[0], changes), moments

    blank = Linear(jnp.zeros((x.shape[1], classes)), jnp.zeros(classes))
    probe, _ = jax.lax.fori_loop(0, steps, step, (blank, adam.init(blank)))
    return Linear(probe.weights / scale, probe.bias - mean / scale @ probe.weights)
