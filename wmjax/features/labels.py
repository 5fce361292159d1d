"""A user's label, worked out on the host a part of the rides at a time, and its shuffled control.

On the host a label is plain NumPy code: it can index any array, and its values can be checked.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine.hooks import PerRide, per_ride
from wmjax.engine.readouts import Label
from wmjax.errors import InputError
from wmjax.features.kinds import Number
from wmjax.model import Taxi
from wmjax.pytree import Pytree, static, take
from wmjax.rides import Rides, State, follow

OfStates = Callable[[State], Any]
Over = Literal["intersections", "goals", "moves", "depths", "states"]

_FIELDS = {"intersections": "node", "goals": "goal", "moves": "token", "depths": "depth"}
_TOKENS_AT_ONCE = 2**18


@dataclasses.dataclass(frozen=True)
class Labelled:
    rides: Rides
    kept: Bool[np.ndarray, "rides tokens"]
    states: State  # the kept ones, in a row
    labels: Float[np.ndarray, "states columns"]
    shape: tuple[int, ...]  # of one label

    def by_token(self, values: Float[np.ndarray, "states *shape"], fill: int = 0) -> PerRide:
        table = np.full((*self.kept.shape, *values.shape[1:]), fill, np.float32)
        table[self.kept] = values
        return per_ride(table)

    def as_classes(self, classes: Float[np.ndarray, "states"]) -> Label:
        """For `total_by`."""
        return Partial(_given, self.by_token(classes, fill=-1))


def _given(classes: PerRide, state: State) -> Int[Array, "rides tokens"]:
    return jnp.take_along_axis(classes.values, state.position, axis=1).astype(jnp.int32)


@dataclasses.dataclass(frozen=True)
class Labeller:
    """All compare equal, so that they never cause a compilation."""

    label: OfStates | None = dataclasses.field(default=None, compare=False)
    where: OfStates | None = dataclasses.field(default=None, compare=False)

    def parts(self, taxi: Taxi, rides: Rides, kind: type[Number]) -> Iterator[Labelled]:
        """The states after a move that `where` keeps. Parts interleave, so each is a fair sample of sorted rides."""
        if not callable(self.label):
            raise InputError("a label is a function of the state; a saved probe gets its own from load_probe(label=)")
        taxi.require_readable(rides)
        rides, found = jax.device_get(rides), False
        n_parts = min(len(rides), -(-rides.tokens.size // _TOKENS_AT_ONCE))
        for part in (rides[first::n_parts] for first in range(n_parts)):
            state = jax.device_get(follow(taxi.world, part))
            kept = state.live & (state.depth >= 1)
            if self.where is not None:
                chosen = _for_each("where", self.where, take(state, kept))
                if chosen.dtype != bool or chosen.ndim != 1:
                    raise InputError(f"where must give True or False for a state, not {chosen.dtype}{chosen.shape[1:]}")
                kept[kept.copy()] = chosen
            if kept.any():
                values, found = _for_each("the label", self.label, states := take(state, kept)), True
                yield Labelled(part, kept, states, kind.rows("the label", values), values.shape[1:])
        if not found:
            raise InputError(f"there is no state to label: {'where keeps none' if self.where else 'no ride moves'}")


def _for_each(what: str, function: OfStates, states: State) -> np.ndarray:
    values, n = np.asarray(function(states)), len(states.node)
    if values.shape[:1] != (n,):
        raise InputError(f"{what} gave shape {values.shape} for {n} states; its first axis must run over the states")
    return values


class Shuffle(Pytree):
    """The control's labels. Where one field of the state decides the label, its values swap labels for good."""

    table: Float[np.ndarray, "values columns"]  # empty when the shuffle is over states
    over: str = static()

    def of(self, part: Labelled, rng: np.random.Generator) -> Float[np.ndarray, "states columns"]:
        if self.over == "states":
            return rng.permutation(part.labels)
        return self.table[getattr(part.states, _FIELDS[self.over])]


class Census:
    """What a first look at the labels finds, before the model runs."""

    def __init__(self, taxi: Taxi, parts: Iterator[Labelled]) -> None:
        first = next(parts)
        self.shape, origin, n_values = first.shape, first.labels[0], max(taxi.model.vocabulary, taxi.model.context)
        self._tables = {over: np.full((n_values, len(origin)), np.nan) for over in _FIELDS}
        self._origin, self._sums, self.highest = origin, np.zeros((3, len(origin))), -np.inf
        self._count(first)
        for part in parts:
            self._count(part)
        mean, square = self._sums[1:] / self._sums[0]
        self.mean, self.deviation = origin + mean, np.sqrt((square - mean**2).clip(0))

    def _count(self, part: Labelled) -> None:
        if part.shape != self.shape:
            raise InputError(f"the label has shape {self.shape} for some states and {part.shape} for others")
        self._sums += [((part.labels - self._origin) ** power).sum(axis=0) for power in range(3)]
        self.highest = max(self.highest, part.labels.max())
        for over, table in list(self._tables.items()):
            value = getattr(part.states, _FIELDS[over])
            new = np.isnan(table[value, 0])
            table[value[new]] = part.labels[new]
            if (table[value] != part.labels).any():
                del self._tables[over]

    def shuffle(self, over: Over | None, rng: np.random.Generator) -> Shuffle:
        """By default over the first field that decides the label, or else over states."""
        chosen = over or [*self._tables, "states"][0]
        if chosen == "states":
            return Shuffle(np.zeros((0, len(self.mean))), chosen)
        if chosen not in self._tables:
            raise InputError(f"the label cannot be shuffled over {chosen}: state.{_FIELDS[chosen]} does not decide it")
        table = self._tables[chosen]
        seen = ~np.isnan(table[:, 0])
        shuffled = rng.choice(table[seen], len(table))  # for values that only later rides have
        shuffled[seen] = rng.permutation(table[seen])
        return Shuffle(shuffled, chosen)
