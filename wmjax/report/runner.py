"""Running experiments into a folder."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from wmjax import progress
from wmjax.errors import InputError, Undefined
from wmjax.files import read_text, write_text
from wmjax.measures import Study
from wmjax.records import Record
from wmjax.report.figures import style
from wmjax.report.findings import Finding
from wmjax.report.indicator_folder import measure_into
from wmjax.report.pages import templates
from wmjax.report.provenance import (
    ADVICE,
    claimed,
    file_checksum,
    files_of,
    is_finished,
    provenance,
    stored_record,
    unedited_record,
    write_result,
)
from wmjax.report.sources import own_sources

Experiment = Callable[[Study], Finding]
"""The `run` function of a script. The script's file name names the result, and its docstring describes it."""


def name_of(experiment: Experiment) -> str:
    return Path(inspect.getfile(experiment)).stem


def description_of(experiment: Experiment) -> str:
    return inspect.getdoc(inspect.getmodule(experiment)) or name_of(experiment)


def _undefined_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.undefined.txt"


def run_experiment(experiment: Experiment, study: Study, folder: Path, overwrite: bool = False) -> None:
    """Skips a result that is already there, unless the script or a module that it imports has changed since."""
    record = _record_of(experiment, provenance([study]), folder)
    _run(experiment, study, folder, record, overwrite, set(sys.modules))


def _sources_of(experiment: Experiment, loaded: Iterable[str] = (), recorded: Iterable[str] = ()) -> Record:
    """The checksum of each of its own files, by the path from its script."""
    home = Path(inspect.getfile(experiment)).resolve().parent
    files = [os.path.relpath(file, home) for file in own_sources(experiment, loaded)]
    return {file: file_checksum(home / file) for file in sorted({*files, *recorded})}


def _record_of(experiment: Experiment, record: Record, folder: Path) -> Record:
    """Only the record of an earlier run knows of the modules that it chose as it ran."""
    recorded = stored_record(folder, name_of(experiment)).get("code", {}).get("sources", ())
    return record | {"code": record["code"] | {"sources": _sources_of(experiment, recorded=recorded)}}


def _run(experiment: Experiment, study: Study, folder: Path, record: Record, overwrite: bool, before: set[str]) -> None:
    """`before` names the modules that were loaded before any experiment ran."""
    name = name_of(experiment)
    with claimed(folder, name, record, overwrite) as finished:
        if finished:
            progress.console.print(f"{name}: already finished")
            return
        with progress.doing(name), style(), write_result(folder, name, record, overwrite) as scratch:
            try:
                experiment(study).write(scratch, name)
            except Undefined as reason:
                progress.console.print(f"{name}: undefined for {study.taxi.card.name}: {reason}")
                write_text(_undefined_path(scratch, name), f"{reason}\n")
            record["code"]["sources"] = _sources_of(experiment, set(sys.modules) - before) | record["code"]["sources"]


def run_all(experiments: Sequence[Experiment], study: Study, folder: Path, overwrite: bool = False) -> None:
    """The indicator table and each experiment, with `index.html` to show them."""
    plain, before = provenance([study]), set(sys.modules)
    records = {each: _record_of(each, plain, folder) for each in experiments}  # now, before a script can be edited
    for experiment in experiments:  # so that another run's folder is refused before anything is added to it
        is_finished(folder, name_of(experiment), records[experiment], overwrite)
    if not overwrite and (folder / "index.html").exists():
        _require_own_index(folder, ["indicators", *map(name_of, experiments)])
    measure_into(folder, [study], overwrite=overwrite)
    entries = []
    for experiment in experiments:
        _run(experiment, study, folder, records[experiment], overwrite, before)
        name, (title, _, about) = name_of(experiment), description_of(experiment).partition("\n")
        why_not = read_text(_undefined_path(folder, name)) if _undefined_path(folder, name).exists() else None
        entries.append(
            {"name": name, "title": title, "about": about, "undefined": why_not, "files": files_of(folder, name)}
        )
    page = templates.get_template("index.html").render(
        title=f"Experiments: {study.taxi.card.name}", recipe=study.taxi.card.history.get("method"), experiments=entries
    )
    with claimed(folder, "index", {}, overwrite=True), write_result(folder, "index", {}, overwrite) as scratch:
        write_text(scratch / "index.html", page)


def _require_own_index(folder: Path, results: Sequence[str]) -> None:
    if stored_record(folder, "index"):
        unedited_record(folder, "index")
    elif not any(stored_record(folder, name).get("format") == 1 for name in results):  # 0.1.0 kept no record of it
        raise InputError(f"{folder}: holds an index.html that no experiment wrote; {ADVICE}")
