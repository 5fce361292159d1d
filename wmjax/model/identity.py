"""What makes a model the one it is. Fitted objects, sweeps and results all know their model by this."""

import dataclasses
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax

from wmjax.files import json_checksum
from wmjax.model.interface import Model
from wmjax.model.transformer import Architecture, Transformer
from wmjax.pytree import checksum, plain_statics
from wmjax.world import World


class Identity(NamedTuple):
    """Hashes, which a name, a precision or the removal of the map's fences leave as they are."""

    model: str
    map: str
    edits: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Model, world: World, edits: Iterable[str]) -> "Identity":
        return cls(json_checksum(description(model)), world.unfenced().fingerprint(), tuple(edits))

    def differs_from(self, later: "Identity") -> str | None:
        """What was fitted on this may be used on `later` under further edits, as under those of one call."""
        if self.map != later.map:
            return "another map than that of"
        if self.model != later.model:
            return "another model than"
        return None if self.edits == later.edits[: len(self.edits)] else "a model with other edits than"


def description(model: Model) -> dict[str, Any]:
    form = model.arch if isinstance(model, Transformer) else None
    return {
        "weights_sha256": _weights_sha256(model),
        "architecture": [type(model).__name__, *plain_statics(model)] if form is None else described(form),
    }


def described(arch: Architecture) -> dict[str, Any]:
    """Without its defaults, so that a new field changes no stored description."""
    values = {field: getattr(arch, field.name) for field in dataclasses.fields(arch)}
    return {field.name: value for field, value in values.items() if value != field.default}


_known: dict[tuple[int, ...], str] = {}  # by the `id`s of arrays that are still alive


def _weights_sha256(model: Model) -> str:
    """JAX's arrays cannot change, so they are read once in their life. The paper's model takes seconds."""
    leaves = jax.tree.leaves(model)
    if not all(isinstance(leaf, jax.Array) for leaf in leaves):
        return checksum(leaves)
    if (key := tuple(map(id, leaves))) not in _known:
        _known[key] = checksum(leaves)
        for leaf in leaves:
            weakref.finalize(leaf, _known.pop, key, None)
    return _known[key]
