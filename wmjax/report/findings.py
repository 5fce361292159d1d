"""An experiment's result: tidy tables and a figure."""

import dataclasses
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from wmjax.files import atomically, write_text
from wmjax.report.tables import as_csv
from wmjax.shown import Shown
from wmjax.world import World


@dataclasses.dataclass(frozen=True)
class Finding(Shown):
    """A result: a tidy pandas `table`, a Matplotlib `figure`, and any `more_tables` by name."""

    table: pd.DataFrame
    figure: Figure
    more_tables: Mapping[str, pd.DataFrame] = dataclasses.field(default_factory=dict)

    def write(self, folder: Path, name: str) -> None:
        write_text(folder / f"{name}.csv", as_csv(self.table))
        for part, table in self.more_tables.items():
            write_text(folder / f"{name}.{part}.csv", as_csv(table))
        for suffix in ("png", "pdf"):
            picture = io.BytesIO()  # Matplotlib would hide a full disk behind an error of its own
            self.figure.savefig(picture, format=suffix, bbox_inches="tight")
            with atomically(folder / f"{name}.{suffix}") as draft:
                draft.write_bytes(picture.getvalue())


def named(streets: pd.DataFrame, world: World) -> pd.DataFrame:
    """With `source`, `move` and `target` as the words of the world's files."""
    ids = np.array([*world.ids, ""])  # NO_STREET reads the spare last slot
    moves = np.array(world.moves)
    return streets.assign(source=ids[streets.source], move=moves[streets.move], target=ids[streets.target])
