"""Reading pickles and torch checkpoints as data. Nothing that a file names is imported or called.

Dicts, lists and tensors come back as such. Any other object comes back as an `Inert` that holds its attributes.
A tensor stays on disk until it is read, so an optimiser's state costs nothing.
"""

import collections
import contextlib
import dataclasses
import functools
import io
import pickle
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

from wmjax.errors import InputError
from wmjax.files import require_file

MAX_PICKLE_BYTES = 1024**3  # without the tensors
_STORAGES = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
}
_STREAM_START = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)  # torch's magic number


class Inert(dict):
    """Takes whatever a pickle does to an object, and keeps its items and attributes as a dict."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {})

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert()

    def extend(self, items: Any) -> None:
        """The items of a list's subclass are dropped."""


@dataclasses.dataclass(frozen=True)
class Tensor:
    storage: Callable[[], bytes]
    dtype: np.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    path: Path

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with _refusing_damage(self.path):
            size = self.dtype.itemsize
            strides = [size * stride for stride in self.strides]
            stored = np.ndarray(self.shape, self.dtype, self.storage(), size * self.offset, strides)
        return np.asarray(stored, dtype, copy=copy)


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path, read_storage: Callable[[str], bytes]) -> None:
        super().__init__(file)
        self._path = path
        self._read_storage = functools.lru_cache(maxsize=1)(read_storage)  # many tensors may be views of one
        self.storage_bytes: dict[str, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        """A new class or function each time, so that a file cannot alter one that outlives it."""
        path = self._path
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "collections", "defaultdict":
                return lambda *factory: {}
            case "torch", _ if name.endswith("Storage"):
                return name
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda data, offset, shape, strides, *rest: Tensor(*data, offset, (*shape,), strides, path)  # type: ignore[call-arg]
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *rest: tensor
        return type("Inert", (Inert,), {})

    def persistent_load(self, pid: Any) -> Any:
        _, kind, key, _, length, *_ = pid
        dtype, read = np.dtype(_STORAGES.get(kind, np.uint8)), self._read_storage  # bytes, if of another type
        self.storage_bytes[key] = length * dtype.itemsize
        return lambda: read(key), dtype


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The content of a pickle, or of a file from `torch.save`. Its tensors can be read inside the block."""
    require_file(path)
    with path.open("rb") as file:
        with _refusing_damage(path):
            start = file.read(len(_STREAM_START))
            read = _read_stream if start == _STREAM_START else _read_archive if start[:2] == b"PK" else _read_pickle
            file.seek(0)
            content = read(file, path)
        yield content


def _read_pickle(file: IO[bytes], path: Path) -> Any:
    _require_small(path.stat().st_size)
    return _Reader(file, path, lambda key: b"").load()


def _read_archive(file: IO[bytes], path: Path) -> Any:
    """What torch writes since 1.6: a zip file with the pickle, and a member for each storage."""
    archive = zipfile.ZipFile(file)
    index = next(each for each in archive.infolist() if Path(each.filename).name == "data.pkl")
    _require_small(index.file_size)
    folder = index.filename.removesuffix("data.pkl")
    return _Reader(io.BytesIO(archive.read(index)), path, lambda key: archive.read(f"{folder}data/{key}")).load()


def _read_stream(file: IO[bytes], path: Path) -> Any:
    """What it wrote before: five pickles, and then each storage after its length."""
    starts: dict[str, int] = {}

    def read_storage(key: str) -> bytes:
        file.seek(starts[key])
        return file.read(sizes[key])

    readers = [_Reader(file, path, read_storage) for _ in range(5)]
    _, _, _, content, keys = (reader.load() for reader in readers)
    sizes, end = readers[3].storage_bytes, file.tell()
    for key in keys:
        starts[key] = end + 8
        end = starts[key] + sizes[key]
    if end != path.stat().st_size:
        raise EOFError(f"it should have {end:,} bytes")
    return content


def _require_small(n_bytes: int) -> None:
    if n_bytes > MAX_PICKLE_BYTES:
        raise pickle.UnpicklingError(f"it pickles over {MAX_PICKLE_BYTES // 1024**3} GiB")


@contextlib.contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a broken pickle or zip file can raise nearly anything
        cause = " ".join(f"{type(error).__name__}: {str(error)[:80]}".split())
        raise InputError(f"{path}: not a whole pickle or torch file ({cause})") from None
