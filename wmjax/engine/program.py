"""A function as traced just now. Programs that compute the same are equal, in one process and between processes."""

import dataclasses
import hashlib
import re
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.extend.core
import numpy as np

from wmjax.engine import batching
from wmjax.engine.passes import full_precision
from wmjax.pytree import checksum

generation = jax.make_user_context()
"""Under `generation(new_value)`, every `jit` is traced again, and so sees what its globals hold now."""


def is_data(leaf: Any) -> bool:
    """Anything else, such as a word or a function, is compiled in."""
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct | np.ndarray | np.number | np.bool | int | float)


def data_of(tree: Any) -> list[Any]:
    return list(filter(is_data, jax.tree.leaves(tree)))


def form_of(tree: Any) -> Hashable:
    """Equal for arguments that one program serves."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *(jax.typeof(leaf) if is_data(leaf) else id(leaf) for leaf in leaves)


def digest(tree: Any) -> str:
    """Of the names, shapes, types and values of its arrays and numbers."""

    def plain(leaf: Any) -> np.ndarray:
        is_key = isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    named = ((jax.tree_util.keystr(path), plain(x)) for path, x in jax.tree.leaves_with_path(tree) if is_data(x))
    return _hashed([(name, x.shape, str(x.dtype), checksum(x)) for name, x in named])


def _hashed(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()


class Facts(NamedTuple):
    sha256: str
    largest_step: int  # the most bytes that one operation puts out; for a rollout its loop, which holds the cache
    calls_python: bool


@dataclasses.dataclass(frozen=True)
class Program:
    facts: Facts
    jaxpr: Any = dataclasses.field(compare=False)
    result: Any = dataclasses.field(compare=False)  # its shapes

    def __call__(self, *data: Any) -> list[Any]:
        """From `data_of` the arguments to the leaves of the result."""
        return jax.extend.core.jaxpr_as_fun(self.jaxpr)(*data)


def trace(function: Callable[..., Any], *arguments: Any) -> Program:
    leaves, structure = jax.tree.flatten(arguments)

    def flat(*data: Any) -> Any:
        traced = iter(data)
        return function(*jax.tree.unflatten(structure, [next(traced) if is_data(x) else x for x in leaves]))

    with full_precision:
        jaxpr, result = jax.make_jaxpr(flat, return_shape=True)(*data_of(leaves))
    return Program(_facts(jaxpr), jaxpr, result)


_known: weakref.WeakKeyDictionary[Any, Facts] = weakref.WeakKeyDictionary()  # a `jit` inside is walked only once


def _facts(program: Any) -> Facts:
    if (facts := _known.get(program)) is None:
        facts = _known[program] = _walk(getattr(program, "jaxpr", program), getattr(program, "consts", []))
    return facts


def _walk(jaxpr: Any, constants: list[Any]) -> Facts:
    """The printed jaxpr would not do: it leaves out constants, holds addresses, and takes seconds to make."""
    number: dict[Any, Any] = {variable: place for place, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    lines: list[Any] = [[_described(x) for x in constants], [_typed(variable) for variable in number]]
    inner: list[Facts] = []
    largest, calls_python = 0, False

    def named(atoms: list[Any]) -> list[Any]:
        return [(_typed(x), _described(x.val)) if isinstance(x, jax.extend.core.Literal) else number[x] for x in atoms]

    for equation in jaxpr.eqns:
        lines.append((equation.primitive.name, _described(equation.params), named(equation.invars)))
        number |= {variable: (len(lines), place) for place, variable in enumerate(equation.outvars)}
        inner += map(_facts, _programs_in(list(equation.params.values())))
        largest = max(largest, batching.n_bytes([variable.aval for variable in equation.outvars]))
        calls_python |= "callback" in equation.params
    lines += [named(jaxpr.outvars), uuid.uuid4() if calls_python else None]  # what Python will do cannot be compared
    largest = max([largest, *(each.largest_step for each in inner)])
    return Facts(_hashed(lines), largest, calls_python or any(each.calls_python for each in inner))


def _typed(atom: Any) -> tuple[Any, ...]:
    return tuple(str(getattr(atom.aval, name, None)) for name in ("shape", "dtype", "weak_type"))


def _programs_in(value: Any) -> Iterator[Any]:
    if hasattr(value, "eqns"):
        yield value
    elif isinstance(value, tuple | list):
        for part in value:
            yield from _programs_in(part)


def _described(value: Any) -> Any:
    """A constant or an operation's parameter. Functions there are rules of derivatives and batching, not values."""
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "eqns"):
        return _facts(value).sha256
    if isinstance(value, tuple | list):
        return [_described(part) for part in value]
    if isinstance(value, Mapping):
        return [(name, _described(value[name])) for name in sorted(value)]
    if hasattr(value, "__array__") and not isinstance(value, type):
        return digest(value if isinstance(value, jax.Array) else np.asarray(value))
    if hasattr(value, "call_wrapped") or (callable(value) and not isinstance(value, type)):
        return type(value).__name__
    return re.sub(r" at 0x\w+", "", repr(value))
