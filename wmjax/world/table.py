"""Reading a table the way people save it: any common separator, letter case, column name and column order."""

import csv
import dataclasses
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from wmjax.errors import InputError
from wmjax.files import read_text

Columns = Mapping[str, Sequence[str]]  # each column's names, the preferred one first
SEPARATORS = ",;\t|"
HEADER_WITHIN = 50
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of text, from a file or from a graph's attributes. An empty cell has no value."""

    source: Path | str
    columns: Mapping[str, list[str]]
    name_row: Callable[[int], str]

    def has(self, column: str) -> bool:
        return any(self.columns.get(column, ()))

    def error(self, row: int | np.integer, cause: str) -> InputError:
        return InputError(f"{self.source}, {self.name_row(int(row))}: {cause}")

    def filled(self, column: str) -> list[str]:
        if column not in self.columns:
            raise InputError(f"{self.source}: has no column '{column}'")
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
    names: list[str]

    @classmethod
    def parse(cls, line: str, row: int, required: Columns, separators: str = SEPARATORS) -> "Header | None":
        for separator in separators:
            cells: list[str] = next(_split([line[: csv.field_size_limit()]], separator), [])
            header = cls(row, separator, [plain_name(cell) for cell in cells])
            if all(set(names) & set(header.names) for names in required.values()):
                return header
        return None

    def places(self, path: Path, columns: Columns) -> dict[str, int]:
        """Of those columns that it has."""
        found = name_columns(self.names, columns)
        if twice := [name for name in found.values() if self.names.count(name) > 1]:
            raise InputError(f"{path}, row {self.row}: two columns are named '{twice[0]}'")
        return {column: self.names.index(name) for column, name in found.items()}

    def rows(self, path: Path, lines: Sequence[str], open_ended: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The numbered rows under it, each at least as long as it, without blank rows and repeats of itself."""
        reader, width = _split(lines[self.row :], self.separator), len(self.names)
        itself = [cell.strip() for cell in next(_split([lines[self.row - 1]], self.separator))]
        try:
            for raw in reader:
                row, cells = self.row + reader.line_num, [cell.strip() for cell in raw]
                if any(cells[width:]) and not open_ended:
                    raise InputError(f"{path}, row {row}: {len(cells)} cells under a header of {width}")
                if any(cells) and cells != itself:
                    yield row, cells + [""] * (width - len(cells))
        except csv.Error as error:
            raise InputError(f"{path}, row {self.row + reader.line_num}: {error}") from None


def _split(lines: Sequence[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def plain_name(name: str) -> str:
    """'Node ID' is node_id, and 'Length (m)' is length."""
    return "_".join(name.lower().partition("(")[0].replace("-", " ").split())


def name_columns(present: Sequence[str], columns: Columns) -> dict[str, str]:
    """For each column that is present, its best name among those."""
    found = {column: [name for name in names if name in present] for column, names in columns.items()}
    return {column: names[0] for column, names in found.items() if names}


def read_table(path: Path, required: Columns, optional: Columns) -> Table:
    lines = io.StringIO(read_text(path)).readlines()
    headers = (Header.parse(line, row, required) for row, line in enumerate(lines[:HEADER_WITHIN], start=1))
    if (header := next(filter(None, headers), None)) is None:
        wanted = " and ".join(f"'{column}' (or {', '.join(names[1:3])})" for column, names in required.items())
        raise InputError(f"{path}: found no header row with {wanted}")
    places = header.places(path, {**required, **optional})
    numbers: list[int] = []
    columns: dict[str, list[str]] = {column: [] for column in places}
    for row, cells in header.rows(path, lines):
        numbers.append(row)
        for column, place in places.items():
            columns[column].append(cells[place])
    return Table(path, columns, lambda row: f"row {numbers[row]}")
