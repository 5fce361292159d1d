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

# Time comes first, so that a step writes one slab. A head is cut into folds, which a CPU adds as whole vectors.
Slots = Shaped[Array, "slots rides heads folds fold_width"]
Cursor = Int[Array, ""]  # the slot of every ride's newest token
Position = Int[Array, "rides 1"]

_CPU_PAGE = 8
_VECTOR = 16


class Cache(Pytree):
    keys: Slots
    values: Slots

    @classmethod
    def empty(cls, n_slots: int, token_shape: tuple[int, int, int], precision: Precision) -> "Cache":
        # On a CPU, XLA widens a whole bfloat16 array before it takes a slice. It leaves the bare bits alone.
        dtype = jnp.uint16 if precision == "bfloat16" else jnp.float32
        blank = jnp.zeros((n_slots + -n_slots % _page_size(n_slots), *_folded(token_shape)), dtype)
        return cls(blank, blank)

    def starting_with(self, keys: Earlier, values: Earlier) -> "Cache":
        return self.written(0, keys.swapaxes(1, 2), values.swapaxes(1, 2))

    @jax.jit  # traced once, not once a layer
    def written(self, slot: int | Cursor, k: Heads, v: Heads) -> "Cache":
        def write(old: Slots, new: Heads) -> Slots:
            stored = new.astype(jnp.bfloat16).view(jnp.uint16) if old.dtype == jnp.uint16 else new.astype(old.dtype)
            return jax.lax.dynamic_update_slice_in_dim(
                old, stored.reshape(_folded(new.shape)).swapaxes(0, 1), slot, axis=0
            )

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
            mixed = mixed * decay[..., None, None] + fused_sum(weights[..., None, None] * _widened(values), axis=0)
            return new_top, total * decay + fused_sum(weights, axis=0), mixed

        nothing = jnp.zeros_like(query[..., 0, 0])
        n_pages = 1 if size == len(self.keys) else cursor // size + 1
        _, total, mixed = jax.lax.fori_loop(
            0, n_pages, read_page, (nothing + IMPOSSIBLE, nothing, jnp.zeros_like(query))
        )
        return (mixed / total[..., None, None]).reshape(q.shape)

    def pattern(self, q: Heads, cursor: Cursor, position: Position, n_positions: int) -> Pattern:
        weights = jax.nn.softmax(_scores(_scaled(q), self.keys, cursor, position), axis=0)
        return by_position(jnp.moveaxis(weights, 0, 2), cursor, position, n_positions)


def _page_size(n_slots: int) -> int:
    """A CPU reads small pages and stops at the cursor.

    An accelerator takes the cache whole, because a loop of unknown length would make it wait for the host.
    """
    return min(n_slots, _CPU_PAGE) if jax.default_backend() == "cpu" else n_slots


def _folded(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A small head folds in halves, as rotary positions leave it: another cut would stop XLA from vectorising."""
    *outer, width = shape
    fold = width // 2 if width % 2 == 0 and width < 4 * _VECTOR else math.gcd(width, _VECTOR)
    return *outer, width // fold, fold


def _scaled(q: Heads) -> Float[Array, "rides heads folds fold_width"]:
    return q.reshape(_folded(q.shape))[:, 0].astype(jnp.float32) * q.shape[-1] ** -0.5


def _scores(query: Array, keys: Slots, cursor: Cursor, position: Position) -> Float[Array, "slots rides heads"]:
    products = query * _widened(keys)
    behind = cursor - jnp.arange(len(keys))[:, None, None]
    return jnp.where((behind >= 0) & (behind <= position), fused_sum(products, axis=3).sum(axis=3), IMPOSSIBLE)


def _widened(stored: Array) -> Array:
    return (stored.astype(jnp.uint32) << 16).view(jnp.float32) if stored.dtype == jnp.uint16 else stored
