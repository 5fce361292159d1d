"""Running the indicators and experiments into a folder."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from wmjax import hosts, progress
from wmjax.errors import InputError, Undefined
from wmjax.files import read_text, write_text
from wmjax.measures import Study, indicators
from wmjax.report.figures import style
from wmjax.report.findings import Finding
from wmjax.report.provenance import (
    ADVICE,
    Record,
    claimed,
    files_of,
    is_finished,
    provenance,
    source_checksum,
    write_result,
)
from wmjax.report.tables import templates, write_indicators

Experiment = Callable[[Study], Finding]
"""The `run` function of a script. The script's file name names the result, and its docstring describes it."""


def name_of(experiment: Experiment) -> str:
    return Path(inspect.getfile(experiment)).stem


def description_of(experiment: Experiment) -> str:
    return inspect.getdoc(inspect.getmodule(experiment)) or name_of(experiment)


def _undefined_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.undefined.txt"


def measure_into(
    folder: Path | str, studies: Sequence[Study], *, only: Sequence[str] = (), overwrite: bool = False
) -> pd.DataFrame:
    """The indicator table, also written in every format. Another run's folder is refused before the work."""
    folder, record = Path(folder), provenance(studies, only=list(only))
    with claimed(folder, "indicators", record, overwrite):
        table = indicators(*studies, only=only)
        write_indicators(table, record, folder)
    return table


def run_experiment(experiment: Experiment, study: Study, folder: Path, overwrite: bool = False) -> None:
    """Skips a result that is already there, unless the script has changed since."""
    _run(experiment, study, folder, _record_of(experiment, provenance([study])), overwrite)


def _record_of(experiment: Experiment, record: Record) -> Record:
    return record | {"code": record["code"] | {"script_sha256": source_checksum(Path(inspect.getfile(experiment)))}}


def _run(experiment: Experiment, study: Study, folder: Path, record: Record, overwrite: bool) -> None:
    name = name_of(experiment)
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
    record, plain = provenance([study], only=[]), provenance([study])
    records = {each: _record_of(each, plain) for each in experiments}  # now, before a script can be edited
    for experiment in experiments:  # so that another run's folder is refused before anything is added to it
        is_finished(folder, name_of(experiment), records[experiment], overwrite)
    if not overwrite and (folder / "index.html").exists() and not any(folder.glob("*.provenance.json")):
        raise InputError(f"{folder}: holds an index.html that no experiment wrote; {ADVICE}")
    with claimed(folder, "indicators", record, overwrite) as finished:
        if not finished:
            write_indicators(indicators(study), record, folder)
    entries = []
    for experiment in experiments:
        _run(experiment, study, folder, records[experiment], overwrite)
        name, (title, _, about) = name_of(experiment), description_of(experiment).partition("\n")
        why_not = read_text(_undefined_path(folder, name)) if _undefined_path(folder, name).exists() else None
        entries.append(
            {"name": name, "title": title, "about": about, "undefined": why_not, "files": files_of(folder, name)}
        )
    page = templates.get_template("index.html").render(
        title=f"Experiments: {study.taxi.card.name}", recipe=study.taxi.card.history.get("method"), experiments=entries
    )
    hosts.on_first(lambda: write_text(folder / "index.html", page))
