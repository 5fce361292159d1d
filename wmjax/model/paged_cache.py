"""The cache on a CPU, where a loop of unknown length costs nothing: it reads small pages, and stops at the cursor."""

import math
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wmjax.model.cache import Cache, Cursor, Position, Scores, Slots
from wmjax.model.interface import Heads
from wmjax.reductions import fused_sum
from wmjax.rides import IMPOSSIBLE
from wmjax.settings import Precision

_PAGE = 8
_VECTOR = 16


class PagedCache(Cache):
    """A head is cut into folds, which a CPU adds as whole vectors."""

    @classmethod
    def empty(cls, n_slots: int, token_shape: tuple[int, int, int], precision: Precision) -> Self:
        *outer, width = token_shape
        # A small head folds in halves, as rotary positions leave it: another cut would stop XLA from vectorising.
        fold = width // 2 if width % 2 == 0 and width < 4 * _VECTOR else math.gcd(width, _VECTOR)
        # XLA widens a whole bfloat16 array before it takes a slice. It leaves the bare bits alone.
        dtype = jnp.uint16 if precision == "bfloat16" else jnp.float32
        blank = jnp.zeros((n_slots + -n_slots % _PAGE, *outer, width // fold, fold), dtype)
        return cls(blank, blank)

    def first(self, n_slots: int) -> Self:
        return self

    @jax.jit
    def attend(self, q: Heads, cursor: Cursor, position: Position) -> Heads:
        def read_page(page: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            top, total, mixed = carry  # of an online softmax
            keys, values = (jax.lax.dynamic_slice_in_dim(x, page * _PAGE, _PAGE) for x in (self.keys, self.values))
            scores = self._scores(q, keys, cursor - page * _PAGE, position)
            new_top = jnp.maximum(top, scores.max(axis=0))
            weights, decay = jnp.exp(scores - new_top), jnp.exp(top - new_top)
            mixed = mixed * decay[..., None, None] + fused_sum(weights[..., None, None] * self._loaded(values), axis=0)
            return new_top, total * decay + fused_sum(weights, axis=0), mixed

        nothing = jnp.zeros(self.keys.shape[1:3])
        start = nothing + IMPOSSIBLE, nothing, jnp.zeros(self.keys.shape[1:])
        _, total, mixed = jax.lax.fori_loop(0, cursor // _PAGE + 1, read_page, start)
        return (mixed / total[..., None, None]).reshape(q.shape)

    def _loaded(self, stored: Slots) -> Array:
        return (stored.astype(jnp.uint32) << 16).view(jnp.float32) if stored.dtype == jnp.uint16 else stored

    def _stored(self, new: Heads) -> Array:
        return new.astype(jnp.bfloat16).view(jnp.uint16) if self.keys.dtype == jnp.uint16 else super()._stored(new)

    def _products(self, query: Float[Array, "rides heads head_width"], keys: Slots) -> Scores:
        return fused_sum(query.reshape(keys.shape[1:]) * self._loaded(keys), axis=3).sum(axis=3)
