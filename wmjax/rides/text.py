"""The rides file: one `origin goal move … end` a line."""

import io
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from wmjax.errors import InputError
from wmjax.files import read_text, write_text
from wmjax.rides.batch import Rides, vocabulary_size
from wmjax.rides.layout import Layout, Rows, action_tokens
from wmjax.world import World
from wmjax.world.intersections import UNKNOWN

OTHER_WORD = "<other>"  # any token that is neither an action nor an intersection
MAX_RIDE_WORDS = 4096
MAX_PADDED_WORDS = 2**29


def read_rides(path: Path | str, world: World) -> Rides:
    """The `Rides` in a rides file."""
    layout = Layout(Path(path), world, pairs=False)
    return _rides(layout, _file_rows(layout), world)


def read_driven(path: Path, world: World) -> Rides:
    """Rides to be judged. Pairs alone would all count as capped, as if a driver had failed."""
    rides = read_rides(path, world)
    if rides.length.max() == 2:
        raise InputError(f"{path}: has no moves, only origins and goals; 'wmjax drive --pairs' makes rides of pairs")
    return rides


def read_pairs(path: Path | str, world: World, has_word: Bool[np.ndarray, "nodes"] | None = None) -> Rides:
    """The first two words of each line, or the columns that a header names.

    With a model's `has_word`, a pair it cannot read is refused by row.
    """
    layout = Layout(Path(path), world, pairs=True)
    return _rides(layout, ((row, words[:2]) for row, words in _file_rows(layout)), world, has_word)


def parse_rides(path: Path, pieces: Iterable[tuple[int, str]], world: World) -> Rides:
    """`pieces` of the file are whole lines, each with the number of its first row."""
    layout = Layout(path, world, pairs=False)
    rows = (row for first_row, text in pieces for row in layout.rows(text.split("\n"), first_row, is_piece=True))
    return _rides(layout, rows, world)


def format_rides(rides: Rides, world: World) -> list[str]:
    """A line of text for each ride, with the world's ids."""
    rides.require_moves_of(world)
    words, actions = [*world.actions, *world.ids, OTHER_WORD], action_tokens(world)
    # An intersection called "N" that a model names mid-ride must not read back as a move.
    later_words = [*world.actions, *(OTHER_WORD if name in actions else name for name in world.ids), OTHER_WORD]
    tokens = np.minimum(np.asarray(rides.tokens), vocabulary_size(world))
    return [
        " ".join([words[row[0]], words[row[1]], *map(later_words.__getitem__, row[2:length].tolist())])
        for row, length in zip(tokens, np.asarray(rides.length), strict=True)
    ]


def write_rides(path: Path | str, rides: Rides, world: World) -> None:
    """Write a rides file, or replace one."""
    write_text(Path(path), "\n".join(format_rides(rides, world)) + "\n")


def _file_rows(layout: Layout) -> Rows:
    return layout.rows(io.StringIO(read_text(layout.path)).readlines())


def _rides(layout: Layout, rows: Rows, world: World, has_word: np.ndarray | None = None) -> Rides:
    path, node_of = layout.path, layout.node_of
    later = dict.fromkeys([OTHER_WORD, "<pad>"], vocabulary_size(world)) | layout.actions
    flat: list[int] = []
    lengths: list[int] = []
    for row, words in rows:
        try:
            tokens = _encode(words, world, node_of, later)
            if has_word is not None and (lacking := [word for word in words[:2] if not has_word[node_of(word)]]):
                raise InputError(f"the model has no word for intersection {lacking[0]!r}")
        except InputError as error:
            raise InputError(f"{path}, row {row}: {error}") from None
        flat += tokens
        lengths.append(len(tokens))
    if not lengths:
        raise InputError(f"{path}: no rides")
    if len(lengths) * max(lengths) > MAX_PADDED_WORDS:
        raise InputError(f"{path}: rides × the longest ride is over {MAX_PADDED_WORDS:,} words; split the file")
    padded = np.full((len(lengths), max(lengths)), world.end, np.int32)
    padded[np.arange(max(lengths)) < np.array(lengths)[:, None]] = flat
    return Rides.of(padded, np.array(lengths), world=world)


def _encode(words: list[str], world: World, node_of: Callable[[str], int], later: dict[str, int]) -> list[int]:
    if len(words) < 2:
        raise InputError(f"expected an origin and a goal, found only {words[0]!r}")
    if len(words) > MAX_RIDE_WORDS:
        raise InputError(f"longer than the limit of {MAX_RIDE_WORDS:,} words")
    nodes = [node_of(words[0]), node_of(words[1])]
    if UNKNOWN in nodes:
        raise InputError(f"unknown intersection {words[nodes.index(UNKNOWN)]!r}")
    first = world.first_node
    tokens = [first + nodes[0], first + nodes[1], *map(later.get, words[2:], itertools.repeat(UNKNOWN))]
    while UNKNOWN in tokens:  # a model may name an intersection in place of a move
        place = tokens.index(UNKNOWN)
        if (node := node_of(words[place])) == UNKNOWN:
            raise InputError(f"unknown move {words[place]!r}; the moves are {' '.join(world.actions)}")
        tokens[place] = first + node
    if world.end in tokens[:-1]:
        raise InputError(f"{words[tokens.index(world.end) + 1]!r} follows 'end'; put one ride on each line")
    return tokens
