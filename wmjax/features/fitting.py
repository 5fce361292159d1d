"""Fitting a probe and its controls at every layer, from sums taken in one pass of the model."""

import functools
from typing import get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wmjax.draws import Seed, generator_for
from wmjax.engine import At, Totals, readout
from wmjax.engine.fitted import Source
from wmjax.errors import InputError, require_among, require_between
from wmjax.features.concept import Arm, Probe
from wmjax.features.kinds import KINDS, Class, KindName, Moments, Number
from wmjax.features.labels import Census, Labelled, Labeller, OfStates, Over
from wmjax.features.linear import penalised
from wmjax.features.means import random_subspace, states_of
from wmjax.model import Taxi
from wmjax.pytree import stack
from wmjax.rides import Rides
from wmjax.run import replay

_ROUNDING = 1e-5  # a direction this much weaker than the strongest is an error of the float32 sums


@readout
def _with_codes(h: Float[Array, "width"], at: At, *, codes: Float[Array, "tokens codes"]) -> Float[Array, "joint"]:
    """Its outer product holds every first and second moment."""
    return jnp.concatenate([jnp.ones(1), h.reshape(-1), codes[at.state.position]])


def probe(
    taxi: Taxi,
    rides: Rides,
    label: OfStates,
    *,
    kind: KindName,
    where: OfStates | None = None,
    shuffle: Over | None = None,
    penalty: float = 1e-3,
    seed: Seed = 0,
    site: str = "resid_post",
) -> Probe:
    """Fit `label(state)` at every layer, on the states after a move for which `where(state)` holds.

    Both get a `State` of NumPy arrays with one entry a state. `penalty` is that of `ridge`. `shuffle` overrides
    what the control's labels are shuffled over, and `seed` draws both controls.
    """
    require_among("kind", kind, KINDS)
    require_among("shuffle", shuffle or "states", get_args(Over))
    require_between("the penalty", penalty, 1e-6, 1e6)
    labeller, rng = Labeller(label, where), generator_for(seed, "probe controls")
    census = Census(taxi, labeller.parts(taxi, rides, KINDS[kind]))
    constant = census.deviation == 0
    if constant.all() or (kind == "number" and constant.any()):
        which = f"column {constant.argmax()} of " if census.shape else ""
        raise InputError(f"{which}the label is {census.mean[constant][0]:g} at every state, so there is nothing to fit")
    coding, shuffled = KINDS[kind](census.mean, census.deviation, census.shape), census.shuffle(shuffle, rng)
    classes, source = int(census.highest) + 1 if KINDS[kind] is Class else 0, Source.of_every_layer(taxi, site)
    layers = source.place.layers

    def sums(part: Labelled) -> list[Totals]:
        both = [coding.code(each) for each in (part.labels, shuffled.of(part, rng))]
        by_class = [states_of(source).total_by(part.as_classes(x[:, 0]), classes) for x in both if classes]
        joint = _with_codes(codes=part.by_token(np.hstack(both)[:, : 0 if classes else None])).at(layers, site)
        return replay(taxi, part.rides, [joint.total_by(part.as_classes(0 * both[0][:, 0]), 1, outer=True), *by_class])

    add = functools.partial(jax.tree.map, np.add)
    joint, *by_class = functools.reduce(add, map(sums, labeller.parts(taxi, rides, KINDS[kind])))
    products, width = joint.mean[0], source.width
    for layer in np.extract(~np.isfinite(products).all(axis=(1, 2)), layers)[:1]:
        raise InputError(f"{taxi.card.name} has activations at layer {layer} that are NaN or too large to square")
    rotation = random_subspace(rng, width, width)

    def in_row(row: int) -> Arm:
        both = _by_class(products[row], by_class, row) if classes else _by_regression(products[row], width)
        real, control = (_arm(coding, each.replace(covariance=penalised(each.covariance, penalty))) for each in both)
        gain = np.linalg.norm(real.patterns) / max(float(np.linalg.norm(control.patterns)), 1e-30)
        return stack([real, control.replace(patterns=control.patterns * np.float32(gain)), _rotated(real, rotation)])

    centre, arms = products[:, 0, 1 : 1 + width].astype(np.float32), stack(map(in_row, range(len(layers))))
    return Probe(coding, source.by_layer(centre), source.by_layer(arms), shuffled, labeller, source=source)


def _centred(products: Float[np.ndarray, "joint joint"]) -> Float[np.ndarray, "joint-1 joint-1"]:
    return products[1:, 1:] - np.outer(products[0, 1:], products[0, 1:])


def _by_class(products: Float[np.ndarray, "joint joint"], by_class: list[Totals], row: int) -> list[Moments]:
    def moments(each: Totals) -> Moments:
        share, means = np.asarray(each.count / each.count.sum()), Totals(each.sum[:, row], each.count).mean
        offsets = np.nan_to_num(means - products[0, 1:])
        return Moments(_centred(products), offsets.T * share, offsets, share)

    return [moments(each) for each in by_class]


def _by_regression(products: Float[np.ndarray, "joint joint"], width: int) -> list[Moments]:
    joint = _centred(products)

    def moments(codes: np.ndarray) -> Moments:
        cross, inverse = joint[:width, codes], np.linalg.pinv(joint[np.ix_(codes, codes)], rtol=_ROUNDING)
        return Moments(joint[:width, :width], cross, inverse @ cross.T, products[0, 1 + codes])

    return [moments(codes) for codes in np.split(np.arange(width, len(joint)), 2)]


def _arm(coding: Number, moments: Moments) -> Arm:
    """The subspace is all that covaries with the label. Its duals remove it with the least mean squared change."""
    _, singular, directions = np.linalg.svd(moments.cross.T, full_matrices=False)
    kept = singular > _ROUNDING * singular[0]
    whitened, duals = np.linalg.solve(moments.covariance, directions[kept].T), np.zeros_like(directions)
    duals[kept] = np.linalg.solve(directions[kept] @ whitened, whitened.T)
    reader = coding.reader(moments)
    fields = reader.weights, reader.bias, moments.mean, moments.patterns, directions * kept[:, None], duals
    return Arm(*(np.asarray(each, np.float32) for each in fields))


def _rotated(arm: Arm, rotation: Float[np.ndarray, "width width"]) -> Arm:
    basis = arm.basis @ rotation
    return arm.replace(weights=rotation.T @ arm.weights, patterns=arm.patterns @ rotation, basis=basis, duals=basis)
