"""Reductions spelled so that XLA runs them quickly, and with the same result every time."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Num


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Accelerators would otherwise round float32 products. One of JAX's own context objects cannot be nested."""
    with jax.default_matmul_precision("highest"):
        yield


def argmax(scores: Float[Array, "*shape n"]) -> Int[Array, "*shape"]:
    """`jnp.argmax` over the last axis, as two passes that vectorise. Its single pass does not. NaN gives -1."""
    n, top = scores.shape[-1], scores.max(axis=-1, keepdims=True)
    first = jnp.where(scores == top, jnp.arange(n, dtype=jnp.float32), n).min(axis=-1).astype(jnp.int32)
    return jnp.where(first == n, -1, first)


def fused_sum(x: Array, axis: int) -> Array:
    """`x.sum(axis)`, fused with the slice it reads. A plain sum goes to a library kernel, which copies it first."""
    return jax.lax.reduce(x, jnp.zeros((), x.dtype), lambda a, b: a - (-b), (axis,))


def sum_by(values: Num[Array, "n *shape"], label: Int[Array, "n"], classes: int) -> Num[Array, "classes *shape"]:
    """A label out of range leaves its row out.

    A GPU's scatter adds in any order, so its rounding differs from run to run. A matrix product's does not.
    """
    if jax.default_backend() == "cpu" or not jnp.issubdtype(values.dtype, jnp.floating):
        return jax.ops.segment_sum(values, label, classes)
    # The product would spread NaN and infinity to every class. Their own sum is the same in any order.
    finite = jnp.isfinite(values)
    sums = jnp.tensordot(jax.nn.one_hot(label, classes, dtype=values.dtype), jnp.where(finite, values, 0), (0, 0))
    spoilt = jnp.where(finite.reshape(len(values), -1).all(axis=1), -1, label)
    return sums + jax.ops.segment_sum(jnp.where(finite, 0, values), spoilt, classes)


def rows_of(table: Float[Array, "rows width"], index: Int[Array, "*shape"]) -> Float[Array, "*shape width"]:
    """`table[index]`, with a gradient that is a matrix product on an accelerator, and so repeats exactly."""
    table = jnp.asarray(table)
    if jax.default_backend() == "cpu":
        return table[index]
    rows = jax.custom_jvp(lambda table, index: table[index])
    rows.defjvps(lambda tangent, _, table, index: jax.nn.one_hot(index, len(table)) @ tangent, None)
    return rows(table, index)
