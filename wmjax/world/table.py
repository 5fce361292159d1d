"""Reading a table the way people save it: any common separator, letter case and column order."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wmjax.errors import InputError
from wmjax.files import read_text

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_SYNONYMS: Mapping[str, str] = {"latitude": "lat", "longitude": "lon", "lng": "lon", "long": "lon"}


def read_table(path: Path, columns: Sequence[str], may_be_empty: Sequence[str] = ()) -> Iterator[tuple[str, list[str]]]:
    """For each row, its place (for error messages) and its cells in the order of `columns`."""
    lines = io.StringIO(read_text(path)).readlines()
    header_row, separator, names = _find_header(path, lines, columns)
    wanted = [names.index(column) for column in columns]
    reader = csv.reader(lines[header_row:], delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells):
                continue
            place = f"{path}, row {header_row + reader.line_num}"
            if any(cells[len(names) :]):
                raise InputError(f"{place}: {len(cells)} cells under a header of {len(names)}")
            cells += [""] * len(names)
            for column, index in zip(columns, wanted, strict=True):
                if not cells[index] and column not in may_be_empty:
                    raise InputError(f"{place}: no value for '{column}'")
            yield place, [cells[index] for index in wanted]
    except csv.Error as error:
        raise InputError(f"{path}, row {header_row + reader.line_num}: {error}") from None


def _find_header(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    for row, line in enumerate(lines[:_HEADER_WITHIN], start=1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
            names = [_SYNONYMS.get(name, name) for name in (cell.strip().lower() for cell in cells)]
            if all(column in names for column in columns):
                if twice := [column for column in columns if names.count(column) > 1]:
                    raise InputError(f"{path}, row {row}: two columns are named '{twice[0]}'")
                return row, separator, names
    raise InputError(f"{path}: found no header row with the columns {', '.join(columns)}")
