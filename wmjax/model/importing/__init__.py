"""Importing other people's models, without torch and without running anything that their files hold."""

from pathlib import Path

from wmjax.errors import InputError, require_between
from wmjax.model.importing import huggingface, upstream
from wmjax.model.taxi import Card, Taxi
from wmjax.rides.walks import PAPER_LONGEST_WALK, SHORTEST_WALK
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
    """From a Hugging Face GPT-2 folder, Vafa et al.'s `model.ckpt` or its folder, or a NextLat checkpoint.

    `longest_walk` and `data` describe its training rides: by default the paper's 99 moves, and the dataset that
    its folder is named after, or else random walks.
    """
    source = Path(source)
    if not source.exists():
        raise InputError(f"{source}: no such file or folder")
    folder = source.resolve() if source.is_dir() else source.resolve().parent
    tokenizer = None if tokenizer is None else Path(tokenizer)
    if source.is_file() or (source / upstream.CHECKPOINT).is_file():
        path = source if source.is_file() else source / upstream.CHECKPOINT
        model, kind = upstream.read_checkpoint(path, world, tokenizer, heads)
    else:
        model, kind = huggingface.read_folder(source, world, tokenizer, heads), "Hugging Face GPT-2"
    longest_walk = min(PAPER_LONGEST_WALK, model.context - 2) if longest_walk is None else longest_walk
    require_between("the longest walk", longest_walk, SHORTEST_WALK, model.context - 2)
    data = data or next((each for each in DATASETS if each == folder.name), "random-walks")
    return Taxi(model, world, longest_walk, Card(folder.name, {"imported_from": kind}), data)
