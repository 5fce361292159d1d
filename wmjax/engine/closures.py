"""JAX compiles in whatever a function reads from outside itself, and keeps that when the name is bound anew."""

import contextlib
import dataclasses
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any


@dataclasses.dataclass(frozen=True)
class AsDefined:
    """A function that is unequal to its earlier self, and so is traced again, once a name that it reads has changed."""

    function: Callable[..., Any]
    bindings: tuple[Hashable, ...]
    held: list[Any] = dataclasses.field(compare=False, repr=False)  # so that no other object takes their ids

    __name__ = property(lambda self: getattr(self.function, "__name__", repr(self.function)))

    @classmethod
    def now(cls, function: Callable[..., Any]) -> "AsDefined":
        held = list(_read_by(function, {id(function)}))
        return cls(function, tuple(repr(x) if isinstance(x, int | float | str) else id(x) for x in held), held)

    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        return self.function(*arguments, **settings)


def _read_by(function: Any, seen: set[int]) -> Iterator[Any]:
    """Its globals and enclosed variables, and those of the functions of its own module that it calls."""
    if not isinstance(function, types.FunctionType):
        return
    values = [function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet bound
            values.append(cell.cell_contents)
    for value in values:
        yield value
        if getattr(value, "__globals__", None) is function.__globals__ and id(value) not in seen:
            yield from _read_by(value, seen | {id(value)})


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)
