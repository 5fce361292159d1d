"""From PyTorch's names and layouts to ours."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from wmjax.errors import InputError
from wmjax.model.transformer import Architecture, Form, Params, Transformer

Rows = Int[np.ndarray, "vocabulary"]  # for each of our tokens, the model's row, or -1


@dataclasses.dataclass(frozen=True)
class Weights:
    source: Path
    tensors: Mapping[str, Any]  # each has a shape, and is read by `np.asarray`

    def matrix_shape(self, name: str) -> tuple[int, int]:
        if name not in self.tensors or len(self.tensors[name].shape) != 2:
            raise InputError(f"{self.source}: the matrix {name} is missing")
        return tuple(self.tensors[name].shape)

    def __call__(self, name: str, *shape: int) -> np.ndarray:
        if name not in self.tensors or tuple(self.tensors[name].shape) != shape:
            found = f"has shape {self.tensors[name].shape}" if name in self.tensors else "is missing"
            raise InputError(f"{self.source}: the weight {name} {found}; the model's shape implies {shape}")
        return np.asarray(self.tensors[name], np.float32)

    def words(self, name: str, rows: Rows, n_words: int, width: int) -> Params:
        return {"tokens": self(name, n_words, width)[rows] * (rows >= 0)[:, None]}


def _architecture(form: Form, rows: Rows, shape: dict[str, Any]) -> Architecture:
    return Architecture(form, len(rows), **shape, absent_tokens=tuple(np.flatnonzero(rows < 0).tolist()))


def _blocks(
    arch: Architecture,
    prefix: str,
    mlp_names: tuple[str, str],
    norm: Callable[..., Params],
    dense: Callable[..., Params],
) -> Params:
    width, gated = arch.width, arch.form == "rotary"
    return {
        f"block_{index + 1}": {
            "attn_norm": norm(f"{prefix}.{index}.ln_1"),
            "qkv": dense(f"{prefix}.{index}.attn.c_attn", width, 3 * width),
            "attn_out": dense(f"{prefix}.{index}.attn.c_proj", width, width),
            "mlp_norm": norm(f"{prefix}.{index}.ln_2"),
            "mlp_in": dense(f"{prefix}.{index}.mlp.{mlp_names[0]}", width, arch.mlp_width * (1 + gated)),
            "mlp_out": dense(f"{prefix}.{index}.mlp.{mlp_names[1]}", arch.mlp_width, width),
        }
        for index in range(arch.n_layers)
    }


def gpt2(weights: Weights, rows: Rows, n_words: int, **shape: Any) -> Transformer:
    arch = _architecture("gpt2", rows, shape)
    width = arch.width

    def norm(name: str) -> Params:
        return {"scale": weights(f"{name}.weight", width), "bias": weights(f"{name}.bias", width)}

    def dense(name: str, inputs: int, outputs: int) -> Params:
        return {"kernel": weights(f"{name}.weight", inputs, outputs), "bias": weights(f"{name}.bias", outputs)}

    blocks = _blocks(arch, "h", ("c_fc", "c_proj"), norm, dense)
    embedding = weights.words("wte.weight", rows, n_words, width)
    embedding["positions"] = weights("wpe.weight", arch.context, width)
    head = {"norm": norm("ln_f")} | ({} if arch.tied_head else weights.words("lm_head.weight", rows, n_words, width))
    return Transformer({"embedding": embedding, **blocks, "head": head}, arch)


def nextlat(weights: Weights, rows: Rows, n_words: int, **shape: Any) -> Transformer:
    """The dynamics network is left behind: only training uses it."""
    arch = _architecture("rotary", rows, shape)
    width = arch.width
    if biases := [name for name in weights.tensors if name.startswith("blocks.") and name.endswith(".bias")]:
        raise InputError(f"{weights.source}: has biases, such as {biases[0]}, which the paper's NextLat models lack")

    def norm(name: str) -> Params:
        return {"scale": weights(f"{name}.weight", width)}

    def dense(name: str, inputs: int, outputs: int) -> Params:
        return {"kernel": np.ascontiguousarray(weights(f"{name}.weight", outputs, inputs).T)}

    blocks = _blocks(arch, "blocks", ("up.gate_up", "down"), norm, dense)
    embedding = weights.words("token_embedding.weight", rows, n_words, width)
    head = {"norm": norm("norm")} | weights.words("lm_head.weight", rows, n_words, width)
    return Transformer({"embedding": embedding, **blocks, "head": head}, arch)
