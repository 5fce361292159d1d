"""What every fitted object knows: the model, the map, the site and the layers whose activations made it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from wmjax.engine.hooks import Hook, Integers, Place, integers
from wmjax.engine.sites import PATTERN, SITES, layers_with, shape_at
from wmjax.errors import InputError, require_among
from wmjax.model import Taxi
from wmjax.model.identity import Identity
from wmjax.pytree import Pytree, instances, is_traced, static

Layer = int | Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class Source:
    identity: Identity = dataclasses.field(repr=False)
    width: int  # of the site, with its heads side by side
    place: Place
    padded: bool = False  # its arrays start with a row of zeros, so that row L is block L

    @classmethod
    def of(cls, taxi: Taxi, layers: Integers | None = None, site: str = "resid_post") -> "Source":
        """By default every layer that has this site."""
        require_among("the site of a fit", site, [each for each in SITES if each != PATTERN])
        there = layers_with(site, taxi.model)
        chosen = tuple(there if layers is None else integers("layers", layers).tolist())
        if not set(chosen) <= set(there) or len(set(chosen)) < len(chosen):
            raise InputError(f"layers must be distinct and from {there.start} to {taxi.n_layers}, not {list(chosen)}")
        return cls(taxi.identity(), math.prod(shape_at(site, taxi.model)), Place(site, chosen))

    @classmethod
    def of_every_layer(cls, taxi: Taxi, site: str) -> "Source":
        """For arrays that are indexed by layer from 0, whatever the site."""
        return dataclasses.replace(cls.of(taxi, None, site), padded=site != "resid_post")

    def by_layer(self, tree: Any, axis: int = 0) -> Any:
        """Arrays with an entry for each of the layers along `axis`, as the rows that its object holds."""
        if not self.padded:
            return tree
        return jax.tree.map(lambda x: np.insert(x, 0, 0, axis=axis), tree)


class Fitted(Pytree):
    """Its own edits and readouts act only where it was fitted, and none that holds it runs on another model."""

    source: Source = static(kw_only=True)

    @property
    def layers(self) -> Int[np.ndarray, "layers"]:
        return np.array(self.source.place.layers)

    def row(self, layer: Layer) -> Layer:
        """Where its arrays hold this layer."""
        layers, first = self.source.place.layers, int(self.source.padded)
        if layers == tuple(range(first, first + len(layers))):
            return layer
        if is_traced(layer):
            return first + jnp.argmax(jnp.array(layers) == layer)
        if layer not in layers:
            raise InputError(f"the {type(self).__name__} was fitted at layers {list(layers)}, not {layer}")
        return first + layers.index(layer)

    def transferred(self, taxi: Taxi, *, layers: Integers | None = None, site: str | None = None) -> Self:
        """The same arrays, to be used on purpose on another model or map, or at other layers or another site."""
        source = Source.of(taxi, self.layers if layers is None else layers, site or self.source.place.site)
        if source.width != self.source.width:
            raise InputError(
                f"it was fitted at a width of {self.source.width}, and {taxi.card.name} has {source.width}"
            )
        if len(source.place.layers) != len(self.layers):
            raise InputError(f"it holds {len(self.layers)} layers, so layers= needs as many, one for each")
        return self.replace(source=dataclasses.replace(source, padded=self.source.padded))

    def require_for(self, taxi: Taxi, name: str | None = None) -> None:
        """Raise `InputError` unless it was fitted on this taxi's model and map."""
        self._require(taxi.identity(), taxi, name)

    def _require(self, identity: Identity, taxi: Taxi, name: str | None = None) -> None:
        if other := self.source.identity.differs_from(identity):
            raise InputError(
                f"{name or f'the {type(self).__name__}'} was fitted on {other} {taxi.card.name}; "
                "to use it there on purpose, call its transferred(taxi)"
            )

    def _hook[SomeHook: Hook](self, kind: type[SomeHook], function: Callable[..., Any], **settings: Any) -> SomeHook:
        """`function` gets this object as its setting `fitted`."""
        place = self.source.place
        return kind(function, {"fitted": self} | settings, site=place.site, fitted_at=place)


def require_fitted_for(taxi: Taxi, tree: Any) -> None:
    if (found := instances(Fitted, tree)) and taxi.is_known:
        identity = taxi.identity()
        for each in found:
            each._require(identity, taxi)
