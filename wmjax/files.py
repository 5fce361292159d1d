"""Reading text, and writing files and folders atomically."""

import errno
import glob
import hashlib
import io
import json
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from wmjax.errors import InputError

MAX_TEXT_BYTES = 2 * 1024**3
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def require_local(path: Path) -> None:
    """`Path` reads gs://bucket as a folder named gs:."""
    if not path.anchor and path.parts and re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]+:", path.parts[0]):
        raise InputError(f"{path.parts[0]}//{'/'.join(path.parts[1:])}: is a URL; name a local or mounted path")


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
    return json_object(read_text(path), path)


def json_object(text: str, path: Path) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, row {error.lineno}: not JSON ({error.msg})") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object")
    return content


def json_checksum(content: Any) -> str:
    """The same before it is written and once it is read back, however the file is laid out."""
    return hashlib.sha256(json.dumps(json.loads(json.dumps(content)), sort_keys=True).encode()).hexdigest()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wmjax"


def flush(path: Path) -> None:
    """Force a file, or a folder's files, onto the disk."""
    for each in filter(Path.is_file, [path, *path.rglob("*")]):
        with each.open("rb+") as file:
            os.fsync(file.fileno())


def _flush_names(folder: Path) -> None:
    """So that a rename is on the disk before what it replaces is removed. Not every file system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def draft_of(path: Path, tag: str) -> Path:
    return path.resolve().with_name(f".draft-{tag}{path.suffix}")


def remove_drafts(folder: Path, tag: str = "") -> None:
    """What a killed run left. Only for the holder of the folder's lock."""
    for draft in folder.glob(f".draft-{glob.escape(tag)}*"):
        _remove(draft)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


def is_open_as(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False


def _open_stream(path: Path) -> int | None:
    """The descriptor behind a name such as /dev/stdout, where the shell has pointed it at a file."""
    named = [int(path.name)] if path.parent.name == "fd" and path.name.isdecimal() else []
    return next((each for each in (*named, 1, 2) if path.is_file() and is_open_as(path, each)), None)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """An error for lack of room names no file, or a draft. This gives it the name that the user knows."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def _into_stream(descriptor: int, name: str) -> Iterator[Path]:
    """Opening the file again would empty it, and what is printed later would land on top."""
    with tempfile.TemporaryDirectory() as scratch:
        yield (draft := Path(scratch) / name)
        sys.stdout.flush()
        with draft.open("rb") as source, os.fdopen(descriptor, "wb", closefd=False) as stream:
            shutil.copyfileobj(source, stream)


@contextmanager
def atomically(path: Path, tag: str | None = None) -> Iterator[Path]:
    """Yield a hidden sibling to write a file or folder at; it becomes `path` only if the block succeeds."""
    require_local(path)
    if path.exists() and not (path.is_file() or path.is_dir()):
        with writing(path):
            yield path  # a pipe or a device is written to, never replaced
        return
    if (descriptor := _open_stream(path)) is not None:
        with writing(path), _into_stream(descriptor, path.name) as draft:
            yield draft
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path, tag or uuid.uuid4().hex[:8])
    try:
        with writing(path):
            yield draft
            flush(draft)
            draft.replace(path)
        _flush_names(path.parent)
    except OSError as error:
        if error.errno == errno.ENOTEMPTY:
            raise InputError(f"{path}: another run has written this folder meanwhile; choose another") from None
        raise
    finally:
        _remove(draft)


def write_text(path: Path, text: str) -> None:
    """Write or replace a file atomically."""
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def require_room(folder: Path, n_bytes: int, largest_file: int) -> None:
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free < n_bytes:  # some network file systems report nothing
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    with writing(folder), tempfile.TemporaryFile(dir=folder) as trial:
        trial.truncate(largest_file)


def require_vacant(folder: Path) -> None:
    require_local(folder)
    if folder.resolve() == Path.cwd():
        raise InputError(f"{folder}: is the working folder, which would be replaced; name a new folder")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists and is not empty; choose another folder or remove it")
