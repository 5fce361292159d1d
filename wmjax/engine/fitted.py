"""What every fitted object knows: the model, the map, the site and the layers whose activations made it."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, get_args

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from wmjax.engine.hooks import Integers, Place, SomeHook, integers
from wmjax.errors import InputError, require_among
from wmjax.model import Site, Taxi
from wmjax.model.identity import Identity
from wmjax.pytree import Pytree, instances, is_traced, static

Layer = int | Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class Source:
    identity: Identity = dataclasses.field(repr=False)
    width: int
    place: Place

    @classmethod
    def of(cls, taxi: Taxi, layers: Integers | None = None, site: str = "resid_post") -> "Source":
        """By default every layer that has this site."""
        require_among("the site", site, get_args(Site))
        there = range(site != "resid_post", taxi.n_layers + 1)
        chosen = tuple(there if layers is None else integers("layers", layers).tolist())
        if not set(chosen) <= set(there) or len(set(chosen)) < len(chosen):
            raise InputError(f"layers must be distinct and from {there.start} to {taxi.n_layers}, not {list(chosen)}")
        return cls(taxi.identity(), taxi.model.width, Place(site, chosen))


class Fitted(Pytree):
    """Its own edits and readouts act only where it was fitted, and none that holds it runs on another model."""

    source: Source = static(kw_only=True)

    @property
    def layers(self) -> Int[np.ndarray, "layers"]:
        """One for each row of its arrays."""
        return np.array(self.source.place.layers)

    def row(self, layer: Layer) -> Layer:
        """Where its arrays hold this layer."""
        layers = self.source.place.layers
        if layers == tuple(range(len(layers))):
            return layer
        if is_traced(layer):
            return jnp.argmax(jnp.array(layers) == layer)
        if layer not in layers:
            raise InputError(f"the {type(self).__name__} was fitted at layers {list(layers)}, not {layer}")
        return layers.index(layer)

    def transferred(self, taxi: Taxi, *, layers: Integers | None = None, site: str | None = None) -> Self:
        """The same arrays, to be used on purpose on another model or map, or at other layers or another site."""
        source = Source.of(taxi, self.layers if layers is None else layers, site or self.source.place.site)
        if source.width != self.source.width:
            raise InputError(
                f"it was fitted at a width of {self.source.width}, and {taxi.card.name} has {source.width}"
            )
        if len(source.place.layers) != len(self.layers):
            raise InputError(f"it holds {len(self.layers)} layers, so layers= needs as many, one for each")
        return self.replace(source=source)

    def require_for(self, taxi: Taxi, name: str | None = None) -> None:
        self._require(taxi.identity(), taxi, name)

    def _require(self, identity: Identity, taxi: Taxi, name: str | None = None) -> None:
        if self.source.identity != identity:
            other = "model than" if self.source.identity.map == identity.map else "map than that of"
            raise InputError(
                f"{name or f'the {type(self).__name__}'} was fitted on another {other} {taxi.card.name}; "
                "to use it there on purpose, call its transferred(taxi)"
            )

    def _hook(self, kind: type[SomeHook], function: Callable[..., Any], **settings: Any) -> SomeHook:
        """`function` gets this object as its setting `fitted`."""
        place = self.source.place
        return kind(function, {"fitted": self} | settings, site=place.site, fitted_at=place)


def require_fitted_for(taxi: Taxi, tree: Any) -> None:
    if (found := instances(Fitted, tree)) and taxi.is_known:
        identity = taxi.identity()
        for each in found:
            each._require(identity, taxi)
