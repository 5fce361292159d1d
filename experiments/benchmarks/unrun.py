"""wmjax's jobs, compiled and not run."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

from wmjax.run.program import Program


@contextlib.contextmanager
def without_running() -> Iterator[list[Any]]:
    """Each job is sized and compiled as usual, takes none of the device's memory, and gives zeros.

    Yields the list of the executables that would have run.
    """
    called = []

    def call(program: Program, *inputs: Any) -> Any:
        called.append(program.compiled)
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), program.traced.result)

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(Program, "__call__", call))
        for module in map(importlib.import_module, ("wmjax.run.job", "wmjax.run.sweep")):
            patches.enter_context(mock.patch.object(module, "placed", lambda trees: [[] for _ in trees]))
        yield called
