"""Reading text, and writing files and folders atomically."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wmjax.errors import InputError

MAX_TEXT_BYTES = 2 * 1024**3


def read_text(path: Path) -> str:
    if not path.exists() or path.is_dir():
        raise InputError(f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES // 1024**3} GiB; split it")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        row = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, row {row}: not UTF-8 text; save the file as UTF-8") from None


def flush(path: Path) -> None:
    """Force a file, or a folder's files, onto the disk."""
    for each in filter(Path.is_file, [path, *path.rglob("*")]):
        with each.open("rb+") as file:
            os.fsync(file.fileno())


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write a file or folder at; it becomes `path` only if the block succeeds."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        yield path  # a pipe or a device is written to, never replaced
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield draft
        flush(draft)
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def require_vacant(folder: Path) -> None:
    if folder.resolve() == Path.cwd():
        raise InputError(f"{folder}: is the working folder, which would be replaced; name a new folder")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists and is not empty; choose another folder or remove it")
