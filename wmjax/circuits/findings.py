"""A method's grid as a tidy table and a labelled figure."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.figure import Figure

from wmjax.circuits.parts import Parts
from wmjax.engine import Readout
from wmjax.errors import InputError, Undefined
from wmjax.intervals import Estimate, mean_interval
from wmjax.report import Finding, figures
from wmjax.rides import Rides
from wmjax.run import Grid


def name_of(metric: Readout) -> str:
    return metric.function.__name__.strip("_").replace("_", " ")


def judged(grid: Grid, whole: Float[np.ndarray, "rides"], metric: Readout) -> Grid:
    """Without the rides whose state the metric cannot judge: those for which its `whole` value is NaN."""
    if not (kept := ~np.isnan(whole)).any():
        raise Undefined(f"{name_of(metric)} cannot judge the last state of any of these rides; cut them earlier")
    values = {name: each[..., kept] for name, each in grid.values.items()}
    if not all(np.isfinite(each).all() for each in values.values()):
        raise InputError(f"the metric {name_of(metric)} is not a finite number for some ride")
    left_out = [f"{(~kept).sum():,} rides whose last state the metric cannot judge are left out."] * (not kept.all())
    return Grid(grid.axes, values, (*grid.notes, *left_out), None if grid.units is None else grid.units[kept])


def effects(grid: Grid, method: str, parts: Parts, metric: Readout, rides: Rides) -> Finding:
    """The mean `effect` of each part; and as `before`, the metric with nothing replaced."""
    grid = grid.replace(values={**grid.values, "n_tokens": np.asarray(rides.n_read)})
    grid = judged(grid, grid["before"].reshape(-1, len(rides))[0], metric)
    table, label = grid.summary("effect"), f"change in {name_of(metric)}"
    for position in range(grid["n_tokens"].min(), parts.n) if parts.by == "position" else ():
        has_it = grid["n_tokens"] > position
        units = None if grid.units is None else grid.units[has_it]
        some = [mean_interval(each[has_it], units) for each in grid["effect"][:, position]]
        table.loc[table.position == position, list(Estimate._fields)] = pd.DataFrame(some).to_numpy()
    table.attrs["value"] = label
    before = pd.DataFrame([mean_interval(grid["before"].reshape(-1, grid.n_items)[0], grid.units)])
    title = f"{method} of {parts.site}, from {before.value[0]:.3g}"
    return Finding(table, by_layer(table, parts.by, title, label), {"before": before})


def by_layer(table: pd.DataFrame, columns: str, title: str, label: str) -> Figure:
    """A heat map with a row for each layer, or a curve if the layers are not cut."""
    with figures.style():
        figure, (ax,) = figures.panels(1, size=(5.2, 4))
        ax.set_title(title)
        if columns == "layer":
            figures.band(ax, table, "layer", color=figures.BLUE, marker="o")
            ax.set(xlabel="layer", ylabel=label)
            return figure
        largest = table.value.abs().max() or 1.0
        figures.heatmap(ax, table, "layer", columns, (-largest, largest), diverging=True, bar=label)
    return figure
