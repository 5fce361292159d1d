"""Importing other people's models, without torch and without running anything that their files hold."""

from pathlib import Path

from wmjax.errors import require_between
from wmjax.model import hub
from wmjax.model.importing import containers, vocabulary, weights
from wmjax.model.importing.options import read_options
from wmjax.model.importing.tensors import Tensors
from wmjax.model.taxi import Card, Taxi
from wmjax.model.transformer import move_to_device
from wmjax.rides.walks import PAPER_LONGEST_WALK, SHORTEST_WALK, default_held_out_percent
from wmjax.settings import DATASETS, Dataset
from wmjax.world import World


def import_model(
    source: Path | str,
    world: World,
    *,
    tokenizer: Path | str | None = None,
    heads: int | None = None,
    longest_walk: int | None = None,
    data: Dataset | None = None,
) -> Taxi:
    """A GPT-2 of transformers, Lightning or nanoGPT, or a NextLat model.

    `source` is a file of weights, its folder, or "hf:owner/name" on the Hugging Face hub.
    `longest_walk` and `data` describe its training rides: by default the paper's 99 moves, and the dataset that
    its folder is named after, or else random walks.
    """
    name = hub.name_on_hub(source) if hub.is_on_hub(source) else None
    source = hub.foreign_model(source) if name else Path(source)
    with containers.opened(source) as checkpoint:
        options, tensors = read_options(checkpoint, heads), Tensors(checkpoint)
        layout = weights.Layout.of(tensors, bool(checkpoint.model_args))
        options = weights.completed(options, tensors, layout)
        words = vocabulary.read_words(checkpoint, None if tokenizer is None else Path(tokenizer), world)
        rows = vocabulary.embedding_rows(*words, world, options["vocab_size"])
        model = weights.convert(tensors, layout, options, rows)
    move_to_device(model.params)
    name = name or (source if source.is_dir() else source.parent).resolve().name
    kind = "Vafa et al." if checkpoint.tokenizer else layout.name
    longest_walk = min(PAPER_LONGEST_WALK, model.context - 2) if longest_walk is None else longest_walk
    require_between("the longest walk", longest_walk, SHORTEST_WALK, model.context - 2)
    data = data or next((each for each in DATASETS if each == name.partition(" at ")[0]), "random-walks")
    card = Card(name, {"imported_from": kind})
    return Taxi(model, world, longest_walk, card, data, held_out_percent=default_held_out_percent(world))
