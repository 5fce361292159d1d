"""A checkpoint's tensors under plain names. Each is checked as it is taken, and none may be left over."""

import re
from typing import Any

import numpy as np

from wmjax.errors import InputError
from wmjax.model.importing.containers import Checkpoint, holds_floats

# What torch.compile, data parallelism, Lightning and the like put into a name, at any depth.
_WRAPPER = re.compile(r"\b(_orig_mod|\w*_module|module|model|transformer)\.")
_FIRST_BLOCK = re.compile(r"(.*\.)?(h|blocks)\.0\.ln_1\.weight")
# Causal masks, and heads that read the model's states and take no part in its logits.
_NOT_IN_LOGITS = re.compile(r".*\.attn\.(masked_)?bias|(dynamics_model|multiple_choice_head|v_head)\..*")


class Tensors:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.path = checkpoint.path
        named = [(_WRAPPER.sub("", name), name, tensor) for name, tensor in checkpoint.tensors]
        starts = [match for plain, _, _ in named if (match := _FIRST_BLOCK.fullmatch(plain))]
        if not starts:
            found = f"its first tensor is {named[0][1]!r}" if named else "it has no tensors by name"
            raise InputError(f"{self.path}: holds neither a GPT-2 nor NextLat's transformer ({found})")
        owner, self.blocks = starts[0].groups("")  # the attribute of a training script's own class that holds it
        self._left: dict[str, Any] = {}
        self._stored_as: dict[str, str] = {}
        for plain, name, tensor in named:
            if _NOT_IN_LOGITS.fullmatch(plain := plain.removeprefix(owner)):
                continue
            if plain in self._left:
                raise InputError(f"{self.path}: holds {plain} twice, as {self._stored_as[plain]!r} and {name!r}")
            if not holds_floats(tensor):
                raise InputError(f"{self.path}: {name!r} does not hold floats of 16 to 64 bits; is it quantised?")
            self._left[plain], self._stored_as[plain] = tensor, name

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def matrix_shape(self, name: str) -> tuple[int, int]:
        if name not in self or len(self._left[name].shape) != 2:
            raise InputError(f"{self.path}: the matrix {name} is missing")
        return self._left[name].shape

    def take(self, name: str, *shape: int) -> np.ndarray:
        if name not in self or self._left[name].shape != shape:
            found = f"has shape {self._left[name].shape}" if name in self else "is missing"
            raise InputError(f"{self.path}: the weight {name} {found}; the model's shape implies {shape}")
        weight = np.asarray(self._left.pop(name), np.float32)
        if not np.isfinite(weight).all():
            raise InputError(f"{self.path}: the weight {name} holds NaN or infinity")
        return weight

    def require_all_taken(self) -> None:
        if left := [self._stored_as[name] for name in self._left]:
            raise InputError(
                f"{self.path}: wmjax's transformer has no place for {len(left):,} of its tensors, such as {left[0]!r}"
            )
