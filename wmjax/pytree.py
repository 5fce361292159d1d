"""Immutable records that JAX can trace through."""

import dataclasses
import hashlib
import math
import textwrap
from collections.abc import Iterable
from typing import Any, Self, dataclass_transform

import chex
import jax
import numpy as np

from wmjax.errors import InputError
from wmjax.shown import Shown

_MOST_NUMBERS_SHOWN = 16


def static(**options: Any) -> Any:
    """A field that is part of the compiled program: another value means another compilation."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Pytree(Shown):
    """Subclasses are frozen dataclasses whose fields are data unless marked `static`."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls))

    def __repr__(self) -> str:
        shown = (field.name for field in dataclasses.fields(self) if field.repr)  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(f'{name}={_brief(getattr(self, name))}' for name in shown)})"

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _brief(value: Any) -> str:
    """Large arrays by their shape, and many by their number: never a model's weights."""
    if isinstance(value, Pytree):
        return repr(value)
    if hasattr(value, "dtype") and hasattr(value, "shape") and math.prod(value.shape) > _MOST_NUMBERS_SHOWN:
        return f"{value.dtype}{list(value.shape)}"
    sizes = [math.prod(leaf.shape) for leaf in jax.tree.leaves(value) if hasattr(leaf, "shape")]
    if sum(sizes) > _MOST_NUMBERS_SHOWN:
        return f"<{len(sizes):,} arrays, {sum(sizes):,} numbers>"
    return textwrap.shorten(repr(value), 180, placeholder=" …")


def require_shape(name: str, array: Any, shape: tuple[Any, ...]) -> None:
    """As in `chex.assert_shape`, None stands for any size."""
    try:
        chex.assert_shape(array, shape)
    except AssertionError:
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"{name} has shape {np.shape(array)}, not ({wanted})") from None


def instances[Node](kind: type[Node], tree: Any) -> list[Node]:
    """The outermost parts of `tree` that are of this kind."""
    parts = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [part for part in parts if isinstance(part, kind)]


def take(tree: Any, rows: Any) -> Any:
    """Index the leading axis of every array in `tree`."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def stack(trees: Iterable[Any]) -> Any:
    """The inverse of `take`: trees of one structure, joined along a new leading axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def n_bytes(tree: Any) -> int:
    """Of its arrays, or of those that its shapes describe."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree) if hasattr(x, "dtype"))


def as_numbers(leaf: Any) -> np.ndarray:
    is_key = isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(leaf) if is_key else leaf)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def namespace_of(*trees: Any) -> Any:
    """NumPy for arrays that are all on the host, since it needs no compilation, and otherwise `jax.numpy`."""
    return jax.numpy if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def checksum(tree: Any) -> str:
    """The SHA-256 of its arrays' bytes, in order."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.ascontiguousarray(as_numbers(leaf)).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def plain_statics(record: Any) -> list[Any]:
    """The values of its static fields that are the same text in every process. Others may print an address."""
    fields: Any = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    values = [getattr(record, field.name) for field in fields if field.metadata.get("static")]
    ordered = [sorted(x, key=repr) if isinstance(x, frozenset) else x for x in values]
    return [x for x in ordered if all(isinstance(leaf, int | float | str) for leaf in jax.tree.leaves(x))]
