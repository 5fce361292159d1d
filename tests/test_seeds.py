"""Runs that differ only in their seed are grouped, and no others."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import wmjax as wm
from experiments.training.depth import at_depth, n_parameters
from wmjax.measures.seeds import seed_of, with_spread


def run_of(taxi, seed, name=None, steps=100, seconds=61.0, budget=None, **recipe):
    history = {"recipe": {"seed": seed, "layers": 3} | recipe, "steps": steps, "seconds": seconds}
    card = dataclasses.replace(
        taxi.card, name=name or f"s{seed}", history=history | {"budget": budget or {"minutes": 1}}
    )
    return taxi.replace(card=card)


def spread_of(studies, values):
    names = [study.taxi.card.name for study in studies]
    table = pd.DataFrame({"model": names, "indicator": "stress", "value": values})
    return with_spread(table, dict(zip(names, map(seed_of, studies), strict=True))).set_index("model")


def test_the_spread_is_over_runs_of_one_recipe_and_budget_that_are_measured_alike(taxi):
    alike = [wm.Study(run_of(taxi, seed, steps=100 + seed)) for seed in range(3)]
    others = [
        wm.Study(run_of(taxi, 3, layers=4)),
        wm.Study(run_of(taxi, 4, seconds=30.0)),  # a snapshot
        wm.Study(run_of(taxi, 5, steps=200, budget={"steps": 200})),
        wm.Study(run_of(taxi, 9, steps=200, budget={"steps": 4000})),
        wm.Study(run_of(taxi, 10), fixed_layers={"causal": np.int64(1)}),
        wm.Study(run_of(taxi, 6), wm.Protocol(budget=2)),
        wm.Study(run_of(taxi, 7).with_precision("bfloat16")),
        wm.Study(run_of(taxi, 8).with_edits([wm.add(vector=np.ones(taxi.model.width)).at(1)])),
        wm.Study(run_of(taxi, 0, name="a copy")),
        wm.Study(taxi),
    ]
    table = spread_of(alike + others, [0.2, 0.4, 0.9] + [0.0] * len(others))
    assert list(table.seed_group.dropna()) == ["s0, s1, s2"] * 3 and table.seed_mean.count() == 3
    assert table.seed_mean["s1"] == pytest.approx(0.5) and table.seed_sd["s1"] == pytest.approx(0.13**0.5)


def test_one_undefined_run_leaves_the_spread_undefined(taxi):
    table = spread_of([wm.Study(run_of(taxi, seed)) for seed in range(3)], [0.2, np.nan, 0.9])
    assert table.seed_mean.isna().all() and table.seed_sd.isna().all()


def test_the_table_shows_the_spread_beside_the_runs(town):
    runs = [run_of(wm.Taxi.ideal(town), seed) for seed in range(2)]
    table = wm.indicators(*(wm.Study(run, wm.Protocol(budget=0.02)) for run in runs), only=["stress", "decode"])
    header, _, decode, stress = wm.report.as_markdown(table).splitlines()[:4]
    assert header.endswith("| mean ± s.d. of s0, s1 |")
    assert decode.endswith("| undefined |") and stress.endswith("| 1.000 ± 0.000 |")


@pytest.mark.parametrize("layers", [4, 24])
def test_a_model_of_another_depth_has_as_many_parameters_and_heads_as_wide(town, layers):
    other = at_depth(wm.Recipe(), town, layers)
    assert other.layers == layers and other.width == 16 * other.heads
    assert n_parameters(other, town) == pytest.approx(n_parameters(wm.Recipe(), town), rel=0.005)
