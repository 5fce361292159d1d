"""A sweep's results, and their tidy tables."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from wmjax.errors import InputError
from wmjax.intervals import Estimate, difference_intervals, mean_intervals
from wmjax.pytree import require_shape
from wmjax.shown import Shown

RESERVED = (*Estimate._fields, "item", "measure")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Grid(Shown):
    """The results of a sweep. `grid[name]` has a dimension for each axis, and then one for the items.

    Attributes:
        axes: Each axis's name and labels.
        values: Each result's name and array.
        notes: What a reader of its tables must know.
        units: (items,) or None. Intervals take items with the same label as one draw.
    """

    axes: Mapping[str, np.ndarray]
    values: Mapping[str, np.ndarray]
    notes: tuple[str, ...] = ()
    units: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.units is not None:
            require_shape("units", np.asarray(self.units), (self.n_items,))

    def replace(self, **changes: Any) -> "Grid":
        return dataclasses.replace(self, **changes)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.values:
            raise InputError(f"the trial returned no {name!r}, only {', '.join(self.values)}")
        return self.values[name]

    def __repr__(self) -> str:
        sizes = " × ".join(f"{len(labels):,} {name}" for name, labels in self.axes.items())
        return f"Grid({sizes} × {self.n_items:,} items: {', '.join(self.values)})"

    @property
    def n_items(self) -> int:
        return next(iter(self.values.values())).shape[len(self.axes)]

    @property
    def measures(self) -> list[str]:
        """The results that are one number an item. Tables hold all of them unless some are named."""
        return [name for name, values in self.values.items() if values.ndim == len(self.axes) + 1]

    def table(self, *names: str) -> pd.DataFrame:
        """One row for each cell and item, and a column for each result."""
        keys = _product({**self.axes, "item": np.arange(self.n_items)})
        columns = {f"{name} (result)" if name in keys else name: self[name].ravel() for name in self._chosen(names)}
        return pd.concat([keys, pd.DataFrame(columns)], axis=1)

    def summary(self, *names: str, over: str | Iterable[str] = ()) -> pd.DataFrame:
        """One row a cell: the mean over items, its 95% interval and n. Several results get a `measure` column.

        Axes in `over`, such as "seed", are averaged within each item, so that n still counts items.
        """
        pooled = self._axes_named(over)
        keys = _product({axis: labels for axis, labels in self.axes.items() if axis not in pooled})
        estimates = {
            name: mean_intervals(
                self._pooled(name, pooled).reshape(-1, self.n_items), self[name].dtype == bool, self.units
            )
            for name in self._chosen(names)
        }
        return self._tidy(keys, estimates, "Means", pooled)

    def differences(self, *names: str, against: Mapping[str, Any], over: str | Iterable[str] = ()) -> pd.DataFrame:
        """Like `summary`, of each item's result less its own at a baseline, such as `against={"share": 0}`."""
        pooled = self._axes_named(over)
        if not isinstance(against, Mapping) or not against or set(self._axes_named(against)) & set(pooled):
            raise InputError("against must give a value for an axis that is not pooled, as in {'share': 0}")
        kept = {axis: labels for axis, labels in self.axes.items() if axis not in pooled}
        baseline = tuple(self._place(axis, against[axis]) if axis in against else slice(None) for axis in kept)
        others = np.ones([len(labels) for labels in kept.values()], bool)
        others[baseline] = False

        def estimate(name: str) -> pd.DataFrame:
            items = self._pooled(name, pooled)
            change = np.subtract(items, items[baseline], dtype=np.float64)[others]
            if self[name].dtype == bool:
                return difference_intervals(change, self.units)
            return mean_intervals(change, False, self.units)

        keys = _product(kept)[others.ravel()].reset_index(drop=True)
        what = "Paired differences from " + ", ".join(f"{axis} = {value}" for axis, value in against.items())
        return self._tidy(keys, {name: estimate(name) for name in self._chosen(names)}, what, pooled)

    def plot(
        self,
        *names: str,
        x: str | None = None,
        by: str | None = None,
        kind: Literal["lines", "heatmap"] | None = None,
        over: str | Iterable[str] = (),
    ) -> Any:
        """A labelled Matplotlib figure of the `summary`. Each further axis, and each result, gets its own panels.

        Args:
            names: The results to draw. By default, all.
            x: The axis that runs across. By default, the longest axis of numbers.
            by: The axis that has a line, or a row of the heat map, for each value.
            kind: By default, lines with their intervals, or a heat map if `by` has more than 5 values.
            over: Axes to average first.
        """
        return Shown.plotted(self, names, x, by, kind, over)

    def _chosen(self, names: Sequence[str]) -> Sequence[str]:
        for name in names or self.measures or self.values:
            if self[name].ndim != len(self.axes) + 1:
                raise InputError(f"{name!r} is not one number for each item")
        return names or self.measures

    def _axes_named(self, names: str | Iterable[str]) -> list[str]:
        names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        for name in set(names) - set(self.axes):
            raise InputError(f"the sweep has no axis {name!r}, only {', '.join(self.axes)}")
        return names

    def _place(self, axis: str, value: Any) -> slice:
        labels = self.axes[axis]
        rounded = labels.dtype.kind == "f" and isinstance(value, int | float | np.number)
        for place in np.flatnonzero(np.isclose(labels, value, rtol=1e-7, atol=1e-15) if rounded else labels == value):
            return slice(place, place + 1)
        raise InputError(f"the axis {axis} has no value {value!r}, only {np.array2string(labels, threshold=12)}")

    def _pooled(self, name: str, axes: Sequence[str]) -> np.ndarray:
        return self[name].mean(tuple(map(list(self.axes).index, axes)), np.float64) if axes else self[name]

    def _tidy(
        self, keys: pd.DataFrame, estimates: Mapping[str, pd.DataFrame], what: str, pooled: Sequence[str]
    ) -> pd.DataFrame:
        """`attrs` carries the heading and the notes to `wmjax.report.as_latex` and its kin."""
        several = len(estimates) > 1
        parts = [(keys.assign(measure=name) if several else keys).join(each) for name, each in estimates.items()]
        table = pd.concat(parts, ignore_index=True)
        averaged = f", each averaged over {' and '.join(pooled)}" if pooled else ""
        over = "items" if self.units is None else f"{len(np.unique(self.units)):,} independent groups of items"
        notes = [f"{what}, with 95% intervals over {over}{averaged}.", *self.notes]
        table.attrs = {"value": "value" if several else next(iter(estimates)), "notes": notes}
        return table


def _product(axes: Mapping[str, np.ndarray]) -> pd.DataFrame:
    if not axes:
        return pd.DataFrame(index=range(1))
    return pd.MultiIndex.from_product([pd.Index(each) for each in axes.values()], names=list(axes)).to_frame(
        index=False
    )
