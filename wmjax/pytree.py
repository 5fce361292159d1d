"""Immutable records that JAX can trace through."""

import dataclasses
import hashlib
import importlib
import math
import textwrap
from collections.abc import Iterable
from typing import Any, Self, dataclass_transform

import jax
import numpy as np

_MOST_NUMBERS_SHOWN = 16


def static(**options: Any) -> Any:
    """A field that is part of the compiled program: another value means another compilation."""
    return dataclasses.field(metadata={"static": True}, **options)


class Shown:
    """A notebook shows it as `wmjax.report.notebook` says. That module lies above, and is looked up only then."""

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        return importlib.import_module("wmjax.report.notebook").views(self)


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


def take(tree: Any, rows: Any) -> Any:
    """Index the leading axis of every array in `tree`."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def stack(trees: Iterable[Any]) -> Any:
    """The inverse of `take`: trees of one structure, joined along a new leading axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def checksum(tree: Any) -> str:
    """The SHA-256 of its arrays' bytes, in order."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def plain_statics(record: Any) -> list[Any]:
    """The values of its static fields that are the same text in every process. Others may print an address."""
    fields: Any = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    values = [getattr(record, field.name) for field in fields if field.metadata.get("static")]
    ordered = [sorted(x, key=repr) if isinstance(x, frozenset) else x for x in values]
    return [x for x in ordered if all(isinstance(leaf, int | float | str) for leaf in jax.tree.leaves(x))]
