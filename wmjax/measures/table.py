"""The indicator table: every measurement, for each model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from wmjax import progress
from wmjax.errors import InputError, Undefined
from wmjax.measures import (
    behaviour,
    causal,
    decode,
    equivalence,
    geometry,
    legal,
    navigation,
    reconstruction,
    slips,
    street_probe,
    street_steer,
    tracking,
)
from wmjax.measures.indicator import Indicator
from wmjax.measures.meanings import MEANINGS
from wmjax.measures.seeds import SPREAD, SeededRun, seed_of, with_spread
from wmjax.measures.study import Study
from wmjax.model import Taxi

MEASURES: dict[tuple[str, ...], Callable[[Study], Iterator[Indicator]]] = {
    ("decode",): decode.decode,
    ("causal",): causal.causal,
    ("causal_legal",): causal.causal_legal,
    ("causal_compass",): causal.causal_compass,
    ("street_steer",): street_steer.street_steer,
    ("street_probe",): street_probe.street_probe,
    ("tracking", "tracking_ablated"): tracking.tracking,
    ("angle", "d90"): geometry.superposition,
    ("affordance",): geometry.affordance,
    ("legal",): legal.legal,
    ("compass",): navigation.compass,
    ("stress",): behaviour.stress,
    ("detour",): behaviour.detour,
    ("compression",): equivalence.compression,
    ("slips",): slips.slips,
    ("recovery",): slips.recovery,
    ("next_token",): behaviour.next_token,
    ("probe",): decode.probe,
    ("distinction_precision", "distinction_recall"): equivalence.distinction,
    ("reconstruction",): reconstruction.reconstruction,
}
NAMES = tuple(name for names in MEASURES for name in names)
_WORDS = "group", "meaning", "better", "control_kind"
COLUMNS = (
    "model",
    "indicator",
    "value",
    "low",
    "high",
    "n",
    "layer",
    "over",
    "control",
    "control_value",
    "note",
    "recipe",
    "rides",
    "precision",
    "edits",
    "details",
    *SPREAD,
    *_WORDS,
)


def indicators(*subjects: Taxi | Study, only: Iterable[str] = ()) -> pd.DataFrame:
    """Measure the indicator table, as a pandas table with a row for each model and indicator.

    Shares are fractions. An undefined value is NaN, and its `note` says why.

    Args:
        subjects: Taxis, or studies for another protocol than the default.
        only: The indicators to measure. By default, all.

    >>> ideal = wm.Study(wm.Taxi.ideal(taxi.world), wm.Protocol(budget=0.01))
    >>> wm.indicators(ideal, only=["stress"]).value.tolist()
    [1.0]
    """
    wanted, studies = wanted_of(only), [each if isinstance(each, Study) else Study(each) for each in subjects]
    named = dict(zip(distinct_names([study.taxi.card.name for study in studies]), studies, strict=True))
    rows = [row for model, study in named.items() for row in measured_rows(study, model, wanted)]
    return tabulated(rows, {model: seed_of(study) for model, study in named.items()})


def wanted_of(only: Iterable[str]) -> set[str]:
    wanted = {only} if isinstance(only, str) else set(only) or set(NAMES)
    if unknown := wanted - set(NAMES):
        raise InputError(f"unknown indicator {min(unknown)!r}; the indicators are {' '.join(NAMES)}")
    return wanted


def distinct_names(names: Sequence[str]) -> list[str]:
    return [name if names.count(name) == 1 else f"{name} ({place + 1})" for place, name in enumerate(names)]


def measured_rows(study: Study, model: str, wanted: set[str]) -> list[dict[str, Any]]:
    recipe, rows = study.taxi.card.history.get("method"), []
    about = {"model": model, "recipe": recipe, "rides": study.data, "precision": study.taxi.precision}
    about["edits"] = "; ".join(each["edit"] for each in study.taxi.edit_records()) or None
    for names, measure in MEASURES.items():
        if wanted & set(names):
            with progress.doing(f"{model}: {names[0]}"):
                rows += [about | row for row in _rows(study, names, measure) if row["indicator"] in wanted]
    return rows


def tabulated(rows: list[dict[str, Any]], seeds: Mapping[str, SeededRun]) -> pd.DataFrame:
    numbers = dict.fromkeys(("value", "low", "high", "control_value"), "float64")
    table = pd.DataFrame(rows, columns=list(COLUMNS)).astype(numbers | {"n": "Int64", "layer": "Int64"})
    words = {field: [getattr(MEANINGS[name], field) for name in table.indicator] for field in _WORDS}
    return with_spread(table.assign(**words), seeds)


def _rows(
    study: Study, names: tuple[str, ...], measure: Callable[[Study], Iterator[Indicator]]
) -> list[dict[str, Any]]:
    try:
        return [_row(each) for each in measure(study)]
    except Undefined as reason:
        return [{"indicator": name, "n": 0, "note": f"undefined: {reason}", "details": {}} for name in names]


def _row(each: Indicator) -> dict[str, Any]:
    """An undefined row keeps its control, and its own figure in the details."""
    figures, details = each.estimate._asdict(), dict(each.details)
    if each.undefined:
        details |= {f"raw_{name}": figure for name, figure in figures.items()}
        figures = {"n": 0, "note": f"undefined: {each.undefined}"}
    elif each.caveat:
        figures["note"] = each.caveat
    about = {"layer": each.layer, "over": each.over, "control": each.control, "control_value": each.control_value}
    plain = {name: None if pd.isna(value) else np.asarray(value).item() for name, value in details.items()}
    return {"indicator": each.name, **figures, **about, "details": plain}
