"""A model together with the world it drives in."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
from jaxtyping import ArrayLike, Bool, Int

from wmjax.draws import Seed, number_of
from wmjax.errors import InputError, require_among
from wmjax.model.faulty import Fault, Faulty
from wmjax.model.identity import Identity
from wmjax.model.interface import Model
from wmjax.model.oracle import IdealDriver
from wmjax.model.planted import RANK, Part, Planted
from wmjax.model.transformer import Transformer, initial_params
from wmjax.pytree import Pytree, is_traced, static
from wmjax.rides import Rides, Split, sample_rides
from wmjax.rides.pairs import stress_pairs
from wmjax.rides.walks import default_held_out_percent, default_longest_walk, in_proportion
from wmjax.settings import Dataset, Precision
from wmjax.world import World


@dataclasses.dataclass(frozen=True)
class Card:
    """Where a model came from."""

    name: str = "model"
    history: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False, repr=False)
    folder: Path | None = None


class Taxi(Pytree):
    """A model together with the world that it drives in. Nearly every function takes one.

    Attributes:
        model: A `Transformer`, or any other `Model`.
        world: Its map.
        longest_walk: The moves in its longest training ride. Every protocol's lengths are in proportion to it.
        card: Its `name`, and its training `history`.
        data: The kind of ride that it was trained on, or None for a rides file.
        edits: Those from `with_edits`.
        held_out_percent: The share of the pairs of origin and goal that its training left out.

    >>> taxi.n_layers, taxi.model.width, taxi.world.n_nodes
    (8, 96, 421)
    """

    model: Model
    world: World
    longest_walk: int = static()
    card: Card = static(default=Card())
    data: Dataset | None = static(default="random-walks")
    edits: tuple[Any, ...] = ()
    original: Callable[[], Identity] | None = static(default=None, repr=False)  # see `recognisable`
    held_out_percent: int = static(default=1)

    @classmethod
    def ideal(cls, world: World, longest_walk: int | None = None) -> "Taxi":
        """The ideal driver: the exact next-token probabilities of random walks. It has no layers."""
        longest = default_longest_walk(world) if longest_walk is None else longest_walk
        percent = default_held_out_percent(world)
        return cls(IdealDriver(world, longest), world, longest, Card("ideal"), held_out_percent=percent)

    def untrained(self, seed: Seed = 0) -> "Taxi":
        """The same architecture with random weights: the floor of every measurement."""
        if not isinstance(self.model, Transformer):
            raise InputError(f"{self.card.name} is not one of wmjax's transformers, so it has no untrained twin")
        card = Card(f"{self.card.name} (untrained)", {"seed": number_of(seed)})
        return self.replace(model=self.model.replace(params=initial_params(self.model.arch, seed)), card=card, edits=())

    def baselines(self, seed: Seed = 0) -> tuple["Taxi", "Taxi"]:
        """Its untrained twin and the ideal driver: the floor and the ceiling."""
        ideal = Taxi.ideal(self.world, self.longest_walk).replace(held_out_percent=self.held_out_percent)
        return self.untrained(seed), ideal

    @property
    def precision(self) -> Precision:
        return self.model.precision if isinstance(self.model, Transformer) else "float32"

    def with_precision(self, precision: Precision) -> "Taxi":
        """In bfloat16 the blocks' matrix products are rounded. The residual, the edits and the logits stay float32."""
        require_among("precision", precision, get_args(Precision))
        if precision == self.precision:
            return self
        if not isinstance(self.model, Transformer):
            raise InputError(f"{self.card.name} is not one of wmjax's transformers, so it has no {precision} form")
        return self.replace(model=self.model.replace(precision=precision))

    @property
    def is_known(self) -> bool:
        """Whether it has an `identity`. Weights that are being traced do not say whose they are."""
        return self.original is not None or not is_traced(self)

    def identity(self) -> Identity:
        if self.original is not None:
            return self.original()
        return Identity.of(self.model, self.world, [each["sha256"] for each in self.edit_records()])

    def recognisable(self) -> "Taxi":
        """To be traced: it keeps its identity there."""
        return self.replace(original=functools.cache(self.identity))

    def anonymous(self) -> "Taxi":
        """With only what a computation depends on, so that all models of one shape share a `jit`."""
        return Taxi(self.model, self.world, self.longest_walk, edits=self.edits)

    def prepared(self, goals: Int[ArrayLike, "rides"]) -> "Taxi":
        return self.replace(model=self.model.prepare(goals))

    def with_edits(self, edits: Iterable[Any], name: str | None = None) -> "Taxi":
        """A taxi whose every pass has these edits, before any others. It goes wherever a taxi does."""
        given = tuple(edits) if isinstance(edits, Iterable) else (edits,)
        for wrong in (each for each in given if not hasattr(each, "standing_in")):
            raise InputError(f"edits must be a list of wm.Edit, but one is a {type(wrong).__name__}")
        card = dataclasses.replace(self.card, name=name or f"{self.card.name} (edited)")
        return self.replace(edits=self.edits + tuple(each.standing_in(self) for each in given), card=card)

    def edit_records(self) -> list[dict[str, str]]:
        return [each.record(self.model) for each in self.edits]

    def unfenced(self) -> "Taxi":
        """The same model, in a world where an illegal move does not end the ride."""
        return self.replace(world=self.world.unfenced())

    @classmethod
    def planted(
        cls, world: World, *, without: Iterable[Part] = (), fault: Fault | None = None, rank: int = RANK, seed: Seed = 0
    ) -> "Taxi":
        """A built model with known features, less the parts named, or with a known fault.

        `rank` is the number of dimensions in its code for an intersection.
        """
        model, longest_walk = Planted.build(world, frozenset(without), rank, seed), default_longest_walk(world)
        name = " without ".join(["planted", *sorted(model.without)])
        if fault is not None:
            model, name = Faulty.of(model, fault, longest_walk), f"{name} with {fault}"
        card = Card(name, {"seed": number_of(seed)})
        return cls(model, world, longest_walk, card, held_out_percent=default_held_out_percent(world))

    @property
    def n_layers(self) -> int:
        return self.model.n_layers

    @property
    def has_word(self) -> Bool[np.ndarray, "nodes"]:
        """Which intersections can be an origin or a goal. Imported vocabularies lack a few."""
        absent = self.model.arch.absent_tokens if isinstance(self.model, Transformer) else ()
        return ~np.isin(self.world.first_node + np.arange(self.world.n_nodes), absent)

    def scaled(self, moves_in_paper: float) -> int:
        """A length or distance of the paper's, in proportion to this model's longest training ride."""
        return int(in_proportion(moves_in_paper, self.longest_walk))

    def rides(self, n: int, *, data: Dataset | None = None, split: Split = "train", seed: Seed = 0) -> Rides:
        """`n` rides of one dataset: by default its own, or random walks if it learnt from a file.

        Args:
            split: "train", or "held_out" for the pairs of origin and goal that training never uses.
        """
        data = data or self.data or "random-walks"
        own: dict[str, Any] = {"longest": self.longest_walk, "held_out_percent": self.held_out_percent}
        return sample_rides(self.world, n, data=data, split=split, seed=seed, ends=self.has_word, **own)

    def walks(self, n: int, *, split: Split = "train", seed: Seed = 0) -> Rides:
        """`n` random walks, up to the length of its training rides."""
        return self.rides(n, data="random-walks", split=split, seed=seed)

    def stress_pairs(self, n: int, *, seed: Seed = 0) -> Rides:
        """`n` origins and goals that lie much farther apart than in training."""
        return stress_pairs(self.world, n, longest=self.longest_walk, seed=seed, ends=self.has_word)

    def require_readable(self, rides: Rides) -> None:
        rides.require_on(self.world)
        ends = np.stack([rides.origin, rides.goal], axis=1)
        for row, column in np.argwhere(~self.has_word[ends])[:1]:
            name = self.world.ids[ends[row, column]]
            raise InputError(f"ride {row + 1}: {self.card.name} has no word for intersection {name!r}")
