"""Causal attention within rides that are read whole, and from a last token back to such a ride."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from wmjax.model.interface import Heads
from wmjax.rides import IMPOSSIBLE

Pattern = Float[Array, "rides tokens heads positions"]
BySlot = Float[Array, "rides heads slots"]
Earlier = Float[Array, "rides heads slots head_width"]  # aligned on the right: the last slot is the previous token
Reweigh = (
    Callable[[Pattern], Pattern] | None
)  # reads or edits the pattern; a weight on a later token counts for nothing

_TILE = 128


def _product(subscripts: str, one: Array, other: Array) -> Array:
    return jnp.einsum(subscripts, one.astype(other.dtype), other, preferred_element_type=jnp.float32)


def _visible(position: Int[Array, "rides tokens"]) -> Bool[Array, "rides 1 tokens tokens"]:
    """A token sees the `position` tokens before it, which also keeps packed rides apart."""
    behind = jnp.arange(position.shape[1])[:, None] - jnp.arange(position.shape[1])
    return (behind >= 0) & (behind <= position[:, None, :, None])


def attend_causally(
    q: Heads, k: Heads, v: Heads, position: Int[Array, "rides tokens"], reweigh: Reweigh = None
) -> Heads:
    weights = _causal_weights(q, k, position)
    if reweigh:
        weights = jnp.where(_visible(position), reweigh(weights.swapaxes(1, 2)).swapaxes(1, 2), 0)
    return _mixed(weights, v)


@jax.jit  # traced once, not once a layer
def _causal_weights(q: Heads, k: Heads, position: Int[Array, "rides tokens"]) -> Float[Array, "rides heads q k"]:
    scores = _product("rqhd,rkhd->rhqk", q * q.shape[-1] ** -0.5, k)
    return jax.nn.softmax(jnp.where(_visible(position), scores, IMPOSSIBLE))


@jax.jit
def _mixed(weights: Float[Array, "rides heads q k"], v: Heads) -> Heads:
    v = jnp.where(jnp.isfinite(v), v, 0)  # or a weight of zero would pass NaN on; its key still does, where it is seen
    return _product("rhqk,rhkd->rhqd", weights, v.swapaxes(1, 2)).swapaxes(1, 2)


def attend_in_training(q: Heads, k: Heads, v: Heads, position: Int[Array, "rides tokens"]) -> Heads:
    """cuDNN's kernel, where there is one, never stores the scores, which are over half of a step's memory traffic."""
    device, (_, n_tokens, _, head_width) = jax.local_devices()[0], q.shape
    has_kernel = "cuda" in device.client.platform_version.lower() and float(device.compute_capability) >= 8
    # Past one tile of keys, the kernel may add up its gradients in an order that differs from run to run.
    if not (has_kernel and q.dtype == jnp.bfloat16 and head_width % 8 == 0 and max(n_tokens, head_width) <= _TILE):
        return attend_causally(q, k, v, position)

    def padded(x: Array) -> Array:
        return jnp.pad(x, [(0, 0), (0, -n_tokens % 8), *[(0, 0)] * (x.ndim - 2)])

    q, k, v, position = map(padded, (q, k, v, position))
    return jax.nn.dot_product_attention(q, k, v, mask=_visible(position), implementation="cudnn")[:, :n_tokens]


def attend_back(
    q: Heads, k: Heads, v: Heads, keys: Earlier, values: Earlier, position: Int[Array, "rides 1"], reweigh: Reweigh
) -> Heads:
    """One token a ride. Under `vmap` the earlier tokens are not copied, and the lanes share one matrix product."""
    weights, n_slots = _weights_back(q, k, keys, position), keys.shape[2]
    if reweigh:
        weights = reweighed(reweigh, weights, n_slots, position, n_slots + 1)
    return (_product("rhs,rhsd->rhd", weights[..., :-1], values) + weights[..., -1:] * v[:, 0])[:, None]


@jax.jit
def _weights_back(q: Heads, k: Heads, keys: Earlier, position: Int[Array, "rides 1"]) -> BySlot:
    query, n_slots = q[:, 0] * q.shape[-1] ** -0.5, keys.shape[2]
    visible = jnp.arange(n_slots) >= n_slots - position[..., None]
    scores = jnp.where(visible, _product("rhd,rhsd->rhs", query, keys), IMPOSSIBLE)
    return jax.nn.softmax(jnp.concatenate([scores, (query * k[:, 0]).sum(axis=-1, keepdims=True)], axis=-1))


def reweighed(
    reweigh: Callable[[Pattern], Pattern],
    weights: BySlot,
    cursor: int | Array,
    position: Int[Array, "rides 1"],
    n_positions: int,
) -> BySlot:
    """Every ride's newest token is in the slot `cursor`, but `reweigh` sees each ride's own positions."""

    def moved(x: Array, source: Array, last: int | Array) -> Array:
        return jnp.where((source >= 0) & (source <= last), jnp.take_along_axis(x, source, axis=2, mode="clip"), 0)

    first_slot = cursor - position[..., None]
    pattern = reweigh(moved(weights, first_slot + jnp.arange(n_positions), cursor)[:, None])[:, 0]
    return moved(pattern, jnp.arange(weights.shape[2]) - first_slot, position[..., None])
