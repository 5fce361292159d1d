"""Activations with their true states, a batch at a time, for fits that cannot be made from sums."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from wmjax.engine import At, Readout
from wmjax.engine.edits import Vector
from wmjax.engine.fitted import Fitted, Source
from wmjax.errors import InputError, require_between
from wmjax.model import Taxi
from wmjax.pytree import take
from wmjax.rides import Rides, State
from wmjax.run import replay

_VALUES_AT_ONCE = 2**24

Batch = tuple[State, Float[np.ndarray, "states width"]]


def one_layer(taxi: Taxi, layer: int, site: str) -> Source:
    source = Source.of(taxi, layer, site)
    if len(source.place.layers) > 1:
        raise InputError(f"layer must be one layer, not {list(source.place.layers)}")
    return source


def with_truth(source: Source) -> Readout:
    """The true state, and the activation as the flat vector that a fitted object's hooks get."""
    return Fitted(source=source)._hook(Readout, _with_truth).at(source.place.layers)


def _with_truth(h: Vector, at: At, *, fitted: Fitted) -> tuple[State, Vector]:
    return at.state, h


def stream(
    taxi: Taxi, rides: Rides, layer: int, site: str = "resid_post", *, batch_size: int = 4096
) -> Iterator[Batch]:
    """The states after a move that are on the graph, in the rides' order. Only the last batch can be short."""
    source = one_layer(taxi, layer, site)
    taxi.require_readable(rides)
    require_between("the batch size", batch_size, 1, 2**31)
    return _in_batches(_parts(taxi, jax.device_get(rides), source), batch_size)


def _parts(taxi: Taxi, rides: Rides, source: Source) -> Iterator[Batch]:
    n_parts = min(len(rides), -(-rides.tokens.size * source.width // _VALUES_AT_ONCE))
    size = -(-len(rides) // n_parts)

    def part(rows: np.ndarray) -> Batch:
        # The last part is filled up, since another number of rides could be another compilation.
        (read,) = replay(taxi, rides[rows % len(rides)], [with_truth(source)])
        state, h = take(read, np.s_[:, :, 0])
        return take((state, h), state.live & (state.depth >= 1) & (rows < len(rides))[:, None])

    return (part(first + np.arange(size)) for first in range(0, len(rides), size))


def _in_batches(parts: Iterator[Batch], size: int) -> Iterator[Batch]:
    def joined(some: list[Batch]) -> Any:
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *some)

    waiting: list[Batch] = []
    room = size
    for part in parts:
        while len(part[1]) >= room:
            yield joined([*waiting, take(part, slice(room))])
            waiting, room, part = [], size, take(part, slice(room, None))
        waiting.append(jax.tree.map(np.copy, part))  # a view would keep the whole part alive
        room -= len(part[1])
    if room < size:
        yield joined(waiting)
