"""A sweep's grid as a figure, with the kind of plot chosen from its axes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wmjax.errors import InputError, require_among
from wmjax.report import figures
from wmjax.run import Grid

Kind = Literal["lines", "heatmap"]
_MOST_LINES, _MOST_PANELS, _PANELS_ACROSS = 5, 48, 4


def plot(
    grid: Grid, names: Sequence[str], x: str | None, by: str | None, kind: Kind | None, over: str | Iterable[str]
) -> Figure:
    tables = {name: grid.summary(name, over=over) for name in names or grid.measures or grid.values}
    axes = {name: labels for name, labels in grid.axes.items() if name in next(iter(tables.values()))}
    x, by, rest = _roles(axes, x, by)
    kind = kind or ("heatmap" if by and len(axes[by]) > _MOST_LINES else "lines")
    require_among("kind", kind, ("lines", "heatmap"))
    if kind == "heatmap" and by is None:
        raise InputError("a heat map needs two axes")
    if kind == "lines" and by and len(axes[by]) > _MOST_LINES:
        raise InputError(f"{by} has {len(axes[by])} values, and at most {_MOST_LINES} lines can be told apart")
    if (n_panels := len(tables) * math.prod(len(set(axes[name])) for name in rest)) > _MOST_PANELS:
        raise InputError(
            f"the plot would have {n_panels:,} panels, over the limit of {_MOST_PANELS}; "
            "name one result, or average an axis with over="
        )

    with figures.style():
        across = min(n_panels, _PANELS_ACROSS)
        figure, spare = figures.panels(across, -(-n_panels // across), size=(4.2, 3.4))
        places = iter(spare)
        for name, table in tables.items():
            table = table.drop_duplicates(list(axes)).assign(**{axis: _as_text(table[axis]) for axis in rest})
            cells = [(keys, rows) for keys, rows in table.groupby(rest, sort=False)] if rest else [((), table)]
            own = [next(places) for _ in cells]
            for ax, (keys, rows) in zip(own, cells, strict=True):
                if kind == "heatmap" and by:
                    figures.heatmap(ax, rows, by, x, *_colour_scale(table.value), bar=name)
                else:
                    _lines(ax, rows, x, by, name, own[0])
                ax.set_title(", ".join(f"{axis} = {key}" for axis, key in zip(rest, keys, strict=True)))
        for ax in places:
            ax.remove()
    return figure


def _roles(axes: dict[str, np.ndarray], x: str | None, by: str | None) -> tuple[str, str | None, list[str]]:
    """The longest axis of numbers runs across. Words, which are mostly conditions, are the first to be compared."""
    for role, name in (("x", x), ("by", by)):
        if name is not None:
            require_among(role, name, tuple(axes))
    free = [name for name in reversed(axes) if name != by]
    if not free or (x and x == by):
        raise InputError("the plot needs an axis for x that is neither pooled nor given as by")
    x = x or max(free, key=lambda name: (len(axes[name]) > 1, _is_number(axes[name]), len(axes[name])))
    others = [name for name in axes if name not in (x, by) and len(axes[name]) > 1]
    by = by or max(others, key=lambda name: (not _is_number(axes[name]), len(axes[name])), default=None)
    return x, by, [name for name in others if name != by]


def _is_number(labels: Any) -> bool:
    return labels.dtype.kind in "iuf"


def _as_text(column: pd.Series) -> pd.Series:
    values = column.unique().tolist()
    return column.map(dict(zip(values, figures.labels_of(values), strict=True)))


def _colour_scale(values: pd.Series) -> tuple[tuple[float, float], bool]:
    """The limits, and whether they lie around zero."""
    low, high = values.min(), values.max()
    return ((-max(-low, high), max(-low, high)), True) if low < 0 < high else ((low, high), False)


def _lines(ax: Axes, rows: pd.DataFrame, x: str, by: str | None, name: str, first: Axes) -> None:
    """All panels of one result share the scale of the `first`."""
    label = "mean, with its 95% interval" if by is None else by + " = " + _as_text(rows[by])
    numbers = _is_number(rows[x])
    rows = rows.assign(n=label)  # no axis can have that name
    if numbers:
        figures.curves(ax, rows.sort_values(x, kind="stable"), x, "n", legend_columns=2)
        ax.set_ylabel(name)
    else:
        rows = rows.assign(**{x: _as_text(rows[x])})
        figures.dots(ax, rows, x, "n", list(rows[x].unique()))
        ax.set(xlabel=name, ylabel=x)
        figures.legend(ax, ncols=2)
    if ax is not first:
        (ax.sharey if numbers else ax.sharex)(first)
        ax.autoscale(axis="y" if numbers else "x")
