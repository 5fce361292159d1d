"""Matching a model's words to our tokens."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from wmjax import pickles
from wmjax.errors import InputError
from wmjax.files import read_json_object
from wmjax.rides import N_ACTIONS
from wmjax.rides.text import ACTION_WORDS
from wmjax.world import World
from wmjax.world.upstream import STREETS, world_of

_SPECIAL_WORD = re.compile(r"<.*>|\[.*\]")
_MOST_ABSENT = 0.1


def read_tokenizer(path: Path, world: World) -> dict[str, Any]:
    """Word to id, from JSON or from a pickled tokenizer."""
    if path.suffix.lower() == ".json":
        return read_json_object(path)
    with pickles.opened(path) as tokenizer:
        return tokenizer_words(tokenizer, path, world)


def tokenizer_words(tokenizer: Any, path: Path, world: World) -> dict[str, Any]:
    """Vafa et al.'s tokenizer carries its map, and their maps differ in a few streets, so that is checked too."""
    if not isinstance(tokenizer, dict) or not isinstance(tokenizer.get("word_to_id"), dict):
        raise InputError(f"{path}: holds no tokenizer with a word_to_id")
    if tokenizer.get(STREETS) and world_of(tokenizer[STREETS], path).fingerprint() != world.fingerprint():
        raise InputError(f"{path}: made for a map with other streets; 'wmjax world tokenizer.pt' gives its own")
    return {str(word): row for word, row in tokenizer["word_to_id"].items()}


def embedding_rows(path: Path, row_of: dict[str, Any], world: World, n_rows: int) -> Int[np.ndarray, "vocabulary"]:
    """For each of our tokens, the model's row, or -1. Its other words follow, so the softmax stays whole."""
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
