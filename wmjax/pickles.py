"""Reading pickles and torch checkpoints as data. Nothing that a file names is imported or called.

Dicts, lists and tensors come back as such. Any other object comes back as an `Inert` that holds its attributes.
A tensor stays on disk until it is read, so an optimiser's state costs nothing.
"""

import collections
import contextlib
import dataclasses
import pickle
import zipfile
from collections.abc import Iterator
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
}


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
    archive: zipfile.ZipFile
    member: str
    dtype: Any  # None unless it holds floats
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        try:
            if self.dtype is None:
                raise ValueError("a weight does not hold floats")
            size = np.dtype(self.dtype).itemsize
            strides = [size * stride for stride in self.strides]
            stored = np.ndarray(self.shape, self.dtype, self.archive.read(self.member), size * self.offset, strides)
        except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError) as error:
            raise InputError(f"{self.archive.filename}: damaged ({error})") from None
        return np.asarray(stored, dtype)


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], archive: zipfile.ZipFile | None = None, folder: str = "") -> None:
        super().__init__(file)
        self._archive, self._folder = archive, folder

    def find_class(self, module: str, name: str) -> Any:
        """A new class or function each time, so that a file cannot alter one that outlives it."""
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "collections", "defaultdict":
                return lambda *factory: {}
            case "torch", _ if name.endswith("Storage"):
                return name
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *rest: Tensor(*storage, offset, shape, strides)  # type: ignore[call-arg]
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *rest: tensor
        return type("Inert", (Inert,), {})

    def persistent_load(self, pid: Any) -> Any:
        _, kind, key, *_ = pid
        return self._archive, f"{self._folder}data/{key}", _STORAGES.get(kind)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The content of a pickle, or of a file from `torch.save`. Its tensors can be read inside the block."""
    require_file(path)
    with contextlib.ExitStack() as files:
        try:
            if zipfile.is_zipfile(path):
                archive = files.enter_context(zipfile.ZipFile(path))
                index = next(each for each in archive.infolist() if Path(each.filename).name == "data.pkl")
                size = index.file_size
                reader = _Reader(files.enter_context(archive.open(index)), archive, index.filename[: -len("data.pkl")])
            else:
                size, reader = path.stat().st_size, _Reader(files.enter_context(path.open("rb")))
            if size > MAX_PICKLE_BYTES:
                raise pickle.UnpicklingError(f"it is cut short, or pickles over {MAX_PICKLE_BYTES // 1024**3} GiB")
            content = reader.load()
        except OSError:
            raise
        except Exception as error:  # a broken pickle can raise nearly anything
            cause = f"{type(error).__name__}: {str(error)[:80]}".replace("\n", " ")
            raise InputError(f"{path}: not a whole pickle or torch file ({cause})") from None
        yield content
