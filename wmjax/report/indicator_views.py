"""The indicator table for a reader: in a terminal, and as a page that draws each value beside the paper's."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich.console import Console
from rich.text import Text

from wmjax.measures.meanings import CONTROL_KINDS, PAPER_MODELS
from wmjax.report import indicator_layout as layout
from wmjax.report.indicator_layout import Entry
from wmjax.report.pages import templates

_BETTER = {"higher": "higher is better", "lower": "lower is better", "neither": "describes, and does not rank"}
_MARKS = {"higher": "↑", "lower": "↓", "neither": "·"}
_KEY = [
    "↑ higher is better, ↓ lower is better, · neither. Brackets are 95% intervals, and shares are fractions.",
    *(f"A {kind} is {words}." for kind, words in CONTROL_KINDS.items()),
]


def _in_a_line(row: Any, entry: Entry, named: bool) -> list[str]:
    value, interval, n, layer, control, label = layout.cells_of(row, entry.about).values()
    return [*[row.model] * named, value, interval, n, layer and f"layer {layer}", control and f"| {control}", label]


def _lines(table: pd.DataFrame) -> Iterator[Text]:
    groups, named = layout.grouped(table), table.model.nunique() > 1
    cells = {x.name: [_in_a_line(row, x, named) for row in x.rows] for entries in groups.values() for x in entries}
    widths = [max(map(len, column)) for column in zip(*(row for rows in cells.values() for row in rows), strict=True)]
    for group, entries in groups.items():
        yield Text.assemble((f"{group.capitalize()}. ", "bold underline"), layout.question(group))
        for entry in entries:
            yield Text.assemble((f"{_MARKS[entry.about.better]} {entry.name}: ", "bold"), (entry.about.meaning, "dim"))
            for row in cells[entry.name]:
                yield Text(f"    {'  '.join(map(str.ljust, row, widths))}".rstrip())
            yield from (Text(f"    {runs}: {spread}") for runs, spread in layout.spreads(entry).items())
        yield Text()
    yield from map(Text, [*_KEY, *layout.how_measured(table), *layout.remarks(table)])


def print_indicators(table: pd.DataFrame) -> None:
    """Print a table from `indicators`, with what each row means."""
    Console().print(*_lines(table), sep="\n", soft_wrap=True)


def _end_of_scale(entry: Entry) -> float:
    """One scale for an indicator's models, its controls and the paper's figures."""
    figures = [*entry.about.paper, *(x for row in entry.rows for x in (row.value, row.high, row.control_value))]
    largest = pd.Series(figures, dtype=float).fillna(0).max()
    step = {"share": 1, "degrees": 90, "dimensions": 50}[entry.about.unit]
    return step * max(1, -(-largest // step))


def _drawn(entry: Entry) -> dict[str, Any]:
    end, about = _end_of_scale(entry), entry.about

    def place(value: float) -> float | None:
        return None if pd.isna(value) else round(100 * min(max(value / end, 0), 1), 2)

    def ours(row: Any) -> dict[str, Any]:
        places = {name: place(getattr(row, name)) for name in ("value", "low", "high", "control_value")}
        note = "" if pd.isna(row.note) else row.note
        return {"model": row.model, "cells": layout.cells_of(row, about), "at": places, "note": note}

    paper = [
        {"model": model, "value": about.shown(value), "at": place(value)}
        for model, value in zip(PAPER_MODELS, about.paper, strict=True)
        if value is not None
    ]
    scale = about.shown(end).replace(".000", "").replace(".0°", "°")
    shown = {"name": entry.name, "about": about, "better": _BETTER[about.better], "end": scale}
    return shown | {"ours": map(ours, entry.rows), "spreads": layout.spreads(entry), "paper": paper}


def indicator_page(table: pd.DataFrame) -> str:
    groups = [
        {"name": group, "question": layout.question(group), "entries": map(_drawn, entries)}
        for group, entries in layout.grouped(table).items()
    ]
    title, page = f"Indicators: {', '.join(table.model.unique())}", templates.get_template("indicators.html")
    return page.render(title=title, groups=groups, kinds=CONTROL_KINDS, notes=layout.how_measured(table))
