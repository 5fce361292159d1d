"""A table of numbers as cells of text, with notes: the indicator table, or any tidy one."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wmjax.errors import InputError, require_between
from wmjax.intervals import Estimate

_FORMATS = {"angle": "{:.1f}°", "compass": "{:.1f}°", "d90": "{:.0f}"}
_SHARE = "{:.3f}"


class Layout(NamedTuple):
    cells: pd.DataFrame
    notes: list[str]
    title: str
    n_left: int  # columns that name a row; the rest are numbers, aligned on the right


def is_indicator_table(table: pd.DataFrame) -> bool:
    return {"model", "indicator", "over", "control", "note"} <= set(table.columns)


def layout(table: pd.DataFrame, columns: str | None = None, digits: int | None = None) -> Layout:
    """The values of a tidy table's column `columns` stand side by side, as several models' indicators always do."""
    if digits is not None:
        require_between("digits", digits, 0, 15)
    if is_indicator_table(table) and columns is None and digits is None:
        return _indicators(table)
    return _tidy(table, columns, digits)


def _interval(row: Any, show: Any) -> str:
    return "too few" if pd.isna(row.low) else f"[{show(row.low)}, {show(row.high)}]"


def _cells(row: Any) -> dict[str, str]:
    if pd.isna(row.value):
        return {"value": "undefined", "95% interval": "", "n": "", "layer": "", "control": ""}
    show = _FORMATS.get(row.indicator, _SHARE).format
    return {
        "value": show(row.value),
        "95% interval": _interval(row, show),
        "n": f"{row.n:,} {row.over}",
        "layer": "" if pd.isna(row.layer) else str(row.layer),
        "control": "" if pd.isna(row.control) else f"{show(row.control_value)} {row.control}",
    }


def _one_cell(row: Any) -> str:
    cells = _cells(row)
    parts = [cells["value"], cells["95% interval"], cells["n"] and f"n={row.n:,}", cells["layer"] and f"L{row.layer}"]
    return " ".join(filter(None, parts))


def _spread(row: Any) -> str:
    show = _FORMATS.get(row.indicator, _SHARE).format
    return "undefined" if pd.isna(row.seed_mean) else f"{show(row.seed_mean)} ± {show(row.seed_sd)}"


def _indicators(table: pd.DataFrame) -> Layout:
    rows: list[Any] = list(table.itertuples())
    if table.model.nunique() == 1:
        cells = pd.DataFrame([{"indicator": row.indicator} | _cells(row) for row in rows])
    else:
        columns = {model: [_one_cell(row) for row in rows if row.model == model] for model in table.model.unique()}
        for group, runs in table.groupby("seed_group", sort=False) if "seed_group" in table else ():
            columns[f"mean ± s.d. of {group}"] = [
                _spread(row) for row in runs.drop_duplicates("indicator").itertuples()
            ]
        cells = pd.DataFrame(
            zip(table.indicator.unique(), *columns.values(), strict=True), columns=["indicator", *columns]
        )
    firsts: list[Any] = list(table.drop_duplicates("model").itertuples())
    notes = [
        f"{row.model}: {'' if pd.isna(row.recipe) else f'trained with {row.recipe}; '}"
        f"{'ran in bfloat16; ' if row.precision == 'bfloat16' else ''}"
        f"{'' if pd.isna(edits := getattr(row, 'edits', None)) else f'edited by {edits}; '}"
        f"measured on {row.rides.replace('-', ' ')}."
        for row in firsts
    ]
    for (model, note), same in table.groupby(["model", "note"], sort=False):
        notes.append(f"{model}: {', '.join(same.indicator)} {note}.")
    return Layout(cells, notes, f"Indicators: {', '.join(table.model.unique())}", cells.shape[1])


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
        "undefined" if pd.isna(row.value) else f"{show(row.value)} {_interval(row, show)}"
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
