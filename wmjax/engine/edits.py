"""Edits as values: a function, and settings that are data for `vmap`."""

import dataclasses
import functools
from collections.abc import Callable, Set
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from wmjax.draws import Seed, key_for
from wmjax.engine.fitted import require_fitted_for
from wmjax.engine.hooks import (
    PER_RIDE_ADVICE,
    At,
    Hook,
    Integers,
    PerRide,
    integers,
    over_tokens,
    per_ride_values,
)
from wmjax.engine.sites import shape_at
from wmjax.engine.traced import Traced, as_data, as_of_now, digest
from wmjax.engine.unbatched import if_anywhere
from wmjax.errors import InputError
from wmjax.model import Model, Residual, Taxi
from wmjax.pytree import instances, is_traced, require_shape, static
from wmjax.rides import Rides, State

Vector = Float[Array, "width"]
_DEEPEST = 2**31 - 1


class Edit(Hook):
    """A change to the activations, with its settings and its place. Each method gives a new edit.

    It applies once, when its token is read. Later tokens see the change through attention.
    """

    depths: Any = None
    mask: Any = None
    one_set: bool = static(default=True, repr=False)  # False if the depths came as a list, which could be one a ride
    condition: Callable[[State], Any] | None = None

    def when(self, depth: Integers | slice | PerRide | Callable[[State], Any]) -> Self:
        """Only at these depths: 0 is the goal token, k the k-th move. By default, at every token.

        A slice may be open, as `slice(5, None)` is. A function of the state says True where the edit is to act.
        """
        if isinstance(depth, slice):
            span = np.array([depth.start or 0, _DEEPEST if depth.stop is None else depth.stop, depth.step or 1])
            if span.min() < 0 or span.dtype.kind != "i":
                raise InputError(f"a slice of depths takes whole numbers from 0, not {depth}")
            depth = Partial(_in_span, span)
        if callable(depth):
            return self.replace(condition=as_data(depth), depths=None, one_set=True)
        values = integers("depth", depth.values if isinstance(depth, PerRide) else depth)
        if isinstance(values, np.ndarray) and values.min() < 0:
            raise InputError(f"depth {values.min()} is negative; depths count moves from 0")
        depths = depth if isinstance(depth, PerRide) else values
        return self.replace(condition=None, depths=depths, one_set=isinstance(depth, range | Set | PerRide))

    def where(self, mask: Bool[ArrayLike, "tokens"] | PerRide) -> Self:
        """Only at the token positions marked True; `per_ride` takes one flag, or one mask, for each ride."""
        if not isinstance(mask, PerRide | jax.Array):
            mask = np.asarray(mask)
        if (dtype := jax.tree.leaves(mask)[0].dtype) != np.dtype(bool):
            raise InputError(f"a mask must hold booleans, not {dtype}")
        if not isinstance(mask, PerRide) and mask.ndim > 1:
            raise InputError(f"a mask of shape {mask.shape} is not one flag a token; {PER_RIDE_ADVICE}")
        return self.replace(mask=mask)

    def heads(self, which: Integers | Bool[ArrayLike, "layers heads"] | PerRide) -> Self:
        """Only in these heads, counted from 0; or in those marked True in a table with a row for each block."""
        if isinstance(which, PerRide):
            integers("heads", which.values)
            return self.replace(chosen_heads=which)
        table = jnp.asarray(which) if is_traced(which) else np.asarray(which)
        return self.replace(chosen_heads=table) if table.dtype == bool else super().heads(which)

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

    def require_for_rides(self, rides: Rides) -> None:
        """For an edit that can check its settings against the given rides."""

    def require_to_act(self, reached: Bool[np.ndarray, "positions"]) -> None:
        """Refuse depths and masks that miss every position reached. Single flags may switch an edit off."""
        depths, mask = (x.values if isinstance(x, PerRide) else x for x in (self.depths, self.mask))
        chosen, position = reached.copy(), np.arange(len(reached))
        if depths is not None and not is_traced(depths):
            chosen &= np.isin(position - 1, depths)
        if np.ndim(mask) > isinstance(self.mask, PerRide) and not is_traced(mask):
            chosen &= np.isin(position, np.nonzero(mask)[-1])
        if getattr(self.condition, "func", None) is _in_span and not is_traced(self.condition):
            chosen &= _covers(jax.tree.leaves(self.condition)[0], position - 1)
        if reached.any() and not chosen.any():
            first, last = position[reached][[0, -1]] - 1
            raise InputError(
                f"the edit {self.function.__name__} would never act: its when() and where() choose none of the "
                f"tokens that it meets, from depth {first} to {last}"
            )

    def require_within(self, model: Model) -> None:
        super().require_within(model)
        if getattr(self.chosen_heads, "dtype", None) == np.dtype(bool):
            require_shape("a table of heads", self.chosen_heads, (model.n_layers, model.n_heads))

    def bound_for(self, model: Model, n_positions: int) -> Self:
        bound = self.bound(shape := shape_at(self.site, model, n_positions))
        if (found := getattr(bound.traced and bound.traced.result, "shape", None)) != shape:
            raise InputError(f"the edit {self.function.__name__} returned shape {found}, not {shape}")
        condition = self.condition and as_of_now(Partial(_yes_or_no, self.condition), State.shaped())
        return bound.replace(one_set=True, condition=condition)

    def _of_one_token(self, h: Array, at: At, settings: dict[str, Any]) -> Any:
        edited = super()._of_one_token(h, at, settings)
        return edited if self.fitted_at is None else edited.reshape(h.shape)

    def standing_in(self, taxi: Taxi) -> Self:
        """Checked for `taxi.with_edits`, under which it meets rides of every kind."""
        if per_ride_values(self):
            raise InputError("an edit of a taxi acts on all rides, so it can have no per_ride value")
        require_fitted_for(taxi, self)
        self.require_within(taxi.model)
        self.require_to_act(np.ones(taxi.model.context, bool))
        return self.pinned()

    def record(self, model: Model) -> dict[str, str]:
        """In words, and as a hash of all that decides what it does."""
        bound = self.replace(layers=self.placed_layers(), known=None).bound_for(model, model.context)
        code = [each.code.facts.sha256 for each in instances(Traced, bound)]
        return {"edit": self._in_words(), "sha256": digest((bound, np.array([*code, self.site], "S")))}

    def _in_words(self) -> str:
        def each(values: Any) -> str:
            return ", ".join(map(str, values))

        words = ["scrambled"] * isinstance(self.function, _Scrambled)
        words += [self.function.__name__.lstrip("_"), "at", self.site, each(self.placed_layers())]
        if (heads := self.chosen_heads) is not None:
            marked = heads.dtype == bool
            words += ["in heads", each([f"{row + 1}.{head}" for row, head in np.argwhere(heads)] if marked else heads)]
        if self.depths is not None:
            words += ["at depths", each(self.depths)]
        return " ".join(words + ["at some tokens"] * (self.mask is not None or self.condition is not None))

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
        draws = jax.random.normal(key_for(scrambling, "scramble"), h.shape[-1:])
        change = self.function(h, at, **settings) - h
        return h + change[..., jnp.argsort(jnp.abs(draws))] * jnp.where(draws < 0, -1, 1)


def _covers(span: Int[Array, "3"], depth: Any) -> Any:
    start, stop, step = span
    return (depth >= start) & (depth < stop) & ((depth - start) % step == 0)


def _in_span(span: Int[Array, "3"], state: State) -> Bool[Array, ""]:
    return _covers(span, state.depth)


def _yes_or_no(condition: Callable[[State], Any], state: State) -> Bool[Array, ""]:
    answer = jnp.asarray(condition(state))
    if answer.dtype != bool or answer.shape:
        raise InputError(f"when() needs True or False for a state, not {answer.dtype}{list(answer.shape)}")
    return answer


@jax.jit  # traced once, not once a layer
def _edit_tokens(edit: Edit, layer: int | Array, h: Residual, state: State) -> Residual:
    def one_token(edit: Edit, h: Vector, state: State) -> Vector:
        chosen = state.read & (True if edit.depths is None else jnp.any(edit.depths == state.depth))
        if edit.mask is not None:
            chosen &= edit.mask.at[state.position].get(mode="fill", fill_value=False) if edit.mask.ndim else edit.mask
        if edit.condition is not None:
            chosen &= edit.condition(state)
        if (heads := edit.chosen_heads) is not None:
            marked = heads[layer - 1] if heads.dtype == bool else (jnp.arange(len(h))[:, None] == heads).any(axis=1)
            chosen &= marked[:, None]
        return jnp.where(chosen, edit.call(h, At(jnp.asarray(layer, jnp.int32), state)), h).astype(h.dtype)

    return over_tokens(one_token, edit, h, state)


def edit(function: Callable[..., Vector]) -> Callable[..., Edit]:
    """Turn `function(h, at, **settings)` into a maker of edits.

    The function is written with `jax.numpy` for one token of one ride. It gets the activation `h` and an `At`, and
    returns the new activation, in the same shape. Settings are data: other values need no new compilation.

    >>> @wm.edit
    ... def shrink(h, at, *, share):
    ...     return (1 - share) * h
    >>> shrink(share=0.5).at(7).when(range(1, 4)).site
    'resid_post'
    """

    @functools.wraps(function)
    def make(**settings: Any) -> Edit:
        return Edit(function, settings)

    return make
