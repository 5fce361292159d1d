"""Immutable records that JAX can trace through."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self, dataclass_transform

import jax
import numpy as np


def static(**options: Any) -> Any:
    """A field that is part of the compiled program: another value means another compilation."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Pytree:
    """Subclasses are frozen dataclasses whose fields are data unless marked `static`."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def take(tree: Any, rows: Any) -> Any:
    """Index the leading axis of every array in `tree`."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def stack(trees: Iterable[Any]) -> Any:
    """The inverse of `take`: trees of one structure, joined along a new leading axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
