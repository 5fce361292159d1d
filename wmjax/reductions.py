"""Reductions spelled so that XLA runs them well on a CPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def argmax(scores: Float[Array, "*shape n"]) -> Int[Array, "*shape"]:
    """`jnp.argmax` over the last axis, as two passes that vectorise. Its single pass does not. NaN gives -1."""
    n, top = scores.shape[-1], scores.max(axis=-1, keepdims=True)
    first = jnp.where(scores == top, jnp.arange(n, dtype=jnp.float32), n).min(axis=-1).astype(jnp.int32)
    return jnp.where(first == n, -1, first)


def fused_sum(x: Array, axis: int) -> Array:
    """`x.sum(axis)`, fused with the slice it reads. A plain sum goes to a library kernel, which copies it first."""
    return jax.lax.reduce(x, jnp.zeros((), x.dtype), lambda a, b: a - (-b), (axis,))
