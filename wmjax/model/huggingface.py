"""Importing a Hugging Face GPT-2 folder, without torch."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from jaxtyping import Int

from wmjax.errors import InputError, require_between
from wmjax.files import read_text
from wmjax.model.taxi import Card, Taxi
from wmjax.model.transformer import Architecture, Params, Transformer
from wmjax.rides import N_ACTIONS
from wmjax.rides.text import ACTION_WORDS
from wmjax.rides.walks import PAPER_LONGEST_WALK, SHORTEST_WALK
from wmjax.world import World

_DEFAULTS = {"n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}
_SUPPORTED = {
    "model_type": ("gpt2",),
    "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
}
_SPECIAL_WORD = re.compile(r"<.*>|\[.*\]")
_MOST_ABSENT = 0.1


def import_gpt2(folder: Path | str, world: World, *, longest_walk: int | None = None) -> Taxi:
    """Read `config.json`, `vocab.json` (word to id) and the safetensors weights.

    `longest_walk` is the number of moves in its longest training ride: by default the paper's 99.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    config = _read_config(folder / "config.json")
    rows = _embedding_rows(folder / "vocab.json", world, config["vocab_size"])
    tensors = _read_tensors(folder)
    arch = Architecture(
        form="gpt2",
        vocabulary=len(rows),
        n_layers=config["n_layer"],
        width=config["n_embd"],
        n_heads=config["n_head"],
        mlp_width=config.get("n_inner") or 4 * config["n_embd"],
        context=config["n_positions"],
        tied_head=bool(config.get("tie_word_embeddings", True)),
        norm_epsilon=config.get("layer_norm_epsilon", 1e-5),
        absent_tokens=tuple(np.flatnonzero(rows < 0).tolist()),
    )
    longest_walk = min(PAPER_LONGEST_WALK, arch.context - 2) if longest_walk is None else longest_walk
    require_between("the longest walk", longest_walk, SHORTEST_WALK, arch.context - 2)
    params = _convert(folder, tensors, arch, rows, config["vocab_size"])
    card = Card(folder.resolve().name, {"imported_from": "Hugging Face GPT-2"})
    return Taxi(Transformer(params, arch), world, longest_walk, card)


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, row {error.lineno}: not JSON ({error.msg})") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object")
    return content


def _read_config(path: Path) -> dict[str, Any]:
    config: dict[str, Any] = _DEFAULTS | _read_object(path)
    for key, supported in _SUPPORTED.items():
        if config.get(key, supported[0]) not in supported:
            raise InputError(f"{path}: {key} is {config[key]!r}, and only {supported[0]!r} is supported")
    for key in _DEFAULTS:
        if not isinstance(config[key], int):
            raise InputError(f"{path}: {key} is {config[key]!r}, not a whole number")
    return config


def _embedding_rows(path: Path, world: World, n_rows: int) -> Int[np.ndarray, "vocabulary"]:
    """For each of our tokens, the model's row, or -1. Its other words follow, so the softmax stays whole."""
    row_of = _read_object(path)
    word_of: dict[int, str] = {}
    for word, row in row_of.items():
        if not isinstance(row, int) or not 0 <= row < n_rows:
            raise InputError(f"{path}: {word!r} has id {row!r}, not one of the model's 0 to {n_rows - 1}")
        if word_of.setdefault(row, word) != word:
            raise InputError(f"{path}: {word!r} and {word_of[row]!r} share the id {row}")
    ours = [*ACTION_WORDS, *world.ids]
    if len(set(ours)) < len(ours):
        raise InputError(f"{path}: cannot tell a move from the world's intersection of the same name")
    if lacking := [word for word in ACTION_WORDS if word not in row_of]:
        raise InputError(f"{path}: has no word for {', '.join(lacking)}, so it is not a vocabulary of rides")

    numbered = all(name.isdigit() for name in world.ids)
    others = sorted(row_of.keys() - set(ours))
    strangers = [word for word in others if (word.isdigit() if numbered else not _SPECIAL_WORD.fullmatch(word))]
    if strangers:
        raise InputError(
            f"{path}: made for another map; this world lacks {len(strangers):,} of its intersections, "
            f"such as {strangers[0]!r}"
        )
    rows = np.array([row_of.get(word, -1) for word in ours])
    absent = np.flatnonzero(rows[N_ACTIONS:] < 0)
    if len(absent) > _MOST_ABSENT * world.n_nodes:
        raise InputError(
            f"{path}: made for another map; it lacks {len(absent):,} of this world's {world.n_nodes:,} "
            f"intersections, such as {world.ids[absent[0]]!r}"
        )
    return np.concatenate([rows, np.setdiff1d(np.arange(n_rows), rows)])


def _read_tensors(folder: Path) -> dict[str, Any]:
    files = sorted(folder.glob("model*.safetensors"))
    if not files:
        raise InputError(f"{folder}: no model.safetensors (a pickled pytorch_model.bin is not read)")
    tensors = {}
    for path in files:
        try:
            with safetensors.safe_open(path, framework="flax") as file:  # NumPy alone has no bfloat16
                for name in file.keys():  # noqa: SIM118 (the file is not a dict)
                    tensors[name.removeprefix("transformer.")] = file.get_tensor(name)
        except safetensors.SafetensorError as error:
            raise InputError(f"{path}: damaged ({error})") from None
    return tensors


def _convert(folder: Path, tensors: Mapping[str, Any], arch: Architecture, rows: np.ndarray, n_rows: int) -> Params:
    width = arch.width
    if f"h.{arch.n_layers}.ln_1.weight" in tensors:
        raise InputError(f"{folder}: the weights have more layers than the {arch.n_layers} in config.json")

    def tensor(name: str, *shape: int) -> Any:
        if name not in tensors or tensors[name].shape != shape:
            found = f"has shape {tensors[name].shape}" if name in tensors else "is missing"
            raise InputError(f"{folder}: the weight {name} {found}; config.json implies {shape}")
        return tensors[name].astype(np.float32)

    def norm(name: str) -> Params:
        return {"scale": tensor(f"{name}.weight", width), "bias": tensor(f"{name}.bias", width)}

    def dense(name: str, inputs: int, outputs: int) -> Params:
        return {"kernel": tensor(f"{name}.weight", inputs, outputs), "bias": tensor(f"{name}.bias", outputs)}

    def words(name: str) -> Params:
        return {"tokens": tensor(name, n_rows, width)[rows] * (rows >= 0)[:, None]}

    blocks = {
        f"block_{index + 1}": {
            "attn_norm": norm(f"h.{index}.ln_1"),
            "qkv": dense(f"h.{index}.attn.c_attn", width, 3 * width),
            "attn_out": dense(f"h.{index}.attn.c_proj", width, width),
            "mlp_norm": norm(f"h.{index}.ln_2"),
            "mlp_in": dense(f"h.{index}.mlp.c_fc", width, arch.mlp_width),
            "mlp_out": dense(f"h.{index}.mlp.c_proj", arch.mlp_width, width),
        }
        for index in range(arch.n_layers)
    }
    return {
        "embedding": words("wte.weight") | {"positions": tensor("wpe.weight", arch.context, width)},
        **blocks,
        "head": {"norm": norm("ln_f")} | ({} if arch.tied_head else words("lm_head.weight")),
    }
