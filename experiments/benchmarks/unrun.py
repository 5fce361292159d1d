"""wmjax's jobs, compiled and not run."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

from wmjax.run.program import Program


def _zeros(program: Program) -> Any:
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), program.traced.result)


@contextlib.contextmanager
def without_running(result_of: Callable[[Program], Any] = _zeros) -> Iterator[None]:
    """Each job is sized and compiled as usual, but takes none of the device's memory. Its results are made up."""
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(Program, "__call__", lambda program, *inputs: result_of(program)))
        for module in map(importlib.import_module, ("wmjax.run.job", "wmjax.run.sweep")):
            patches.enter_context(mock.patch.object(module, "placed", lambda trees: [[] for _ in trees]))
        yield
