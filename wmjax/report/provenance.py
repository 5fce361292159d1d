"""What made a result. It is stored beside the result, so that no run is mistaken for another."""

import dataclasses
import importlib.metadata
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from wmjax.errors import InputError
from wmjax.files import read_text, write_text
from wmjax.measures import Study
from wmjax.model.checkpoint import checksum

FORMAT = 1
Record = dict[str, Any]


def provenance(studies: Sequence[Study], **options: Any) -> Record:
    """`settings` decide the numbers; `environment` can move their last digits."""
    models = [
        {
            "name": study.taxi.card.name,
            "weights_sha256": checksum(study.taxi.model),
            "world_sha256": study.taxi.world.fingerprint(),
            "coordinates_sha256": checksum(study.taxi.world.lat_lon),
            "longest_walk": study.taxi.longest_walk,
            "protocol": dataclasses.asdict(study.protocol),
            "pairs_sha256": None if study.pairs is None else checksum(study.pairs),
        }
        for study in studies
    ]
    versions = {name: importlib.metadata.version(name) for name in ("wmjax", "jax", "flax", "numpy")}
    record = {
        "format": FORMAT,
        "settings": {"models": models, "precision": "float32", **options},
        "environment": versions | {"device": jax.devices()[0].device_kind},
    }
    return json.loads(json.dumps(record))  # as it will read back


def _path(folder: Path, name: str) -> Path:
    return folder / f"{name}.provenance.json"


def is_finished(folder: Path, name: str, record: Record, overwrite: bool = False) -> bool:
    """Whether this very result is there, whole. Another run's result is refused, unless it may be overwritten."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; --out names a folder")
    path = _path(folder, name)
    if overwrite or not path.exists():
        return False
    try:
        stored = json.loads(read_text(path))
        same = stored["format"] == FORMAT and stored["settings"] == record["settings"]
    except (ValueError, KeyError, TypeError):
        same = False
    if not same:
        raise InputError(
            f"{folder}: holds {name} results of other models or settings; choose another folder or pass --overwrite"
        )
    same_code = stored.get("environment", {}).get("wmjax") == record["environment"]["wmjax"]
    return (
        same_code and bool(stored.get("files")) and all((folder / file).exists() for file in stored["files"])
    )


@contextmanager
def write_provenance(folder: Path, name: str, record: Record) -> Iterator[None]:
    """Around the writing of a result's files. Until they are all there, the record lists none."""
    write_text(_path(folder, name), json.dumps(record | {"files": []}, indent=2) + "\n")
    yield
    files = sorted(path.name for path in folder.glob(f"{name}.*") if path != _path(folder, name))
    write_text(_path(folder, name), json.dumps(record | {"files": files}, indent=2) + "\n")
