"""The edits that come ready. They use the interface that users' own do."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from wmjax.engine.edits import Edit, Vector, edit
from wmjax.engine.hooks import At, PerRide, per_ride
from wmjax.engine.sites import PATTERN, layers_with, shape_at
from wmjax.errors import InputError
from wmjax.model import Model
from wmjax.pytree import is_traced, require_shape, static
from wmjax.reductions import full_precision
from wmjax.rides import Rides

Directions = Float[ArrayLike, "*rank width"] | PerRide


@edit
def add(h: Vector, at: At, *, vector: Vector, strength: float = 1.0) -> Vector:
    """An edit that adds `strength` times `vector`, which has the activation's shape.

    >>> push = wm.add(vector=np.ones(96), strength=2.0).at(5)
    """
    return h + strength * _fitting(vector, h)


def _fitting(vector: ArrayLike, h: Array) -> Array:
    shape = (vector := jnp.asarray(vector)).shape
    if any(mine not in (1, its) for mine, its in zip(shape[::-1], h.shape[::-1], strict=False)):
        raise InputError(f"the vector has shape {shape}, which does not fit an activation of shape {h.shape}")
    return vector


def patch(
    *,
    vector: Vector | PerRide | None = None,
    cache: Float[ArrayLike, "rides tokens layers ..."] | None = None,
    of: Rides | None = None,
    strength: float | Array | PerRide = 1.0,
) -> Edit:
    """An edit that replaces the activation. Give either `vector` or `cache`.

    Args:
        vector: (width,) What every chosen token gets.
        cache: (rides, tokens, layers, …) Activations as `replay` gives them, with a row for each ride to be edited.
            It holds every layer, or those of this edit in their order. Tokens past the end of a row stay as they are.
        of: The rides that the cache was read from. Without them, a row ends where it is zero from there on.
        strength: How much of the way to go.

    >>> (cache,) = wm.replay(taxi, rides[::-1], [wm.activations().at([3, 7])])
    >>> swap = wm.patch(cache=cache, of=rides[::-1]).at([3, 7])
    """
    if (vector is None) == (cache is None):
        raise InputError("patch takes either vector= or cache=")
    if cache is None:
        return Edit(patched, {"vector": vector, "strength": strength})
    if (held := per_ride(cache).values).ndim < 4:
        raise InputError(f"a cache has the shape (rides, tokens, layers, …), not {held.shape}")
    after_the_end = held.any(axis=tuple(range(2, held.ndim)))[:, ::-1].cumsum(axis=1) == 0
    n_tokens = held.shape[1] - after_the_end.sum(axis=1) if of is None else of.n_read
    settings = {"cache": PerRide(held), "n_tokens": PerRide(n_tokens), "strength": strength}
    return _Patch(from_cache, settings, ends_known=of is not None)


def patched(h: Vector, at: At, *, vector: Vector, strength: float) -> Vector:
    return (1 - strength) * h + strength * _fitting(vector, h)


def from_cache(h: Vector, at: At, *, cache: Array, n_tokens: Array, layers: Array, strength: float) -> Vector:
    vector = cache[at.state.position, jnp.argmax(layers == at.layer)]
    return jnp.where(at.state.position < n_tokens, patched(h, at, vector=vector, strength=strength), h)


class _Patch(Edit):
    ends_known: bool = static(default=False, repr=False)

    def require_for_rides(self, rides: Rides) -> None:
        held, n_tokens = self.settings["cache"].values.shape[1], self.settings["n_tokens"].values
        if not self.ends_known and not is_traced((rides, n_tokens)):
            for row in np.flatnonzero(n_tokens < np.minimum(rides.n_read, held))[:1]:
                raise InputError(
                    f"ride {row + 1}: its cache is zero from token {n_tokens[row]} on, which may be the end of a "
                    "shorter ride or an activation of zero; give patch the cache's rides, as of="
                )

    def require_within(self, model: Model) -> None:
        super().require_within(model)
        own, every = self.placed_layers(), layers_with(self.site, model)
        if not is_traced(own) and len(own) == len(every) and list(own) != list(every):
            raise InputError("with every layer in the cache, their order is not known; read and patch them in order")

    def bound_for(self, model: Model, n_positions: int) -> Self:
        cache, shape = self.settings["cache"].values, shape_at(self.site, model, n_positions)
        n_held, every, own = cache.shape[2], np.array(layers_with(self.site, model)), self.placed_layers()
        if self.site == PATTERN:  # its last axis is as long as the rides that it was read from
            cache = jnp.pad(cache, [*[(0, 0)] * (cache.ndim - 1), (0, n_positions)])[..., :n_positions]
        if cache.shape[3:] != shape:
            raise InputError(f"the cache holds activations of shape {cache.shape[3:]}, and {self.site} has {shape}")
        if n_held not in (len(own), len(every)):
            raise InputError(
                f"the cache holds {n_held} layers, and patch is placed at {len(own)}; "
                f"give it all {len(every)}, or just those of its .at()"
            )
        settings = self.settings | {"cache": PerRide(cache), "layers": every if n_held == len(every) else own}
        return Edit.bound_for(self.replace(settings=settings), model, n_positions)


def clamp(
    *,
    directions: Directions,
    value: Float[ArrayLike, "*rank"] | PerRide,
    centre: Vector | float | PerRide = 0.0,
    strength: float | Array | PerRide = 1.0,
) -> Edit:
    """An edit that sets the projection of h − centre on each direction to `value`, by the smallest change.

    Args:
        directions: (rank, width) or (width,) They are scaled to unit length.
        value: (rank,) or one number.
        centre: (width,)
        strength: How much of the way to go.

    >>> pin = wm.clamp(directions=np.eye(2, 96), value=np.array([1.0, 0.0])).at(5)
    """
    return Edit(projection, {**_plane(directions, unit=True), "value": value, "centre": centre, "strength": strength})


def project_out(
    *, directions: Directions, centre: Vector | float | PerRide = 0.0, strength: float | Array | PerRide = 1.0
) -> Edit:
    """An edit that removes the part of h − centre that lies in a subspace.

    Args:
        directions: (rank, width) They span the subspace, and need not be orthonormal.
        centre: (width,)
        strength: How much of that part to remove.

    >>> erase = wm.project_out(directions=np.eye(2, 96)).at(5)
    """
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
    if directions.shape[1] != h.shape[-1]:
        raise InputError(
            f"the directions have {directions.shape[1]} entries, and an activation has the shape {h.shape}"
        )
    return h + strength * (jnp.asarray(value) - (h - centre) @ directions.T) @ inverse.T
