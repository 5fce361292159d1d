"""An experiment's result, and running experiments into a folder."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from wmjax import hosts, progress
from wmjax.errors import InputError, Undefined
from wmjax.files import atomically, read_text, write_text
from wmjax.measures import Study, indicators
from wmjax.pytree import Shown
from wmjax.report.figures import style
from wmjax.report.provenance import ADVICE, Record, claimed, files_of, is_finished, provenance, write_result
from wmjax.report.tables import as_csv, templates, write_indicators
from wmjax.world import MOVES, World


@dataclasses.dataclass(frozen=True)
class Finding(Shown):
    table: pd.DataFrame
    figure: Figure
    more_tables: Mapping[str, pd.DataFrame] = dataclasses.field(default_factory=dict)

    def write(self, folder: Path, name: str) -> None:
        write_text(folder / f"{name}.csv", as_csv(self.table))
        for part, table in self.more_tables.items():
            write_text(folder / f"{name}.{part}.csv", as_csv(table))
        for suffix in ("png", "pdf"):
            with atomically(folder / f"{name}.{suffix}") as draft:
                self.figure.savefig(draft, bbox_inches="tight")


def named(streets: pd.DataFrame, world: World) -> pd.DataFrame:
    """With `source`, `move` and `target` as the words of the world's files."""
    ids = np.array([*world.ids, ""])  # NO_STREET reads the spare last slot
    return streets.assign(source=ids[streets.source], move=np.array(MOVES)[streets.move], target=ids[streets.target])


Experiment = Callable[[Study], Finding]
"""The `run` function of a script. The script's file name names the result, and its docstring describes it."""


def name_of(experiment: Experiment) -> str:
    return Path(inspect.getfile(experiment)).stem


def description_of(experiment: Experiment) -> str:
    return inspect.getdoc(inspect.getmodule(experiment)) or name_of(experiment)


def _undefined_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.undefined.txt"


def measure_into(
    folder: Path, studies: Sequence[Study], *, only: Sequence[str] = (), overwrite: bool = False
) -> pd.DataFrame:
    """The indicator table, also written in every format. Another run's folder is refused before the work."""
    record = provenance(studies, only=list(only))
    with claimed(folder, "indicators", record, overwrite):
        table = indicators(*studies, only=only)
        write_indicators(table, record, folder)
    return table


def run_experiment(experiment: Experiment, study: Study, folder: Path, overwrite: bool = False) -> None:
    """Skips a result that is already there, unless the script has changed since."""
    name, record = name_of(experiment), provenance([study])
    record["code"]["script_sha256"] = hashlib.sha256(Path(inspect.getfile(experiment)).read_bytes()).hexdigest()
    with claimed(folder, name, record, overwrite) as finished:
        if finished:
            progress.console.print(f"{name}: already finished")
            return
        with progress.doing(name), style(), write_result(folder, name, record) as scratch:
            try:
                experiment(study).write(scratch, name)
            except Undefined as reason:
                progress.console.print(f"{name}: undefined for {study.taxi.card.name}: {reason}")
                write_text(_undefined_path(scratch, name), f"{reason}\n")


def run_all(experiments: Sequence[Experiment], study: Study, folder: Path, overwrite: bool = False) -> None:
    """The indicator table and each experiment, with `index.html` to show them."""
    record: Record = provenance([study], only=[])
    plain = provenance([study])
    for experiment in experiments:  # so that another run's folder is refused before anything is added to it
        is_finished(folder, name_of(experiment), plain, overwrite)
    if not overwrite and (folder / "index.html").exists() and not any(folder.glob("*.provenance.json")):
        raise InputError(f"{folder}: holds an index.html that no experiment wrote; {ADVICE}")
    with claimed(folder, "indicators", record, overwrite) as finished:
        if not finished:
            write_indicators(indicators(study), record, folder)
    entries = []
    for experiment in experiments:
        run_experiment(experiment, study, folder, overwrite)
        name, (title, _, about) = name_of(experiment), description_of(experiment).partition("\n")
        why_not = read_text(_undefined_path(folder, name)) if _undefined_path(folder, name).exists() else None
        entries.append(
            {"name": name, "title": title, "about": about, "undefined": why_not, "files": files_of(folder, name)}
        )
    page = templates.get_template("index.html").render(
        title=f"Experiments: {study.taxi.card.name}", recipe=study.taxi.card.history.get("method"), experiments=entries
    )
    hosts.on_first(lambda: write_text(folder / "index.html", page))
