"""The parts of a site, and edits that replace one of them."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wmjax.engine import At, Edit, activations, edit
from wmjax.engine.fitted import Fitted, Source
from wmjax.engine.hooks import PerRide
from wmjax.engine.sites import BY_HEAD, PATTERN, SITES, layers_with, shape_at
from wmjax.errors import InputError, require_among
from wmjax.model import Taxi
from wmjax.rides import Rides, State
from wmjax.run import replay

By = Literal["head", "neuron", "position", "layer"]
_KINDS_OF_TOKEN = 3  # the origin, the goal and the moves


def require_rides(taxi: Taxi, rides: Rides) -> None:
    if not isinstance(rides, Rides):
        raise InputError(f"rides must be wm.Rides, not a {type(rides).__name__}; counterfactuals() gives two sets")
    if not len(rides):
        raise InputError("there are no rides")
    taxi.require_readable(rides)


@dataclasses.dataclass(frozen=True)
class Parts:
    """A site, cut into `n` parts at each of its layers."""

    site: str
    by: By
    layers: range
    n: int

    @classmethod
    def of(cls, taxi: Taxi, rides: Rides, site: str, by: By | None) -> "Parts":
        require_among("the site", site, SITES)
        require_rides(taxi, rides)
        by = by or ("head" if site in BY_HEAD else "layer" if site == "mlp_hidden" else "position")
        require_among("by", by, get_args(By))
        if (by == "head" and site not in BY_HEAD) or (by == "neuron" and site != "mlp_hidden"):
            raise InputError(f"{site} has no {by}s; cut it by 'position' or 'layer'")
        if not (layers := layers_with(site, taxi.model)):
            raise InputError(f"{taxi.card.name} has no blocks, so it has no {site}")
        sizes = {"position": int(np.max(rides.n_read)), "layer": 1}
        return cls(site, by, layers, sizes.get(by) or shape_at(site, taxi.model)[0])

    @property
    def axes(self) -> dict[str, Any]:
        return {"layer": np.array(self.layers)} | ({} if self.by == "layer" else {self.by: np.arange(self.n)})

    def partly(self, whole: Edit, shares: Float[Array, "layers parts"] | PerRide) -> Edit:
        """The edit, with its change of each part scaled by that part's share."""
        return whole.replace(function=_Partly(whole.function, self), settings=whole.settings | {"shares": shares})


@dataclasses.dataclass(frozen=True)  # equal ones share a compilation
class _Partly:
    function: Callable[..., Array]
    parts: Parts

    __name__ = property(lambda self: self.function.__name__)

    def __call__(self, h: Array, at: At, *, shares: Float[Array, "layers parts"], **settings: Any) -> Array:
        share = shares[at.layer - self.parts.layers.start]
        if self.parts.by == "position":
            share = share[at.state.position, None]
        by_part = (self.function(h, at, **settings) - h).reshape(len(share), -1)
        return h + (share[:, None] * by_part).reshape(h.shape)


def ablate(taxi: Taxi, site: str = "z", mean_over: Rides | None = None) -> Edit:
    """Zero a site, or set it to its mean over some rides, at every layer. `.at`, `.heads` and `.when` narrow it.

    The origin token, the goal token and the moves each get their own mean.
    """
    require_among("the site", site, SITES)
    layers = layers_with(site, taxi.model)
    if mean_over is None:
        return zeroed().at(layers, site)
    if site == PATTERN:
        raise InputError("patterns of different lengths have no mean; ablate 'z', or resample")
    (totals,) = replay(taxi, mean_over, [activations().at(layers, site).total_by(_kind_of_token, _KINDS_OF_TOKEN)])
    if not totals.count.all():
        raise InputError("the rides to take the mean over have no moves")
    return _Means.of(taxi, site, totals.mean).edit()


@edit
def zeroed(h: Array, at: At) -> Array:
    return jnp.zeros_like(h)


def _kind_of_token(state: State) -> Int[Array, "*shape"]:
    return state.position.clip(max=_KINDS_OF_TOKEN - 1)


class _Means(Fitted):
    means: Float[np.ndarray, "kinds layers width"]

    @classmethod
    def of(cls, taxi: Taxi, site: str, means: Float[np.ndarray, "kinds layers ..."]) -> "_Means":
        return cls(means.reshape(*means.shape[:2], -1).astype(np.float32), source=Source.of(taxi, None, site))

    def edit(self) -> Edit:
        return self._hook(Edit, mean).at(self.layers)


def mean(h: Array, at: At, *, fitted: _Means) -> Array:
    return jnp.asarray(fitted.means[_kind_of_token(at.state), fitted.row(at.layer)])
