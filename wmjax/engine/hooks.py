"""What edits and readouts share: a static function of one vector, with its settings as data."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from wmjax.engine.sites import BY_HEAD, LOGITS, SITES, layers_with
from wmjax.engine.traced import Traced, is_data, trace
from wmjax.errors import InputError
from wmjax.model import Model
from wmjax.pytree import Pytree, instances, is_traced, static, take
from wmjax.rides import State

PER_RIDE_ADVICE = "if it has an entry for each ride, wrap it in wm.per_ride"
_TRANSFER = "to use it there on purpose, call its transferred(taxi, layers=, site=)"
_NUMBERS = float, int, bool, "float", "int", "bool"
Integers = int | Iterable[int] | Int[ArrayLike, "*n"]


class At(Pytree):
    """Where an edit's or a readout's function is being called: one layer, at one token of one ride.

    Attributes:
        layer: The layer's number.
        state: The true `State` at that token.
    """

    layer: Int[Array, ""]
    state: State


@dataclasses.dataclass(frozen=True)
class Place:
    site: str
    layers: tuple[int, ...]


class PerRide(Pytree):
    """Marks a setting that has one entry for each ride. The function sees its own ride's entry."""

    values: Any


def per_ride(values: Any) -> PerRide:
    """Mark a setting, a depth or a mask as having one entry a ride. The function then sees its own ride's entry.

    Args:
        values: (rides, …)

    >>> push = wm.add(vector=np.ones(96), strength=wm.per_ride(np.arange(8.0))).at(7)
    """
    return PerRide(values if isinstance(values, jax.Array) else np.asarray(values))


def _is_per_ride(node: Any) -> bool:
    return isinstance(node, PerRide)


def map_per_ride(function: Callable[[Any], Any], tree: Any) -> Any:
    return jax.tree.map(lambda x: function(x) if _is_per_ride(x) else x, tree, is_leaf=_is_per_ride)


def per_ride_values(tree: Any) -> list[Any]:
    return [marked.values for marked in instances(PerRide, tree)]


def require_one_per_ride(tree: Any, n_rides: int) -> None:
    for values in per_ride_values(tree):
        if np.shape(values)[:1] != (n_rides,):
            raise InputError(f"a per_ride value has shape {np.shape(values)} for {n_rides} rides")


def _first_row(values: Any) -> Any:
    return take(values, 0)


def over_tokens(function: Callable[..., Any], settings: Any, *inputs: Any) -> Any:
    """Call `function(settings, *inputs)` on each token of inputs shaped (rides, tokens, ...)."""

    def one_ride(row: Array, *tokens: Any) -> Any:
        mine = map_per_ride(lambda marked: take(marked.values, row), jax.tree.map(jnp.asarray, settings))
        return jax.vmap(functools.partial(function, mine))(*tokens)

    return jax.vmap(one_ride)(jnp.arange(len(jax.tree.leaves(inputs)[0])), *inputs)


def integers(name: str, values: Integers) -> Int[Array | np.ndarray, "n"]:
    """A vector that stays concrete, and so can be checked, unless it holds traced values."""
    values = list(values) if isinstance(values, Iterable) and not hasattr(values, "shape") else values
    array = jnp.asarray(values) if is_traced(values) else np.asarray(values)
    if not array.size or not jnp.issubdtype(array.dtype, jnp.integer):
        raise InputError(f"{name} must be one or more whole numbers, not {values!r}")
    return array.astype(np.int32).reshape(-1)


class Hook(Pytree):
    function: Callable[..., Any] = static()
    settings: dict[str, Any]
    layers: Int[Array | np.ndarray, "n"] | None = None
    site: str = static(default="resid_post")
    known: tuple[int, ...] | None = static(default=None, repr=False)  # `layers`, once they are compiled in
    traced: Traced | None = dataclasses.field(default=None, repr=False)  # `function`, once it is `bound`
    fitted_at: Place | None = static(default=None, repr=False)  # of the object that made it
    chosen_heads: Any = None
    shape: tuple[int, ...] = static(default=(), repr=False)  # of one token's activation, once it is `bound`

    def at(self, layer: Integers, site: str | None = None) -> Self:
        """Place it at one layer or several. Layer L is the residual after L blocks, or a `site` inside block L.

        The site is `resid_post` until another is given.
        """
        site = site or ("resid_post" if self.site == LOGITS else self.site)
        if site not in SITES:
            raise InputError(f"unknown site {site!r}; the sites are {', '.join(SITES)}")
        return self.replace(layers=integers("layer", layer), site=site, known=None)

    def heads(self, which: Integers) -> Self:
        """Only these heads, counted from 0. They are data, so they can be an axis of a sweep."""
        return self.replace(chosen_heads=integers("heads", which))

    def placed_layers(self) -> Int[Array | np.ndarray, "n"]:
        if self.known is not None:
            return np.array(self.known, np.int32)
        if self.layers is None:
            raise InputError(f"{self.function.__name__} has no layer; place it with .at(layer)")
        return self.layers

    def pinned(self) -> Self:
        """An accelerator compiles in layers that are known, so that the hook costs nothing at the others.

        A CPU gets the same from a branch, and so needs no compilation for another layer.
        """
        if jax.default_backend() == "cpu" or self.layers is None or isinstance(self.layers, jax.core.Tracer):
            return self
        return self.replace(layers=None, known=tuple(self.layers.tolist()))

    def bound(self, shape: tuple[int, ...]) -> Self:
        """With its function as it is at this moment, for activations of this shape."""
        mine = map_per_ride(lambda marked: jax.eval_shape(_first_row, marked.values), self.settings)
        _require_single_numbers(self.function, mine)
        h, at = jax.ShapeDtypeStruct(shape, jnp.float32), At(State.shaped().node, State.shaped())
        traced = trace(self._of_one_token, h, at, mine)
        # As a new object, a function with a derivative of its own never shares one that JAX has traced before.
        function = functools.partial(self.function) if traced.code.facts.own_derivative else self.function
        # The rest of the settings is in the trace now, and would only keep `jit` from seeing that two hooks are alike.
        data = [x for x in jax.tree.leaves(self.settings, is_leaf=_is_per_ride) if is_data(x) or _is_per_ride(x)]
        return self.replace(function=function, traced=traced, settings={"data": data}, shape=shape)

    def _of_one_token(self, h: Array, at: At, settings: dict[str, Any]) -> Any:
        """A fitted object takes the heads of a site as one vector."""
        return self.function(h if self.fitted_at is None else h.reshape(-1), at, **settings)

    def call(self, h: Array, at: At) -> Any:
        assert self.traced is not None, "bound() comes first"
        return self.traced(h.astype(jnp.float32), at, self.settings)

    def out_of_range(self, model: Model) -> Array | np.ndarray:
        """For each of its layers."""
        return self._no_such_layer(model) | self._unfitted() | self._no_such_head(model).any()

    def _no_such_layer(self, model: Model) -> Array | np.ndarray:
        return (self.placed_layers() < layers_with(self.site, model).start) | (self.placed_layers() > model.n_layers)

    def _no_such_head(self, model: Model) -> Array | np.ndarray:
        heads = self.chosen_heads.values if isinstance(self.chosen_heads, PerRide) else self.chosen_heads
        return np.zeros(0, bool) if heads is None or heads.dtype == bool else (heads < 0) | (heads >= model.n_heads)

    def _unfitted(self) -> Array | np.ndarray | bool:
        return self.fitted_at is not None and (self.placed_layers()[:, None] != np.array(self.fitted_at.layers)).all(1)

    def require_within(self, model: Model) -> None:
        if (fitted := self.fitted_at) and self.site != fitted.site:
            raise InputError(f"{self._maker} was fitted at {fitted.site}, not {self.site}; {_TRANSFER}")
        if self.chosen_heads is not None and self.site not in BY_HEAD:
            raise InputError(f"{self.site} has no heads; the sites that do are {', '.join(BY_HEAD)}")
        if not is_traced(self.chosen_heads) and self._no_such_head(model).any():
            raise InputError(f"a head is out of range: this model has heads 0 to {model.n_heads - 1}")
        if self.site == LOGITS or is_traced(layers := self.placed_layers()):
            return
        for layer in layers[self._no_such_layer(model)][:1]:
            raise InputError(
                f"layer {layer} is out of range: this model has {self.site} at "
                f"layers {layers_with(self.site, model).start} to {model.n_layers}"
            )
        if fitted and np.any(self._unfitted()):
            where = f"layers {list(fitted.layers)}, not {layers.tolist()}"
            raise InputError(f"{self._maker} was fitted at {where}; {_TRANSFER}")

    @property
    def _maker(self) -> str:
        return f"the {type(self.settings.get('fitted', self)).__name__}"


def _require_single_numbers(function: Callable[..., Any], settings: dict[str, Any]) -> None:
    """For the settings that `function` annotates as numbers. One a ride would pass for one a coordinate."""
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.annotation in _NUMBERS and math.prod(shape := np.shape(settings.get(name, 0))) > 1:
            raise InputError(f"{name} must be one number, not an array of shape {shape}; {PER_RIDE_ADVICE}")


def any_at(site: str, *hooks: Iterable[Hook]) -> bool:
    return any(each.site == site for some in hooks for each in some)


def listed[SomeHook: Hook](hooks: Iterable[SomeHook], kind: type[SomeHook]) -> tuple[SomeHook, ...]:
    """What a user gave as edits or readouts."""
    given = tuple(hooks) if isinstance(hooks, Iterable) else (hooks,)
    for wrong in (each for each in given if not isinstance(each, kind)):
        found = "a function; call it, and place it with .at()" if callable(wrong) else f"a {type(wrong).__name__}"
        raise InputError(f"{kind.__name__.lower()}s must be a list of wm.{kind.__name__}, but one is {found}")
    return tuple(each.pinned() for each in given)
