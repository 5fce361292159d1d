"""Chances too small for float32, in 32 bits: an exponent of 11 and a fraction of 20, as in the upper half of a float64.

Adding them takes a few shifts, where adding logarithms takes an exponential for each term. A larger chance is a larger
integer, and 0 is zero.
"""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wmjax.rides.batch import IMPOSSIBLE

Tiny = Int[Array, "*shape"]

_FRACTION_BITS, _DROPPED_BITS = 20, 3  # of float32's 23
_FLOAT32_ONE = 127 << _FRACTION_BITS
ONE = 2000 << _FRACTION_BITS  # so the smallest is about 2 ** -1870


def weighted_sum(weights: Sequence[Float[Array, "*shape"] | float], terms: Sequence[Tiny]) -> Tiny:
    """In float32, scaled so that the largest term lies between 1 and 2."""
    scale = (functools.reduce(jnp.maximum, terms) >> _FRACTION_BITS << _FRACTION_BITS) - _FLOAT32_ONE
    scaled = ((jnp.maximum(term - scale, 0) << _DROPPED_BITS).view(jnp.float32) for term in terms)
    total = jnp.asarray(sum(weight * term for weight, term in zip(weights, scaled, strict=True)))
    rounded = (total.view(jnp.int32) + (1 << _DROPPED_BITS) // 2) >> _DROPPED_BITS
    return jnp.where(scale > 0, scale + rounded, 0)


def log(chance: Tiny) -> Float[Array, "*shape"]:
    exponent, fraction = jnp.divmod(chance - ONE, 1 << _FRACTION_BITS)
    return jnp.where(chance > 0, exponent * jnp.log(2.0) + jnp.log1p(fraction / (1 << _FRACTION_BITS)), IMPOSSIBLE)
