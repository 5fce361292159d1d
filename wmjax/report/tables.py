"""The indicator table as text, JSON, CSV, Markdown, LaTeX and HTML. Users' names stay text in each."""

import json
import re
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import rich.box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from wmjax.files import write_text
from wmjax.report.provenance import Record, write_result

_FORMATS = {"angle": "{:.1f}°", "compass": "{:.1f}°", "d90": "{:.0f}"}
_SHARE = "{:.3f}"

templates = jinja2.Environment(loader=jinja2.PackageLoader("wmjax.report"), autoescape=True, trim_blocks=True)
templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def _cells(row: Any) -> dict[str, str]:
    if pd.isna(row.value):
        return {"value": "undefined", "95% interval": "", "n": "", "layer": "", "control": ""}
    show = _FORMATS.get(row.indicator, _SHARE).format
    return {
        "value": show(row.value),
        "95% interval": "too few" if pd.isna(row.low) else f"[{show(row.low)}, {show(row.high)}]",
        "n": f"{row.n:,} {row.over}",
        "layer": "" if pd.isna(row.layer) else str(row.layer),
        "control": "" if pd.isna(row.control) else f"{show(row.control_value)} {row.control}",
    }


def _one_cell(row: Any) -> str:
    cells = _cells(row)
    parts = [cells["value"], cells["95% interval"], cells["n"] and f"n={row.n:,}", cells["layer"] and f"L{row.layer}"]
    return " ".join(filter(None, parts))


def layout(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Cells of text, and the notes under them. Several models stand side by side."""
    rows: list[Any] = list(table.itertuples())
    if table.model.nunique() == 1:
        cells = pd.DataFrame([{"indicator": row.indicator} | _cells(row) for row in rows])
    else:
        columns = {model: [_one_cell(row) for row in rows if row.model == model] for model in table.model.unique()}
        cells = pd.DataFrame(
            zip(table.indicator.unique(), *columns.values(), strict=True), columns=["indicator", *columns]
        )
    firsts: list[Any] = list(table.drop_duplicates("model").itertuples())
    notes = [
        f"{row.model}: {'' if pd.isna(row.recipe) else f'trained with {row.recipe}; '}"
        f"measured on {row.rides.replace('-', ' ')}."
        for row in firsts
    ]
    for (model, note), same in table.groupby(["model", "note"], sort=False):
        notes.append(f"{model}: {', '.join(same.indicator)} {note}.")
    return cells, notes


def print_indicators(table: pd.DataFrame) -> None:
    cells, notes = layout(table)
    shown = Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
    for column in cells:
        shown.add_column(Text(str(column)), overflow="fold")
    for row in cells.to_numpy():
        shown.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a log or a pipe has no edge to wrap at
    console.print(shown, *map(Text, notes), sep="\n")


def as_json(table: pd.DataFrame) -> str:
    return json.dumps(json.loads(table.to_json(orient="records")), indent=2)


def as_csv(table: pd.DataFrame) -> str:
    def inert(cell: Any) -> Any:
        if isinstance(cell, dict):
            return json.dumps(cell)
        formula = isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"-\d+", cell)
        return f"'{cell}" if formula else cell

    text = {str(name): table[name].map(inert) for name in table if not pd.api.types.is_numeric_dtype(table[name])}
    return table.assign(**text).to_csv(index=False, lineterminator="\n", float_format="%.6g")


def as_markdown(table: pd.DataFrame) -> str:
    cells, notes = layout(table)

    def escaped(text: str) -> str:
        return re.sub(r"([\\`*|<>&$~#]|(?<!\w)_|_(?!\w)|\](?=[(:\[]))", r"\\\1", text).replace("\n", " ")

    rows = [map(escaped, cells.columns), ["---"] * cells.shape[1], *(map(escaped, row) for row in cells.to_numpy())]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + "".join(f"\n{escaped(note)}\n" for note in notes)


_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
}
_LATEX |= {"|": r"\textbar{}", "°": r"$^\circ$", "×": r"$\times$", "[": "{[}", "*": "{*}", "\n": " "}
_LATEX |= {special: f"\\{special}" for special in "&%$#_{}"}


def as_latex(table: pd.DataFrame) -> str:
    """A `tabular` for the booktabs package."""
    cells, notes = layout(table)
    escapes = str.maketrans(_LATEX)
    header, *body = (
        " & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in [cells.columns, *cells.to_numpy()]
    )
    foot = [
        rf"\multicolumn{{{cells.shape[1]}}}{{p{{0.9\linewidth}}}}{{\footnotesize {note.translate(escapes)}}} \\"
        for note in notes
    ]
    lines = [
        rf"\begin{{tabular}}{{{'l' * cells.shape[1]}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        *foot,
    ]
    return "\n".join([*lines, r"\end{tabular}", ""])


def as_html(table: pd.DataFrame) -> str:
    cells, notes = layout(table)
    title = f"Indicators: {', '.join(table.model.unique())}"
    return templates.get_template("indicators.html").render(title=title, cells=cells, notes=notes)


def write_indicators(table: pd.DataFrame, record: Record, folder: Path) -> None:
    formats = {"json": as_json, "csv": as_csv, "md": as_markdown, "tex": as_latex, "html": as_html}
    with write_result(folder, "indicators", record) as scratch:
        for suffix, render in formats.items():
            write_text(scratch / f"indicators.{suffix}", render(table))
