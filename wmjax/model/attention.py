"""Causal attention within rides that are read whole, and from a last token back to such a ride."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from wmjax.model.interface import Heads
from wmjax.rides import IMPOSSIBLE

Pattern = Float[Array, "rides tokens heads positions"]
Earlier = Float[Array, "rides heads slots head_width"]  # aligned on the right: the last slot is the previous token

_TILE = 128


def _product(subscripts: str, one: Array, other: Array) -> Array:
    return jnp.einsum(subscripts, one.astype(other.dtype), other, preferred_element_type=jnp.float32)


def _visible(position: Int[Array, "rides tokens"]) -> Bool[Array, "rides 1 tokens tokens"]:
    """A token sees the `position` tokens before it, which also keeps packed rides apart."""
    behind = jnp.arange(position.shape[1])[:, None] - jnp.arange(position.shape[1])
    return (behind >= 0) & (behind <= position[:, None, :, None])


@jax.jit  # traced once, not once a layer
def attend_causally(q: Heads, k: Heads, v: Heads, position: Int[Array, "rides tokens"]) -> tuple[Heads, Pattern]:
    scores = _product("rqhd,rkhd->rhqk", q * q.shape[-1] ** -0.5, k)
    weights = jax.nn.softmax(jnp.where(_visible(position), scores, IMPOSSIBLE))
    v = jnp.where(jnp.isfinite(v), v, 0)  # or a weight of zero would pass NaN on; its key still does, where it is seen
    return _product("rhqk,rkhd->rqhd", weights, v), weights.swapaxes(1, 2)


def attend_in_training(q: Heads, k: Heads, v: Heads, position: Int[Array, "rides tokens"]) -> Heads:
    """cuDNN's kernel, where there is one, never stores the scores, which are over half of a step's memory traffic."""
    device, (_, n_tokens, _, head_width) = jax.local_devices()[0], q.shape
    has_kernel = "cuda" in device.client.platform_version.lower() and float(device.compute_capability) >= 8
    # Past one tile of keys, the kernel may add up its gradients in an order that differs from run to run.
    if not (has_kernel and q.dtype == jnp.bfloat16 and head_width % 8 == 0 and max(n_tokens, head_width) <= _TILE):
        return attend_causally(q, k, v, position)[0]

    def padded(x: Array) -> Array:
        return jnp.pad(x, [(0, 0), (0, -n_tokens % 8), *[(0, 0)] * (x.ndim - 2)])

    q, k, v, position = map(padded, (q, k, v, position))
    return jax.nn.dot_product_attention(q, k, v, mask=_visible(position), implementation="cudnn")[:, :n_tokens]


@jax.jit
def attend_back(
    q: Heads, k: Heads, v: Heads, keys: Earlier, values: Earlier, position: Int[Array, "rides 1"]
) -> tuple[Heads, Pattern]:
    """One token a ride. Under `vmap` the earlier tokens are not copied, and the lanes share one matrix product."""
    query, n_slots = q[:, 0] * q.shape[-1] ** -0.5, keys.shape[2]
    visible = jnp.arange(n_slots) >= n_slots - position[..., None]
    scores = jnp.where(visible, _product("rhd,rhsd->rhs", query, keys), IMPOSSIBLE)
    weights = jax.nn.softmax(jnp.concatenate([scores, (query * k[:, 0]).sum(axis=-1, keepdims=True)], axis=-1))
    mixed = _product("rhs,rhsd->rhd", weights[..., :-1], values) + weights[..., -1:] * v[:, 0]
    return mixed[:, None], by_position(weights, n_slots, position, n_slots + 1)


def by_position(
    weights: Float[Array, "rides heads slots"], cursor: int | Array, position: Int[Array, "rides 1"], n_positions: int
) -> Pattern:
    """From slots, in which every ride's newest token is at `cursor`, to each ride's own positions."""
    slot = cursor - position[..., None] + jnp.arange(n_positions)
    return jnp.where(slot <= cursor, jnp.take_along_axis(weights, slot.clip(max=cursor), axis=2), 0)[:, None]
