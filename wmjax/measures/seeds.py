"""Training runs that differ only in their seed, and each indicator's spread over them."""

import collections
from collections.abc import Mapping

import pandas as pd

from wmjax.files import json_checksum
from wmjax.measures.study import Study
from wmjax.pytree import checksum

SPREAD = "seed_group", "seed_mean", "seed_sd"
SeededRun = tuple[str, int] | None


def seed_of(study: Study) -> SeededRun:
    """A hash of all that made and measures the run but its seed, and that seed. None if wmjax did not train it."""
    taxi, history = study.taxi, study.taxi.card.history
    if "recipe" not in history:
        return None
    # A snapshot has its run's budget, and a budget in minutes gives every run its own number of steps.
    budget = history["budget"]
    reached = "the end" if history["seconds"] >= 60 * budget.get("minutes", float("inf")) else history["steps"]
    recipe = history["recipe"] | {"seed": None, "held_out_percent": taxi.held_out_percent}  # 0.1.0 left that out
    training = recipe, budget, reached, history.get("rides_file")
    measuring = (
        repr(study.protocol),
        {name: int(layer) for name, layer in study.fixed_layers.items()},
        checksum(study.pairs),
        taxi.precision,
    )
    all_else = json_checksum([taxi.world.fingerprint(), measuring, training, taxi.edit_records()])
    return all_else, history["recipe"]["seed"]


def with_spread(table: pd.DataFrame, seeds: Mapping[str, SeededRun]) -> pd.DataFrame:
    """A run whose row is undefined or missing leaves its group's undefined too: the others would flatter the recipe."""
    groups: dict[str, dict[int, str]] = collections.defaultdict(dict)
    for model, seed in seeds.items():
        if seed is not None:
            groups[seed[0]].setdefault(seed[1], model)
    named = {model: ", ".join(runs.values()) for runs in groups.values() if len(runs) > 1 for model in runs.values()}
    table = table.assign(seed_group=table.model.map(named).astype(object))
    values = table.groupby(["seed_group", "indicator"], dropna=False).value
    whole = values.transform("size") == table.seed_group.map(collections.Counter(named.values()))
    mean, deviation = (values.transform(how, skipna=False).where(whole) for how in ("mean", "std"))
    return table.assign(seed_mean=mean, seed_sd=deviation)
