"""What made a result. It is stored beside the result, so that no run is mistaken for another."""

import dataclasses
import glob
import hashlib
import importlib.metadata
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from wmjax import hosts, progress
from wmjax.errors import InputError
from wmjax.files import json_checksum, remove_drafts, require_local, writing
from wmjax.measures import Study
from wmjax.model import Architecture
from wmjax.model.identity import described, description
from wmjax.pytree import checksum
from wmjax.records import Format, Record

FORMAT = Format(2, sealed_since=2)  # format 1 has no checksums, of itself or of its files
ADVICE = "choose another folder or pass --overwrite"
_SUFFIXES = ".csv", ".html", ".json", ".md", ".pdf", ".png", ".tex", ".txt"  # of the files in a result


def file_checksum(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


# As it was imported, so that a result is not taken for finished after the code that measures it has changed.
_SOURCE_SHA256 = json_checksum([file_checksum(path) for path in sorted(Path(__file__).parent.parent.rglob("*.py"))])


def provenance(studies: Sequence[Study]) -> Record:
    """`settings` and `code` decide the numbers; `environment` can move their last digits."""
    models = [
        {
            "name": study.taxi.card.name,
            **description(study.taxi.model),
            **({"edits": study.taxi.edit_records()} if study.taxi.edits else {}),
            "precision": study.taxi.precision,
            "world_sha256": study.taxi.world.fingerprint(),
            "coordinates_sha256": checksum(study.taxi.world.lat_lon),
            "longest_walk": study.taxi.longest_walk,
            **({"held_out_percent": percent} if (percent := study.taxi.held_out_percent) != 1 else {}),
            "recipe": study.taxi.card.history.get("method"),
            "rides": study.data,
            "fixed_layers": dict(study.fixed_layers),
            "protocol": dataclasses.asdict(study.protocol),
            "pairs_sha256": None if study.pairs is None else checksum(study.pairs),
        }
        for study in studies
    ]
    versions = {name: importlib.metadata.version(name) for name in ("wmjax", "jax", "flax", "numpy")}
    record = {
        "settings": {"models": models},
        "code": {"wmjax": versions.pop("wmjax"), "source_sha256": _SOURCE_SHA256},
        "environment": versions | {"device": jax.devices()[0].device_kind},
    }
    return json.loads(json.dumps(record))  # as it will read back


def _path(folder: Path, name: str) -> Path:
    return folder / f"{name}.provenance.json"


def stored_record(folder: Path, name: str) -> Record:
    """Empty if it is missing or cannot be used."""
    try:
        return FORMAT.read(_path(folder, name))
    except InputError:
        return {}


def files_of(folder: Path, name: str) -> list[str]:
    """Those of a finished result."""
    return _of_result(name, stored_record(folder, name).get("files", []))


def _of_result(name: str, files: Iterable[str]) -> list[str]:
    return [file for file in files if file == Path(file).name and file.startswith(f"{name}.")]


def _require_folder(folder: Path) -> None:
    require_local(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; --out names a folder")


def is_there(folder: Path, name: str) -> bool:
    return hosts.agreed(any(path.suffix in _SUFFIXES for path in folder.glob(f"{glob.escape(name)}.*")))


def is_whole(folder: Path, name: str) -> bool:
    return bool(files := files_of(folder, name)) and all((folder / file).exists() for file in files)


def is_finished(folder: Path, name: str, record: Record, overwrite: bool = False) -> bool:
    """Whether this very result is there, whole. Another run's, or an edited one, is refused without `overwrite`."""
    _require_folder(folder)
    if overwrite or not is_there(folder, name):
        return False
    stored = unedited_record(folder, name)
    if settings_of(stored) != record["settings"]:
        raise InputError(f"{folder}: its {name} files come from other models or settings; {ADVICE}")
    return hosts.agreed(is_whole(folder, name) and stored.get("code") == record["code"])


def settings_of(stored: Record) -> Any:
    """Format 1 spells out the defaults of an architecture."""
    for model in stored.get("settings", {}).get("models", ()) if stored["format"] == 1 else ():
        if isinstance(arch := model["architecture"], dict):
            model["architecture"] = json.loads(json.dumps(described(Architecture.from_record(arch))))
    return stored.get("settings")


def unedited_record(folder: Path, name: str, advice: str = ADVICE) -> Record:
    """The record of a result that may be replaced with no loss."""
    try:
        stored = FORMAT.read(_path(folder, name))
    except InputError as error:
        raise InputError(f"{folder}: holds {name} files with a missing or damaged record ({error}); {advice}") from None
    for file in _of_result(name, checksums := stored.get("checksums", {})):
        if file_checksum(folder / file) not in (None, *checksums[file]):
            raise InputError(f"{folder / file}: was edited after it was written; {advice}")
    return stored


@contextmanager
def held(folder: Path, name: str) -> Iterator[None]:
    """Keep other runs from this result. They may write other results in the folder."""
    _require_folder(folder)
    with hosts.locked(folder / f".{name}.lock", f"run of {name}"):
        hosts.on_first(lambda: remove_drafts(folder, f"{name}-"))
        yield


@contextmanager
def claimed(folder: Path, name: str, record: Record, overwrite: bool = False) -> Iterator[bool]:
    """Keep other runs from this result, and yield `is_finished`."""
    with held(folder, name):
        yield is_finished(folder, name, record, overwrite)


@contextmanager
def write_result(folder: Path, name: str, record: Record, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch folder for a result's files, which then replace those of the result before.

    The earlier result stays whole until the new one is. `record` is stored as it is when the block ends.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with writing(folder), tempfile.TemporaryDirectory(dir=folder, prefix=f".draft-{name}-") as scratch:
        yield Path(scratch)
        if hosts.is_first():
            _move_in(Path(scratch), folder, name, record, overwrite)


def _move_in(scratch: Path, folder: Path, name: str, record: Record, overwrite: bool) -> None:
    """While the files move, the record lists none as finished, and knows each by its old and its new checksum."""
    known = stored_record(folder, name).get("checksums", {})
    new = {path.name: file_checksum(path) for path in sorted(scratch.iterdir())}
    old = {
        file: file_checksum(folder / file) for file in sorted({*new, *_of_result(name, known), *files_of(folder, name)})
    }
    unknown = {file: sha for file, sha in old.items() if sha not in (None, new.get(file), *known.get(file, ()))}
    if unknown and not overwrite:
        _set_aside(folder, name, unknown)
    either = {file: [sha, new.get(file)] for file, sha in old.items()}
    FORMAT.write(_path(folder, name), record | {"files": [], "checksums": either})
    for file in old:
        (scratch / file).replace(folder / file) if file in new else (folder / file).unlink(missing_ok=True)
    FORMAT.write(_path(folder, name), record | {"files": list(new), "checksums": {file: [new[file]] for file in new}})


def _set_aside(folder: Path, name: str, files: Record) -> None:
    """Files that may hold the user's work: 0.1.0 wrote them, or they were made or edited during this run."""
    kept = folder / f"{name}.kept-{json_checksum(files)[:8]}"
    kept.mkdir(exist_ok=True)
    for file in files:
        (folder / file).replace(kept / file)
    progress.console.print(f"{', '.join(files)}: may have been edited, so kept in {kept}")
