"""Causal attention within rides that are read whole, and from a last token back to such a ride."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wmjax.model.interface import Heads
from wmjax.rides import IMPOSSIBLE

Pattern = Float[Array, "rides tokens heads positions"]
Earlier = Float[Array, "rides heads slots head_width"]  # aligned on the right: the last slot is the previous token


def _product(subscripts: str, one: Array, other: Array) -> Array:
    return jnp.einsum(subscripts, one.astype(other.dtype), other, preferred_element_type=jnp.float32)


@jax.jit  # traced once, not once a layer
def attend_causally(q: Heads, k: Heads, v: Heads, position: Int[Array, "rides tokens"]) -> tuple[Heads, Pattern]:
    """A token sees the `position` tokens before it, which also keeps packed rides apart."""
    behind = jnp.arange(q.shape[1])[:, None] - jnp.arange(q.shape[1])
    visible = (behind >= 0) & (behind <= position[:, None, :, None])
    scores = _product("rqhd,rkhd->rhqk", q * q.shape[-1] ** -0.5, k)
    weights = jax.nn.softmax(jnp.where(visible, scores, IMPOSSIBLE))
    v = jnp.where(jnp.isfinite(v), v, 0)  # or a weight of zero would pass NaN on; its key still does, where it is seen
    return _product("rhqk,rkhd->rqhd", weights, v), weights.swapaxes(1, 2)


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
