"""What made a result. It is stored beside the result, so that no run is mistaken for another."""

import dataclasses
import glob
import hashlib
import importlib.metadata
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from wmjax import hosts
from wmjax.errors import InputError
from wmjax.files import read_text, remove_drafts, require_format, require_local, write_text
from wmjax.measures import Study
from wmjax.model import Transformer
from wmjax.pytree import checksum, plain_statics

FORMAT = 1
ADVICE = "choose another folder or pass --overwrite"
Record = dict[str, Any]
_SUFFIXES = ".csv", ".html", ".json", ".md", ".pdf", ".png", ".tex", ".txt"  # of the files in a result


def source_checksum(*files: Path) -> str:
    """So that a result is not taken for finished after the code that measures it has changed."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


_SOURCE_SHA256 = source_checksum(*sorted(Path(__file__).parent.parent.rglob("*.py")))  # as it was imported


def provenance(studies: Sequence[Study], **options: Any) -> Record:
    """`settings` and `code` decide the numbers; `environment` can move their last digits."""
    models = [
        {
            "name": study.taxi.card.name,
            "weights_sha256": checksum(study.taxi.model),
            "architecture": dataclasses.asdict(model.arch)
            if isinstance(model := study.taxi.model, Transformer)
            else [type(model).__name__, *plain_statics(model)],
            "precision": study.taxi.precision,
            "world_sha256": study.taxi.world.fingerprint(),
            "coordinates_sha256": checksum(study.taxi.world.lat_lon),
            "longest_walk": study.taxi.longest_walk,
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
        "format": FORMAT,
        "settings": {"models": models, **options},
        "code": {"wmjax": versions.pop("wmjax"), "source_sha256": _SOURCE_SHA256},
        "environment": versions | {"device": jax.devices()[0].device_kind},
    }
    return json.loads(json.dumps(record))  # as it will read back


def _path(folder: Path, name: str) -> Path:
    return folder / f"{name}.provenance.json"


def _stored(folder: Path, name: str) -> Record:
    """Empty if it is missing or damaged."""
    try:
        return dict(json.loads(read_text(_path(folder, name))))
    except (ValueError, TypeError):
        return {}


def files_of(folder: Path, name: str) -> list[str]:
    """Those of a finished result."""
    return [Path(file).name for file in _stored(folder, name).get("files", []) if file.startswith(f"{name}.")]


def _require_folder(folder: Path) -> None:
    require_local(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; --out names a folder")


def is_finished(folder: Path, name: str, record: Record, overwrite: bool = False) -> bool:
    """Whether this very result is there, whole. Another run's result is refused, unless it may be overwritten."""
    _require_folder(folder)
    there = any(path.suffix in _SUFFIXES for path in folder.glob(f"{glob.escape(name)}.*"))
    if overwrite or not hosts.agreed(there):
        return False
    stored, files = _stored(folder, name), files_of(folder, name)
    if not stored:
        raise InputError(f"{folder}: holds {name} files with a missing or damaged {_path(folder, name).name}; {ADVICE}")
    require_format(_path(folder, name), stored.get("format"), FORMAT)
    if stored.get("settings") != record["settings"]:
        raise InputError(f"{folder}: its {name} files come from other models or settings; {ADVICE}")
    whole = bool(files) and all((folder / file).exists() for file in files)
    return hosts.agreed(whole and stored.get("code") == record["code"])


@contextmanager
def claimed(folder: Path, name: str, record: Record, overwrite: bool = False) -> Iterator[bool]:
    """Keep other runs from this result, and yield `is_finished`. They may write other results in the folder."""
    _require_folder(folder)
    with hosts.locked(folder / f".{name}.lock", f"run of {name}"):
        hosts.on_first(lambda: remove_drafts(folder, f"{name}-"))
        yield is_finished(folder, name, record, overwrite)


@contextmanager
def write_result(folder: Path, name: str, record: Record) -> Iterator[Path]:
    """Yield a scratch folder for a result's files, which then replace those of the result before.

    The earlier result stays whole until the new one is, and the record lists no files while they move.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=f".draft-{name}-") as scratch:
        yield Path(scratch)
        if not hosts.is_first():
            return
        earlier, files = files_of(folder, name), sorted(path.name for path in Path(scratch).iterdir())
        write_text(_path(folder, name), json.dumps(record | {"files": []}, indent=2) + "\n")
        for file in files:
            (Path(scratch) / file).replace(folder / file)
        for file in set(earlier) - set(files):
            (folder / file).unlink(missing_ok=True)
        write_text(_path(folder, name), json.dumps(record | {"files": files}, indent=2) + "\n")
