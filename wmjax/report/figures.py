"""Shared parts of figures: one style, panels, and curves with their intervals."""

import io
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import matplotlib.rcsetup
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
)
GREY = "#777777"
_MOST_ROWS, _MOST_COLUMNS = 48, 13  # of a heat map with a label in each
_MARKERS = "os^Dv"
_CONTROL_LINES = "--", ":", "-."
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLOURS),
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.markersize": 3.5,
    "image.cmap": "viridis",
    "pdf.fonttype": 42,
    "savefig.dpi": 160,
    "text.parse_math": False,  # a dollar sign in a model's name is a dollar sign
}


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)


def as_png(figure: Figure) -> bytes:
    with style(), io.BytesIO() as image:
        figure.savefig(image, format="png", dpi=110, bbox_inches="tight")
        return image.getvalue()


class _ShownFigure(Figure):
    """A notebook shows a plain `Figure` only once pyplot is in use."""

    def _repr_png_(self) -> bytes:
        return as_png(self)

    def savefig(self, fname: Any, *, bbox_inches: Any = "tight", **options: Any) -> None:
        """Cropped to what is drawn, since a map's fixed proportions can push its title off the page."""
        with style():
            super().savefig(fname, bbox_inches=bbox_inches, **options)


def panels(
    columns: int, rows: int = 1, *, size: tuple[float, float] = (3.5, 3.0), **options: Any
) -> tuple[Figure, Any]:
    """A figure and its axes in reading order. `size` is that of one panel, in inches."""
    figure = _ShownFigure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def legend(ax: Axes, **options: Any) -> None:
    """Under the axis label, where it can cover no data."""
    below = offset_copy(ax.transAxes, ax.get_figure(root=True), y=-30, units="points")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, **options)


def band(ax: Axes, rows: pd.DataFrame, x: str, **look: Any) -> None:
    """A line of `rows.value` against the column `x`, with `low` to `high` shaded."""
    ax.plot(rows[x], rows.value, **look)
    if "low" in rows:
        ax.fill_between(rows[x], rows.low, rows.high, color=look["color"], alpha=0.15, linewidth=0)


def dots(ax: Axes, table: pd.DataFrame, y: str, by: str, order: Sequence[str], controls: Sequence[str] = ()) -> None:
    """A row for each of `order`, and in it a dot with its interval for each value of `by`."""
    groups = table[table[y].isin(order)].groupby(by, sort=False)
    for place, (name, rows) in enumerate(groups):
        height = pd.Index(order).get_indexer(pd.Index(rows[y])) + 0.24 * (place - (len(groups) - 1) / 2)
        colour = GREY if name in controls else COLOURS[place]
        ax.hlines(height, rows.low, rows.high, color=colour, linewidth=1)
        ax.plot(rows.value, height, _MARKERS[place], color=colour, label=name)
    ax.set_yticks(range(len(order)), order)
    ax.set_ylim(len(order) - 0.5, -0.5)


def curves(
    ax: Axes, table: pd.DataFrame, x: str, by: str = "condition", controls: Iterable[str] = (), legend_columns: int = 1
) -> None:
    """One line for each value of `by`, with `low` to `high` as a band. Controls are grey and broken."""
    controls, drawn = list(controls), 0
    look: dict[str, Any]
    for name, rows in table.groupby(by, sort=False):
        if name in controls:
            look = {"color": GREY, "linestyle": _CONTROL_LINES[controls.index(str(name))]}
        else:
            look, drawn = ({"color": COLOURS[drawn], "marker": _MARKERS[drawn] if len(rows) <= 24 else ""}, drawn + 1)
        band(ax, rows, x, label=name, **look)
    if pd.api.types.is_integer_dtype(table[x]):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=8))
    ax.set_xlabel(x)
    if len(table):
        legend(ax, ncols=legend_columns)


def heatmap(
    ax: Axes,
    table: pd.DataFrame,
    rows: str,
    columns: str,
    limits: tuple[float, float] | None = None,
    diverging: bool = False,
    *,
    bar: str | bool = True,
) -> Any:
    """Draw `table.value` by two of its columns, with labelled axes and a colour bar. Gives the image.

    Numbers are laid out in rising order, and words in the table's. A large map has neither digits nor every tick.

    Args:
        limits: The values at the two ends of the colours. By default, the table's least and greatest.
        diverging: Use blue and red, for limits that lie around zero.
        bar: The colour bar's label, or False for panels that share a bar.
    """
    limits = (table.value.min(), table.value.max()) if limits is None else limits
    cells = table.pivot(index=rows, columns=columns, values="value")
    order = [table[name].unique() if pd.api.types.is_string_dtype(table[name]) else None for name in (rows, columns)]
    cells = cells.reindex(index=order[0], columns=order[1])
    colours = "RdBu_r" if diverging else None
    image = ax.imshow(cells, vmin=limits[0], vmax=limits[1], aspect="auto", cmap=colours, interpolation="nearest")
    has_room = cells.shape[1] <= _MOST_COLUMNS and len(cells) <= _MOST_ROWS
    if has_room and 0.05 <= np.abs(limits).max() < 100:  # or two decimals would not do
        for (row, column), value in np.ndenumerate(cells.to_numpy()):
            ink = "black" if np.mean(image.to_rgba(value)[:3]) > 0.42 else "white"
            text = "" if np.isnan(value) else f"{value:z.2f}"
            ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=7)
    for axis, labels, most in ((ax.xaxis, cells.columns, _MOST_COLUMNS), (ax.yaxis, cells.index, _MOST_ROWS)):
        places = range(0, len(labels), -(-len(labels) // most))
        axis.set_ticks(places, labels_of(labels[places].tolist()))
    if order[1] is not None:
        ax.tick_params(axis="x", labelrotation=90)
    ax.set(xlabel=columns, ylabel=rows)
    if bar:
        ax.figure.colorbar(image, ax=ax, label=table.attrs.get("value", "value") if bar is True else bar)
    return image


def labels_of(values: Sequence[Any]) -> list[str]:
    """As text. Fractions get the fewest digits, from three, that tell them apart."""
    for digits in range(3, 18):
        labels = [f"{float(f'{x:.{digits}g}'):.15g}" if isinstance(x, float) else str(x) for x in values]
        if len(set(labels)) == len(set(values)):
            break
    return labels


def log_ticks(axis: Axis) -> None:
    """Plain numbers, since the style turns mathematical text off."""
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter("")
