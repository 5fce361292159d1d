"""Model folders in Hugging Face's layout: GPT-2 with random weights, and a rotary model of ours as a Llama."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

import wmjax as wm
from experiments.benchmarks.workloads import END, N_ACTIONS
from wmjax.model.transformer import ROTARY_BASE

Tensors = dict[str, np.ndarray]
_NO_SPECIAL_TOKENS = {"bos_token_id": None, "eos_token_id": None, "tie_word_embeddings": False}


def random_gpt2(layers: int, width: int, n_nodes: int, context: int) -> Tensors:
    """Every draw is a move. The weights are large enough that each block, and so each edit, changes which one."""
    rng, vocabulary = np.random.default_rng(0), N_ACTIONS + n_nodes

    def normal(scale: float, *shape: int) -> np.ndarray:
        return np.float32(scale) * rng.standard_normal(shape, np.float32)

    def norm(name: str) -> Tensors:
        return {f"{name}.weight": 1 + normal(0.1, width), f"{name}.bias": normal(0.1, width)}

    def dense(name: str, inputs: int, outputs: int, gain: float = 1.0) -> Tensors:
        weight = normal((gain / inputs) ** 0.5, inputs, outputs)
        return {f"{name}.weight": weight, f"{name}.bias": normal(0.1 * gain**0.5, outputs)}

    body = {"wte.weight": normal(1, vocabulary, width), "wpe.weight": normal(1, context, width)} | norm("ln_f")
    for block in (f"h.{index}" for index in range(layers)):
        body |= norm(f"{block}.ln_1") | dense(f"{block}.attn.c_attn", width, 3 * width)
        body |= dense(f"{block}.attn.c_proj", width, width, 4 / layers) | norm(f"{block}.ln_2")
        body |= dense(f"{block}.mlp.c_fc", width, 4 * width) | dense(
            f"{block}.mlp.c_proj", 4 * width, width, 4 / layers
        )
    head = normal(2 / width**0.5, vocabulary, width)
    # One constant dimension lowers all other words. Raising the moves would cost their logits bfloat16's digits.
    body["ln_f.weight"][0], body["ln_f.bias"][0], head[:, 0] = 0, 1, -40.0 * (np.arange(vocabulary) >= END)
    return {f"transformer.{name}": each for name, each in body.items()} | {"lm_head.weight": head}


def save_vocabulary(ids: Sequence[str], folder: Path) -> None:
    words = [*wm.MOVES, "end", *ids]
    (folder / "vocab.json").write_text(json.dumps({word: token for token, word in enumerate(words)}))


def _save(tensors: Tensors, config: dict[str, Any], folder: Path) -> None:
    contiguous = {name: np.ascontiguousarray(each) for name, each in tensors.items()}
    save_file(contiguous, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config | _NO_SPECIAL_TOKENS))


def save_random_gpt2(layers: int, width: int, heads: int, ids: Sequence[str], folder: Path) -> None:
    context = 256
    config = {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "vocab_size": N_ACTIONS + len(ids),
        "n_layer": layers,
        "n_embd": width,
        "n_head": heads,
        "n_positions": context,
        "layer_norm_epsilon": 1e-5,
        "activation_function": "gelu_pytorch_tanh",  # GPT-2's own function, in one kernel
    }
    _save(random_gpt2(layers, width, len(ids), context), config, folder)
    save_vocabulary(ids, folder)


def save_as_llama(model: Any, folder: Path) -> None:
    arch, params = model.arch, model.params
    tensors = {
        "model.embed_tokens": params["embedding"]["tokens"],
        "model.norm": params["head"]["norm"]["scale"],
        "lm_head": model.head_rows,
    }
    parts = {
        "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        "attn_out": ["self_attn.o_proj"],
        "mlp_in": ["mlp.gate_proj", "mlp.up_proj"],
        "mlp_out": ["mlp.down_proj"],
    }
    for index in range(arch.n_layers):
        block, prefix = params[f"block_{index + 1}"], f"model.layers.{index}"
        tensors[f"{prefix}.input_layernorm"] = block["attn_norm"]["scale"]
        tensors[f"{prefix}.post_attention_layernorm"] = block["mlp_norm"]["scale"]
        for ours, theirs in parts.items():
            matrices = np.split(np.asarray(block[ours]["kernel"]).T, len(theirs))
            tensors |= {f"{prefix}.{name}": each for name, each in zip(theirs, matrices, strict=True)}
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": arch.vocabulary,
        "num_hidden_layers": arch.n_layers,
        "hidden_size": arch.width,
        "num_attention_heads": arch.n_heads,
        "intermediate_size": arch.mlp_width,
        "max_position_embeddings": arch.context,
        "rms_norm_eps": arch.norm_epsilon,
        "rope_parameters": {"rope_type": "default", "rope_theta": ROTARY_BASE},
    }
    _save({f"{name}.weight": each for name, each in tensors.items()}, config, folder)
