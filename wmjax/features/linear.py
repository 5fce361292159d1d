"""Linear probes: ridge regression in closed form, and a softmax classifier."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from wmjax.draws import Seed, key_for
from wmjax.engine import At, Edit, Readout, activations
from wmjax.engine.hooks import Hook
from wmjax.engine.readouts import Label
from wmjax.engine.traced import as_data
from wmjax.errors import InputError
from wmjax.features.means import intersection
from wmjax.model import Taxi
from wmjax.pytree import Pytree, stack
from wmjax.reductions import argmax, full_precision
from wmjax.rides import Rides, follow
from wmjax.run import replay

_HELD_BYTES = 2**30
_BATCH = 512


class Linear(Pytree):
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


class _WhereFitted(Hook):
    """Refuses a site or a layer at which its setting `probe` was not fitted."""

    def require_within(self, n_layers: int) -> None:
        if self.site != "resid_post":
            raise InputError(f"the probe was fitted at resid_post, not {self.site}")
        super().require_within(n_layers)
        asked, fitted = self.placed_layers(), self.settings["probe"].layers
        if isinstance(asked, np.ndarray) and isinstance(fitted, np.ndarray) and not np.isin(asked, fitted).all():
            raise InputError(f"the probe was fitted at layers {fitted.tolist()}, not {asked.tolist()}")


class ProbeReadout(_WhereFitted, Readout):
    pass


class ProbeEdit(_WhereFitted, Edit):
    pass


class SoftmaxProbe(Pytree):
    layers: Int[np.ndarray, "fitted"]
    linear: Linear  # one for each of `layers`

    def decodes(self, label: Label = intersection) -> Readout:
        """Whether the likeliest class is the true one, at each of the fitted layers."""
        return ProbeReadout(_decodes, {"probe": self, "label": as_data(label)}).at(self.layers)


def _decodes(h: Float[Array, "width"], at: At, *, probe: SoftmaxProbe, label: Label) -> Bool[Array, ""]:
    which = jnp.argmax(probe.layers == at.layer)
    right = argmax(h @ probe.linear.weights[which] + probe.linear.bias[which]) == label(at.state)
    return right & (probe.layers[which] == at.layer)


def softmax_probe(
    taxi: Taxi,
    rides: Rides,
    layers: Sequence[int],
    label: Label = intersection,
    classes: int | None = None,
    seed: Seed = 0,
) -> SoftmaxProbe:
    """Fit on as many of the rides as have 1 GiB of activations at one layer."""
    classes = taxi.world.n_nodes if classes is None else classes
    rides = rides[: _HELD_BYTES // (4 * taxi.model.width * rides.tokens.shape[1])]
    state = follow(taxi.world, rides)
    labels = np.asarray(jnp.where(state.live, label(state), -1))

    def fit(layer: int) -> Linear:
        (states,) = replay(taxi, rides, [activations().at(layer)])
        return _fit_softmax(states[labels >= 0, 0], labels[labels >= 0], seed, classes, steps=max(600, classes))

    return SoftmaxProbe(np.array(layers), stack(map(fit, layers)))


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
