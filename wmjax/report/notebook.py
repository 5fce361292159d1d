"""How results show in a notebook. IPython adds the plain `repr`."""

import base64
import functools
import math
from typing import Any

import jax
import numpy as np
import pandas as pd

from wmjax.engine import Driven
from wmjax.model import Taxi
from wmjax.report import figures, maps
from wmjax.report.findings import Finding
from wmjax.report.layout import layout
from wmjax.report.pages import templates
from wmjax.rides import Rides, count_outcomes
from wmjax.run import Grid
from wmjax.world import World

_MOST_ROWS, _MOST_RIDES, _MOST_WORDS = 60, 10, 60
Views = dict[str, Any]  # by media type


def views(value: Any) -> Views:
    """None for a value that is traced, only a shape, or batched by `vmap` beyond what its view can show."""
    abstract = any(isinstance(leaf, jax.core.Tracer | jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(value))
    return {} if abstract else _views(value)


@functools.singledispatch
def _views(value: Any) -> Views:
    return {}


def _html(table: pd.DataFrame, n_rows: int = 0, columns: str | None = None) -> str:
    """`table` is the beginning of one with `n_rows`."""
    shown = layout(table, columns)
    cut = [f"The first {len(shown.cells)} of {n_rows:,} rows."] if n_rows > len(shown.cells) else []
    return templates.get_template("table.html").render(cells=shown.cells, notes=[*shown.notes, *cut])


def _png(figure: Any) -> str:
    return base64.b64encode(figures.as_png(figure)).decode()


@_views.register
def _grid(grid: Grid) -> Views:
    if not grid.measures:
        return {}
    # Only the leading cells are summarised, so that looking at a large grid costs no more than at a small one.
    sizes = [len(labels) for labels in grid.axes.values()]
    corner = tuple(slice(-(-_MOST_ROWS // math.prod(sizes[place + 1 :]))) for place in range(len(sizes)))
    axes = {name: labels[part] for (name, labels), part in zip(grid.axes.items(), corner, strict=True)}
    table = grid.replace(axes=axes, values={name: grid[name][corner] for name in grid.measures}).summary()
    if len(grid.measures) == 1:
        return {"text/html": _html(table.head(_MOST_ROWS), math.prod(sizes))}
    table = table.groupby("measure", sort=False).head(_MOST_ROWS).drop_duplicates([*axes, "measure"])
    return {"text/html": _html(table, math.prod(sizes), "measure")}


@_views.register
def _world(world: World) -> Views:
    if np.ndim(world.next_node) != 2:
        return {}
    return {"image/png": _png(maps.city_map(world))}


@_views.register
def _rides(rides: Rides) -> Views:
    """Rides know no ids, so an intersection shows as # and its number."""
    if np.ndim(rides.tokens) != 2:
        return {}
    lines, first = [], rides.first_node
    for tokens, length in zip(np.asarray(rides.tokens[:_MOST_RIDES]), np.asarray(rides.length), strict=False):
        words = [rides.actions[each] if 0 <= each < first else f"#{each - first}" for each in tokens[:length]]
        lines.append(" ".join(words[:_MOST_WORDS] + ["…"] * (len(words) > _MOST_WORDS)))
    return {"text/plain": "\n".join([f"{len(rides):,} rides", *lines, *["…"] * (len(rides) > _MOST_RIDES)])}


@_views.register
def _driven(driven: Driven) -> Views:
    counts = count_outcomes(np.ravel(driven.outcome))
    n_rides = counts.pop("rides")
    rows = [(name.replace("_", " "), f"{n:,}", f"{n / max(n_rides, 1):.1%}") for name, n in counts.items()]
    return {"text/html": _html(pd.DataFrame(rows, columns=["outcome", "rides", "share"]))}


@_views.register
def _taxi(taxi: Taxi) -> Views:
    model, n_numbers = taxi.model, sum(np.size(leaf) for leaf in jax.tree.leaves(taxi.model))
    shape = f"{model.n_layers} layers of width {model.width}, {n_numbers:,} numbers, {taxi.precision}"
    lines = [
        f"Taxi {taxi.card.name}: {shape}",
        f"{taxi.world.n_nodes:,} intersections, rides of up to {taxi.longest_walk} moves",
        *([f"trained with {method}"] if (method := taxi.card.history.get("method")) else []),
    ]
    return {"text/plain": "\n".join(lines)}


@_views.register
def _finding(finding: Finding) -> Views:
    table = _html(finding.table.head(_MOST_ROWS), len(finding.table))
    return {"text/html": f'<img src="data:image/png;base64,{_png(finding.figure)}">\n{table}'}
