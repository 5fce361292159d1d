"""JAX compiles in whatever a function reads from outside itself, and keeps it when that changes.

So each call notes what a user's functions would read now, and the note is part of what picks the compiled program.
"""

import contextlib
import dataclasses
import dis
import functools
import itertools
import sys
import types
import zlib
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

_LIBRARIES = {"flax", "jax", "jaxlib", "numpy", "optax", "scipy", "wmjax", *sys.stdlib_module_names}


@dataclasses.dataclass(frozen=True)
class Bindings:
    """Equal for as long as nothing that the functions read has changed."""

    marks: tuple[Hashable, ...] = ()
    held: list[Any] = dataclasses.field(default_factory=list, compare=False)  # so that no other object takes their ids

    @classmethod
    def of(cls, *holders: Any) -> "Bindings":
        """Of the functions in `holders`. The data beside them is traced, and may change freely."""
        seen: set[int] = set()
        held = [value for function in _functions_in(holders) for value in _read_by(function, seen)]
        return cls(tuple(map(_mark, held)), held)


def _mark(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, zlib.crc32(value.tobytes())
    return repr(value) if isinstance(value, int | float | str) else id(value)


def _is_library(module_name: Any) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


def _contents(value: Any) -> list[Any]:
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    return list(value) if isinstance(value, list | tuple | set) else []


def _functions_in(holder: Any) -> Iterator[types.FunctionType]:
    if isinstance(holder, types.FunctionType):
        yield holder
    elif dataclasses.is_dataclass(holder) and not isinstance(holder, type):
        yield from _functions_in([*vars(holder).values(), vars(type(holder)).get("__call__")])
    else:
        for part in _contents(holder):
            yield from _functions_in(part)


def _read_by(function: types.FunctionType, seen: set[int]) -> Iterator[Any]:
    """Its globals, defaults and enclosed variables, and all that it can reach from them."""
    if id(function) in seen or _is_library(function.__globals__.get("__name__")):
        return
    seen.add(id(function))
    names = sorted(set(_names(function.__code__)))
    outside = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet bound
            outside[name] = cell.cell_contents
    values = [value for name, value in outside.items() if name not in _logs(function.__code__)]
    values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    opened: set[int] = set()
    while values:
        yield (value := values.pop())
        if isinstance(value, types.FunctionType):
            yield from _read_by(value, seen)
        elif id(value) not in opened:
            opened.add(id(value))
            values += _contents(value) + _attributes(value, names)


def _attributes(value: Any, names: list[str]) -> list[Any]:
    """Those that the function names, as in `args.gain`."""
    is_library = isinstance(value, types.ModuleType) and _is_library(value.__name__)
    own = {} if is_library else getattr(value, "__dict__", {})
    return [own[name] for name in names if name in own]


@functools.lru_cache
def _logs(code: types.CodeType) -> set[str]:
    """The names of the lists that it appends to. Tracing it changes those, which must not make it trace again."""
    return {one.argval for one, after in itertools.pairwise(dis.get_instructions(code)) if after.argval == "append"}


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)
