"""A model that knows nothing gets no high score."""

import numpy as np
import pytest

import wmjax as wm
from wmjax.intervals import mean_interval
from wmjax.measures.indicator import Indicator

NOT_SCORES = ["angle", "d90", "compass", "slips"]  # higher is not better


@pytest.mark.parametrize(
    ("hits", "control", "stands"),
    [(150, 1.0, False), (150, 0.92, False), (94, 0.5, False), (150, 0.68, True), (64, 0.01, True), (20, 0.2, True)],
)
def test_a_high_value_stands_only_clear_of_its_control(hits, control, stands):
    row = Indicator("x", mean_interval(np.arange(150) < hits), "trials", None, "shuffled", control)
    assert (row.above_control().undefined is None) == stands


@pytest.mark.usefixtures("short_work")
def test_a_model_that_ignores_its_prefix_neither_compresses_nor_distinguishes():
    world = wm.grid_city(49, one_way=0)
    taxi = wm.Taxi(wm.Transformer.random(wm.Architecture("rotary", 9 + 49, 1, 16, 2, 16, 16)), world, 9)
    only = ["compression", "distinction_precision"]
    compression, precision = wm.indicators(wm.Study(taxi, wm.Protocol(budget=0.2)), only=only).itertuples()
    assert np.isnan(compression.value) and "from another origin" in compression.note
    assert compression.details["raw_value"] == compression.control_value == 1
    assert np.isnan(precision.value) and "only 0 of" in precision.note
    assert precision.details["with_unjudged_as_1"] == 1


@pytest.mark.slow
def test_forty_steps_on_a_small_grid_score_nothing_high(tmp_path):
    """With other held-out pairs, `next_token` can just clear its control: docs/indicators.md says so."""
    recipe = wm.Recipe(layers=3, width=48, held_out_percent=1)
    taxi = wm.train(wm.grid_city(49, one_way=0), tmp_path / "model", recipe, steps=40)
    table = wm.indicators(wm.Study(taxi, wm.Protocol(budget=0.5))).set_index("indicator").drop(NOT_SCORES)
    assert not (table.value > 0.3).any()
    withheld = table.details[["stress", "compression", "reconstruction"]]
    assert all(details["raw_value"] > 0.5 for details in withheld)
