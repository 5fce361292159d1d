"""Rides as arrays of tokens, which are numbered by their world's moves."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Int, Shaped

from wmjax.errors import InputError
from wmjax.pytree import Pytree, static, take
from wmjax.world import MOVES, World
from wmjax.world.graph import MAX_INTERSECTIONS
from wmjax.world.moves import Numbering

END = len(MOVES)  # for users with a street map; the package asks the world
MAX_SAMPLED = 10_000_000
IMPOSSIBLE = -1e30  # the log of zero, kept finite so that differences of it are not NaN


def vocabulary_size(world: World) -> int:
    return world.first_node + world.n_nodes


def shifted(
    rows: Shaped[np.ndarray, "rides n"], left: Int[np.ndarray, "*rides"], fill: float
) -> Shaped[np.ndarray, "rides n"]:
    """Each row moved to the left by its own amount."""
    source = np.broadcast_to(np.arange(rows.shape[1]) + left[..., None], rows.shape)
    inside = (source >= 0) & (source < rows.shape[1])
    return np.where(inside, np.take_along_axis(rows, source * inside, axis=1), fill)


class Rides(Pytree, Numbering):
    """A batch of `origin goal move … end`. Pairs are rides with no moves. `rides[rows]` selects some.

    Attributes:
        tokens: (rides, tokens) Padded on the right with `end`.
        length: (rides,) The tokens that count.
        index: (rides,) A number that decides each ride's random draws, wherever it sits in a batch.
        moves: Those of their world.

    >>> wm.Rides.between([0, 5], [7, 2]).tokens.tolist()
    [[9, 16], [14, 11]]
    """

    tokens: Int[Array | np.ndarray, "rides tokens"]
    length: Int[Array | np.ndarray, "rides"]
    index: Int[Array | np.ndarray, "rides"]
    moves: tuple[str, ...] = static(default=MOVES, repr=False)

    @classmethod
    def of(
        cls,
        tokens: Int[ArrayLike, "rides tokens"],
        length: Int[ArrayLike, "rides"] | None = None,
        *,
        world: Numbering | None = None,
    ) -> "Rides":
        """Rides numbered from 0. Without `length`, every token counts. Without `world`, they are on a street map."""
        tokens, moves = np.asarray(tokens, np.int32), MOVES if world is None else world.moves
        if tokens.ndim != 2 or tokens.shape[1] < 2:
            raise InputError("rides are rows of tokens that start with an origin and a goal")
        length = np.broadcast_to(tokens.shape[1] if length is None else np.asarray(length), len(tokens))
        tokens = np.where(np.arange(tokens.shape[1]) < length[:, None], tokens, len(moves))
        return cls(tokens, length.astype(np.int32), np.arange(len(tokens), dtype=np.int32), moves)

    @classmethod
    def between(
        cls, origin: Int[ArrayLike, "rides"], goal: Int[ArrayLike, "rides"], *, world: Numbering | None = None
    ) -> "Rides":
        """Pairs, from intersection numbers (positions in `world.ids`). Without `world`, they are on a street map."""
        pairs = cls.of(np.stack([origin, goal], axis=1), world=world)
        return pairs.replace(tokens=pairs.tokens + pairs.first_node)

    @classmethod
    def joined(cls, parts: Sequence["Rides"]) -> "Rides":
        """One after another. Each keeps its `index`."""
        width = max(part.tokens.shape[1] for part in parts)
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *(part.resized(width) for part in parts))

    def __len__(self) -> int:
        return len(self.length)

    def __getitem__(self, rows: Any) -> "Rides":
        return take(
            self, [rows] if isinstance(rows, int | np.integer) and isinstance(self.length, np.ndarray) else rows
        )

    @property
    def origin(self) -> Int[Array | np.ndarray, "rides"]:
        """(rides,) Intersection numbers."""
        return self.tokens[..., 0] - self.first_node

    @property
    def goal(self) -> Int[Array | np.ndarray, "rides"]:
        """(rides,) Intersection numbers."""
        return self.tokens[..., 1] - self.first_node

    @property
    def pair(self) -> Int[np.ndarray, "rides"]:
        """A number that rides share if their origins and goals are the same. Such rides are not independent."""
        return np.asarray(self.origin, np.int64) * MAX_INTERSECTIONS + np.asarray(self.goal)

    @property
    def n_moves(self) -> Int[Array | np.ndarray, "rides"]:
        """(rides,) The moves of each, an illegal one included."""
        return (self.tokens < self.end).sum(axis=-1)

    @property
    def n_read(self) -> Int[Array | np.ndarray, "rides"]:
        """The tokens that a model reads: all, but for a last word after the goal that is no move, such as `end`."""
        last = self.tokens.__array_namespace__().take_along_axis(self.tokens, self.length[..., None] - 1, axis=-1)
        return self.length - ((self.length > 2) & (last[..., 0] >= self.end))

    def cut(self, depth: Int[ArrayLike, "*rides"]) -> "Rides":
        """Each ride up to its first `depth` moves, without `end`; 0 gives its pair."""
        length = 2 + np.minimum(np.asarray(depth), self.n_moves).astype(np.int32)
        tokens = np.asarray(self.tokens)[:, : length.max(initial=2)]
        kept = np.arange(tokens.shape[1]) < length[:, None]
        return self.replace(tokens=np.where(kept, tokens, self.end), length=length)

    def tail(self, skip: Int[ArrayLike, "*rides"]) -> tuple[Int[np.ndarray, "rides tokens"], Int[np.ndarray, "rides"]]:
        """The tokens after the first `skip` of each ride, moved to the left, and how many they are."""
        return shifted(np.asarray(self.tokens), np.asarray(skip), self.end), np.asarray(self.length - skip)

    def followed_by(self, tokens: Int[np.ndarray, "rides more"], count: Int[np.ndarray, "rides"]) -> "Rides":
        """Each ride with the first `count` of its row of `tokens` appended."""
        length = np.asarray(self.length + count, np.int32)
        own = self.resized(int(length.max()))
        column = np.arange(length.max())
        padded = np.pad(tokens, ((0, 0), (0, len(column))))
        added = shifted(padded, -np.asarray(self.length), self.end)[:, : len(column)]
        joined = np.where(column < own.length[:, None], own.tokens, np.where(column < length[:, None], added, self.end))
        return self.replace(tokens=joined.astype(np.int32), length=length)

    def renumbered(self) -> "Rides":
        """Numbered from 0, so that no two share their draws."""
        return self.replace(index=np.arange(len(self), dtype=np.int32))

    def repeated(self, times: int) -> "Rides":
        """Each ride `times` in a row, renumbered so that the copies draw differently."""
        return self[np.repeat(np.arange(len(self)), times)].renumbered()

    def resized(self, n_tokens: int) -> "Rides":
        """Padded, or cut, to this many columns."""
        room = (0, 0), (0, max(0, n_tokens - self.tokens.shape[1]))
        tokens = self.tokens.__array_namespace__().pad(self.tokens[:, :n_tokens], room, constant_values=self.end)
        return self.replace(tokens=tokens, length=self.length.clip(max=n_tokens))

    def require_moves_of(self, world: World) -> None:
        if self.moves != world.moves:
            raise InputError(
                f"the rides are numbered for the moves {' '.join(self.moves)}, and this world has others; "
                "give Rides.between or Rides.of your world=, or take rides from the taxi"
            )

    def require_on(self, world: World) -> None:
        """JAX would clamp an intersection number that is out of range, so refuse it first."""
        self.require_moves_of(world)
        if not len(self):
            raise InputError("there are no rides")
        if (np.asarray(self.tokens)[:, 2:] < 0).any():
            raise InputError("a ride holds a negative token; give each ride's length to Rides.of")
        pairs = np.asarray(self.tokens)[:, :2] - self.first_node
        for row, column in np.argwhere((pairs < 0) | (pairs >= world.n_nodes))[:1]:
            raise InputError(
                f"ride {row + 1}: intersection number {pairs[row, column]} is not in a world of {world.n_nodes}"
            )
