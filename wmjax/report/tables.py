"""Indicator tables and tidy tables as JSON, CSV, Markdown, LaTeX and HTML. Users' names stay text in each."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import pandas as pd

from wmjax.report import indicator_layout
from wmjax.report.indicator_layout import is_indicator_table
from wmjax.report.indicator_views import indicator_page
from wmjax.report.layout import layout
from wmjax.report.pages import templates


def as_json(table: pd.DataFrame) -> str:
    """A list with an object for each row. NaN becomes `null`."""
    return json.dumps(json.loads(table.to_json(orient="records")), indent=2)


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        if isinstance(cell, dict):
            return json.dumps(cell)
        formula = isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"-\d+", cell)
        return f"'{cell}" if formula else cell

    text = {str(name): table[name].map(inert) for name in table if not pd.api.types.is_numeric_dtype(table[name])}
    return table.assign(**text).to_csv(index=False, lineterminator="\n", float_format="%.6g")


def as_markdown(table: pd.DataFrame, *, columns: str | None = None, digits: int | None = None) -> str:
    """A table with its notes. `value`, `low` and `high` become one cell.

    Args:
        table: The indicator table, or any tidy one, such as a grid's summary.
        columns: The column whose values stand side by side. For the indicator table, "indicator" gives a row a model.
        digits: The decimals shown. By default they suit the values.
    """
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
    "–": "--",
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
    "\r": " ",
}
_LATEX |= {special: f"\\{special}" for special in "&%$#_{}"}
_ESCAPES = str.maketrans(_LATEX)


def _tex(text: str) -> str:
    return text.translate(_ESCAPES)


def _tabular(alignment: str, *parts: Iterable[Iterable[str] | str]) -> str:
    """The parts have rules between them. A line is its cells, or a command."""
    lines = ["\n".join(x if isinstance(x, str) else " & ".join(x) + r" \\" for x in part) for part in parts]
    body = "\n\\midrule\n".join(lines)
    return f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{body}\n\\bottomrule\n\\end{{tabular}}"


def _with_notes(body: str, notes: list[str], size: str = "footnotesize") -> str:
    return "\n".join([body, *[rf"\par\smallskip{{\{size} {_tex(' '.join(notes))}\par}}"] * bool(notes), ""])


def _models_as_rows(table: pd.DataFrame, digits: int | None) -> str:
    """Like the paper's Table 1, in blocks that are each as wide as a page allows."""
    blocks = []
    for cells in indicator_layout.across_a_page(indicator_layout.by_model(table, digits)):
        sizes = Counter(cells.columns.get_level_values(0))
        groups = ["", *(rf"\multicolumn{{{n}}}{{c}}{{{group.capitalize()}}}" for group, n in sizes.items())]
        ends = itertools.pairwise(itertools.accumulate(sizes.values(), initial=1))
        rules = "".join(rf"\cmidrule(lr){{{before + 1}-{last}}}" for before, last in ends)
        stacked = (r"\\".join(map(_tex, name.split("_"))) for name in cells.columns.get_level_values(1))
        names = [rf"\shortstack[r]{{{words}}}" for words in stacked]
        *models, reach = ([*map(_tex, row)] for row in cells.itertuples(name=None))
        blocks.append(_tabular(f"@{{}}l{'r' * cells.shape[1]}@{{}}", [groups, rules, ["", *names]], models, [reach]))
    return _small(blocks, indicator_layout.by_model_notes(table))


def _indicators_as_rows(cells: pd.DataFrame, notes: list[str]) -> str:
    body: list[Any] = []
    for group, name, _, _, *figures in cells.to_numpy():
        body += [[rf"\textit{{{group.capitalize()}}}"]] * bool(group) + [[*map(_tex, [name, *figures])]]
    header = [*map(_tex, ["indicator", *cells.columns[4:]])]
    return _small([_tabular(f"@{{}}{'l' * len(header)}@{{}}", [header], body)], notes)


def _small(tabulars: list[str], notes: list[str]) -> str:
    body = "\n\\par\\smallskip\\noindent\n".join(tabulars)
    return _with_notes(f"{{\\scriptsize\\setlength{{\\tabcolsep}}{{2pt}}\\noindent\n{body}\\par}}", notes, "scriptsize")


def as_latex(table: pd.DataFrame, *, columns: str | None = None, digits: int | None = None) -> str:
    """A `tabular` for the booktabs package, with its notes below. It takes what `as_markdown` does.

    The indicator table leaves out its meanings. With `columns="indicator"`, 12 models fit on a page.
    """
    cells, notes, _, n_left = layout(table, columns, digits)
    if is_indicator_table(table) and columns == "indicator":
        return _models_as_rows(table, digits)
    if is_indicator_table(table) and columns is None and digits is None:
        return _indicators_as_rows(cells, notes)
    header, *body = ([*map(_tex, row)] for row in [cells.columns, *cells.to_numpy()])
    return _with_notes(_tabular("l" * n_left + "r" * (cells.shape[1] - n_left), [header], body), notes)


def as_html(table: pd.DataFrame, *, columns: str | None = None, digits: int | None = None) -> str:
    """A whole page. It takes what `as_markdown` does, and draws the indicator table beside the paper's figures."""
    if is_indicator_table(table) and columns is None and digits is None:
        return indicator_page(table)
    cells, notes, title, _ = layout(table, columns, digits)
    return templates.get_template("table_page.html").render(title=title, cells=cells, notes=notes)
