"""From PyTorch's layouts to ours: transformers' GPT-2, nanoGPT and NextLat."""

import dataclasses
import itertools
from typing import Self

import numpy as np
from jaxtyping import Int

from wmjax.errors import InputError
from wmjax.model.importing.options import Options
from wmjax.model.importing.tensors import Tensors
from wmjax.model.transformer import Architecture, Form, Params, Transformer

Rows = Int[np.ndarray, "vocabulary"]  # for each of our tokens, the model's row, or -1

_HEAD = "lm_head.weight"
_NEXTLAT_CONTEXT = 256
_PAPER_HEADS = {("gpt2", 768): 12, ("gpt2", 1600): 25, ("rotary", 384): 8}  # the weights do not say
_TRANSFORMERS_HEADS = 12  # for a config that does not say


@dataclasses.dataclass(frozen=True)
class Layout:
    name: str
    form: Form
    outputs_first: bool  # as in torch's `Linear`; transformers' `Conv1D` has the inputs first
    activation: str | None  # unless an option says otherwise
    embedding: str = "wte.weight"
    mlp: tuple[str, str] = "mlp.c_fc", "mlp.c_proj"
    final_norm: str = "ln_f"

    @classmethod
    def of(cls, tensors: Tensors, has_model_args: bool) -> Self:
        """A square matrix does not show which way it is stored, but that of queries, keys and values never is one."""
        if tensors.blocks == "blocks":
            mlp = "mlp.up.gate_up", "mlp.down"
            return cls("NextLat", "rotary", True, Architecture.activation, "token_embedding.weight", mlp, "norm")
        rows, columns = tensors.matrix_shape("h.0.attn.c_attn.weight")
        if rows > columns:  # minGPT and others have nanoGPT's names and shapes, but GPT-2's activation
            return cls("nanoGPT", "gpt2", True, "gelu" if has_model_args else None)
        return cls("Hugging Face GPT-2", "gpt2", False, "gelu_new")


def completed(options: Options, tensors: Tensors, layout: Layout) -> Options:
    """With the sizes, the heads and the activation, where they are not stated."""
    options = options | _sizes(tensors, layout, options)
    options["n_head"] = _heads(tensors, layout, options)
    if options.setdefault("activation_function", layout.activation) is None:
        raise InputError(
            f"{tensors.path}: does not say its activation_function; state it in a config.json beside it "
            "('gelu' for nanoGPT, 'gelu_new' for minGPT)"
        )
    return options


def _sizes(tensors: Tensors, layout: Layout, options: Options) -> dict[str, int]:
    """The weights decide. Options that say otherwise are another model's, or part of this one is lost."""
    block = tensors.blocks
    n_words, width = tensors.matrix_shape(_embedding(tensors, layout, options))
    sizes = {
        "vocab_size": n_words,
        "n_embd": width,
        "n_layer": next(index for index in itertools.count() if f"{block}.{index}.ln_1.weight" not in tensors),
        "n_inner": tensors.matrix_shape(f"{block}.0.{layout.mlp[1]}.weight")[layout.outputs_first],
    }
    if layout.form == "gpt2":
        sizes["n_positions"] = tensors.matrix_shape("wpe.weight")[0]
    for name, size in sizes.items():
        if options.get(name, size) != size:
            raise InputError(f"{tensors.path}: {name} is said to be {options[name]:,}, but the weights have {size:,}")
    return {"n_positions": options.get("n_positions", _NEXTLAT_CONTEXT)} | sizes


def _embedding(tensors: Tensors, layout: Layout, options: Options) -> str:
    """Of two tied tables, a file may keep either."""
    only_head = layout.embedding not in tensors and _HEAD in tensors
    return _HEAD if only_head and _may_tie(layout, options) else layout.embedding


def _may_tie(layout: Layout, options: Options) -> bool:
    return options.get("tie_word_embeddings", layout.form == "gpt2")


def _heads(tensors: Tensors, layout: Layout, options: Options) -> int:
    if "n_head" in options or "model_type" in options:
        return options.get("n_head", _TRANSFORMERS_HEADS)
    like_the_papers = layout.form == "rotary" or (tensors.path.suffix == ".ckpt" and not layout.outputs_first)
    if not like_the_papers or (shape := (layout.form, options["n_embd"])) not in _PAPER_HEADS:
        raise InputError(f"{tensors.path}: does not say how many attention heads it has; give --heads")
    return _PAPER_HEADS[shape]


def convert(tensors: Tensors, layout: Layout, options: Options, rows: Rows) -> Transformer:
    """`options` are `completed`."""
    width, gpt2 = options["n_embd"], layout.form == "gpt2"
    biased = gpt2 and options.get("bias", "ln_f.bias" in tensors)

    def words(name: str) -> np.ndarray:
        return tensors.take(name, options["vocab_size"], width)[rows] * (rows >= 0)[:, None]

    def bias(name: str, size: int) -> dict[str, np.ndarray]:
        return {"bias": tensors.take(f"{name}.bias", size) if biased else np.zeros(size, np.float32)} if gpt2 else {}

    def norm(name: str) -> Params:
        return {"scale": tensors.take(f"{name}.weight", width)} | bias(name, width)

    def dense(name: str, inputs: int, outputs: int, gain: np.ndarray | None = None) -> Params:
        kernel = tensors.take(f"{name}.weight", *((outputs, inputs) if layout.outputs_first else (inputs, outputs)))
        layer = {"kernel": kernel.T if layout.outputs_first else kernel} | bias(name, outputs)
        return layer if gain is None else {part: weight * gain for part, weight in layer.items()}

    def block(index: int) -> Params:
        name = f"{tensors.blocks}.{index}"
        return {
            "attn_norm": norm(f"{name}.ln_1"),
            "qkv": dense(f"{name}.attn.c_attn", width, 3 * width, _query_gain(arch, options, index)),
            "attn_out": dense(f"{name}.attn.c_proj", width, width),
            "mlp_norm": norm(f"{name}.ln_2"),
            "mlp_in": dense(f"{name}.{layout.mlp[0]}", width, arch.mlp_width * (1 if gpt2 else 2)),
            "mlp_out": dense(f"{name}.{layout.mlp[1]}", arch.mlp_width, width),
        }

    embedding = words(_embedding(tensors, layout, options))
    head = embedding if _may_tie(layout, options) and _HEAD not in tensors else words(_HEAD)
    arch = Architecture(
        layout.form,
        len(rows),
        n_layers=options["n_layer"],
        width=width,
        n_heads=options["n_head"],
        mlp_width=options["n_inner"],
        context=options["n_positions"],
        tied_head=_may_tie(layout, options) and np.array_equal(head, embedding),
        norm_epsilon=options.get("layer_norm_epsilon", Architecture.norm_epsilon),
        absent_tokens=tuple(np.flatnonzero(rows < 0).tolist()),
        activation=options["activation_function"],
    )
    params = {
        "embedding": {"tokens": embedding},
        **{f"block_{index + 1}": block(index) for index in range(arch.n_layers)},
        "head": {"norm": norm(layout.final_norm)} | ({} if arch.tied_head else {"tokens": head}),
    }
    if gpt2:
        params["embedding"]["positions"] = tensors.take("wpe.weight", arch.context, width)
    tensors.require_all_taken()
    return Transformer(params, arch)


def _query_gain(arch: Architecture, options: Options, index: int) -> np.ndarray | None:
    """Our attention always divides by the root of a head's width, so any other scale goes into the queries."""
    gain = 1.0 if options.get("scale_attn_weights", True) else (arch.width / arch.n_heads) ** 0.5
    gain /= index + 1 if options.get("scale_attn_by_inverse_layer_idx") else 1
    return None if gain == 1 else np.repeat(np.array([gain, 1, 1], np.float32), arch.width)
