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
    assert "<b>x" not in report.as_html(table) and "&lt;b&gt;x" in report.as_html(table)
    for columns in (None, "indicator"):
        assert r"100\% \textbackslash{}input\{a\}" in report.as_latex(table, columns=columns)
    assert r"=cmd\|\<b\>" in report.as_markdown(table) and r"[b\](c)" in report.as_markdown(table)
    assert json.loads(report.as_json(table))[0]["model"] == NAME


def test_an_undefined_value_says_why_and_is_not_zero(table):
    assert json.loads(report.as_json(table))[1]["value"] is None
    lines = report.as_markdown(table).splitlines()
    assert lines[2].startswith("| localization | decode |") and lines[2].endswith("| undefined | undefined |")
    assert lines[3].endswith("| higher | 0.500 [0.250, 0.750] n=12 | 0.500 [0.250, 0.750] n=12 |")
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


def lines_of(ax):
    return {line.get_label(): (list(line.get_xdata()), list(line.get_ydata())) for line in ax.lines}


def test_a_grid_plots_a_line_for_each_condition_along_its_longest_axis(grid):
    (ax,) = grid.plot("y", over="seed").axes
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.collections)) == ("share", "y", 2)
    across, up = lines_of(ax)[f"condition = {NAME}"]
    assert across == list(grid.axes["share"]) and up == pytest.approx(grid["y"][1].mean(axis=(1, 2)))
    assert [ax.get_title("left") for ax in grid.plot("y", "hit").axes] == ["seed = 0", "seed = 1", "seed = 2"] * 2


def test_two_long_axes_make_a_labelled_heat_map_and_words_make_dots():
    values = np.random.default_rng(0).random((8, 7, 30))
    figure = wm.Grid({"layer": np.arange(8), "gain": np.linspace(2, 0, 7)}, {"y": values}).plot()
    ax, bar = figure.axes
    assert (ax.get_xlabel(), ax.get_ylabel(), bar.get_ylabel()) == ("layer", "gain", "y")
    np.testing.assert_allclose(ax.images[0].get_array(), values.mean(axis=2).T[::-1])
    (ax,) = wm.Grid({"site": np.array(["q", "k"])}, {"y": values[:2, 0]}).plot().axes
    assert [each.get_text() for each in ax.get_yticklabels()] == ["q", "k"]
    assert ax.lines[0].get_xdata() == pytest.approx(values[:2, 0].mean(axis=1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"x": "depth"}, "depth"),
        ({"x": "seed", "by": "share", "kind": "lines"}, "11 values"),
        ({"over": ["condition", "seed"], "kind": "heatmap"}, "two axes"),
        ({"over": ["condition", "seed", "share"]}, "needs an axis"),
        ({"kind": "pie"}, "pie"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(grid, options, cause):
    with pytest.raises(wm.InputError, match=cause):
        grid.plot("y", **options)


def test_close_and_repeated_labels_are_drawn_once_each():
    axes = {"gain": np.array([1.0, 1.001, 1.001, 1.002]), "step": np.arange(10_000.0, 10_005)}
    grid = wm.Grid(axes, {"y": np.random.default_rng(0).random((4, 5, 9))})
    assert list(lines_of(grid.plot().axes[0])) == ["gain = 1", "gain = 1.001", "gain = 1.002"]
    ax, _ = grid.plot(kind="heatmap").axes
    assert [each.get_text() for each in ax.get_xticklabels()] == ["10000", "10001", "10002", "10003", "10004"]
