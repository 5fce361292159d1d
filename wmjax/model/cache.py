"""The keys and values of one layer while rides are driven, and attention over them."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from wmjax.model.attention import Earlier, Pattern, by_position
from wmjax.model.interface import Heads
from wmjax.pytree import Pytree
from wmjax.reductions import fused_sum
from wmjax.rides import IMPOSSIBLE
from wmjax.settings import Precision

Slots = Shaped[Array, "slots rides heads head_width"]  # time first, so that a step writes one contiguous slab
Cursor = Int[Array, ""]  # the slot of every ride's newest token
Position = Int[Array, "rides 1"]

_CPU_PAGE = 8
_VECTOR = 16  # floats that a CPU adds at once


class Cache(Pytree):
    keys: Slots
    values: Slots

    @classmethod
    def empty(cls, n_slots: int, token_shape: tuple[int, int, int], precision: Precision) -> "Cache":
        # On a CPU, XLA widens a whole bfloat16 array before it takes a slice. It leaves the bare bits alone.
        dtype = jnp.uint16 if precision == "bfloat16" else jnp.float32
        blank = jnp.zeros((n_slots + -n_slots % _page_size(n_slots), *token_shape), dtype)
        return cls(blank, blank)

    def starting_with(self, keys: Earlier, values: Earlier) -> "Cache":
        return self.written(0, keys.swapaxes(1, 2), values.swapaxes(1, 2))

    @jax.jit  # traced once, not once a layer
    def written(self, slot: int | Cursor, k: Heads, v: Heads) -> "Cache":
        def write(old: Slots, new: Heads) -> Slots:
            stored = new.astype(jnp.bfloat16).view(jnp.uint16) if old.dtype == jnp.uint16 else new.astype(old.dtype)
            return jax.lax.dynamic_update_slice_in_dim(old, stored.swapaxes(0, 1), slot, axis=0)

        return Cache(write(self.keys, k), write(self.values, v))

    def for_rides(self, rows: Int[Array, "fewer"]) -> "Cache":
        return Cache(self.keys[:, rows], self.values[:, rows])

    @jax.jit
    def attend(self, q: Heads, cursor: Cursor, position: Position) -> Heads:
        """A token attends to itself and the `position` slots before it."""
        size, query = _page_size(len(self.keys)), _scaled(q)

        def read_page(page: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            top, total, mixed = carry  # of an online softmax
            keys, values = (jax.lax.dynamic_slice_in_dim(x, page * size, size) for x in (self.keys, self.values))
            scores = _scores(query, keys, cursor - page * size, position)
            new_top = jnp.maximum(top, scores.max(axis=0))
            weights, decay = jnp.exp(scores - new_top), jnp.exp(top - new_top)
            mixed = mixed * decay[..., None] + fused_sum(weights[..., None] * _widened(values), axis=0)
            return new_top, total * decay + fused_sum(weights, axis=0), mixed

        nothing = jnp.zeros_like(query[..., 0])
        n_pages = 1 if size == len(self.keys) else cursor // size + 1
        _, total, mixed = jax.lax.fori_loop(
            0, n_pages, read_page, (nothing + IMPOSSIBLE, nothing, jnp.zeros_like(query))
        )
        return (mixed / total[..., None])[:, None]

    def pattern(self, q: Heads, cursor: Cursor, position: Position, n_positions: int) -> Pattern:
        weights = jax.nn.softmax(_scores(_scaled(q), self.keys, cursor, position), axis=0)
        return by_position(jnp.moveaxis(weights, 0, 2), cursor, position, n_positions)


def _page_size(n_slots: int) -> int:
    """A CPU reads small pages and stops at the cursor.

    An accelerator takes the cache whole, because a loop of unknown length would make it wait for the host.
    """
    return min(n_slots, _CPU_PAGE) if jax.default_backend() == "cpu" else n_slots


def _scaled(q: Heads) -> Float[Array, "rides heads head_width"]:
    return q[:, 0].astype(jnp.float32) * q.shape[-1] ** -0.5


def _scores(query: Array, keys: Slots, cursor: Cursor, position: Position) -> Float[Array, "slots rides heads"]:
    # Folding a head's products into one vector first keeps the pass over the cache vectorised.
    products = (query * _widened(keys)).reshape(*keys.shape[:3], -1, math.gcd(keys.shape[3], _VECTOR))
    behind = cursor - jnp.arange(len(keys))[:, None, None]
    return jnp.where((behind >= 0) & (behind <= position), fused_sum(products, axis=3).sum(axis=3), IMPOSSIBLE)


def _widened(stored: Array) -> Array:
    return (stored.astype(jnp.uint32) << 16).view(jnp.float32) if stored.dtype == jnp.uint16 else stored
