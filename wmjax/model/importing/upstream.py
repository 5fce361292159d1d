"""The checkpoints of the paper's models: Vafa et al.'s from Lightning, and NextLat's."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from wmjax import pickles
from wmjax.errors import InputError
from wmjax.model.importing.vocabulary import embedding_rows, read_tokenizer, tokenizer_words
from wmjax.model.importing.weights import Weights, gpt2, nextlat
from wmjax.model.transformer import Transformer
from wmjax.world import World

CHECKPOINT = "model.ckpt"
_TOKENIZERS = "tokenizer.pt", "tokenizer.pkl", "vocab.json"
_PAPER_HEADS = {("gpt2", 768): 12, ("gpt2", 1600): 25, ("rotary", 384): 8}  # the weights do not say
_NEXTLAT_CONTEXT = 256


def read_checkpoint(path: Path, world: World, tokenizer: Path | None, heads: int | None) -> tuple[Transformer, str]:
    """The model, and whose layout it had."""
    with pickles.opened(path) as content:
        named = _entry(content, "state_dict") or _entry(content, "model") or content
        if not isinstance(named, dict):
            named = {}
        tensors = {_plain(name): each for name, each in named.items() if isinstance(each, pickles.Tensor)}
        settings, is_gpt2 = _entry(content, "hyper_parameters"), "transformer.wte.weight" in tensors
        if not is_gpt2 and "token_embedding.weight" not in tensors:
            raise InputError(f"{path}: holds neither Vafa et al.'s GPT-2 nor NextLat's transformer")
        tensors = {name.removeprefix("transformer."): each for name, each in tensors.items()}
        weights = Weights(path, tensors)

        n_words, width = weights.matrix_shape("wte.weight" if is_gpt2 else "token_embedding.weight")
        heads = heads or settings.get("n_head") or _PAPER_HEADS.get(("gpt2" if is_gpt2 else "rotary", width))
        if not isinstance(heads, int):
            raise InputError(f"{path}: does not say how many attention heads it has; give --heads")
        rows = embedding_rows(*_words(path, settings, tokenizer, world), world, n_words)
        block = "h" if is_gpt2 else "blocks"
        n_layers = next(index for index in itertools.count() if f"{block}.{index}.ln_1.weight" not in tensors)
        shape = {"n_layers": n_layers, "width": width, "n_heads": heads}
        if not is_gpt2:
            mlp_width = weights.matrix_shape("blocks.0.mlp.down.weight")[1]
            return nextlat(weights, rows, n_words, **shape, mlp_width=mlp_width, context=_NEXTLAT_CONTEXT), "NextLat"
        shape["context"] = weights.matrix_shape("wpe.weight")[0]
        shape["mlp_width"] = weights.matrix_shape("h.0.mlp.c_fc.weight")[1]
        tied = np.array_equal(tensors.get("lm_head.weight", tensors["wte.weight"]), tensors["wte.weight"])
        return gpt2(weights, rows, n_words, **shape, tied_head=tied), "Vafa et al."


def _entry(content: Any, name: str) -> dict[Any, Any]:
    return content[name] if isinstance(content, dict) and isinstance(content.get(name), dict) else {}


def _plain(name: Any) -> str:
    """Without what Lightning and `torch.compile` put in front."""
    return str(name).replace("_orig_mod.", "").removeprefix("model.")


def _words(path: Path, settings: dict[str, Any], given: Path | None, world: World) -> tuple[Path, dict[str, Any]]:
    if given is None and "tokenizer" in settings:
        return path, tokenizer_words(settings["tokenizer"], path, world)
    found = given or next(filter(Path.is_file, (path.parent / name for name in _TOKENIZERS)), None)
    if found is None:
        raise InputError(f"{path}: has no vocabulary, and no tokenizer.pt lies beside it; give --tokenizer")
    return found, read_tokenizer(found, world)
