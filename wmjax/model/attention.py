"""Causal attention over whole rides, and over a cache one token at a time."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from wmjax.model.interface import Heads
from wmjax.rides import IMPOSSIBLE

Slots = Float[Array, "slots rides heads head_width"]  # time first, so that a step writes one contiguous slab
KeysValues = tuple[Slots, Slots]

_CPU_PAGE = 8


def attend_causally(q: Heads, k: Heads, v: Heads, position: Int[Array, "rides tokens"]) -> Heads:
    """A token sees the `position` tokens before it, which also keeps packed rides apart."""
    behind = jnp.arange(q.shape[1])[:, None] - jnp.arange(q.shape[1])
    visible = (behind >= 0) & (behind <= position[:, None, :, None])
    scores = jnp.einsum("rqhd,rkhd->rhqk", q * q.shape[-1] ** -0.5, k, preferred_element_type=jnp.float32)
    return jnp.einsum("rhqk,rkhd->rqhd", jax.nn.softmax(jnp.where(visible, scores, IMPOSSIBLE)).astype(v.dtype), v)


def page_size(slots: int) -> int:
    """How many slots attention reads at a time.

    A CPU reads small pages and stops at the cursor. An accelerator takes the cache whole, because a
    loop of unknown length would make it wait for the host at every turn.
    """
    return min(slots, _CPU_PAGE) if jax.default_backend() == "cpu" else slots


def whole_pages(slots: int) -> int:
    return slots + -slots % page_size(slots)


def attend_to_cache(
    q: Heads, k: Heads, v: Heads, cache: KeysValues, cursor: int | Int[Array, ""], position: Int[Array, "rides 1"]
) -> Heads:
    """One new token attends to itself and to the `position` slots just before `cursor` (online softmax)."""
    slots = len(cache[0])
    size = page_size(slots)
    v = v.astype(float)
    query = q[:, 0].astype(float) * q.shape[-1] ** -0.5

    def read_page(page: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        top, total, mixed = carry
        keys, values = (jax.lax.dynamic_slice_in_dim(x, page * size, size) for x in cache)
        behind = cursor - page * size - jnp.arange(size)[:, None, None]
        visible: Bool[Array, "page rides 1"] = (behind > 0) & (behind <= position)
        scores = jnp.where(visible, _fused_sum(query * keys, axis=3), IMPOSSIBLE)
        new_top = jnp.maximum(top, scores.max(axis=0))
        weights, decay = jnp.exp(scores - new_top), jnp.exp(top - new_top)
        mixed = mixed * decay[..., None] + _fused_sum(weights[..., None] * values, axis=0)
        return new_top, total * decay + _fused_sum(weights, axis=0), mixed

    own_score = _fused_sum(query * k[:, 0], axis=2)
    n_pages = 1 if size == slots else (cursor + size - 1) // size
    _, total, mixed = jax.lax.fori_loop(0, n_pages, read_page, (own_score, jnp.ones_like(own_score), v[:, 0]))
    return (mixed / total[..., None])[:, None]


def _fused_sum(x: Array, axis: int) -> Array:
    """`x.sum(axis)`, written so that XLA fuses it with the slice it reads.

    On a CPU a plain sum goes to a library kernel, which first copies the page: half the speed.
    """
    return jax.lax.reduce(x, jnp.zeros((), x.dtype), lambda a, b: a - (-b), (axis,))
