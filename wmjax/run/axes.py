"""A sweep's axes: numbers, values with names, and models."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wmjax.errors import InputError
from wmjax.model import Taxi, checkpoint
from wmjax.run.grid import RESERVED

CHECKPOINT = "checkpoint"
_LARGEST = {"i": np.iinfo(np.int32).max, "f": float(np.finfo(np.float32).max)}
Source = Taxi | Path | str
Models = Source | Iterable[Source] | Mapping[Any, Source]


class Axis(NamedTuple):
    labels: np.ndarray  # what tables show
    values: np.ndarray | list[Any]  # what the trial gets: an array is mapped with `vmap`, and a list looped over


def axis_of(name: str, given: Any) -> Axis:
    if name in RESERVED:
        raise InputError(f"an axis cannot be called {name}, which is a column of a sweep's tables")
    if name == CHECKPOINT:
        raise InputError(f"to sweep over {CHECKPOINT}s, give a list or a dict of them in place of the taxi")
    if isinstance(given, Mapping):
        return Axis(_labels(name, given), list(given.values()))
    labels = _labels(name, given)
    if labels.dtype.kind == "U":
        return Axis(labels, labels.tolist())
    if labels.dtype.kind != "b" and (worst := np.abs(labels).max()) > (most := _LARGEST[labels.dtype.kind]):
        raise InputError(f"the axis {name} reaches {worst:g}, past the {most:g} that 32 bits hold")
    return Axis(labels, labels)


def _labels(name: str, given: Any) -> np.ndarray:
    """Whole numbers stay whole, and the others read as they were written."""
    is_single = isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) != 1
    listed = [] if is_single else list(np.asarray(given) if hasattr(given, "ndim") else given)
    if listed and all(isinstance(each, str) for each in listed):
        return np.array(listed, str)
    labels = np.array(
        listed if all(getattr(each, "ndim", 0 if np.isscalar(each) else 1) == 0 for each in listed) else []
    )
    if not labels.size or labels.dtype.kind not in "biuf" or not np.isfinite(labels).all():
        raise InputError(
            f"the axis {name} must be a list of one or more finite numbers or of words, or a dict with such keys"
        )
    if labels.dtype.kind == "f":
        return labels.astype(str).astype(np.float64)  # float32's 0.1 would read 0.10000000149
    return labels if labels.dtype == bool else labels.astype(np.int64)


def checkpoint_axis(models: Iterable[Source] | Mapping[Any, Source]) -> Axis:
    """Labelled by a dict's keys, or else by name; training snapshots by their step."""
    sources = list(models.values() if isinstance(models, Mapping) else models if isinstance(models, Iterable) else [])
    if not sources or not all(isinstance(each, Taxi | str | os.PathLike) for each in sources):
        raise InputError("a sweep needs a taxi or a model folder, or a list or a dict of them")
    # A missing folder is refused now, not after the hours that the ones before it take.
    names = [each.card.name if isinstance(each, Taxi) else checkpoint.locate(each).resolve().name for each in sources]
    if isinstance(models, Mapping):
        return Axis(_labels(CHECKPOINT, models), sources)
    if len(set(names)) < len(names):
        raise InputError(f"two models are called {max(names, key=names.count)}; name them with a dict")
    steps = [int(found[1]) for name in names if (found := re.fullmatch(r"step-(\d+)", name))]
    return Axis(np.array(steps if len(steps) == len(names) else names), sources)
