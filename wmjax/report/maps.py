"""Maps: streets, rides, and where they failed. They are to scale, if the world has coordinates."""

__lazy_modules__ = ["wmjax.engine"]  # drawing a city should not wait for the engine to load

from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from wmjax.engine import Driven
from wmjax.errors import InputError, require_between
from wmjax.report.figures import BLUE, GREY, ORANGE, VERMILION, legend, panels, style
from wmjax.rides import Outcome, Rides, follow
from wmjax.world import NO_STREET, World
from wmjax.world.district import in_core
from wmjax.world.drawing import drawn_at

_MOST_NAMED = 64
_FAILURES = {Outcome.ILLEGAL: (VERMILION, "X"), Outcome.WRONG_STOP: (BLUE, "s"), Outcome.CAPPED: (ORANGE, "^")}


def km(world: World) -> Float[np.ndarray, "nodes 2"]:
    """Where each intersection is drawn."""
    return drawn_at(world) / 1000


def map_panel(world: World, longer_side: float = 6.0) -> tuple[Figure, Axes]:
    """One panel in the shape of the map."""
    extent = np.ptp(drawn_at(world), axis=0)
    width, height = (longer_side * extent / max(extent.max(), 1e-9)).clip(3)
    figure, (ax,) = panels(1, size=(width + 0.6, height + 1))
    return figure, ax


def map_axes(ax: Axes) -> None:
    """Label the axes in kilometres, at equal scales."""
    ax.set(xlabel="east (km)", ylabel="north (km)", aspect="equal")
    ax.locator_params(nbins=5)


def draw_streets(
    ax: Axes, world: World, source: Int[Any, "n"], target: Int[Any, "n"], reach: float = 1.0, **look: Any
) -> LineCollection:
    """Each from its source, `reach` of the way to its target."""
    start, end = km(world)[np.asarray([source, target])]
    lines = LineCollection(list(np.stack([start, start + reach * (end - start)], axis=1)), **look)
    ax.add_collection(lines)
    ax.autoscale_view()
    map_axes(ax)
    if not world.has_coordinates:
        ax.set_axis_off()
    return lines


def draw_map(ax: Axes, world: World) -> None:
    """All streets in grey, as a background."""
    source, _, target = world.streets()
    draw_streets(ax, world, source, target, color="#d0d0d0", linewidth=0.6, zorder=0)


def draw_rides(ax: Axes, world: World, rides: Rides, colour: str, label: str | None = None, goals: bool = True) -> None:
    """A circle marks the origin and a star the goal."""
    at = km(world)
    for route in np.asarray(follow(world, rides).node):
        ax.plot(*at[route].T, color=colour, linewidth=1.5, alpha=0.85, label=label)
        label = None
    ax.plot(*at[rides.origin].T, "o", color="white", markeredgecolor="black", markersize=5, zorder=3)
    if goals:
        ax.plot(
            *at[rides.goal].T, "*", color=colour, markeredgecolor="black", markeredgewidth=0.6, markersize=11, zorder=3
        )


def city_map(world: World) -> Figure:
    """Its streets by kind. The core is the largest part in which every intersection can reach every other."""
    source, _, target = world.streets()
    one_way, core = world.one_way(), in_core(world)
    drivable, once = core[source] & core[target], one_way | (source < target)
    kinds = {
        "two-way": (drivable & ~one_way, GREY),
        "one-way": (drivable & one_way, BLUE),
        "outside the core": (~drivable, VERMILION),
    }
    thickness = np.clip(60 / world.n_nodes**0.5, 0.4, 1.5)
    with style():
        figure, ax = map_panel(world, min(6 + world.n_nodes**0.5 / 30, 14))
        for name, (chosen, colour) in kinds.items():
            if (drawn := chosen & once).any():
                draw_streets(ax, world, source[drawn], target[drawn], color=colour, lw=thickness, label=name)
        if not world.is_street_map and world.n_nodes <= _MOST_NAMED:
            for name, place in zip(world.ids, km(world), strict=True):
                ax.annotate(name, place, ha="center", va="center", bbox={"fc": "white", "ec": "none", "pad": 1})
        ax.set_title(f"{world.n_nodes:,} intersections, {world.n_streets:,} streets")
        if ax.collections:
            legend(ax, ncols=3)
    return figure


def failure_map(driven: Driven, world: World, *, routes: int = 5) -> Figure:
    """Where each ride that did not arrive ended, by outcome, and the whole way of the first few."""
    require_between("routes", routes, 0, 10_000)
    outcome, at = np.asarray(driven.outcome), km(world)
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
                    at[nodes, 0],
                    at[nodes, 1],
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
    """The real and the false streets that some rides imply."""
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
        ax.plot(*km(world)[stranded.source].T, "x", color=colour)
    ax.set_title(title)
    legend(ax, ncols=2)
