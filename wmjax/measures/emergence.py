"""The indicators through training, at the layers that the finished model chose. (Fig. 7, Table 16)"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from wmjax.measures.navigation import CHANCE_DEGREES
from wmjax.measures.study import Study
from wmjax.measures.table import indicators
from wmjax.model import checkpoint


def through_training(study: Study, only: Iterable[str] = ()) -> pd.DataFrame:
    """The indicator table of each snapshot, with its `step`. All share one set of compiled programs."""
    folders, final = checkpoint.snapshots(study.taxi), indicators(study, only=only)
    layers: dict[Any, Any] = {row.indicator: row.layer for row in final.dropna(subset="layer").itertuples()}
    second_layers = {"street_read": "read_layer", "compass": "compass_layer"}
    layers |= {name: each[key] for name, key in second_layers.items() for each in final.details if key in each}
    tables = {study.taxi.card.history["steps"]: final}
    for taxi in (checkpoint.load(folder, world=study.taxi.world) for folder in folders):
        taxi = taxi.with_edits(study.taxi.edits) if study.taxi.edits else taxi
        if (step := taxi.card.history["steps"]) not in tables:
            tables[step] = indicators(Study(taxi, study.protocol, study.pairs, layers), only=only)
    return pd.concat([tables[step].assign(step=step) for step in sorted(tables)], ignore_index=True)


def relative_to_the_end(table: pd.DataFrame) -> pd.DataFrame:
    """Values and intervals as shares of the last step's value. The compass counts down from chance."""
    columns, compass = ["value", "low", "high"], table.indicator == "compass"
    counted_down = CHANCE_DEGREES - table[["value", "high", "low"]].set_axis(columns, axis=1)
    scores = table[columns].mask(compass, counted_down, axis=0)
    final = scores.value.groupby(table.indicator).transform(lambda values: values.iloc[-1])
    return table.assign(**scores.div(final.where(final > 0), axis=0))


def half_way(relative: pd.DataFrame) -> pd.DataFrame:
    """The two snapshots between which each indicator last rises through half of its final value."""
    rows = []
    for name, rows_of in relative.dropna(subset="value").groupby("indicator", sort=False):
        steps, below = np.array([0, *rows_of.step]), int(np.flatnonzero([True, *(rows_of.value < 0.5)])[-1])
        rows.append((name, steps[below], steps[min(below + 1, len(steps) - 1)]))
    return pd.DataFrame(rows, columns=["indicator", "after_step", "by_step"])
