"""A function as traced just now: code, which is known by its hash, and the arrays that it read, which are data.

JAX keys a compilation by the function object, and so keeps whatever that function once read from outside itself.
Users' functions are therefore traced at every call. Equal code has an equal hash, in one process and between them.
"""

import dataclasses
import functools
import hashlib
import re
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jax.tree_util import Partial

from wmjax.errors import InputError
from wmjax.pytree import Pytree, as_numbers, checksum, n_bytes, static
from wmjax.reductions import full_precision


def is_data(leaf: Any) -> bool:
    """Anything else, such as a word or a function, is compiled in."""
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct | np.ndarray | np.number | np.bool | int | float)


def data_of(tree: Any) -> list[Any]:
    return list(filter(is_data, jax.tree.leaves(tree)))


def with_data(tree: Any, data: Iterable[Any]) -> Any:
    """The inverse of `data_of`."""
    others = iter(data)
    return jax.tree.map(lambda leaf: next(others) if is_data(leaf) else leaf, tree)


def digest(tree: Any) -> str:
    """Of the names, shapes, types and values of its arrays and numbers."""
    named = ((jax.tree_util.keystr(path), as_numbers(x)) for path, x in jax.tree.leaves_with_path(tree) if is_data(x))
    return _hashed([(name, x.shape, str(x.dtype), checksum(x)) for name, x in named])


def _hashed(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()


class Facts(NamedTuple):
    sha256: str
    largest_step: int  # the most bytes that one operation puts out; for a rollout its loop, which holds the cache
    calls_python: bool
    own_derivative: bool  # a rule that is not JAX's, and which the hash cannot see
    names: frozenset[str]  # that `checkpoint_name` gave to values, at any depth


@dataclasses.dataclass(frozen=True)
class Code:
    facts: Facts
    structure: Any  # of the result
    jaxpr: Any = dataclasses.field(compare=False, repr=False)


class Traced(Pytree):
    code: Code = static()
    constants: list[Any]

    def __call__(self, *arguments: Any) -> Any:
        """They must have the shapes that it was traced with."""
        return self.code.structure.unflatten(jax.core.eval_jaxpr(self.code.jaxpr, self.constants, *data_of(arguments)))

    @property
    def result(self) -> Any:
        """Its shapes."""
        return self.code.structure.unflatten([shape_of(each.aval) for each in self.code.jaxpr.outvars])


def shape_of(aval: Any, **placement: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type, **placement)


def trace(function: Callable[..., Any], *arguments: Any) -> Traced:
    """`arguments` may hold shapes in place of arrays."""
    try:
        with full_precision():
            fresh = jax.make_jaxpr(lambda *data: function(*with_data(arguments, data)), return_shape=True)
            closed, result = fresh(*data_of(arguments))
    except jax.errors.TracerArrayConversionError as error:
        raise InputError(
            "an edit, readout, label or trial used NumPy on the state or the activations, which are traced there; "
            "use jax.numpy, and pass your arrays as settings or wrap them in jnp.asarray"
        ) from error
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError) as error:
        raise InputError(
            "an edit, readout, label or trial needs a plain number where it has a traced one, as in an `if` or a size; "
            "use jnp.where, or fix the number with functools.partial"
        ) from error
    # Compilations are kept for long, and must not keep these arrays alive.
    jaxpr = ClosedJaxpr(closed.jaxpr, [shape_of(each.aval) for each in closed.jaxpr.constvars]).jaxpr
    return Traced(Code(_walk(jaxpr, []), jax.tree.structure(result), jaxpr), list(closed.consts))


def as_data(function: Callable[..., Any]) -> Callable[..., Any]:
    """A pytree. One that already is, such as a `Partial`, keeps its arrays as data."""
    return Partial(function) if jax.tree_util.all_leaves([function]) else function


def as_of_now(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """A label or a policy for arguments of these shapes, as an argument that `jit` can tell from its earlier self."""
    function = as_data(function)
    return Partial(_call, trace(_call, function, *arguments), function)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


_known: weakref.WeakKeyDictionary[Any, Facts] = weakref.WeakKeyDictionary()  # a `jit` inside is walked only once


def facts_of(program: Any) -> Facts:
    if (facts := _known.get(program)) is None:
        facts = _known[program] = _walk(getattr(program, "jaxpr", program), getattr(program, "consts", []))
    return facts


def _walk(jaxpr: Any, constants: list[Any]) -> Facts:
    """The printed jaxpr would not do: it leaves out constants, holds addresses, and takes seconds to make."""
    number: dict[Any, Any] = {variable: place for place, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    lines: list[Any] = [[_described(x) for x in constants], [_typed(variable.aval) for variable in number]]
    largest, calls_python, own_derivative, names = 0, False, False, frozenset[str]()

    def named(atoms: list[Any]) -> list[Any]:
        return [(_typed(x.aval), _described(x.val)) if isinstance(x, Literal) else number[x] for x in atoms]

    for equation in jaxpr.eqns:
        lines.append((equation.primitive.name, _described(equation.params), named(equation.invars)))
        number |= {variable: (len(lines), place) for place, variable in enumerate(equation.outvars)}
        inner = list(map(facts_of, programs_in(equation)))
        largest = max([largest, n_bytes([x.aval for x in equation.outvars]), *(each.largest_step for each in inner)])
        calls_python |= "callback" in equation.params or any(each.calls_python for each in inner)
        own_derivative |= _has_own_derivative(equation) or any(each.own_derivative for each in inner)
        names = names.union(names_given_by(equation))
    lines += [named(jaxpr.outvars), uuid.uuid4() if calls_python else None]  # what Python will do cannot be compared
    return Facts(_hashed(lines), largest, calls_python, own_derivative, names)


def _has_own_derivative(equation: Any) -> bool:
    if equation.primitive.name not in ("custom_jvp_call", "custom_vjp_call"):
        return False
    return jax.__path__[0] not in equation.params["call_jaxpr"].jaxpr.debug_info.func_src_info


def names_given_by(equation: Any) -> set[str]:
    inside = {name for program in programs_in(equation) for name in facts_of(program).names}
    return {equation.params["name"]} if equation.primitive.name == "name" else inside


def programs_in(equation: Any) -> Iterator[Any]:
    for value in equation.params.values():
        yield from (part for part in (value if isinstance(value, tuple | list) else [value]) if hasattr(part, "eqns"))


@functools.lru_cache(1024)  # a model's hundreds of arrays have few shapes
def _typed(aval: Any) -> str:
    return str([getattr(aval, name, None) for name in ("shape", "dtype", "weak_type")])


def _described(value: Any) -> Any:
    """A constant or an operation's parameter. Functions there are rules of derivatives and batching, not values."""
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "eqns"):
        return facts_of(value).sha256
    if isinstance(value, tuple | list):
        distinct = {id(part): part for part in value}  # a `jit` repeats one sharding for each of its arguments
        described = {key: _described(part) for key, part in distinct.items()}
        return [described[id(part)] for part in value]
    if isinstance(value, Mapping):
        return [(name, _described(value[name])) for name in sorted(value)]
    if hasattr(value, "__array__") and not isinstance(value, type):
        return digest(value if isinstance(value, jax.Array) else np.asarray(value))
    if hasattr(value, "call_wrapped") or (callable(value) and not isinstance(value, type)):
        return type(value).__name__
    return re.sub(r" at 0x\w+", "", repr(value))
