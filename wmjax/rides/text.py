"""The rides file: one `origin goal move … end` a line."""

import itertools
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from wmjax.errors import InputError
from wmjax.files import read_text, write_text
from wmjax.rides.batch import END, FIRST_NODE, Rides, vocabulary_size
from wmjax.world import MOVES, World

ACTION_WORDS = (*MOVES, "end")
OTHER_WORD = "<other>"  # any token that is neither an action nor an intersection
MAX_RIDE_WORDS = 4096
MAX_PADDED_WORDS = 2**29
_TO_SPACES = str.maketrans(',;|"', "    ")
_HEADER_WITHIN = 50


def read_rides(path: Path | str, world: World) -> Rides:
    return parse_rides(Path(path), [(1, read_text(Path(path)))], world)


def read_pairs(path: Path | str, world: World, has_word: Bool[np.ndarray, "nodes"] | None = None) -> Rides:
    """The first two words of each line. With a model's `has_word`, a pair it cannot read is refused by row."""
    return parse_rides(Path(path), [(1, read_text(Path(path)))], world, words_used=2, has_word=has_word)


def format_rides(rides: Rides, world: World) -> list[str]:
    words = [*ACTION_WORDS, *world.ids, OTHER_WORD]
    # An intersection called "N" that a model names mid-ride must not read back as a move.
    later_words = [*ACTION_WORDS, *(OTHER_WORD if name in _ACTIONS else name for name in world.ids), OTHER_WORD]
    tokens = np.minimum(np.asarray(rides.tokens), vocabulary_size(world))
    return [
        " ".join([words[row[0]], words[row[1]], *map(later_words.__getitem__, row[2:length].tolist())])
        for row, length in zip(tokens, np.asarray(rides.length), strict=True)
    ]


def write_rides(path: Path | str, rides: Rides, world: World) -> None:
    write_text(Path(path), "\n".join(format_rides(rides, world)) + "\n")


_ACTIONS = {
    "".join(letters): token
    for token, word in enumerate(ACTION_WORDS)
    for letters in itertools.product(*zip(word.lower(), word.upper(), strict=True))
}


def _rows(first_row: int, text: str, ids: Container[str]) -> Iterator[tuple[int, list[str]]]:
    """Numbered rows of words, without blank rows, `origin goal` headers, or a title above the first header."""
    lines = text.translate(_TO_SPACES).split("\n")
    header = next((row for row, line in enumerate(lines[:_HEADER_WITHIN]) if _is_header(line)), 0)
    like_rides = first_row > 1 or any(word in ids for line in lines[:header] for word in line.split()[:1])
    skipped = 0 if like_rides else header
    for row, line in enumerate(lines[skipped:], skipped + first_row):
        if (words := line.split()) and (words[0] in ids or not _is_header(line)):
            yield row, words


def _is_header(line: str) -> bool:
    return line.lower().split()[:2] in (["origin", "goal"], ["origin", "destination"])


def parse_rides(
    path: Path,
    pieces: Iterable[tuple[int, str]],
    world: World,
    words_used: int | None = None,
    has_word: np.ndarray | None = None,
) -> Rides:
    """`pieces` of the file are whole lines, each with the number of its first row."""
    nodes = {name: FIRST_NODE + node for node, name in enumerate(world.ids)}
    later = nodes | dict.fromkeys([OTHER_WORD, "<pad>"], vocabulary_size(world)) | _ACTIONS
    flat: list[int] = []
    lengths: list[int] = []
    for row, words in itertools.chain.from_iterable(_rows(*piece, nodes) for piece in pieces):
        try:
            tokens = _encode(words[:words_used], nodes, later)
            if has_word is not None and (lacking := [w for w in words[:2] if not has_word[nodes[w] - FIRST_NODE]]):
                raise InputError(f"the model has no word for intersection {lacking[0]!r}")
        except InputError as error:
            raise InputError(f"{path}, row {row}: {error}") from None
        flat += tokens
        lengths.append(len(tokens))
    if not lengths:
        raise InputError(f"{path}: no rides")
    if len(lengths) * max(lengths) > MAX_PADDED_WORDS:
        raise InputError(f"{path}: rides × the longest ride is over {MAX_PADDED_WORDS:,} words; split the file")
    padded = np.full((len(lengths), max(lengths)), END, np.int32)
    padded[np.arange(max(lengths)) < np.array(lengths)[:, None]] = flat
    return Rides.of(padded, np.array(lengths))


def _encode(words: list[str], nodes: dict[str, int], later: dict[str, int]) -> list[int]:
    if len(words) < 2:
        raise InputError(f"expected an origin and a goal, found only {words[0]!r}")
    if len(words) > MAX_RIDE_WORDS:
        raise InputError(f"longer than the limit of {MAX_RIDE_WORDS:,} words")
    for word in words[:2]:
        if word not in nodes:
            raise InputError(f"unknown intersection {word!r}")
    try:
        tokens = [nodes[words[0]], nodes[words[1]], *map(later.__getitem__, words[2:])]
    except KeyError as error:
        raise InputError(f"unknown move {error}; the moves are {' '.join(ACTION_WORDS)}") from None
    if END in tokens[:-1]:
        raise InputError(f"{words[tokens.index(END) + 1]!r} follows 'end'; put one ride on each line")
    return tokens
