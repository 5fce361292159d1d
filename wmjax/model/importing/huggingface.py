"""A Hugging Face GPT-2 folder: `config.json`, safetensors weights and `vocab.json`."""

from pathlib import Path
from typing import Any

import safetensors

from wmjax.errors import InputError
from wmjax.files import read_json_object
from wmjax.model.importing.vocabulary import embedding_rows, read_tokenizer
from wmjax.model.importing.weights import Weights, gpt2
from wmjax.model.transformer import Transformer
from wmjax.world import World

_DEFAULTS = {"n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}
_SUPPORTED = {
    "model_type": ("gpt2",),
    "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
}


def read_folder(folder: Path, world: World, tokenizer: Path | None, heads: int | None) -> Transformer:
    config, tokenizer = _read_config(folder / "config.json"), tokenizer or folder / "vocab.json"
    if heads not in (None, config["n_head"]):
        raise InputError(f"{folder}: config.json says {config['n_head']} heads, not {heads}")
    rows = embedding_rows(tokenizer, read_tokenizer(tokenizer, world), world, config["vocab_size"])
    tensors = _read_tensors(folder)
    if f"h.{config['n_layer']}.ln_1.weight" in tensors:
        raise InputError(f"{folder}: the weights have more layers than the {config['n_layer']} in config.json")
    return gpt2(
        Weights(folder, tensors),
        rows,
        config["vocab_size"],
        n_layers=config["n_layer"],
        width=config["n_embd"],
        n_heads=config["n_head"],
        mlp_width=config.get("n_inner") or 4 * config["n_embd"],
        context=config["n_positions"],
        tied_head=bool(config.get("tie_word_embeddings", True)),
        norm_epsilon=config.get("layer_norm_epsilon", 1e-5),
    )


def _read_config(path: Path) -> dict[str, Any]:
    config: dict[str, Any] = _DEFAULTS | read_json_object(path)
    for key, supported in _SUPPORTED.items():
        if config.get(key, supported[0]) not in supported:
            raise InputError(f"{path}: {key} is {config[key]!r}, and only {supported[0]!r} is supported")
    for key in _DEFAULTS:
        if not isinstance(config[key], int):
            raise InputError(f"{path}: {key} is {config[key]!r}, not a whole number")
    return config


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
