"""Reading a table the way people save it: any common separator, letter case, column name and column order."""

import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from wmjax.errors import InputError
from wmjax.files import read_text

Columns = Mapping[str, Sequence[str]]  # each column's names, the preferred one first
SEPARATORS = ",;\t|"
HEADER_WITHIN = 50
_MOST_SHOWN = 400  # characters of a header
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of text, from a file or from a graph's attributes. An empty cell has no value."""

    source: Path | str
    columns: Mapping[str, list[str]]
    name_row: Callable[[int], str]
    others: Sequence[tuple[str, list[str]]]  # the columns that nobody asked for, by their names as written
    seen: str  # its header or attributes, for a refusal to end with

    def has(self, column: str) -> bool:
        return any(self.columns.get(column, ()))

    def error(self, row: int | np.integer, cause: str) -> InputError:
        return InputError(f"{self.source}, {self.name_row(int(row))}: {cause}")

    def filled(self, column: str) -> list[str]:
        if column not in self.columns:
            raise InputError(f"{self.source}: has no column '{column}'; {self.seen}")
        if "" in (cells := self.columns[column]):
            raise self.error(cells.index(""), f"no value for '{column}'")
        return cells

    def degrees(self, column: str, limit: int) -> Float[np.ndarray, "rows"]:
        values = np.array([_number(cell) for cell in self.filled(column)])
        self.require(column, np.abs(values) <= limit, f"a number of degrees from -{limit} to {limit}")
        return values

    def numbers(self, column: str) -> Float[np.ndarray, "rows"]:
        """NaN for an empty cell. Unlike degrees, these can be large enough to have a thousands separator."""
        cells = self.columns[column]
        with_comma = [cell for cell in cells if "," in cell]
        if with_comma and (all(map(_MAYBE_THOUSANDS.fullmatch, with_comma)) or any("." in cell for cell in cells)):
            cause = f"{column} is {with_comma[0]!r}, which may be thousands or decimals; write numbers as in 1234.5"
            raise self.error(cells.index(with_comma[0]), cause)
        values = np.array([_number(cell) for cell in cells])
        self.require(column, np.isfinite(values) | [not cell for cell in cells], "a number")
        return values

    def require(self, column: str, sound: Sequence[bool] | np.ndarray, expected: str) -> None:
        if not np.all(sound):
            row = np.argmin(sound)
            raise self.error(row, f"{column} is {self.columns[column][row]!r}, not {expected}")


def _number(text: str) -> float:
    try:
        return float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return np.nan


@dataclasses.dataclass(frozen=True)
class Header:
    row: int
    separator: str
    names: list[str]  # as written

    @classmethod
    def parse(cls, line: str, row: int, required: Columns, separators: str) -> "Header | None":
        """A header may be written as a comment, as NumPy does."""
        headers = [cls(row, separator, cells_of(line.lstrip("# "), separator)) for separator in separators]
        whole = [each for each in headers if len(find_columns(each.names, required)) == len(required)]
        return max(whole, key=lambda header: len(header.names), default=None)

    @property
    def seen(self) -> str:
        return f"its header is {quoted(self.separator.join(self.names))}"

    def places(self, path: Path, columns: Columns) -> dict[str, int]:
        """Of those columns that it has."""
        found = find_columns(self.names, columns)
        if twice := [self.names[places[0]] for places in found.values() if len(places) > 1]:
            raise InputError(f"{path}, row {self.row}: two columns are named {twice[0]!r}; {self.seen}")
        return {column: places[0] for column, places in found.items()}

    def rows(self, path: Path, lines: Sequence[str], open_ended: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The numbered rows under it, each at least as long as it, without blank rows and repeats of itself."""
        reader, width = _split(lines[self.row :], self.separator), len(self.names)
        itself = cells_of(lines[self.row - 1], self.separator)
        try:
            for raw in reader:
                row, cells = self.row + reader.line_num, [cell.strip() for cell in raw]
                if any(cells[width:]) and not open_ended:
                    raise InputError(f"{path}, row {row}: {len(cells)} cells under a header of {width}; {self.seen}")
                if any(cells) and cells != itself:
                    yield row, cells + [""] * (width - len(cells))
        except csv.Error as error:
            raise InputError(f"{path}, row {self.row + reader.line_num}: {error}") from None


def _split(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def cells_of(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(_split([line[: csv.field_size_limit()]], separator), [])]


def quoted(line: str) -> str:
    """For a message."""
    return repr(line.strip()[:_MOST_SHOWN])


def plain_name(name: str) -> str:
    """'Node ID' is node_id, and 'Length (m)' is length."""
    return "_".join(name.lower().partition("(")[0].replace("-", " ").split())


def bare_name(name: str) -> str:
    """'from_' is from, and 'fromNode' and 'from.node' are fromnode."""
    return re.sub(r"[\W_]", "", plain_name(name))


def find_columns(present: Sequence[str], columns: Columns) -> dict[str, list[int]]:
    """For each column that is present, the places of its best name."""
    spellings = [(spell, list(map(spell, present))) for spell in (plain_name, bare_name)]
    found: dict[str, list[int]] = {}
    for column, names in columns.items():
        for name, (spell, spelled) in itertools.product(names, spellings):
            if column not in found and (wanted := spell(name)) in spelled:
                found[column] = [place for place, each in enumerate(spelled) if each == wanted]
    return found


def read_table(path: Path, required: Columns, optional: Columns) -> Table:
    lines = io.StringIO(read_text(path)).readlines()
    header = _find_header(path, lines[:HEADER_WITHIN], required, optional)
    places, rows = header.places(path, {**required, **optional}), list(header.rows(path, lines))
    numbers = [number for number, _ in rows]
    cells = [[row[place] for _, row in rows] for place in range(len(header.names))]
    others = [(name, cells[place]) for place, name in enumerate(header.names) if place not in places.values()]
    columns = {column: cells[place] for column, place in places.items()}
    return Table(path, columns, lambda row: f"row {numbers[row]}", others, header.seen)


def _find_header(path: Path, lines: Sequence[str], required: Columns, optional: Columns) -> Header:
    filled = [(row, line) for row, line in enumerate(lines, start=1) if line.strip()]
    for row, line in filled:
        if header := Header.parse(line, row, required, SEPARATORS):
            return header
    # Between spaces a title has cells too, as in 'Streets from north to south'.
    spaced = filter(None, (Header.parse(line, row, required, " ") for row, line in filled))
    if fitting := [each for each in spaced if any(len(line.split()) >= len(each.names) for line in lines[each.row :])]:
        return max(fitting, key=lambda each: (len(find_columns(each.names, optional)), -len(each.names)))

    def width(line: str) -> int:
        return max(sum(map(bool, cells_of(line, separator))) for separator in SEPARATORS)

    wanted = " and ".join(f"'{column}' (or {', '.join(names[1:3])})" for column, names in required.items())
    seen = f"the nearest is {quoted(max((line for _, line in filled), key=width))}" if filled else "it is empty"
    raise InputError(f"{path}: found no header row with {wanted}; {seen}")
