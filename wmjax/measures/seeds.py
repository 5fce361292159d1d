"""Training runs that differ only in their seed, and each indicator's spread over them."""

import collections
import json
from collections.abc import Hashable, Mapping

import pandas as pd

from wmjax.measures.study import Study
from wmjax.pytree import checksum

SPREAD = "seed_group", "seed_mean", "seed_sd"


def _all_but_the_seed(study: Study) -> Hashable:
    taxi, history = study.taxi, study.taxi.card.history
    # A snapshot has its run's budget, and a budget in minutes gives every run its own number of steps.
    budget = history["budget"]
    reached = "the end" if history["seconds"] >= 60 * budget.get("minutes", float("inf")) else history["steps"]
    training = history["recipe"] | {"seed": None}, budget, reached, history.get("rides_file")
    measuring = repr(study.protocol), frozenset(study.fixed_layers.items()), checksum(study.pairs), taxi.precision
    return taxi.world.fingerprint(), measuring, json.dumps([training, taxi.edit_records()], sort_keys=True)


def with_spread(table: pd.DataFrame, studies: Mapping[str, Study]) -> pd.DataFrame:
    """A run whose row is undefined leaves its group's undefined too: the others alone would flatter the recipe."""
    groups: dict[Hashable, dict[int, str]] = collections.defaultdict(dict)
    for model, study in studies.items():
        if "recipe" in (history := study.taxi.card.history):
            groups[_all_but_the_seed(study)].setdefault(history["recipe"]["seed"], model)
    named = {model: ", ".join(runs.values()) for runs in groups.values() if len(runs) > 1 for model in runs.values()}
    table = table.assign(seed_group=table.model.map(named).astype(object))
    values = table.groupby(["seed_group", "indicator"], dropna=False).value
    mean, deviation = (values.transform(how, skipna=False).where(table.seed_group.notna()) for how in ("mean", "std"))
    return table.assign(seed_mean=mean, seed_sd=deviation)
