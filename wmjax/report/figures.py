"""Shared parts of figures: one style, maps to scale, curves with their intervals."""

import io
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import matplotlib
import matplotlib.rcsetup
import numpy as np
import pandas as pd
from jaxtyping import Int
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from wmjax.engine import Driven
from wmjax.errors import InputError, require_between
from wmjax.rides import Outcome, Rides, follow
from wmjax.world import NO_STREET, World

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
_FAILURES = {Outcome.ILLEGAL: (VERMILION, "X"), Outcome.WRONG_STOP: (BLUE, "s"), Outcome.CAPPED: (ORANGE, "^")}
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


def heatmap(ax: Axes, table: pd.DataFrame, rows: str, columns: str, limits: tuple[float, float]) -> Any:
    cells = table.pivot(index=rows, columns=columns, values="value")
    image = ax.imshow(cells, vmin=limits[0], vmax=limits[1], aspect="auto")
    for (row, column), value in np.ndenumerate(cells.to_numpy()):
        ink = "black" if value > np.mean(limits) else "white"
        ax.text(column, row, f"{value:z.2f}", ha="center", va="center", color=ink, fontsize=7)
    ax.set_xticks(range(cells.shape[1]), [f"{value:g}" for value in cells.columns])
    ax.set_yticks(range(cells.shape[0]), [f"{value:g}" for value in cells.index])
    return image


def log_ticks(axis: Axis) -> None:
    """Plain numbers, since the style turns mathematical text off."""
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter("")


def map_panel(world: World, longer_side: float = 6.0) -> tuple[Figure, Axes]:
    """One panel in the shape of the map."""
    extent = np.ptp(world.metres, axis=0)
    width, height = (longer_side * extent / max(extent.max(), 1e-9)).clip(3)
    figure, (ax,) = panels(1, size=(width + 0.6, height + 1))
    return figure, ax


def map_axes(ax: Axes) -> None:
    ax.set(xlabel="east (km)", ylabel="north (km)", aspect="equal")
    ax.locator_params(nbins=5)


def draw_streets(
    ax: Axes, world: World, source: Int[Any, "n"], target: Int[Any, "n"], reach: float = 1.0, **look: Any
) -> LineCollection:
    """Each from its source, `reach` of the way to its target."""
    start, end = world.metres[np.asarray(source)] / 1000, world.metres[np.asarray(target)] / 1000
    lines = LineCollection(list(np.stack([start, start + reach * (end - start)], axis=1)), **look)
    ax.add_collection(lines)
    ax.autoscale_view()
    map_axes(ax)
    return lines


def draw_map(ax: Axes, world: World, colour: str = "#d0d0d0") -> None:
    source, _, target = world.streets()
    draw_streets(ax, world, source, target, color=colour, linewidth=0.6, zorder=0)


def draw_rides(ax: Axes, world: World, rides: Rides, colour: str, label: str | None = None, goals: bool = True) -> None:
    """A circle marks the origin and a star the goal."""
    km = world.metres / 1000
    for route in np.asarray(follow(world, rides).node):
        ax.plot(*km[route].T, color=colour, linewidth=1.5, alpha=0.85, label=label)
        label = None
    ax.plot(*km[rides.origin].T, "o", color="white", markeredgecolor="black", markersize=5, zorder=3)
    if goals:
        ax.plot(
            *km[rides.goal].T, "*", color=colour, markeredgecolor="black", markeredgewidth=0.6, markersize=11, zorder=3
        )


def failure_map(driven: Driven, world: World, *, routes: int = 5) -> Figure:
    """Where each ride that did not arrive ended, by outcome, and the whole way of the first few."""
    require_between("routes", routes, 0, 10_000)
    outcome, km = np.asarray(driven.outcome), world.metres / 1000
    if outcome.ndim != 1:
        raise InputError("the map shows one batch of rides; take one cell of a vmap's result")
    rides = jax.device_get(driven.rides)
    rides.require_on(world)
    failed = np.flatnonzero(outcome != Outcome.ARRIVED)
    with style():
        figure, ax = map_panel(world)
        draw_map(ax, world)
        for kind, (colour, marker) in _FAILURES.items():
            if len(drawn := [row for row in failed[:routes] if outcome[row] == kind]):
                draw_rides(ax, world, rides[np.array(drawn)], colour)
            nodes, counts = np.unique(np.asarray(driven.node)[outcome == kind], return_counts=True)
            if len(nodes):
                look: dict[str, Any] = {"color": colour, "marker": marker, "edgecolors": "black", "linewidths": 0.5}
                name = f"{kind.name.lower().replace('_', ' ')} ({counts.sum():,})"
                ax.scatter(
                    km[nodes, 0],
                    km[nodes, 1],
                    s=40 * np.sqrt(counts / counts.min()).clip(max=6),
                    label=name,
                    zorder=4,
                    **look,
                )
        ax.set_title(f"{len(failed):,} of {len(outcome):,} rides failed")
        if len(failed):
            ways = f"lines: the first {min(routes, len(failed))}, from ○ with the goal ★\n" if routes else ""
            legend(ax, ncols=3, title=f"{ways}where they ended:", title_fontsize=8)
    return figure


def draw_reconstruction(ax: Axes, world: World, streets: pd.DataFrame, title: str) -> None:
    draw_map(ax, world)
    for real, colour, name in ((True, BLUE, "real"), (False, VERMILION, "false")):
        rows = streets[streets.real == real]
        look: dict[str, Any] = {
            "color": colour,
            "linewidth": 0.6 if real else 1.0,
            "label": f"{len(rows):,} {name} streets",
        }
        placed, stranded = rows[rows.target != NO_STREET], rows[rows.target == NO_STREET]
        draw_streets(ax, world, placed.source, placed.target, **look)
        ax.plot(*world.metres[stranded.source].T / 1000, "x", color=colour)
    ax.set_title(title)
    legend(ax, ncols=2)
