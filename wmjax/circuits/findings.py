"""A method's grid as a tidy table and a labelled figure."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from wmjax.circuits.parts import Parts
from wmjax.engine import Readout
from wmjax.errors import InputError
from wmjax.intervals import mean_interval
from wmjax.report import Finding, figures
from wmjax.run import Grid


def name_of(metric: Readout) -> str:
    return metric.function.__name__.strip("_").replace("_", " ")


def require_numbers(values: np.ndarray, metric: Readout) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"the metric {name_of(metric)} is not a finite number for some ride")


def effects(grid: Grid, method: str, parts: Parts, metric: Readout) -> Finding:
    """The mean `effect` of each part; and as `before`, the metric with nothing replaced."""
    require_numbers(grid["effect"], metric)
    table, label = grid.summary("effect"), f"change in {name_of(metric)}"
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
        image = figures.heatmap(ax, table, "layer", columns, (-largest, largest), diverging=True)
        ax.set(xlabel=columns, ylabel="layer")
        figure.colorbar(image, ax=ax, label=label)
    return figure
