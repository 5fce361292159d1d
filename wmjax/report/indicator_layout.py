"""The indicator table as cells of text: with its rows in groups, or with a row for each model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from wmjax.errors import InputError
from wmjax.measures.meanings import GROUPS, MEANINGS, Meaning

_MOST_SIDE_BY_SIDE = 9  # indicators across a printed page


class Entry(NamedTuple):
    """One indicator, with a row for each model."""

    name: str
    about: Meaning
    rows: list[Any]


def is_indicator_table(table: pd.DataFrame) -> bool:
    return {"model", "indicator", "over", "control", "note"} <= set(table.columns)


def grouped(table: pd.DataFrame) -> dict[str, list[Entry]]:
    """In the paper's groups. An indicator of the user's own comes last, as a share."""
    own = {name: Meaning("other", "", "neither", None) for name in table.indicator if name not in MEANINGS}
    groups: dict[str, list[Entry]] = {}
    for name, about in (MEANINGS | own).items():
        if rows := list(table[table.indicator == name].itertuples()):
            groups.setdefault(about.group, []).append(Entry(name, about, rows))
    return groups


def question(group: str) -> str:
    return GROUPS.get(group, "")


def interval(row: Any, show: Callable[[float], str]) -> str:
    return "too few" if pd.isna(row.low) else f"[{show(row.low)}, {show(row.high)}]"


def cells_of(row: Any, about: Meaning) -> dict[str, str]:
    show, defined, controlled = about.shown, not pd.isna(row.value), not pd.isna(row.control)
    return {
        "value": show(row.value) if defined else "undefined",
        "95% interval": interval(row, show) if defined else "",
        "n": f"{row.n:,} {row.over}" if defined else "",
        "layer": "" if pd.isna(row.layer) else str(int(row.layer)),
        "control": show(row.control_value) if controlled else "",
        "control is": ": ".join(filter(None, [about.control_kind, row.control])) if controlled else "",
    }


def _in_one_cell(row: Any, about: Meaning) -> str:
    cells = cells_of(row, about)
    if pd.isna(row.value):
        return cells["value"]
    layer = cells["layer"] and f" L{cells['layer']}"
    return f"{cells['value']} {cells['95% interval']} n={row.n:,}{layer}"


def _value_alone(row: Any, about: Meaning) -> str:
    return "–" if pd.isna(row.value) else about.shown(row.value) + "*" * (not pd.isna(row.note))


def spreads(entry: Entry) -> dict[str, str]:
    """For each group of runs that differ only in their seed."""
    show, runs = entry.about.shown, (row for row in entry.rows if not pd.isna(getattr(row, "seed_group", None)))
    return {
        f"mean ± s.d. of {row.seed_group}": (
            "undefined" if pd.isna(row.seed_mean) else f"{show(row.seed_mean)} ± {show(row.seed_sd)}"
        )
        for row in runs
    }


def _of_each_model(entry: Entry, text: Callable[[Any, Meaning], str]) -> dict[str, str]:
    if len(cells := {row.model: text(row, entry.about) for row in entry.rows}) < len(entry.rows):
        raise InputError(f"the table has two rows of {entry.name} for one model; give each model its own name")
    return cells


def by_indicator(table: pd.DataFrame) -> pd.DataFrame:
    """One model has its figures in columns of their own, and several have a column each."""
    lines, alone = [], table.model.nunique() == 1
    for group, entries in grouped(table).items():
        for entry in entries:
            names = group if entry is entries[0] else "", entry.name, entry.about.meaning, entry.about.better
            if alone:
                lines += [(names, cells_of(row, entry.about)) for row in entry.rows]
            else:
                lines.append((names, _of_each_model(entry, _in_one_cell) | spreads(entry)))
    names_of = pd.DataFrame([each for each, _ in lines], columns=["group", "indicator", "meaning", "better"])
    return pd.concat([names_of, pd.DataFrame([each for _, each in lines]).fillna("")], axis=1)


def by_model(table: pd.DataFrame, digits: int | None) -> pd.DataFrame:
    """Values alone, under (group, indicator). The last row bounds each column's intervals."""
    columns, widest = {}, "95% within"
    for group, entries in grouped(table).items():
        for each in entries:
            entry = each._replace(about=each.about._replace(digits=digits))
            reach = pd.Series([side for x in entry.rows for side in (x.high - x.value, x.value - x.low)]).max()
            values = _of_each_model(entry, _value_alone)
            bound: str = "" if pd.isna(reach) else f"±{entry.about.shown(reach)}"
            columns[group, entry.name] = [*(values.get(model, "") for model in table.model.unique()), bound]
    return pd.DataFrame(columns, index=[*table.model.unique(), widest])


def across_a_page(cells: pd.DataFrame) -> list[pd.DataFrame]:
    """The columns of `by_model` in blocks. Each group goes into the first that has room."""
    sizes, blocks = cells.columns.get_level_values(0).value_counts(sort=False), list[list[Any]]()
    for group in sizes.index:
        with_room = [block for block in blocks if sizes[[*block, group]].sum() <= _MOST_SIDE_BY_SIDE]
        if with_room:
            with_room[0].append(group)
        else:
            blocks.append([group])
    return [cells[block] for block in blocks]


def by_model_notes(table: pd.DataFrame) -> list[str]:
    notes = [*how_measured(table), "The last row is the farthest that any model's 95% interval reaches from its value."]
    if table.note.notna().any():
        notes.append("A dash is undefined and a star has a caveat; the full table explains both.")
    return notes


def how_measured(table: pd.DataFrame) -> list[str]:
    """A sentence for each set of models that were trained and measured alike."""
    alike: dict[str, list[str]] = {}
    rows: list[Any] = list(table.drop_duplicates("model").itertuples())
    for row in rows:
        words = [] if pd.isna(row.recipe) else [f"trained with {row.recipe}"]
        words += ["ran in bfloat16"] * (row.precision == "bfloat16")
        words += [] if pd.isna(edits := getattr(row, "edits", None)) else [f"edited by {edits}"]
        alike.setdefault("; ".join([*words, f"measured on {row.rides.replace('-', ' ')}"]), []).append(row.model)
    return [
        f"{'Every model' if len(names) == len(rows) > 1 else ', '.join(names)}: {how}." for how, names in alike.items()
    ]


def remarks(table: pd.DataFrame) -> list[str]:
    notes = table.groupby(["model", "note"], sort=False)
    return [f"{model}: {', '.join(same.indicator)} {note}." for (model, note), same in notes]
