"""Edits as values. Only the function and the site are compiled in; the rest is data for `vmap`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from wmjax.draws import key_for
from wmjax.engine.hooks import At, Hook, Integers, PerRide, integers, over_tokens
from wmjax.engine.unbatched import anywhere
from wmjax.errors import InputError
from wmjax.model.interface import Residual
from wmjax.rides import State

Vector = Float[Array, "width"]
PER_RIDE_ADVICE = "if it has an entry for each ride, wrap it in wm.per_ride"


class Edit(Hook):
    """Applies once, when its token is read; later tokens see it through the cache."""

    depths: Any = None
    mask: Any = None

    def when(self, depth: Integers | PerRide) -> Self:
        """Only at these depths: 0 is the goal token, k the k-th move. By default, at every token."""
        values = integers("depth", depth.values if isinstance(depth, PerRide) else depth)
        if isinstance(values, np.ndarray) and values.min() < 0:
            raise InputError(f"depth {values.min()} is negative; depths count moves from 0")
        return self.replace(depths=depth if isinstance(depth, PerRide) else values)

    def where(self, mask: Bool[ArrayLike, "tokens"] | PerRide) -> Self:
        """Only at the token positions marked True; `per_ride` takes one flag, or one mask, for each ride."""
        if not isinstance(mask, PerRide | jax.Array):
            mask = np.asarray(mask)
        if (dtype := jax.tree.leaves(mask)[0].dtype) != np.dtype(bool):
            raise InputError(f"a mask must hold booleans, not {dtype}")
        if not isinstance(mask, PerRide) and mask.ndim > 1:
            raise InputError(f"a mask of shape {mask.shape} is not one flag a token; {PER_RIDE_ADVICE}")
        return self.replace(mask=mask)

    def scrambled(self, seed: int | Array = 0) -> Self:
        """Its matched control: the same change, with its coordinates shuffled and their signs drawn at random.

        That keeps the norm of every change, and the angles between them.
        """
        return self.replace(function=_Scrambled(self.function), settings=self.settings | {"scrambling": seed})

    def apply(self, layer: int | Array, h: Residual, state: State) -> Residual:
        here = jnp.any(self.placed_layers() == layer)

        def edited(h: Residual) -> Residual:
            return jnp.where(here, _edit_tokens(self, layer, h, state), h)

        return jax.lax.cond(anywhere(here), edited, lambda h: h, h)


@dataclasses.dataclass(frozen=True)  # equal ones share a compilation
class _Scrambled:
    function: Callable[..., Vector]

    __name__ = property(lambda self: self.function.__name__)

    def __call__(self, h: Vector, at: At, *, scrambling: Array, **settings: Any) -> Vector:
        draws = jax.random.normal(key_for(scrambling, "scramble"), h.shape)
        change = self.function(h, at, **settings) - h
        return h + change[jnp.argsort(jnp.abs(draws))] * jnp.where(draws < 0, -1, 1)


@jax.jit  # traced once, not once a layer
def _edit_tokens(edit: Edit, layer: int | Array, h: Residual, state: State) -> Residual:
    def one_token(edit: Edit, h: Vector, state: State) -> Vector:
        new = edit.function(h, At(jnp.asarray(layer), state), **edit.settings)
        if jnp.shape(new) != h.shape:
            raise InputError(f"the edit {edit.function.__name__} returned shape {jnp.shape(new)}, not {h.shape}")
        chosen = state.live & (True if edit.depths is None else jnp.any(edit.depths == state.depth))
        if edit.mask is not None:
            chosen &= edit.mask.at[state.position].get(mode="fill", fill_value=False) if edit.mask.ndim else edit.mask
        return jnp.where(chosen, new, h).astype(h.dtype)

    return over_tokens(one_token, edit, h, state)


def edit(function: Callable[..., Vector]) -> Callable[..., Edit]:
    """Turn `function(h, at, **settings) -> h`, written for one vector, into a maker of edits."""

    @functools.wraps(function)
    def make(**settings: Any) -> Edit:
        return Edit(function, settings)

    return make


@edit
def add(h: Vector, at: At, *, vector: Vector, strength: float = 1.0) -> Vector:
    return h + strength * jnp.asarray(vector)


@edit
def patch(h: Vector, at: At, *, vector: Vector, strength: float = 1.0) -> Vector:
    """Replace the activation by `vector`, or move it part of the way."""
    return (1 - strength) * h + strength * jnp.asarray(vector)


@edit
def clamp(
    h: Vector,
    at: At,
    *,
    directions: Float[Array, "*rank width"],
    value: Float[ArrayLike, "*rank"],
    centre: Vector | float = 0.0,
    strength: float = 1.0,
) -> Vector:
    """The smallest change that makes the projection of h − centre on each unit direction equal `value`."""
    directions = jnp.atleast_2d(jnp.asarray(directions))
    unit = directions / jnp.maximum(jnp.linalg.norm(directions, axis=1, keepdims=True), 1e-30)
    return h + strength * jnp.linalg.pinv(unit) @ (jnp.asarray(value) - unit @ (h - centre))


@edit
def project_out(
    h: Vector, at: At, *, directions: Float[Array, "*rank width"], centre: Vector | float = 0.0, strength: float = 1.0
) -> Vector:
    """Remove the part of h − centre that lies in the span of `directions`, which need not be orthonormal."""
    directions = jnp.atleast_2d(jnp.asarray(directions))
    return h - strength * jnp.linalg.pinv(directions) @ (directions @ (h - centre))
