"""Matching a model's words to our tokens."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from wmjax import pickles
from wmjax.errors import InputError
from wmjax.files import read_json_object, read_text
from wmjax.model.importing.containers import Checkpoint
from wmjax.world import World
from wmjax.world.intersections import UNKNOWN, numbering
from wmjax.world.upstream import STREETS, world_of

Words = dict[str, Any]  # word to id

_SPECIAL_WORD = re.compile(r"<.*>|\[.*\]")
_SPACE_MARKS = "Ġ", "▁"  # how byte-level and SentencePiece tokenizers spell a space
_MOST_ABSENT = 0.1
_FILES = "tokenizer.json", "tokenizer.pt", "tokenizer.pkl", "vocab.json", "meta.pkl", "vocab.txt"


def read_words(checkpoint: Checkpoint, given: Path | None, world: World) -> tuple[Path, Words]:
    """From the file or folder given, the checkpoint itself, or the first tokenizer beside it; and which file."""
    if given is None and checkpoint.tokenizer:
        return checkpoint.path, _pickled_words(checkpoint.tokenizer, checkpoint.path, world)
    place = given or checkpoint.path.parent
    path = next(filter(Path.is_file, map(place.joinpath, _FILES)), None) if place.is_dir() else place
    if path is None:
        raise InputError(f"{place}: has no vocabulary (none of {', '.join(_FILES)}); give --tokenizer")
    if path.suffix.lower() == ".json":
        return path, _json_words(path, world)
    if path.suffix.lower() == ".txt":  # a word on each line, as BERT's tokenizers save them
        return path, {word: row for row, word in enumerate(read_text(path).splitlines())}
    with pickles.opened(path) as tokenizer:
        return path, _pickled_words(tokenizer, path, world)


def _pickled_words(tokenizer: Any, path: Path, world: World) -> Words:
    """Vafa et al.'s tokenizer carries its map, and their maps differ in a few streets, so that is checked too."""
    words = tokenizer.get("word_to_id", tokenizer.get("stoi")) if isinstance(tokenizer, dict) else None
    if not isinstance(words, dict):
        raise InputError(f"{path}: holds no tokenizer with a word_to_id or stoi")
    if tokenizer.get(STREETS) and world_of(tokenizer[STREETS], path).fingerprint() != world.fingerprint():
        raise InputError(f"{path}: made for a map with other streets; 'wmjax world tokenizer.pt' gives its own")
    return {str(word): row for word, row in words.items()}


def _json_words(path: Path, world: World) -> Words:
    """A `vocab.json` or `tokenizer.json`, with the tokens that transformers adds from the files beside it."""
    words = read_json_object(path)
    settings, listed = (
        read_json_object(file) if file.is_file() else {}
        for file in map(path.with_name, ("tokenizer_config.json", "added_tokens.json"))
    )
    try:
        added = [{"content": word, "id": row, "special": _SPECIAL_WORD.fullmatch(word)} for word, row in listed.items()]
        added += [token | {"id": int(row)} for row, token in settings.get("added_tokens_decoder", {}).items()]
        option = "add_bos_token" if settings.get("add_bos_token") else None
        if isinstance(words.get("model"), dict):
            option = "post_processor" if _prepends(words.get("post_processor")) else option
            added += words.get("added_tokens", [])
            words = words["model"]["vocab"]
        if isinstance(words, list):  # a Unigram model's words and scores
            words = {word: row for row, (word, _) in enumerate(words)}
        words |= {token["content"]: token["id"] for token in added}
        # Special tokens may have any name, and are often added with no row in the model.
        node_of, special = numbering(world.ids), {token["content"] for token in added if token.get("special")}
        unused = {word for word in special - set(world.actions) if node_of(word) == UNKNOWN}
        words = {str(word): row for word, row in words.items() if word not in unused}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a whole tokenizer ({type(error).__name__}: {error})") from None
    if option:
        raise InputError(f"{path}: its {option} puts a token before the origin, and wmjax's rides have none there")
    return words


def _prepends(processor: dict[str, Any] | None) -> bool:
    match processor:
        case {"single": [{"SpecialToken": _}, *_]} | {"cls": _}:
            return True
        case {"processors": steps}:
            return any(map(_prepends, steps))
    return False


def _spelled_as_in(world: World, row_of: Words) -> Words:
    """An id may be in either Unicode form. Where a model has both, the world's own is the intersection."""
    node_of, spelled = numbering(world.ids), dict(row_of)
    for word in row_of:
        if (node := node_of(word)) != UNKNOWN and world.ids[node] not in spelled:
            spelled[world.ids[node]] = spelled.pop(word)
    return spelled


def embedding_rows(path: Path, row_of: Words, world: World, n_rows: int) -> Int[np.ndarray, "vocabulary"]:
    """For each of our tokens, the model's row, or -1. Its other words follow, so the softmax stays whole."""
    if piece := next((word for word in row_of if word.startswith(_SPACE_MARKS)), None):
        raise InputError(f"{path}: has tokens with a space, such as {piece!r}, so a word of a ride is not one token")
    word_of: dict[int, str] = {}
    for word, row in row_of.items():
        if not isinstance(row, int) or not 0 <= row < n_rows:
            raise InputError(f"{path}: {word!r} has id {row!r}, not one of the model's 0 to {n_rows - 1}")
        if word_of.setdefault(row, word) != word:
            raise InputError(f"{path}: {word!r} and {word_of[row]!r} share the id {row}")
    ours = [*world.actions, *world.ids]
    if len(set(ours)) < len(ours):
        raise InputError(f"{path}: cannot tell a move from the world's intersection of the same name")
    if lacking := [word for word in world.actions if word not in row_of]:
        raise InputError(f"{path}: has no word for {', '.join(lacking)}, so it is not a vocabulary of rides")

    row_of = _spelled_as_in(world, row_of)
    numbered = all(name.isdigit() for name in world.ids)
    others = sorted(row_of.keys() - set(ours))
    strangers = [word for word in others if (word.isdigit() if numbered else not _SPECIAL_WORD.fullmatch(word))]
    if strangers:
        raise InputError(
            f"{path}: made for another map; this world lacks {len(strangers):,} of its intersections, "
            f"such as {strangers[0]!r}"
        )
    rows = np.array([row_of.get(word, -1) for word in ours])
    absent = np.flatnonzero(rows[world.n_actions :] < 0)
    if len(absent) > _MOST_ABSENT * world.n_nodes:
        raise InputError(
            f"{path}: made for another map; it lacks {len(absent):,} of this world's {world.n_nodes:,} "
            f"intersections, such as {world.ids[absent[0]]!r}"
        )
    return np.concatenate([rows, np.setdiff1d(np.arange(n_rows), rows)])
