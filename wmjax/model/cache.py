"""The keys and values of one layer while rides are driven, and attention over them."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from wmjax.model.attention import Earlier, Pattern, reweighed
from wmjax.model.interface import Heads
from wmjax.pytree import Pytree
from wmjax.rides import IMPOSSIBLE
from wmjax.settings import Precision

Slots = Shaped[Array, "slots rides *width"]
Cursor = Int[Array, ""]  # the slot of every ride's newest token
Position = Int[Array, "rides 1"]
Scores = Float[Array, "slots rides heads"]


class Cache(Pytree):
    """Time comes first, so that a step writes one slab. The heads lie side by side, which fills a TPU's tiles."""

    keys: Slots
    values: Slots

    @classmethod
    def empty(cls, n_slots: int, token_shape: tuple[int, int, int], precision: Precision) -> Self:
        n_rides, n_heads, head_width = token_shape
        blank = jnp.zeros((n_slots, n_rides, n_heads * head_width), precision)
        return cls(blank, blank)

    def starting_with(self, keys: Earlier, values: Earlier) -> Self:
        return self.written(0, keys.swapaxes(1, 2), values.swapaxes(1, 2))

    @jax.jit  # traced once, not once a layer
    def written(self, slot: int | Cursor, k: Heads, v: Heads) -> Self:
        def write(old: Slots, new: Heads) -> Slots:
            slab = self._stored(new).reshape(*new.shape[:2], *old.shape[2:]).swapaxes(0, 1)
            return jax.lax.dynamic_update_slice_in_dim(old, slab, slot, axis=0)

        return self.replace(keys=write(self.keys, k), values=write(self.values, v))

    def first(self, n_slots: int) -> Self:
        """The part that is worth reading. XLA fuses the slice into the read."""
        return self.replace(keys=self.keys[:n_slots], values=self.values[:n_slots])

    @jax.jit
    def attend(self, q: Heads, cursor: Cursor, position: Position) -> Heads:
        """A token attends to itself and the `position` slots before it."""
        scores = self._scores(q, self.keys, cursor, position)
        weights = jnp.exp(scores - scores.max(axis=0))[..., None]
        mixed = (weights * self.values.reshape(*scores.shape, -1)).sum(axis=0)
        return (mixed / weights.sum(axis=0))[:, None]

    def attend_reweighed(
        self, q: Heads, cursor: Cursor, position: Position, reweigh: Callable[[Pattern], Pattern], n_positions: int
    ) -> Heads:
        weights = jnp.moveaxis(jax.nn.softmax(self._scores(q, self.keys, cursor, position), axis=0), 0, 2)
        weights = jnp.moveaxis(reweighed(reweigh, weights, cursor, position, n_positions), 2, 0)
        return (weights[..., None] * self._loaded(self.values).reshape(*weights.shape, -1)).sum(axis=0)[:, None]

    def _loaded(self, stored: Slots) -> Array:
        return stored

    def _stored(self, new: Heads) -> Array:
        return new.astype(self.keys.dtype)

    def _scores(self, q: Heads, keys: Slots, cursor: Cursor, position: Position) -> Scores:
        behind = cursor - jnp.arange(len(keys))[:, None, None]
        scores = self._products(q[:, 0].astype(jnp.float32) * q.shape[-1] ** -0.5, keys)
        return jnp.where((behind >= 0) & (behind <= position), scores, IMPOSSIBLE)

    def _products(self, query: Float[Array, "rides heads head_width"], keys: Slots) -> Scores:
        return (query * keys.reshape(-1, *query.shape)).sum(axis=-1)
