"""Packing rides of any lengths into rows of one width, and handing the rows out step by step."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wmjax.draws import generator_for
from wmjax.errors import InputError
from wmjax.pytree import Pytree, take
from wmjax.rides import Rides

_MOST_PADDING = 0.05
_FEWEST_RIDES = 4096  # a smaller block is repeated, or its last, part-filled row would count for much
_MOST_EMPTY_BLOCKS = 16


class Batch(Pytree):
    """Rides side by side in rows. A ride's last token is a target only, so it takes no room."""

    token: Int[Array | np.ndarray, "*steps rows tokens"]
    position: Int[Array | np.ndarray, "*steps rows tokens"]  # within its ride; 0 for padding
    next_token: Int[Array | np.ndarray, "*steps rows tokens"]
    counts: Bool[Array | np.ndarray, "*steps rows tokens"]  # whether the next token is a move or `end` to learn
    ideal: Float[Array | np.ndarray, "*steps rows tokens actions"] | None = None  # soft targets, as log-probabilities


def _patterns(lengths: Int[np.ndarray, "rides"], width: int) -> Iterator[tuple[list[int], int]]:
    """The lengths that share a row, and how many such rows: always the longest ride that still fits."""
    left = np.bincount(lengths)
    while left.any():
        row: list[int] = []
        while len(fitting := np.flatnonzero(left[: width - sum(row) + 1] > 0)):
            row.append(int(fitting[-1]))
            left[row[-1]] -= 1
        more = min(left[length] // row.count(length) for length in row)
        np.subtract.at(left, row, more)
        yield row, 1 + int(more)


def _enough(rides: Rides) -> Rides:
    return rides.repeated(-(-_FEWEST_RIDES // len(rides)))


def row_shape(sample: Rides, longest: int, n_rides: int) -> tuple[int, int]:
    """Rows and their width, for about `n_rides` such rides. Attention costs least in the narrowest rows."""
    lengths = np.asarray(_enough(sample).length) - 1

    def padding(width: int) -> float:
        return 1 - lengths.sum() / (width * sum(times for _, times in _patterns(lengths, width)))

    widths = range(longest + 2, 2 * (longest + 2) + 1)
    width = next((width for width in widths if padding(width) <= _MOST_PADDING), None) or min(widths, key=padding)
    return max(1, round(n_rides * lengths.mean() / width)), width


def pack(rides: Rides, width: int, rng: np.random.Generator) -> Batch:
    """Every ride once, in shuffled rows."""
    rides = rides[rng.permutation(len(rides))]
    lengths, tokens = np.asarray(rides.length) - 1, np.asarray(rides.tokens)
    by_length = np.argsort(lengths, kind="stable")
    unused = np.searchsorted(lengths[by_length], np.arange(lengths.max() + 1))
    first_slot, n_rows = np.empty(len(rides), int), 0
    for row, times in _patterns(lengths, width):
        for length, column in zip(row, np.cumsum([0, *row]), strict=False):
            first_slot[by_length[unused[length] :][:times]] = (n_rows + np.arange(times)) * width + column
            unused[length] += times
        n_rows += times

    ride, position = np.nonzero(np.arange(tokens.shape[1]) < lengths[:, None])
    order = rng.permutation(n_rows)

    def spread(values: np.ndarray, padding: int) -> Int[np.ndarray, "rows tokens"]:
        slots = np.full(n_rows * width, padding, np.int32)
        slots[first_slot[ride] + position] = values
        return slots.reshape(n_rows, width)[order]

    positions = spread(position, 0)
    read, following = (spread(tokens[ride, position + ahead], rides.end) for ahead in (0, 1))
    return Batch(read, positions, following, positions > 0)


def next_block(block: Callable[[int], Rides], first: int) -> tuple[int, Rides]:
    """The first from here on that is not empty, and its number."""
    for index in range(first, first + _MOST_EMPTY_BLOCKS):
        if len(rides := block(index)):
            return index, rides
    raise InputError("there are no rides to train on, once the held-out pairs are set aside")


class Feed:
    """The packed rows of an endless series of blocks. `place` is all that it takes to go on from here."""

    def __init__(self, block: Callable[[int], Rides], shape: tuple[int, int], seed: int, place: list[int]) -> None:
        self._block, (self.rows, self.width), self._seed = block, shape, seed
        self.place = place  # the block, and the rows of it that are used
        self._reader = ThreadPoolExecutor(1)  # packs the next block while the device works on this one
        self._coming = self._reader.submit(self._pack, place[0])
        self._packed = self._advance()

    def _pack(self, first: int) -> tuple[int, Batch]:
        index, rides = next_block(self._block, first)
        return index, pack(_enough(rides), self.width, generator_for(self._seed, f"packing {index}"))

    def _advance(self) -> Batch:
        index, packed = self._coming.result()
        self.place = [index, self.place[1] if index == self.place[0] else 0]
        self._coming = self._reader.submit(self._pack, index + 1)
        return packed

    def blank(self) -> Batch:
        """One step of the shape and types that `take` gives."""
        return jax.tree.map(lambda x: np.zeros((1, self.rows, self.width), x.dtype), self._packed)

    def take(self, steps: int) -> Batch:
        """Shaped (steps, rows, tokens)."""
        parts, wanted = [], steps * self.rows
        while wanted:
            if self.place[1] == len(self._packed.token):
                self._packed = self._advance()
            parts.append(take(self._packed, slice(self.place[1], self.place[1] + wanted)))
            self.place = [self.place[0], self.place[1] + len(parts[-1].token)]
            wanted -= len(parts[-1].token)
        return jax.tree.map(lambda *rows: np.concatenate(rows).reshape(steps, self.rows, -1), *parts)
