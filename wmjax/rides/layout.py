"""Which lines of a rides or pairs file are rides, and which of their words are the origin, the goal and the moves."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from wmjax.errors import InputError
from wmjax.world import World
from wmjax.world.intersections import UNKNOWN, numbering, usual_spelling
from wmjax.world.table import HEADER_WITHIN, SEPARATORS, Header, cells_of, find_columns, plain_name, quoted

_TO_SPACES = str.maketrans(',;|"', "    ")
_ENDS = {
    column: [name + suffix for name in names for suffix in ("", "_id", "_node", "_node_id")]
    for column, names in {
        "origin": ("origin", "source", "from", "start"),
        "goal": ("goal", "destination", "dest", "target", "to", "end"),
    }.items()
}
_MOVES_COLUMN = re.compile(r"(move|action|direction)s?_?\d*|step_?\d+|route|path|end|…|\.\.\.")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|sep=$")  # a spreadsheet's 'sep=;', but not its #N/A or #REF!
_CELLS = re.compile(r"[^\s,;|][,;|\t][^\s,;|]|^\S+[,;|] \S+$")  # as in 'a,b', but not in 'Rides, second try'
_REMEDY = "name every column in a header, as in 'origin goal' or 'index origin goal', and start a title with #"

Rows = Iterator[tuple[int, list[str]]]  # the number of each row, and its words


def action_tokens(world: World) -> dict[str, int]:
    """By the usual spellings of each action. Letter case counts only where it tells two moves apart."""
    found, n_alike = dict[str, int](), collections.Counter(map(str.lower, world.actions))
    for token, word in enumerate(world.actions):
        spellings = {word}
        if n_alike[word.lower()] == 1:
            short = itertools.product(*((letter.lower(), letter.upper()) for letter in word[:3]))
            spellings |= {word.lower(), word.upper(), word.title(), *("".join(start) + word[3:] for start in short)}
        found |= {unicodedata.normalize(form, each): token for each in spellings for form in ("NFC", "NFD")}
    return found


class Layout:
    """Of one file, for one world. With `pairs`, words after the goal mean nothing."""

    def __init__(self, path: Path, world: World, pairs: bool) -> None:
        self.path, self.ids, self.pairs = path, world.ids, pairs
        self.node_of, self.actions = numbering(world.ids), action_tokens(world)
        self._lower_ids = {usual_spelling(name).lower() for name in world.ids}
        self._initials = {name[0] for name in world.ids} | set("0123456789")

    def rows(self, lines: list[str], first_row: int = 1, *, is_piece: bool = False) -> Rows:
        """A piece of a file is read without those before it, so no header can choose its columns."""
        header, skipped = self._opening(lines) if first_row == 1 else (None, 0)
        if header and not is_piece and not self._is_plain(header):
            return self._table_rows(lines, header)
        if header:
            self._require_plain(header)
        return self._plain_rows(lines[skipped:], first_row + skipped)

    def _is_id(self, word: str) -> bool:
        return self.node_of(word) != UNKNOWN

    def _is_comment(self, words: list[str]) -> bool:
        return words[0] == "#" if "#" in self._initials else bool(_COMMENT.match(words[0]))

    def _opening(self, lines: list[str]) -> tuple[Header | None, int]:
        """The header, and how many lines stand above the first ride."""
        top = {row: words for row, words in enumerate(map(_words, lines[:HEADER_WITHIN]), start=1) if words}
        body, header = {row: words for row, words in top.items() if not self._is_comment(words)}, None
        for row, words in top.items():  # the last header counts: a title above it may speak of origins and goals too
            has_moves = len(words) > 3 and set(words[2:]) <= self.actions.keys()
            if row in body and (has_moves or any(map(self._is_id, words if header else words[:1]))):
                break
            header = _header(lines[row - 1], row) or header
        if header and not self._is_prose(header, below := {row: body[row] for row in body if row > header.row}):
            ends, rows = _columns(header)[0], [cells_of(lines[row - 1], header.separator) for row in below]
            if rows and all(len(it) == len(header.names) + 1 and self._is_id(it[max(ends) + 1]) for it in rows):
                cause = "each row has one more cell than the header, so its first may be an index, as R writes one"
                raise self._error(min(below), f"{cause}; {_REMEDY}; {header.seen}")
            return header, header.row
        first = next((row for row in body if not self._is_title(lines[row - 1])), None)
        if first is None:
            return None, 0
        above = next((lines[row - 1] for row in reversed(top) if row < first), "")
        if doubt := self._doubt(above, lines[first - 1], [body[row] for row in body if row >= first]):
            raise self._error(first, f"{doubt}; {_REMEDY}")
        return None, first - 1

    def _is_prose(self, header: Header, below: dict[int, list[str]]) -> bool:
        """'Rides from Monday to Friday' reads as a header too, but the rides under it do not fit its columns."""
        ends, moves = _columns(header)
        fits = ends == [1, 0] or (ends == [0, 1] and bool(moves or len(header.names) == 2))
        n_rides = sum(all(map(self._is_id, it[:2])) and set(it[2:]) <= self.actions.keys() for it in below.values())
        return header.separator == " " and not fits and 2 * n_rides > len(below)

    def _is_title(self, line: str) -> bool:
        """It could be neither a ride with a typo, nor a header whose unknown names put the goal first."""
        words = _words(line)
        names_an_id = any(usual_spelling(word).lower() in self._lower_ids for word in words[:3])
        starts_like_ids = words[0].startswith(self.ids) or all(word[0] in self._initials for word in words[:2])
        return not (names_an_id or starts_like_ids or words[-1] in self.actions or _CELLS.search(line.strip()))

    def _doubt(self, above: str, first: str, rides: list[list[str]]) -> str | None:
        """Why the lines of a file with no header may not start with their origins and goals."""
        has_three_ids = [len(it) > 2 and self._is_id(it[2]) and it[2] not in self.actions for it in rides]
        # pandas heads its columns 0, 1, … Between spaces that is a pair, unless an index stands under it.
        if _counts(rides[0], 0) and (set(first) & set(SEPARATORS) or set(has_three_ids[1:]) == {True}):
            return f"{quoted(first)} may be a header of column numbers or a pair"
        is_counted = any(_counts([words[0] for words in rides], start) for start in (0, 1))
        # An automaton's move may have the name of a state.
        is_indexed = is_counted and any(has_three_ids) and all(len(it) > 2 and self._is_id(it[2]) for it in rides)
        if is_indexed or (all(has_three_ids) and len(rides[0]) - len(_words(above.lstrip("#"))) in (0, 1)):
            return f"the first column of {quoted(first)} may be an index or the origin"
        unknown = next(itertools.filterfalse(self._is_id, rides[0][:2]), None)
        return unknown and f"unknown intersection {unknown!r}, so {quoted(first)} may be a typo, a header or a title"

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
        """Without blank rows, comments and headers. NumPy writes a header as a comment."""
        for row, line in enumerate(lines, first_row):
            if not (words := _words(line)):
                continue
            header = None if self._is_id(words[0]) else _header(line, row)
            if header and (not self._is_comment(words) or _columns(header)[0] == [1, 0]):
                self._require_plain(header)
            elif not self._is_comment(words):
                yield row, words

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


def _counts(words: list[str], start: int) -> bool:
    return len(words) > 1 and all(usual_spelling(word) == str(number) for number, word in enumerate(words, start))


def _header(line: str, row: int) -> Header | None:
    return Header.parse(line.rstrip(), row, _ENDS, SEPARATORS) or Header.parse(line, row, _ENDS, " ")


def _columns(header: Header) -> tuple[list[int], list[int]]:
    """The places of the two ends, and of the moves."""
    ends = [places[0] for places in find_columns(header.names, _ENDS).values()]
    others = [place for place in range(len(header.names)) if place not in ends]
    return ends, [place for place in others if _MOVES_COLUMN.fullmatch(plain_name(header.names[place]))]
