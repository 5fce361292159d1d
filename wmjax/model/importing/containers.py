"""Finding a model's weights, and opening any kind of file as tensors by name. They stay on disk until they are read."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from wmjax import pickles
from wmjax.errors import InputError
from wmjax.files import read_json_object, require_file

_INDEXES = "model.safetensors.index.json", "pytorch_model.bin.index.json"
# The first four are in the order that transformers tries them.
_FILES = "model.safetensors", _INDEXES[0], "pytorch_model.bin", _INDEXES[1], "model.ckpt", "last.ckpt", "ckpt.pt"
_OTHER_SUFFIXES = ".safetensors", ".pt", ".pth"
_STATE_ENTRIES = "state_dict", "model_state_dict", "model", "module"
_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: Path
    config: dict[str, Any]  # of the config.json beside it
    content: dict[Any, Any]  # all that a pickle holds
    tensors: list[tuple[str, Any]]  # each is read by `np.asarray`, if it `holds_floats`

    @property
    def tokenizer(self) -> dict[str, Any] | None:
        """Vafa et al. keep theirs among the hyperparameters."""
        tokenizer = _entry(_entry(self.content, "hyper_parameters"), "tokenizer")
        return tokenizer if "word_to_id" in tokenizer else None

    @property
    def model_args(self) -> dict[Any, Any]:
        """Only nanoGPT's checkpoints have them."""
        return _entry(self.content, "model_args")


@dataclasses.dataclass(frozen=True)
class _Safetensor:
    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: Any

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with _safetensors(self.path) as file:  # anew, since what was read stays in memory while the file is open
            return np.asarray(file.get_tensor(self.name), dtype, copy=copy)


def holds_floats(tensor: Any) -> bool:
    return isinstance(tensor, _Safetensor | pickles.Tensor) and tensor.dtype in _FLOATS.values()


@contextlib.contextmanager
def opened(source: Path) -> Iterator[Checkpoint]:
    """`source` is a folder, a file of weights, an index of shards or one of its shards."""
    if not source.exists():
        raise InputError(f"{source}: no such file or folder")
    folder = source if source.is_dir() else source.parent
    config = read_json_object(folder / "config.json") if (folder / "config.json").is_file() else {}
    path = _weights_in(folder, config) if source.is_dir() or source.name == "config.json" else _index_of(source)
    tensors: list[tuple[str, Any]] = []
    content: dict[Any, Any] = {}
    with contextlib.ExitStack() as files:
        for shard in _shards(path):
            if shard.suffix == ".safetensors":
                tensors += _safetensors_in(shard)
            elif isinstance(pickled := files.enter_context(pickles.opened(shard)), dict):
                tensors += _pickled_tensors_in(pickled, shard)
                content |= pickled
        yield Checkpoint(path, config, content, tensors)


def _weights_in(folder: Path, config: dict[str, Any]) -> Path:
    if (folder / "adapter_config.json").is_file():
        raise InputError(f"{folder}: has a PEFT adapter (adapter_config.json); merge it into the weights first")
    if named := config.get("transformers_weights"):
        return _inside(folder, named)
    others = list(folder.glob("*.ckpt")) or [
        path for path in folder.iterdir() if path.suffix in _OTHER_SUFFIXES and path.stem != "tokenizer"
    ]
    for path in [*map(folder.joinpath, _FILES), *(others if len(others) == 1 else [])]:
        if path.is_file():
            return path
    raise InputError(f"{folder}: has none of {', '.join(_FILES)}; name the file of weights")


def _index_of(path: Path) -> Path:
    """The index that lists this file, or else the file itself."""
    indexes = (path.with_name(name) for name in _INDEXES if path.suffix in Path(name).suffixes)
    return next((index for index in indexes if index.is_file() and path in _shards(index)), path)


def _shards(path: Path) -> list[Path]:
    if path.suffix != ".json":
        return [path]
    if not (file_of := _entry(read_json_object(path), "weight_map")):
        raise InputError(f"{path}: not an index of weights (it has no weight_map)")
    return sorted({_inside(path.parent, name) for name in file_of.values()})


def _inside(folder: Path, name: Any) -> Path:
    if not isinstance(name, str) or Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"{folder}: its weights are said to be in {name!r}, which is not a file of this folder")
    return folder / name


@contextlib.contextmanager
def _safetensors(path: Path) -> Iterator[Any]:
    require_file(path)
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: damaged or cut short ({' '.join(str(error).split())})") from None


def _safetensors_in(path: Path) -> Iterator[tuple[str, Any]]:
    with _safetensors(path) as file:
        for name in file.keys():  # noqa: SIM118 (the file is not a dict)
            header = file.get_slice(name)
            yield name, _Safetensor(path, name, tuple(header.get_shape()), _FLOATS.get(header.get_dtype()))


def _pickled_tensors_in(content: dict[Any, Any], path: Path) -> list[tuple[str, Any]]:
    """A quantised weight is not a `Tensor`. It is known by its dotted name, and kept so that it is refused."""
    entries = [name for name in content if _has_weights(_entry(content, name))]
    entries = [name for name in _STATE_ENTRIES if name in entries][:1] or ([] if _has_weights(content) else entries)
    if len(entries) > 1:
        raise InputError(f"{path}: has weights under both {entries[0]!r} and {entries[1]!r}; save one of them alone")
    state = content[entries[0]] if entries else content
    return [(str(name), each) for name, each in state.items() if isinstance(each, pickles.Tensor) or "." in str(name)]


def _has_weights(state: dict[Any, Any]) -> bool:
    return any(str(name).endswith(".weight") and isinstance(each, pickles.Tensor) for name, each in state.items())


def _entry(content: dict[Any, Any], name: str) -> dict[Any, Any]:
    return content[name] if isinstance(content.get(name), dict) else {}
