"""Lets a sweep learn that an edit made NaN, which a trial's yes-or-no results would hide."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax.extend.core
from jaxtyping import Array, Bool

ADVICE = "an edit may have divided by zero, overflowed, or had a layer or a value out of range"

_watching: contextvars.ContextVar[tuple[Any, list[Array]] | None] = contextvars.ContextVar("watching", default=None)


@contextlib.contextmanager
def watching() -> Iterator[list[Bool[Array, ""]]]:
    """Yields the list of flags that are noted meanwhile."""
    flags: list[Array] = []
    token = _watching.set((jax.extend.core.get_opaque_trace_state(), flags))
    try:
        yield flags
    finally:
        _watching.reset(token)


def note(broken: Bool[Array, "..."]) -> None:
    """A value made under the trial's own `jit` or `vmap` cannot leave it, and goes unnoted."""
    if (watch := _watching.get()) and watch[0] == jax.extend.core.get_opaque_trace_state():
        watch[1].append(broken.any())
