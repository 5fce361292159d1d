"""The indicator table in a folder: measured into it, extended by more models or rows, and merged with others."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from wmjax import hosts
from wmjax.errors import InputError
from wmjax.files import read_text, write_text
from wmjax.measures import NAMES, Study
from wmjax.measures.seeds import seed_of
from wmjax.measures.table import distinct_names, measured_rows, tabulated, wanted_of
from wmjax.records import Record
from wmjax.report import provenance as results
from wmjax.report.tables import as_csv, as_html, as_json, as_latex, as_markdown

NAME = "indicators"
_FORMATS: dict[str, Any] = {"json": as_json, "csv": as_csv, "md": as_markdown, "tex": as_latex, "html": as_html}
_FORMATS["by_model.tex"] = functools.partial(as_latex, columns="indicator")
_SHARED = "protocol", "pairs_sha256", "fixed_layers"


@dataclasses.dataclass
class _Model:
    """One model's part of a table, as it fills up."""

    settings: Record
    seed: Any  # from `seed_of`
    environments: list[Record] = dataclasses.field(default_factory=list)  # in which its rows were measured
    rows: dict[str, Record] = dataclasses.field(default_factory=dict)  # by indicator

    @property
    def is_transformer(self) -> bool:
        """The others, such as the ideal driver, have only one precision."""
        return isinstance(self.settings["architecture"], dict)

    def add(self, rows: Iterable[Record], environments: Iterable[Record]) -> None:
        if new := {row["indicator"]: row for row in rows if row["indicator"] not in self.rows}:
            self.rows |= new
            self.environments += [each for each in environments if each not in self.environments]


def measure_into(
    folder: Path | str, studies: Sequence[Study], *, only: Sequence[str] = (), overwrite: bool = False
) -> pd.DataFrame:
    """Add to the folder's indicator table what it lacks of these models and rows, and give the whole table.

    Other settings, another model of the same name and edited files are refused before the work.
    """
    folder, wanted, record = Path(folder), wanted_of(only), results.provenance(studies)
    asked = [_Model(each, seed_of(study)) for each, study in zip(record["settings"]["models"], studies, strict=True)]
    with results.held(folder, NAME):
        stored = [] if overwrite else _worth_keeping(folder, record["code"], asked, wanted)
        models, places = _joined(stored, asked, folder)
        new_names = {model.settings["name"] for model in models[len(stored) :]}
        if any(model.settings["name"] in new_names for place, model in enumerate(stored) if place not in places):
            raise _other_settings(folder)
        labels, n_before = _labels(models), sum(len(model.rows) for model in models)
        for place, study in zip(places, studies, strict=True):
            rows = measured_rows(study, labels[place], wanted - models[place].rows.keys())
            models[place].add(rows, [record["environment"]])
        if hosts.agreed(sum(len(model.rows) for model in models) > n_before or not results.is_whole(folder, NAME)):
            _write(models, record, folder, overwrite)
    return _table(models)


def merge_into(folder: Path | str, sources: Iterable[Path | str], *, overwrite: bool = False) -> pd.DataFrame:
    """Add the indicator tables of other folders, such as those of a job array, to this one's. Nothing is measured.

    They must come from the same settings and the same version of wmjax.
    """
    folder, paths = Path(folder), [*map(Path, sources)]
    if not paths:
        raise InputError("name the folders to merge")
    with results.held(folder, NAME):
        paths = [folder] * (not overwrite and results.is_there(folder, NAME)) + paths
        models, first = list[_Model](), None
        for path in paths:
            if not results.is_there(path, NAME):
                raise InputError(f"{path}: holds no indicator table")
            record = results.unedited_record(path, NAME, "measure it again")
            if (more := _read(path, record)) is None:
                raise InputError(f"{path}: its table is unfinished, or from wmjax 0.1.0; measure it again")
            if (first := first or record)["code"] != record["code"]:
                raise InputError(f"{path}: was measured by another version of wmjax than {paths[0]}; measure it again")
            models, places = _joined(models, more, path, f"they cannot be merged with those of {paths[0]}")
            for place, model in zip(places, more, strict=True):
                models[place].add(model.rows.values(), model.environments)
        assert first is not None
        _write(models, first, folder, overwrite)
    return _table(models)


def _other_settings(folder: Path, advice: str = results.ADVICE) -> InputError:
    return InputError(f"{folder}: its {NAME} files come from other models or settings; {advice}")


def _labels(models: Sequence[_Model]) -> list[str]:
    return distinct_names([model.settings["name"] for model in models])


def _joined(
    stored: list[_Model], more: list[_Model], folder: Path, advice: str = results.ADVICE
) -> tuple[list[_Model], list[int]]:
    """All models, and the place of each of `more` among them. One call may mix settings, so one match is enough."""
    old, new = ([[model.settings[name] for name in _SHARED] for model in side] for side in (stored, more))
    precisions = [{x.settings["precision"] for x in side if x.is_transformer} for side in (stored, more)]
    if (stored and not any(each in old for each in new)) or (all(precisions) and not set.intersection(*precisions)):
        raise _other_settings(folder, advice)
    models, places = list(stored), list[int]()
    for model in more:
        same = [place for place, each in enumerate(stored) if each.settings == model.settings and place not in places]
        places.append(same[0] if same else len(models))
        models += [] if same else [model]
    return models, places


def _worth_keeping(folder: Path, code: Record, asked: list[_Model], wanted: set[str]) -> list[_Model]:
    """Rows from other code are not mixed with new ones. They are dropped if all of them will be measured again."""
    if not results.is_there(folder, NAME):
        return []
    record = results.unedited_record(folder, NAME)
    if record["code"] == code and (models := _read(folder, record)) is not None:
        return models
    before, coming = results.settings_of(record), [model.settings for model in asked]
    if all(each in coming for each in before["models"]) and wanted_of(before["only"]) <= wanted:
        return []
    cause = "they cannot be extended, as they are unfinished or from another version of wmjax"
    raise _other_settings(folder, f"{cause}; {results.ADVICE}")


def _read(folder: Path, record: Record) -> list[_Model] | None:
    """None if the table is lost, or if 0.1.0 wrote it."""
    if "runs" not in record or not record["files"] or not (path := folder / f"{NAME}.json").is_file():
        return None
    models = [_Model(each, **run) for each, run in zip(record["settings"]["models"], record["runs"], strict=True)]
    rows = json.loads(read_text(path))
    for model, label in zip(models, _labels(models), strict=True):
        model.add((row for row in rows if row["model"] == label), ())
    return models


def _table(models: Sequence[_Model]) -> pd.DataFrame:
    named = dict(zip(_labels(models), models, strict=True))
    rows = [
        model.rows[name] | {"model": label} for label, model in named.items() for name in NAMES if name in model.rows
    ]
    return tabulated(rows, _seeds(models))


def _seeds(models: Sequence[_Model]) -> dict[str, Any]:
    return {label: model.seed for label, model in zip(_labels(models), models, strict=True)}


def _write(models: Sequence[_Model], like: Record, folder: Path, overwrite: bool) -> None:
    """From the digits of the JSON file, so that the files do not depend on how the table was put together."""
    table = tabulated(json.loads(as_json(_table(models))), _seeds(models))
    present = [name for name in NAMES if any(name in model.rows for model in models)]
    record = {
        "settings": {"models": [model.settings for model in models], "only": present if present != [*NAMES] else []},
        "runs": [{"seed": model.seed, "environments": model.environments} for model in models],
        **{part: like[part] for part in ("code", "environment")},
    }
    with results.write_result(folder, NAME, record, overwrite) as scratch:
        for suffix, render in _FORMATS.items():
            write_text(scratch / f"{NAME}.{suffix}", render(table))
