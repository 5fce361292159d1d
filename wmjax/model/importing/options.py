"""What a checkpoint and the config beside it say of the model's function. Each option is honoured or refused here."""

import math
import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from wmjax import pickles
from wmjax.errors import InputError
from wmjax.model.importing.containers import Checkpoint
from wmjax.model.transformer import ACTIVATIONS, ROTARY_BASE

Options = dict[str, Any]  # those that are stated, by their names in transformers' `GPT2Config`
_Rule = tuple[Callable[[Any], bool], str]  # which values can be honoured, and the same in words

_SAME_ACTIVATION = {"gelu_python": "gelu", "swish": "silu"} | dict.fromkeys(
    ("gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"), "gelu_new"
)
_SAME_OPTION = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_hidden_layers": "n_layer",
    "activation": "activation_function",
} | dict.fromkeys(("num_attention_heads", "num_heads", "n_heads"), "n_head")
_NANOGPT_ONLY = "block_size", "dropout"  # the weights give the first, and only training uses the second


def _only(*values: Any) -> _Rule:
    return lambda value: value in values, " or ".join(map(repr, values))


_COUNT: _Rule = lambda value: type(value) is int and value > 0, "a positive whole number"
_UNSET: _Rule = lambda value: not value, "a model without it"
_RULES: dict[str, _Rule] = {
    "model_type": _only("gpt2"),
    **dict.fromkeys(("n_layer", "n_embd", "n_head", "n_inner", "n_positions", "vocab_size"), _COUNT),
    "activation_function": _only(*ACTIVATIONS),
    "layer_norm_epsilon": (lambda value: type(value) in (int, float) and 0 <= value < math.inf, "a number from 0 up"),
    **dict.fromkeys(("scale_attn_weights", "scale_attn_by_inverse_layer_idx"), _only(True, False)),
    **dict.fromkeys(("tie_word_embeddings", "bias"), _only(True, False)),
    "is_causal": _only(True),
    "rope_theta": _only(ROTARY_BASE),
    **dict.fromkeys(("add_cross_attention", "quantization_config", "pruned_heads", "auto_map"), _UNSET),
}


def read_options(checkpoint: Checkpoint, heads: int | None) -> Options:
    path = checkpoint.path
    for key in checkpoint.model_args:  # each goes to the model's own code, so a new one means that it was changed
        if _SAME_OPTION.get(key, key) not in (*_RULES, *_NANOGPT_ONLY):
            raise InputError(f"{path}: model_args has {key!r}, which is not an option of nanoGPT's")
    settings: dict[str, Iterable[tuple[Any, Any]]] = {
        str(path.with_name("config.json")): checkpoint.config.items(),
        # nanoGPT also stores its command line, which a resumed or pretrained model does not follow.
        str(path): _nested(checkpoint.model_args or checkpoint.content),
        "--heads": [("n_head", heads)],
    }
    options: Options = {}
    said: dict[str, str] = {}
    for source, entries in settings.items():
        for key, value in entries:
            if (name := _SAME_OPTION.get(key, key)) not in _RULES or value is None:
                continue
            if _RULES[name] is _COUNT and isinstance(value, pickles.Inert):
                continue  # such as a NumPy integer, which is not unpickled; the weights or --heads give it
            statement, (allows, allowed) = f"{source}: {key} is {reprlib.repr(value)}", _RULES[name]
            value = _SAME_ACTIVATION.get(value, value) if isinstance(value, str) else value
            if not allows(value):
                raise InputError(f"{statement}, and only {allowed} can be imported")
            if options.setdefault(name, value) != value:
                raise InputError(f"{statement}, but in {said[name]}")
            said[name] = statement
    return options


def _nested(content: Any) -> Iterator[tuple[Any, Any]]:
    """Every setting at any depth, since each training script keeps its config in a place of its own."""
    waiting, seen = [content], set()
    while waiting:
        if isinstance(each := waiting.pop(), dict) and id(each) not in seen:
            seen.add(id(each))
            waiting += each.values()
            for name, value in each.items():
                if not isinstance(value, pickles.Tensor):
                    yield name, value.get("_val", value) if isinstance(value, dict) else value  # OmegaConf's wrapping
