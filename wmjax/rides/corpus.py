"""A rides file of any size, read from disk a shuffled block at a time."""

import dataclasses
import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from wmjax import progress
from wmjax.draws import generator_for
from wmjax.errors import InputError
from wmjax.files import decode_text, require_file
from wmjax.rides.batch import Rides, vocabulary_size
from wmjax.rides.text import parse_rides
from wmjax.rides.walks import is_held_out
from wmjax.world import World

_PIECE_BYTES = 2**16
_PIECES_IN_BLOCK = 128


@dataclasses.dataclass(frozen=True)
class Corpus:
    """The file is cut into pieces of whole lines. A block mixes pieces from all over it, as it may be sorted."""

    path: Path
    world: World
    sha256: str
    starts: list[int]  # the first byte of each piece, then the file's size
    first_rows: list[int]

    @classmethod
    def open(cls, path: Path | str, world: World) -> "Corpus":
        path, digest, starts, first_rows = Path(path), hashlib.sha256(), [0], [1]
        require_file(path)
        if not path.is_file():
            raise InputError(f"{path}: training reads its rides many times, so they must be in a file, not a pipe")
        with path.open("rb") as file:
            while piece := file.read(_PIECE_BYTES) + file.readline():
                digest.update(piece)
                starts.append(starts[-1] + len(piece))
                first_rows.append(first_rows[-1] + piece.count(b"\n"))
        return cls(path, world, digest.hexdigest(), starts, first_rows[:-1])

    def _read(self, pieces: np.ndarray) -> Rides:
        def texts() -> Iterator[tuple[int, str]]:
            with self.path.open("rb") as file:
                for piece in pieces:
                    file.seek(self.starts[piece])
                    content, row = file.read(self.starts[piece + 1] - self.starts[piece]), self.first_rows[piece]
                    yield row, decode_text(content, self.path, row)

        if self.path.stat().st_size != self.starts[-1]:
            raise InputError(f"{self.path}: changed while it was being read")
        rides = parse_rides(self.path, texts(), self.world)
        known = np.logical_and.accumulate(rides.tokens < vocabulary_size(self.world), axis=1).sum(axis=1)
        return Rides.of(rides.tokens, np.minimum(rides.length, known), world=self.world)  # we train no `<other>`

    @property
    def n_blocks(self) -> int:
        return max(1, len(self.first_rows) // _PIECES_IN_BLOCK)

    def longest_ride(self) -> int:
        """In moves. It reads the whole file, and so is what finds a bad row."""
        blocks, longest, ends = np.array_split(np.arange(len(self.first_rows)), self.n_blocks), 0, False
        for rides in map(self._read, progress.track(blocks, f"Reading {self.path.name}", len(blocks))):
            stops = rides.tokens[np.arange(len(rides)), rides.length - 1] == rides.end
            longest, ends = max(longest, int((rides.length - 2 - stops).max())), ends or bool(stops.any())
        if not longest or not ends:
            lacking = "ends in 'end', so a model would never learn to stop" if longest else "has a move to learn from"
            raise InputError(f"{self.path}: no ride {lacking}")
        return longest

    def block(self, seed: int, block: int, *, held_out: bool = False, percent: int = 1) -> Rides:
        """Blocks go on without end: each pass over the file has each ride of the split once, in a new order."""
        epoch, place = divmod(block, self.n_blocks)
        pieces = generator_for(seed, f"epoch {epoch}").permutation(len(self.first_rows))
        rides = self._read(np.array_split(pieces, self.n_blocks)[place])
        return rides[np.asarray(is_held_out(rides.origin, rides.goal, percent)) == held_out]
