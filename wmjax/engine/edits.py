"""Edits as values: a function, and settings that are data for `vmap`."""

import dataclasses
import functools
from collections.abc import Callable, Set
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from wmjax.draws import Seed, key_for
from wmjax.engine.hooks import PER_RIDE_ADVICE, At, Hook, Integers, PerRide, integers, over_tokens, per_ride
from wmjax.engine.unbatched import if_anywhere
from wmjax.errors import InputError
from wmjax.model.interface import Model, Residual
from wmjax.pytree import is_traced, require_shape, static
from wmjax.reductions import full_precision
from wmjax.rides import State

Vector = Float[Array, "width"]
Directions = Float[ArrayLike, "*rank width"] | PerRide


class Edit(Hook):
    """Applies once, when its token is read; later tokens see it through the cache."""

    depths: Any = None
    mask: Any = None
    one_set: bool = static(default=True, repr=False)  # False if the depths came as a list, which could be one a ride

    def when(self, depth: Integers | PerRide) -> Self:
        """Only at these depths: 0 is the goal token, k the k-th move. By default, at every token."""
        values = integers("depth", depth.values if isinstance(depth, PerRide) else depth)
        if isinstance(values, np.ndarray) and values.min() < 0:
            raise InputError(f"depth {values.min()} is negative; depths count moves from 0")
        depths = depth if isinstance(depth, PerRide) else values
        return self.replace(depths=depths, one_set=isinstance(depth, range | Set | PerRide))

    def where(self, mask: Bool[ArrayLike, "tokens"] | PerRide) -> Self:
        """Only at the token positions marked True; `per_ride` takes one flag, or one mask, for each ride."""
        if not isinstance(mask, PerRide | jax.Array):
            mask = np.asarray(mask)
        if (dtype := jax.tree.leaves(mask)[0].dtype) != np.dtype(bool):
            raise InputError(f"a mask must hold booleans, not {dtype}")
        if not isinstance(mask, PerRide) and mask.ndim > 1:
            raise InputError(f"a mask of shape {mask.shape} is not one flag a token; {PER_RIDE_ADVICE}")
        return self.replace(mask=mask)

    def scrambled(self, seed: Seed = 0) -> Self:
        """Its matched control: the same change, with its coordinates shuffled and their signs drawn at random.

        That keeps the norm of every change, and the angles between them.
        """
        return self.replace(function=_Scrambled(self.function), settings=self.settings | {"scrambling": seed})

    def require_unambiguous(self, n_rides: int) -> None:
        """Depths or flags that are as many as the rides may have been meant one a ride."""
        if n_rides > 1 and not self.one_set and len(self.depths) == n_rides:
            raise InputError(
                f"when() got {n_rides} depths for {n_rides} rides; {PER_RIDE_ADVICE}, or else give a set or a range"
            )
        if n_rides > 1 and getattr(self.mask, "shape", None) == (n_rides,):
            raise InputError(
                f"where() got {n_rides} flags for {n_rides} rides; {PER_RIDE_ADVICE}, or else append one False"
            )

    def require_to_act(self, reached: Bool[np.ndarray, "positions"]) -> None:
        """Refuse depths and masks that miss every position reached. Single flags may switch an edit off."""
        depths, mask = (x.values if isinstance(x, PerRide) else x for x in (self.depths, self.mask))
        chosen, position = reached.copy(), np.arange(len(reached))
        if depths is not None and not is_traced(depths):
            chosen &= np.isin(position - 1, depths)
        if np.ndim(mask) > isinstance(self.mask, PerRide) and not is_traced(mask):
            chosen &= np.isin(position, np.nonzero(mask)[-1])
        if reached.any() and not chosen.any():
            first, last = position[reached][[0, -1]] - 1
            raise InputError(
                f"the edit {self.function.__name__} would never act: its when() and where() choose none of the "
                f"tokens that it meets, from depth {first} to {last}"
            )

    def bound_for(self, model: Model) -> Self:
        return self.bound((model.width,))

    def bound(self, shape: tuple[int, ...]) -> Self:
        bound = super().bound(shape)
        if (found := getattr(bound.traced and bound.traced.result, "shape", None)) != shape:
            raise InputError(f"the edit {self.function.__name__} returned shape {found}, not {shape}")
        return bound.replace(one_set=True)

    def apply(self, layer: int | Array, h: Residual, state: State) -> Residual:
        here = (self.placed_layers() == layer).any()
        if isinstance(here, np.bool):
            return _edit_tokens(self, layer, h, state) if here else h
        return if_anywhere(here, lambda: jnp.where(here, _edit_tokens(self, layer, h, state), h), h)


@dataclasses.dataclass(frozen=True)  # equal ones share a compilation
class _Scrambled:
    function: Callable[..., Vector]

    __name__ = property(lambda self: self.function.__name__)
    __wrapped__ = property(lambda self: self.function)

    def __call__(self, h: Vector, at: At, *, scrambling: Array, **settings: Any) -> Vector:
        draws = jax.random.normal(key_for(scrambling, "scramble"), h.shape)
        change = self.function(h, at, **settings) - h
        return h + change[jnp.argsort(jnp.abs(draws))] * jnp.where(draws < 0, -1, 1)


@jax.jit  # traced once, not once a layer
def _edit_tokens(edit: Edit, layer: int | Array, h: Residual, state: State) -> Residual:
    def one_token(edit: Edit, h: Vector, state: State) -> Vector:
        chosen = state.read & (True if edit.depths is None else jnp.any(edit.depths == state.depth))
        if edit.mask is not None:
            chosen &= edit.mask.at[state.position].get(mode="fill", fill_value=False) if edit.mask.ndim else edit.mask
        return jnp.where(chosen, edit.call(h, At(jnp.asarray(layer, jnp.int32), state)), h).astype(h.dtype)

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


def patch(
    *,
    vector: Vector | PerRide | None = None,
    cache: Float[ArrayLike, "rides tokens layers width"] | None = None,
    strength: float | Array | PerRide = 1.0,
) -> Edit:
    """Replace the activation by `vector`, or by its like in `cache`; or move it part of the way.

    A cache is `activations()` as `replay` returns them, with a row for each ride to be edited. It holds every
    layer, or those of this edit in their order. Tokens past the end of the cache's ride are left as they are.
    """
    if (vector is None) == (cache is None):
        raise InputError("patch takes either vector= or cache=")
    if cache is None:
        return Edit(patched, {"vector": vector, "strength": strength})
    require_shape("the cache, of (rides, tokens, layers, width),", held := per_ride(cache).values, (None,) * 4)
    n_tokens = held.shape[1] - held.any(axis=(2, 3))[:, ::-1].argmax(axis=1)  # zeros follow the end of a ride
    return _Patch(from_cache, {"cache": PerRide(held), "n_tokens": PerRide(n_tokens), "strength": strength})


def patched(h: Vector, at: At, *, vector: Vector, strength: float) -> Vector:
    return (1 - strength) * h + strength * jnp.asarray(vector)


def from_cache(h: Vector, at: At, *, cache: Array, n_tokens: Array, layers: Array, strength: float) -> Vector:
    vector = cache[at.state.position, jnp.argmax(layers == at.layer)]
    return jnp.where(at.state.position < n_tokens, patched(h, at, vector=vector, strength=strength), h)


class _Patch(Edit):
    def bound_for(self, model: Model) -> Self:
        *_, n_held, width = np.shape(self.settings["cache"].values)
        every, own = np.arange(self.site != "resid_post", model.n_layers + 1), self.placed_layers()
        if width != model.width:
            raise InputError(f"the cache has a width of {width}, and the model of {model.width}")
        if n_held not in (len(own), len(every)):
            raise InputError(
                f"the cache holds {n_held} layers, and patch is placed at {len(own)}; "
                f"give it all {len(every)}, or just those of its .at()"
            )
        layers = every if n_held == len(every) else own
        return self.replace(settings=self.settings | {"layers": layers}).bound((model.width,))


def clamp(
    *,
    directions: Directions,
    value: Float[ArrayLike, "*rank"] | PerRide,
    centre: Vector | float | PerRide = 0.0,
    strength: float | Array | PerRide = 1.0,
) -> Edit:
    """The smallest change that makes the projection of h − centre on each unit direction equal `value`."""
    return Edit(projection, {**_plane(directions, unit=True), "value": value, "centre": centre, "strength": strength})


def project_out(
    *, directions: Directions, centre: Vector | float | PerRide = 0.0, strength: float | Array | PerRide = 1.0
) -> Edit:
    """Remove the part of h − centre that lies in the span of `directions`, which need not be orthonormal."""
    return Edit(projection, {**_plane(directions, unit=False), "value": 0.0, "centre": centre, "strength": strength})


@full_precision()
def _plane(directions: Directions, unit: bool) -> dict[str, Any]:
    """The directions with their pseudo-inverse, which is solved here and so not at every token."""
    if isinstance(directions, PerRide):
        return jax.tree.map(PerRide, jax.vmap(functools.partial(_plane, unit=unit))(jnp.asarray(directions.values)))
    rows = jnp.atleast_2d(jnp.asarray(directions))
    require_shape("directions", rows, (None, None))
    if unit:
        rows /= jnp.maximum(jnp.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    return {"directions": rows, "inverse": jnp.linalg.pinv(rows)}


def projection(
    h: Vector, at: At, *, directions: Array, inverse: Array, value: Array, centre: Array, strength: float
) -> Vector:
    return h + strength * inverse @ (jnp.asarray(value) - directions @ (h - centre))
