"""The rides file: one `origin goal move … end` a line."""

import io
import itertools
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from wmjax.errors import InputError
from wmjax.files import read_text, write_text
from wmjax.rides.batch import END, FIRST_NODE, Rides, vocabulary_size
from wmjax.world import MOVES, World
from wmjax.world.table import HEADER_WITHIN, SEPARATORS, Header

ACTION_WORDS = (*MOVES, "end")
OTHER_WORD = "<other>"  # any token that is neither an action nor an intersection
MAX_RIDE_WORDS = 4096
MAX_PADDED_WORDS = 2**29
_TO_SPACES = str.maketrans(',;|"', "    ")
_ENDS = {
    column: [name + suffix for name in names for suffix in ("", "_id", "_node")]
    for column, names in {
        "origin": ("origin", "source", "from", "start"),
        "goal": ("goal", "destination", "dest", "target", "to", "end"),
    }.items()
}
_MOVES_COLUMN = re.compile(r"(move|action|direction)s?_?\d*|step_?\d+|route|path|end|…|\.\.\.")

_Rows = Iterator[tuple[int, list[str]]]  # the number of each row, and its words


def read_rides(path: Path | str, world: World) -> Rides:
    return _rides(Path(path), _file_rows(Path(path), set(world.ids), pairs=False), world)


def read_pairs(path: Path | str, world: World, has_word: Bool[np.ndarray, "nodes"] | None = None) -> Rides:
    """The first two words of each line, or the columns that a header names.

    With a model's `has_word`, a pair it cannot read is refused by row.
    """
    rows = _file_rows(Path(path), set(world.ids), pairs=True)
    return _rides(Path(path), ((row, words[:2]) for row, words in rows), world, has_word)


def parse_rides(path: Path, pieces: Iterable[tuple[int, str]], world: World) -> Rides:
    """`pieces` of the file are whole lines, each with the number of its first row."""
    ids = set(world.ids)

    def rows() -> _Rows:
        for first_row, text in pieces:
            lines = text.split("\n")
            header = _opening_header(lines, ids) if first_row == 1 else None
            yield from _plain_rows(path, lines, first_row, header, ids, pairs=False)

    return _rides(path, rows(), world)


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


def _words(line: str) -> list[str]:
    return line.translate(_TO_SPACES).split()


def _header(line: str, row: int) -> Header | None:
    header = Header.parse(line.rstrip(), row, _ENDS, SEPARATORS)
    return header or Header.parse(" ".join(line.split()), row, _ENDS, " ")


def _opening_header(lines: list[str], ids: Container[str]) -> Header | None:
    """The last header before the first ride: a title above it may speak of origins and goals too."""
    header = None
    for row, line in enumerate(lines[:HEADER_WITHIN], start=1):
        words = _words(line)
        if words and (words[0] in ids or (header and any(word in ids for word in words))):
            break
        if found := _header(line, row):
            header = found
    return header


def _places(path: Path, header: Header, pairs: bool) -> list[int]:
    """Of the origin, the goal and the moves."""
    ends = list(header.places(path, _ENDS).values())
    others = [place for place, name in enumerate(header.names) if name and place not in ends]
    moves = [place for place in others if _MOVES_COLUMN.fullmatch(header.names[place])]
    if others and not moves and not pairs:
        raise InputError(f"{path}, row {header.row}: no column holds the moves; name it 'moves'")
    numbers = [int(number) for place in moves for number in re.findall(r"\d{1,9}", header.names[place])]
    if numbers != sorted(numbers) and not pairs:
        raise InputError(f"{path}, row {header.row}: the columns of moves are out of order")
    return ends + moves


def _is_plain(header: Header, places: list[int]) -> bool:
    return places == list(range(len(places))) and not any(header.names[len(places) :])


def _file_rows(path: Path, ids: Container[str], pairs: bool) -> _Rows:
    lines = io.StringIO(read_text(path)).readlines()
    header = _opening_header(lines, ids)
    if header is None or _is_plain(header, places := _places(path, header, pairs)):
        return _plain_rows(path, lines, 1, header, ids, pairs)
    return _table_rows(path, lines, header, places, pairs)


def _plain_rows(
    path: Path, lines: list[str], first_row: int, header: Header | None, ids: Container[str], pairs: bool
) -> _Rows:
    """Without blank rows, headers and the title above the opening one."""
    skipped = header.row - 1 if header else 0
    for row, line in enumerate(lines[skipped:], first_row + skipped):
        if not (words := _words(line)):
            continue
        if words[0] in ids or not (header := _header(line, row)):
            yield row, words
        elif not _is_plain(header, _places(path, header, pairs)):
            raise InputError(
                f"{path}, row {row}: in a file to train on, or below other rides, "
                "the columns must be origin, goal and moves, in that order"
            )


def _table_rows(path: Path, lines: list[str], header: Header, places: list[int], pairs: bool) -> _Rows:
    """Moves in the last column may run on past it."""
    if header.separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    last = max(place for place, name in enumerate(header.names) if name)
    runs_on = last in places[2:] or (pairs and max(places[:2]) == 1)
    for row, cells in header.rows(path, lines, open_ended=runs_on):
        for column, place in zip(_ENDS, places, strict=False):
            if not cells[place]:
                raise InputError(f"{path}, row {row}: no value for '{column}'")
        moves = [cells[place] for place in places[2:]] + (cells[last + 1 :] if runs_on else [])
        yield row, [cells[places[0]], cells[places[1]], *_words(" ".join(moves))]


def _rides(path: Path, rows: _Rows, world: World, has_word: np.ndarray | None = None) -> Rides:
    nodes = {name: FIRST_NODE + node for node, name in enumerate(world.ids)}
    later = nodes | dict.fromkeys([OTHER_WORD, "<pad>"], vocabulary_size(world)) | _ACTIONS
    flat: list[int] = []
    lengths: list[int] = []
    for row, words in rows:
        try:
            tokens = _encode(words, nodes, later)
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
