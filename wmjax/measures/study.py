"""A model under test, with the rides and features that its measurements share."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from wmjax.draws import generator_for
from wmjax.errors import Undefined
from wmjax.features import Compass, Survey, survey
from wmjax.model import Taxi, Transformer
from wmjax.rides import Rides
from wmjax.rides.walks import FEWEST_HELD_OUT_PAIRS, is_held_out
from wmjax.settings import MAX_SEED, Dataset, Protocol

_STATES_PER_INTERSECTION = {"fit": 300, "choose": 60, "report": 150}
_SHARE_FOR_CHOOSING = 0.25


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """A taxi and how to measure it. It keeps what it has drawn and fitted, so that measurements share that work.

    Features are fitted on one set of rides, layers are chosen on a second, and figures are reported on a third.

    Attributes:
        taxi: The model and its world.
        protocol: The settings.
        pairs: For the stress test, in place of sampled ones.
        fixed_layers: By indicator, in place of the best.
    """

    taxi: Taxi
    protocol: Protocol = Protocol()
    pairs: Rides | None = None
    fixed_layers: Mapping[str, int] = dataclasses.field(default_factory=dict)
    _results: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @property
    def data(self) -> Dataset:
        """The kind of ride that features are fitted on and figures reported on."""
        return self.protocol.data or self.taxi.data or "random-walks"

    def _n_rides(self, purpose: str) -> int:
        states = _STATES_PER_INTERSECTION[purpose] * self.taxi.world.n_nodes
        return self.protocol.sample(states / (1 + self.taxi.longest_walk / 2))

    @functools.cached_property
    def _training_rides(self) -> Rides:
        return self.taxi.rides(self._n_rides("fit") + self._n_rides("choose"), data=self.data, seed=self.protocol.seed)

    @property
    def fit_rides(self) -> Rides:
        """The rides that features are fitted on."""
        return self._training_rides[: self._n_rides("fit")]

    @property
    def choice_rides(self) -> Rides:
        """The rides that layers and strengths are chosen on."""
        return self._training_rides[self._n_rides("fit") :]

    @functools.cached_property
    def report_rides(self) -> Rides:
        """The rides that figures are reported on, between held-out pairs."""
        return self.held_out(self._n_rides("report"))

    def held_out(self, n: int) -> Rides:
        """`n` rides between held-out pairs."""
        nodes = np.arange(min(self.taxi.world.n_nodes, 100))
        percent = self.taxi.held_out_percent
        if (found := int(is_held_out(nodes[:, None], nodes, percent).sum())) < FEWEST_HELD_OUT_PAIRS:
            raise Undefined(f"at {percent}%, a world this small has only {found} held-out pairs")
        return self.taxi.rides(n, data=self.data, split="held_out", seed=self.protocol.seed)

    @property
    def layers(self) -> range:
        """The candidates for a best layer."""
        if not self.taxi.n_layers:
            raise Undefined("it has no layers to read or edit")
        return range(1, self.taxi.n_layers + 1)

    @functools.cached_property
    def features(self) -> Survey:
        """The intersections' features and the compass, as a `Survey`."""
        assert self.layers
        return survey(self.taxi, self.fit_rides)

    @functools.cached_property
    def random_plane(self) -> Compass:
        """The compass's control."""
        return self.features.compass.random(self.protocol.seed)

    @functools.cached_property
    def untrained(self) -> "Study":
        """The same study of the model's untrained twin."""
        if not isinstance(self.taxi.model, Transformer):
            raise Undefined("wmjax did not build its architecture, so it has no untrained twin to compare with")
        return Study(self.taxi.untrained(self.protocol.seed), self.protocol, self.pairs)

    def rng(self, purpose: str) -> np.random.Generator:
        """A generator that depends on the protocol's seed and on `purpose` alone."""
        return generator_for(self.protocol.seed, purpose)

    def seed_for(self, purpose: str) -> int:
        return int(self.rng(purpose).integers(MAX_SEED))

    @functools.cached_property
    def for_choosing(self) -> Bool[np.ndarray, "nodes"]:
        """Where the items are intersections, these choose the layer and the rest are reported."""
        return self.rng("split").permutation(self.taxi.world.n_nodes) < _SHARE_FOR_CHOOSING * self.taxi.world.n_nodes

    def others(self, nodes: np.ndarray, purpose: str) -> np.ndarray:
        """For each intersection a random different one: the wrong-intersection control."""
        n_nodes = self.taxi.world.n_nodes
        return (nodes + self.rng(purpose).integers(1, n_nodes, len(nodes))) % n_nodes

    def best_layer(self, *scores: Float[np.ndarray, "layers"]) -> int:
        """Of `self.layers`, by the first score, then the next, then the deepest."""
        return self.layers[np.lexsort(np.nan_to_num(scores[::-1], nan=-np.inf))[-1]]


def once[Result](measure: Callable[..., Result]) -> Callable[..., Result]:
    """Keep the result on the study, so that indicators and experiments share it."""

    @functools.wraps(measure)
    def remembered(study: Study, *arguments: Hashable) -> Result:
        if (measure, arguments) not in study._results:
            study._results[measure, arguments] = measure(study, *arguments)
        return study._results[measure, arguments]

    return remembered


def n_pairs(rides: Rides) -> int:
    return len(np.unique(rides.pair))


def require_some(items: Any, what: str) -> None:
    """Raise `Undefined` unless there are some `items`."""
    if not np.any(items):
        raise Undefined(f"there are no {what}")
