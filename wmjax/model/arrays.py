"""A tree of arrays as an Orbax checkpoint. Every host calls each function here."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wmjax import hosts
from wmjax.errors import InputError
from wmjax.files import NO_ROOM, flush, require_room
from wmjax.pytree import checksum, n_bytes

_FILE_BYTES = 8 * 1024**2  # small enough for any code host
_IN_FLIGHT_BYTES = 2 * 1024**3
_PLAIN_NAME = re.compile(r"(?!.*__lock)[\w .-]+")


def write_arrays(target: Path, tree: Any) -> str:
    """Gives the checksum of its arrays, since Orbax keeps none."""
    arrays = {path: np.asarray(leaf) for path, leaf in _by_path(tree).items()}  # tied to no device layout
    # Orbax would go on writing after it has failed. It ends a file with the chunk that takes it past the target size.
    hosts.on_first(lambda: require_room(target.parent, n_bytes(arrays), min(n_bytes(arrays), 2 * _FILE_BYTES)))
    try:
        _with_orbax(target, lambda orbax, path: orbax.save(path, arrays))
    except (ValueError, RuntimeError, OSError) as error:  # TensorStore reports the system's errors only in its text
        for code in NO_ROOM:
            if os.strerror(code) in f"{error} {error.__cause__}":
                raise OSError(code, os.strerror(code), str(target.parent)) from error
        raise
    hosts.on_first(lambda: _finish(target))
    return checksum(arrays)


def _finish(target: Path) -> None:
    for marker in target.rglob("commit_success.txt"):
        marker.write_text("")  # Orbax puts the full path here, which a shared model should not give away
    flush(target)


def read_arrays(source: Path, sha256: str, like: Any) -> Any:
    try:
        arrays = _with_orbax(source, lambda orbax, path: orbax.load(path))
        intact = checksum(arrays) == sha256
    except Exception as error:  # Orbax and TensorStore raise many types for a broken folder
        raise InputError(f"{source.parent}: its checkpoint is missing or damaged ({type(error).__name__})") from error
    if not intact:
        raise InputError(f"{source}: damaged (its checksum differs)")
    expected = _by_path(like)
    if {path: leaf.shape for path, leaf in expected.items()} != {path: x.shape for path, x in arrays.items()}:
        raise InputError(f"{source}: does not fit the architecture of its model")
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[path] for path in expected])


def _by_path(tree: Any) -> dict[str, Any]:
    """Flat names, so that what is stored does not depend on any library's classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _with_orbax(path: Path, use: Callable[[Any, Path], Any]) -> Any:
    """In a thread, which Ctrl-C waits for. Left halfway, Orbax would go on writing into a folder that is removed."""

    def run(parent: Path) -> Any:
        from orbax.checkpoint import v1  # takes a second to import, and only saving and loading need it

        context = v1.Context()
        context.array.saving.ocdbt_target_data_file_size = _FILE_BYTES
        context.memory.write_concurrent_bytes = context.memory.read_concurrent_bytes = _IN_FLIGHT_BYTES
        with context:
            return use(v1, parent / path.name)

    with _plainly_named(path.parent.resolve()) as parent, ThreadPoolExecutor(1) as thread:
        return thread.submit(run, parent).result()


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """The folder, or a link to it. Orbax and TensorStore read a path in turn as a pattern, a URL and a key."""
    tag = hosts.new_tag()  # Orbax wants one name on all hosts
    if all(map(_PLAIN_NAME.fullmatch, folder.parts[1:])):
        yield folder
        return
    link = Path(tempfile.gettempdir()) / f"wmjax-{tag}"
    try:
        with contextlib.suppress(FileExistsError):  # hosts may share a machine
            link.symlink_to(folder, target_is_directory=True)
        yield link
    finally:
        link.unlink(missing_ok=True)
