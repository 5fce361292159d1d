"""A table of numbers as cells of text, with notes: the indicator table, or any tidy one."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wmjax.errors import InputError, require_between
from wmjax.intervals import Estimate
from wmjax.report import indicator_layout
from wmjax.report.indicator_layout import interval, is_indicator_table


class Layout(NamedTuple):
    cells: pd.DataFrame
    notes: list[str]
    title: str
    n_left: int  # columns that name a row; the rest are numbers, aligned on the right


def layout(table: pd.DataFrame, columns: str | None = None, digits: int | None = None) -> Layout:
    """The values of a tidy table's column `columns` stand side by side, as several models' indicators always do."""
    if digits is not None:
        require_between("digits", digits, 0, 15)
    if is_indicator_table(table) and columns is None and digits is None:
        cells = indicator_layout.by_indicator(table)
        notes = [*indicator_layout.how_measured(table), *indicator_layout.remarks(table)]
        return Layout(cells, notes, "Indicators", cells.shape[1])
    if is_indicator_table(table) and columns == "indicator":
        cells = indicator_layout.by_model(table, digits).droplevel(0, axis=1).reset_index(names="model")
        return Layout(cells, indicator_layout.by_model_notes(table), "Indicators", 1)
    return _tidy(table, columns, digits)


def _tidy(table: pd.DataFrame, columns: str | None, digits: int | None) -> Layout:
    """`value`, `low` and `high` become one cell. `attrs` may give its heading, `value`, and `notes`."""
    heading, notes = table.attrs.get("value", "value"), list(table.attrs.get("notes", []))
    table = table.reset_index(drop=table.index.names == [None])
    has_estimates = {"value", "low", "high"} <= set(table.columns)
    keys = table.drop(columns=list(Estimate._fields), errors="ignore") if has_estimates else table
    cells = keys.astype(object).map(_label).rename(columns=str)
    if columns is not None and not (has_estimates and columns in keys):
        raise InputError(f"columns must be one of {', '.join(cells.columns)}, in a table with value, low and high")
    if not has_estimates:
        return Layout(cells, notes, "Results", cells.shape[1])

    text = [
        "undefined" if pd.isna(row.value) else f"{show(row.value)} {interval(row, show)}"
        for row, show in zip(table[["value", "low", "high"]].itertuples(), _number_formats(table, digits), strict=True)
    ]
    if "n" in table and table.n.nunique() == 1:
        notes.append(f"n = {table.n.iloc[0]:,}.")
    elif "n" in table:
        text = [f"{each} n={n:,}" for each, n in zip(text, table.n, strict=True)]
    if columns is None:
        cells.insert(cells.shape[1], heading, text, allow_duplicates=True)
        return Layout(cells, notes, heading, cells.shape[1] - 1)
    if keys.duplicated().any():
        raise InputError(f"the table has several rows for one cell, so {columns} cannot stand side by side")
    what = [f"Cells show {heading}."] if heading != "value" else []
    return Layout(_side_by_side(keys, columns, text), [*what, *notes], heading, keys.shape[1] - 1)


def _side_by_side(keys: pd.DataFrame, columns: str, text: list[str]) -> pd.DataFrame:
    """Rows and columns keep the order of the table, which `pivot` would sort."""
    others, (column, labels) = keys.drop(columns=columns), pd.factorize(keys[columns], use_na_sentinel=False)
    row = others.groupby(list(others), sort=False, dropna=False).ngroup() if others.shape[1] else 0 * column
    body = np.full((max(row, default=-1) + 1, len(labels)), "", object)
    body[row, column] = text
    headings = [label if isinstance(label, str) else f"{columns} = {_label(label)}" for label in labels]
    names = others[~pd.Series(row).duplicated()].astype(object).map(_label)
    return pd.DataFrame(np.hstack([names, body]), columns=[*map(str, others), *headings])


def _label(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:z.6g}".replace("-", "−")
    return "" if value is None or value is pd.NA else str(value)


def _number_formats(table: pd.DataFrame, digits: int | None) -> list[Any]:
    """One for each row. Each measure has its own, or metres would leave shares no decimals."""
    measure = pd.factorize(table.get("measure", table.get("indicator", np.zeros(len(table)))))[0]
    formats = {each: _number_format(table.value[measure == each], digits) for each in set(measure)}
    return [formats[each] for each in measure]


def _number_format(values: pd.Series, digits: int | None) -> Any:
    """By default three decimals, fewer for large values, and more where that would show small ones as zero."""
    if digits is None:
        largest = values[np.isfinite(values)].abs().max()
        power = math.floor(math.log10(largest)) if largest > 0 else 0
        digits = int(np.clip(1 - power, 3, 10)) if power < 1 else max(3 - power, 0)
    return lambda value: f"{value:z.{digits}f}".replace("-", "−")
