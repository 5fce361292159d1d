"""Which lines of a rides or pairs file are rides, and which of their words are the origin, the goal and the moves."""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from wmjax.errors import InputError
from wmjax.world import MOVES
from wmjax.world.intersections import UNKNOWN, numbering, usual_spelling
from wmjax.world.table import HEADER_WITHIN, SEPARATORS, Header, cells_of, find_columns, plain_name, quoted

ACTION_WORDS = (*MOVES, "end")
ACTIONS = {
    "".join(letters): token
    for token, word in enumerate(ACTION_WORDS)
    for letters in itertools.product(*zip(word.lower(), word.upper(), strict=True))
}
_TO_SPACES = str.maketrans(',;|"', "    ")
_ENDS = {
    column: [name + suffix for name in names for suffix in ("", "_id", "_node", "_node_id")]
    for column, names in {
        "origin": ("origin", "source", "from", "start"),
        "goal": ("goal", "destination", "dest", "target", "to", "end"),
    }.items()
}
_MOVES_COLUMN = re.compile(r"(move|action|direction)s?_?\d*|step_?\d+|route|path|end|…|\.\.\.")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #N/A or #REF!
_MARK_IT = "a header needs 'origin' and 'goal', and a title may start with #"
_NAME_THEM = "name every column in a header, as in 'origin goal' or 'index origin goal'"

Rows = Iterator[tuple[int, list[str]]]  # the number of each row, and its words


class _Line(NamedTuple):
    row: int
    text: str
    words: list[str]


class Layout:
    """Of one file, for a world with these ids. With `pairs`, words after the goal mean nothing."""

    def __init__(self, path: Path, ids: Sequence[str], pairs: bool) -> None:
        self.path, self.ids, self.pairs, self.node_of = path, ids, pairs, numbering(ids)
        self._has_hashed_ids = any(name.startswith("#") for name in ids)

    def rows(self, lines: list[str]) -> Rows:
        """Of a whole file."""
        header, skipped = self._opening(lines)
        if header is None or self._is_plain(header):
            return self._plain_rows(lines[skipped:], 1 + skipped)
        return self._table_rows(lines, header)

    def rows_of_piece(self, lines: list[str], first_row: int) -> Rows:
        """A piece is read without those before it, so no header can choose the columns."""
        header, skipped = self._opening(lines) if first_row == 1 else (None, 0)
        if header:
            self._require_plain(header)
        return self._plain_rows(lines[skipped:], first_row + skipped)

    def _is_id(self, word: str) -> bool:
        return self.node_of(word) != UNKNOWN

    def _are_ids(self, words: Sequence[str]) -> bool:
        return len(words) == 2 and all(map(self._is_id, words))

    def _is_ride(self, words: list[str]) -> bool:
        return self._are_ids(words[:2]) and all(word in ACTIONS for word in words[2:])

    def _is_comment(self, words: list[str]) -> bool:
        marked = words[0] == "#" if self._has_hashed_ids else _COMMENT.match(words[0])
        return bool(marked) and not self._is_id(words[0])

    def _opening(self, lines: list[str]) -> tuple[Header | None, int]:
        """The header, and how many lines stand above the first ride."""
        top = [_Line(row, text, _words(text)) for row, text in enumerate(lines[:HEADER_WITHIN], start=1)]
        top = [line for line in top if line.words]
        uncommented = [line for line in top if not self._is_comment(line.words)]
        if header := self._opening_header(top):
            below = [line for line in uncommented if line.row > header.row]
            if not self._is_title(header, below):
                self._require_no_row_names(header, below)
                return header, header.row
        first = self._first_ride(uncommented)
        if first:
            above = [line for line in top if line.row < first.row]
            self._require_no_index(above[-1:], [line for line in uncommented if line.row >= first.row])
            if above and above[-1] in uncommented:
                self._require_no_other_header(above[-1], first)
        return None, first.row - 1 if first else 0

    def _opening_header(self, top: list[_Line]) -> Header | None:
        """The last header before the first ride: a title above it may speak of origins and goals too."""
        header = None
        for line in top:
            if not self._is_comment(line.words):
                if header is None and (numbered := self._numbered_header(line)):
                    return numbered
                has_moves = len(line.words) > 3 and all(word in ACTIONS for word in line.words[2:])
                if has_moves or any(map(self._is_id, line.words if header else line.words[:1])):
                    break
            header = _named_header(line.text, line.row) or header
        return header

    def _numbered_header(self, line: _Line) -> Header | None:
        """pandas heads its columns 0, 1, … and its index with nothing. Between spaces, '0 1' is a pair."""
        for separator in SEPARATORS + " ":
            cells = cells_of(line.text, separator)
            index = list(itertools.takewhile(lambda cell: cell != "0", cells))
            numbers = cells[len(index) :]
            if len(numbers) < 2 or not _counts(numbers) or any(map(self._is_id, index)):
                continue
            if not index and separator == " ":
                return None
            if not index and self._are_ids(numbers[:2]):
                raise self._error(
                    line.row, f"{quoted(line.text)} may be a header of column numbers or a pair; {_NAME_THEM}"
                )
            names = ["index"] * len(index) + ["origin", "goal", *(f"move{number}" for number in numbers[2:])]
            return Header(line.row, separator, names)
        return None

    def _is_title(self, header: Header, below: list[_Line]) -> bool:
        """'Rides from Monday to Friday' reads as a header too, but the rides under it do not fit its columns."""
        ends, moves = _columns(header)
        fits = ends == [1, 0] or (ends == [0, 1] and bool(moves or len(header.names) == 2))
        return header.separator == " " and not fits and 2 * sum(self._is_ride(it.words) for it in below) > len(below)

    def _first_ride(self, lines: list[_Line]) -> _Line | None:
        """A title is no attempt at a ride. A ride with a typo is one, and will be refused."""
        sound = next((line for line in lines if self._are_ids(line.words[:2])), None)
        if sound is None:
            return lines[0] if lines else None
        first = next(line for line in lines if line is sound or self._resembles_ride(line, sound))
        for word in itertools.filterfalse(self._is_id, first.words[:2]):
            raise self._error(first.row, f"unknown intersection {word!r}; if this row is no ride, {_MARK_IT}")
        return first

    def _resembles_ride(self, line: _Line, sound: _Line) -> bool:
        ends, rest = line.words[:2], line.words[2:]
        n_actions, has_notes = sum(word in ACTIONS for word in rest), self.pairs and not self._is_ride(sound.words)
        if n_actions > 1 or n_actions == len(rest) > 0 or (len(rest) < 2 and any(map(self._is_id, line.words))):
            return True
        if any(map(self._is_id, ends)):
            return has_notes or n_actions > 0
        if any(any(map(self._is_id, cells)) for _, cells in _in_the_columns_of(sound, line)):
            return True
        return (has_notes or not rest) and all(map(self._resembles_id, ends))

    def _resembles_id(self, word: str) -> bool:
        return any(map(str.isdigit, word)) or bool(
            difflib.get_close_matches(word.lower(), [name.lower() for name in self.ids], 1, cutoff=0.75)
        )

    def _require_no_index(self, above: list[_Line], body: list[_Line]) -> None:
        """Three ids in each row are an index and a pair, or a pair and whatever follows it."""
        if len(body) > 1 and _counts(body[0].words) and len(body[0].words) < len(body[1].words):
            above, body = body[:1], body[1:]
        if not all(self._are_ids(line.words[1:3]) and line.words[2] not in ACTIONS for line in body):
            return
        firsts = [usual_spelling(line.words[0]) for line in body]
        is_counted = len(body) > 1 and (_counts(firsts) or _counts(["0", *firsts]))
        is_headed = any(len(body[0].words) - len(_words(line.text.lstrip("#"))) in (0, 1) for line in above)
        if is_counted or is_headed:
            cause = f"the first column of {quoted(body[0].text)} may be an index or the origin"
            raise self._error(body[0].row, f"{cause}; {_NAME_THEM}")

    def _require_no_row_names(self, header: Header, below: list[_Line]) -> None:
        """R starts each row with its name, for which the header has no cell."""
        ends, rows = _columns(header)[0], [cells_of(line.text, header.separator) for line in below]
        if rows and all(
            len(row) == len(header.names) + 1 and self._are_ids([row[at + 1] for at in ends]) for row in rows
        ):
            cause = (
                "each row has one more cell than the header, so its first may be an index (a row name) or the origin"
            )
            raise self._error(below[0].row, f"{cause}; {_NAME_THEM}; {header.seen}")

    def _require_no_other_header(self, title: _Line, ride: _Line) -> None:
        """Names that are unknown may put the goal first."""
        for separator, names in _in_the_columns_of(ride, title):
            if sum(map(bool, names)) > 1 and (f"{separator} " in title.text) == (f"{separator} " in ride.text):
                cause = f"{quoted(title.text)} looks like a header, but does not say which column is the origin"
                raise self._error(title.row, f"{cause}; {_MARK_IT}")

    def _places(self, header: Header) -> list[int]:
        """Of the origin, the goal and the moves."""
        ends, moves = list(header.places(self.path, _ENDS).values()), _columns(header)[1]
        if not self.pairs:
            if not moves and sum(map(bool, header.names)) > 2:
                raise self._error(header.row, f"no column holds the moves; name it 'moves'; {header.seen}")
            numbers = [int(number) for place in moves for number in re.findall(r"\d{1,9}", header.names[place])]
            if numbers != sorted(numbers):
                raise self._error(header.row, f"the columns of moves are out of order; {header.seen}")
        return ends + moves

    def _is_plain(self, header: Header) -> bool:
        places = self._places(header)
        return places == list(range(len(places))) and not any(header.names[len(places) :])

    def _require_plain(self, header: Header) -> None:
        if not self._is_plain(header):
            cause = "in a file to train on, or below other rides, the columns must be origin, goal and moves"
            raise self._error(header.row, f"{cause}, in that order")

    def _plain_rows(self, lines: list[str], first_row: int) -> Rows:
        """Without blank rows, comments and headers."""
        for row, line in enumerate(lines, first_row):
            if not (words := _words(line)):
                continue
            header = None if self._is_id(words[0]) else _named_header(line, row)
            if not self._is_comment(words):
                if header is None:
                    yield row, words
                else:
                    self._require_plain(header)
            elif header and len(header.names) <= 1 + sum(map(len, _columns(header))):  # with more words, it is prose
                self._require_plain(header)

    def _table_rows(self, lines: list[str], header: Header) -> Rows:
        """Moves in the last column may run on past it."""
        places, last = self._places(header), max(place for place, name in enumerate(header.names) if name)
        runs_on = last in places[2:] or (self.pairs and max(places[:2]) == 1)
        for row, cells in header.rows(self.path, lines, open_ended=runs_on):
            for column, place in zip(_ENDS, places, strict=False):
                if not cells[place]:
                    raise self._error(row, f"no value for '{column}'")
            moves = [cells[place] for place in places[2:]] + (cells[last + 1 :] if runs_on else [])
            yield row, [cells[places[0]], cells[places[1]], *_words(" ".join(moves))]

    def _error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, row {row}: {cause}")


def _words(line: str) -> list[str]:
    return line.translate(_TO_SPACES).split()


def _in_the_columns_of(ride: _Line, line: _Line) -> Iterator[tuple[str, list[str]]]:
    """Each separator by which a line has as many cells as a ride, with those cells."""
    for separator in SEPARATORS:
        if len(cells := cells_of(line.text, separator)) == len(cells_of(ride.text, separator)) > 1:
            yield separator, cells


def _counts(words: list[str]) -> bool:
    return words == list(map(str, range(len(words))))


def _named_header(line: str, row: int) -> Header | None:
    return Header.parse(line.rstrip(), row, _ENDS, SEPARATORS) or Header.parse(line, row, _ENDS, " ")


def _columns(header: Header) -> tuple[list[int], list[int]]:
    """The places of the two ends, and of the moves."""
    ends = [places[0] for places in find_columns(header.names, _ENDS).values()]
    others = [place for place in range(len(header.names)) if place not in ends]
    return ends, [place for place in others if _MOVES_COLUMN.fullmatch(plain_name(header.names[place]))]
