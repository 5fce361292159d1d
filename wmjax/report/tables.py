"""Indicator tables and tidy tables as text, JSON, CSV, Markdown, LaTeX and HTML. Users' names stay text in each.

In a tidy table, `columns` names the column whose values stand side by side, and `digits` the decimals shown.
"""

import json
import re
from typing import Any

import jinja2
import pandas as pd
import rich.box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from wmjax.report.layout import is_indicator_table, layout

_INDICATOR_KEY = "Shares are fractions, brackets are 95% intervals, and a layer is the residual after that many blocks."

templates = jinja2.Environment(loader=jinja2.PackageLoader("wmjax.report"), autoescape=True, trim_blocks=True)
templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def print_indicators(table: pd.DataFrame) -> None:
    cells, notes, *_ = layout(table)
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


def as_markdown(table: pd.DataFrame, *, columns: str | None = None, digits: int | None = None) -> str:
    cells, notes, _, n_left = layout(table, columns, digits)

    def escaped(text: str) -> str:
        return re.sub(r"([\\`*|<>&$~#]|(?<!\w)_|_(?!\w)|\](?=[(:\[]))", r"\\\1", text).replace("\n", " ")

    rule = ["---"] * n_left + ["--:"] * (cells.shape[1] - n_left)
    rows = [map(escaped, cells.columns), rule, *(map(escaped, row) for row in cells.to_numpy())]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + "".join(f"\n{escaped(note)}\n" for note in notes)


_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
}
_LATEX |= {
    "|": r"\textbar{}",
    "°": r"$^\circ$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "−": "$-$",
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
    "\r": " ",
}
_LATEX |= {special: f"\\{special}" for special in "&%$#_{}"}


def as_latex(table: pd.DataFrame, *, columns: str | None = None, digits: int | None = None) -> str:
    """A `tabular` for the booktabs package, and its notes as a paragraph below."""
    cells, notes, _, n_left = layout(table, columns, digits)
    escapes = str.maketrans(_LATEX)
    header, *body = (
        " & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in [cells.columns, *cells.to_numpy()]
    )
    begin = rf"\begin{{tabular}}{{{'l' * n_left}{'r' * (cells.shape[1] - n_left)}}}"
    foot = [rf"\par\smallskip{{\footnotesize {' '.join(notes).translate(escapes)}\par}}"] if notes else []
    return "\n".join([begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", *foot, ""])


def as_html(table: pd.DataFrame, *, columns: str | None = None, digits: int | None = None) -> str:
    """A whole page."""
    cells, notes, title, _ = layout(table, columns, digits)
    key = [_INDICATOR_KEY] if is_indicator_table(table) else []
    return templates.get_template("table_page.html").render(title=title, cells=cells, notes=[*key, *notes])
