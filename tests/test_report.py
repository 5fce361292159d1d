import io
import json

import numpy as np
import pandas as pd
import pytest

import wmjax as wm
from wmjax import report
from wmjax.intervals import bootstrap, mean_interval
from wmjax.measures.table import COLUMNS

NAME = "=cmd|<b>x</b> 100% \\input{a} [b](c)"


@pytest.fixture
def table():
    stress = {"indicator": "stress", "value": 0.5, "low": 0.25, "high": 0.75, "n": 12, "over": "rides", "details": {}}
    decode = {"indicator": "decode", "n": 0, "note": "undefined: it has no layers", "details": {}}
    return pd.DataFrame(
        [row | {"model": name, "rides": "random-walks"} for name in (NAME, "b") for row in (stress, decode)],
        columns=list(COLUMNS),
    )


def test_a_models_name_stays_text(table):
    assert pd.read_csv(io.StringIO(report.as_csv(table))).model[0] == f"'{NAME}"
    assert "<b>" not in report.as_html(table) and "&lt;b&gt;" in report.as_html(table)
    assert r"100\% \textbackslash{}input\{a\}" in report.as_latex(table)
    assert r"=cmd\|\<b\>" in report.as_markdown(table) and r"[b\](c)" in report.as_markdown(table)
    assert json.loads(report.as_json(table))[0]["model"] == NAME


def test_an_undefined_value_says_why_and_is_not_zero(table):
    assert json.loads(report.as_json(table))[1]["value"] is None
    lines = report.as_markdown(table).splitlines()
    assert lines[2:4] == [
        "| stress | 0.500 [0.250, 0.750] n=12 | 0.500 [0.250, 0.750] n=12 |",
        "| decode | undefined | undefined |",
    ]
    assert "b: decode undefined: it has no layers." in lines


def test_a_large_measure_leaves_a_share_its_decimals():
    results = {"on_graph": (np.arange(100) < 62)[None], "metres": np.full((1, 100), 1500.0)}
    text = report.as_markdown(wm.Grid({"share": np.zeros(1)}, results).summary())
    assert "| 0.620 [" in text and "| 1500 [" in text


def test_a_table_says_that_a_model_ran_in_bfloat16(table):
    notes = report.as_markdown(table.assign(precision=["bfloat16", "bfloat16", "float32", "float32"]))
    assert notes.count("ran in bfloat16") == 1 and "\nb: measured on" in notes


@pytest.fixture
def grid():
    """Items differ far more than conditions do, and a seed changes nothing."""
    base = np.random.default_rng(0).normal(size=40)
    y = np.broadcast_to(base + np.array([0, -0.25])[:, None, None, None], (2, 11, 3, 40))
    axes = {"condition": np.array(["probe", NAME]), "share": np.linspace(0, 1, 11), "seed": np.arange(3)}
    return wm.Grid(axes, {"y": y, "hit": y > 0, "sure": y < 9, "wide": y[..., None]})


def test_a_summary_has_each_cells_own_bootstrap_and_pooled_seeds_add_no_items(grid):
    summary, pooled = grid.summary("y"), grid.summary("y", over="seed")
    assert summary.iloc[-1, 3:].tolist() == pytest.approx(bootstrap(np.mean, grid["y"][-1, -1, -1]))
    pd.testing.assert_frame_equal(pooled, summary.query("seed == 0").drop(columns="seed").reset_index(drop=True))
    assert grid.summary("sure", over=grid.axes).iloc[0].tolist() == pytest.approx(mean_interval(np.ones(40, bool)))
    assert list(grid.summary().measure.unique()) == ["y", "hit", "sure"]
    with pytest.raises(wm.InputError, match="not one number"):
        grid.summary("wide")


def test_differences_are_paired_and_never_certain_about_successes(grid):
    paired = grid.differences("y", against={"condition": "probe"}, over="seed")
    assert set(paired.condition) == {NAME} and len(paired) == 11 and (paired.n == 40).all()
    np.testing.assert_allclose(paired[["value", "low", "high"]], -0.25)
    same = grid.differences("hit", against={"share": 0.3}).iloc[0]  # the axis has 0.30000000000000004
    assert (same.value, same.high) == pytest.approx((0, 1.96 * 2**0.5 / 42), abs=1e-4)
    with pytest.raises(wm.InputError, match="has no value 'none'"):
        grid.differences("y", against={"share": "none"})


def test_a_tidy_table_as_latex_markdown_and_html(grid):
    table = grid.differences("y", against={"condition": "probe"}, over="seed").query("share in (0, 1)")
    lines = report.as_latex(table, columns="share", digits=2).splitlines()
    assert lines[:4] == [r"\begin{tabular}{lrr}", r"\toprule", r"condition & share = 0 & share = 1 \\", r"\midrule"]
    assert r"100\% \textbackslash{}input" in lines[4] and lines[4].endswith(r"& $-$0.25 {[}$-$0.25, $-$0.25] \\")
    assert "from condition = probe" in lines[-1] and "n = 40" in lines[-1]
    assert report.as_markdown(table).startswith("| condition | share | y |\n| --- | --- | --: |\n| =cmd\\|")
    assert "<b>" not in report.as_html(table, columns="condition") + report.as_html(grid.table().tail())
    assert "−0.00025 " in report.as_markdown(table.assign(value=table.value / 1000))
