"""A probe on disk: one safetensors file, whose metadata holds its record."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import UInt8

from wmjax.engine.fitted import Source
from wmjax.engine.hooks import Place
from wmjax.errors import InputError
from wmjax.files import atomically, require_file
from wmjax.model import Taxi, Transformer
from wmjax.model.identity import Identity
from wmjax.pytree import checksum, plain_statics
from wmjax.records import Format, Record

FORMAT = Format(2, sealed_since=2)
_RECORD = "wmjax_probe"

Arrays = dict[str, Any]


def write(path: Path, record: Record, arrays: Arrays, source: Source) -> None:
    if path.is_dir():
        raise InputError(f"{path}: is a folder, not a file")
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    text = FORMAT.dumps(record | source.identity._asdict() | vars(source.place))
    with atomically(path) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, {_RECORD: text, "sha256": _digest(text, arrays)}))


def read(path: Path, taxi: Taxi) -> tuple[Record, Arrays, Source]:
    require_file(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
            record = FORMAT.loads(metadata[_RECORD], path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        intact = _digest(metadata[_RECORD], arrays) == metadata["sha256"]
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged, or not a saved probe ({type(error).__name__})") from None
    if not intact:
        raise InputError(f"{path}: damaged (its checksum differs)")
    if record["format"] == 1:
        record |= _source_in_format_1(arrays, taxi)
    identity = Identity(record["model"], record["map"], tuple(record["edits"]))
    place, (n_rows, width) = Place(record["site"], tuple(record["layers"])), arrays["centre"].shape
    return record, arrays, Source(identity, width, place, padded=n_rows > len(place.layers))


def _source_in_format_1(arrays: Arrays, taxi: Taxi) -> Record:
    """Its hash of the model is another, so it can only be matched against a model at hand."""
    model, world = (row.tobytes().hex() for row in arrays["made_for"])
    statics = ["float32", False] if isinstance(taxi.model, Transformer) else plain_statics(taxi.model)
    if model == checksum((taxi.model, _bytes(repr(statics)))):
        model = taxi.identity().model
    return {"model": model, "map": world, "edits": [], "site": "resid_post", "layers": range(len(arrays["centre"]))}


def _digest(text: str, arrays: Arrays) -> str:
    layout = [(name, array.shape, array.dtype.name) for name, array in sorted(arrays.items())]
    return checksum((_bytes(text + repr(layout)), arrays))


def _bytes(text: str) -> UInt8[np.ndarray, "n"]:
    return np.frombuffer(text.encode(), np.uint8)
