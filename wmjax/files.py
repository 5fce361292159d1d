"""Reading text, and writing files and folders atomically."""

import io
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wmjax.errors import InputError

MAX_TEXT_BYTES = 2 * 1024**3


def require_file(path: Path) -> None:
    if not path.exists() or path.is_dir():
        raise InputError(f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}")


def read_text(path: Path) -> str:
    require_file(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES // 1024**3} GiB; split it")
    return decode_text(path.read_bytes(), path)


def decode_text(content: bytes, path: Path, first_row: int = 1) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        row = error.object.count(b"\n", 0, error.start) + first_row
        raise InputError(f"{path}, row {row}: not UTF-8 text; save the file as UTF-8") from None


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, row {error.lineno}: not JSON ({error.msg})") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object")
    return content


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wmjax"


def flush(path: Path) -> None:
    """Force a file, or a folder's files, onto the disk."""
    for each in filter(Path.is_file, [path, *path.rglob("*")]):
        with each.open("rb+") as file:
            os.fsync(file.fileno())


def draft_of(path: Path, tag: str) -> Path:
    return path.resolve().with_name(f".draft-{tag}{path.suffix}")


@contextmanager
def atomically(path: Path, tag: str | None = None) -> Iterator[Path]:
    """Yield a hidden sibling to write a file or folder at; it becomes `path` only if the block succeeds."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        yield path  # a pipe or a device is written to, never replaced
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path, tag or uuid.uuid4().hex[:8])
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
