"""One job on several hosts. Each runs the same program and gets the whole result; the first one writes files."""

import contextlib
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from jax.experimental import multihost_utils

from wmjax.errors import InputError
from wmjax.files import atomically, draft_of, require_local, require_vacant

VARIABLE = "WMJAX_HOSTS"


def join() -> None:
    """Join the hosts that `WMJAX_HOSTS` names, if it is set. It must come before any other use of JAX.

    Joining is never guessed from Slurm's variables, since its tasks are as often separate jobs.
    """
    setting = os.environ.get(VARIABLE, "")
    if not setting or jax.distributed.is_initialized():
        return
    try:
        if setting == "auto":
            jax.distributed.initialize(local_device_ids=_gpus_of_a_lone_task())
        else:
            address, count, index = setting.split(",")
            jax.distributed.initialize(address.strip(), int(count), int(index))
    except ValueError as error:
        raise InputError(
            f"{VARIABLE} is {setting!r}: give HOST:PORT,PROCESSES,INDEX, or 'auto' on Slurm or a TPU pod ({error})"
        ) from None


def _gpus_of_a_lone_task() -> list[int] | None:
    """JAX gives a Slurm task one GPU, even if it is the only task on its node."""
    tasks, nodes, gpus = (os.environ.get(f"SLURM_{name}") for name in ("NTASKS", "STEP_NUM_NODES", "GPUS_ON_NODE"))
    return list(range(int(gpus))) if gpus and tasks == nodes else None


def is_first() -> bool:
    return jax.process_index() == 0


def agreed[Value: (int, float, bool)](value: Value) -> Value:
    """The first host's value. A decision that rests on a clock, a disk or a memory size goes through here."""
    if jax.process_count() == 1:
        return value
    return type(value)(multihost_utils.broadcast_one_to_all(np.asarray(value)))


def on_first(action: Callable[[], object]) -> None:
    """Do it on the first host, while the others wait. If it fails there, it fails everywhere."""
    done = False
    try:
        if is_first():
            action()
        done = True
    finally:
        done_there = agreed(done)
    if not done_there:
        raise InputError("the first host stopped; its output says why")


@contextlib.contextmanager
def locked(path: Path, job: str) -> Iterator[None]:
    """Hold the lock file `path`, or refuse at once. The system releases it if the process is killed."""

    def acquire() -> None:
        require_local(path.parent)
        is_new = not path.parent.exists()
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held.enter_context(filelock.FileLock(path, timeout=0))
        except filelock.Timeout:
            raise InputError(f"{path.parent}: another {job} is using this folder") from None
        if is_new:
            held.callback(remove_if_unused)

    def remove_if_unused() -> None:
        """So that a run that is refused leaves nothing."""
        with contextlib.suppress(OSError):
            if list(path.parent.iterdir()) == [path]:
                path.unlink()
                path.parent.rmdir()

    with contextlib.ExitStack() as held:
        on_first(acquire)
        yield


def new_tag() -> str:
    """Eight random hexadecimal digits, the same on every host."""
    return f"{agreed(secrets.randbits(31)):08x}"


@contextlib.contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """`atomically` for a folder that all hosts write in."""

    def begin() -> None:
        require_vacant(folder)
        unfinished.enter_context(atomically(folder, tag)).mkdir()

    tag = new_tag()
    with contextlib.ExitStack() as unfinished:
        on_first(begin)
        yield draft_of(folder, tag)
        on_first(unfinished.close)


def from_each(tree: Any) -> list[Any]:
    """Every host's `tree`, in the hosts' order."""
    if jax.process_count() == 1:
        return [tree]
    stacked = multihost_utils.process_allgather(tree)
    return [jax.tree.map(lambda leaf, host=host: leaf[host], stacked) for host in range(jax.process_count())]
