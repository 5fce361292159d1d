"""The indicator table explains itself in every format."""

import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import wmjax as wm
from wmjax import report
from wmjax.measures import MEANINGS, NAMES
from wmjax.measures.table import COLUMNS

from .pages import centre, faint_text, is_dark, scrolls_sideways


def made_up(n_models):
    """Every indicator, with the widest figures that it can have."""
    rows = [
        {"model": f"step-{step * 1000:07}", "indicator": name, "n": 1600, "over": "rides", "layer": 48}
        | dict(zip(("value", "low", "high", "control_value"), np.array([0.6, 0.5, 0.8, 0.1]) * scale, strict=True))
        | {"control": "a control", "rides": "random-walks", "recipe": "Muon", "note": "is in doubt" if step else None}
        for step in range(n_models)
        for name in NAMES
        for scale in [{"share": 1, "degrees": 90, "dimensions": 300}[MEANINGS[name].unit]]
    ]
    return pd.DataFrame(rows, columns=list(COLUMNS))


def test_every_row_has_its_meaning_in_the_json(town):
    assert set(MEANINGS) == set(NAMES)
    table = wm.indicators(wm.Study(wm.Taxi.ideal(town), wm.Protocol(budget=0.02)), only=["stress", "compass"])
    compass, stress = json.loads(report.as_json(table))
    assert (compass["group"], compass["better"], compass["value"]) == ("navigation", "lower", None)
    assert (stress["group"], stress["better"], stress["control_kind"]) == ("behaviour", "higher", "baseline")
    assert stress["meaning"] == MEANINGS["stress"].meaning


def test_the_printed_table_has_the_papers_groups_and_tells_baselines_from_references(capsys):
    report.print_indicators(made_up(1))
    printed = capsys.readouterr().out
    assert re.findall(r"^(\w+)\. ", printed, re.M) == ["Map", "Localization", "Navigation", "Behaviour"]
    assert all(f"{name}: {about.meaning}\n" in printed for name, about in MEANINGS.items())
    assert re.search(r"↓ compass: .*\n +54.0° +\[45.0°, 72.0°\] .* 9.0° +baseline: a control\n", printed)
    assert re.search(r"↑ detour: .*\n.* 0.100 +reference: a control\n", printed)


def test_models_as_rows_keep_each_value_in_its_cell():
    table = made_up(3).query("indicator in ('d90', 'stress')").iloc[:-1]
    table.loc[table.index[2], "value"] = np.nan
    assert report.as_markdown(table, columns="indicator").splitlines()[:6] == [
        "| model | d90 | stress |",
        "| --- | --: | --: |",
        "| step-0000000 | 180 | 0.600 |",
        r"| step-0001000 | – | 0.600\* |",
        r"| step-0002000 | 180\* |  |",
        "| 95% within | ±60 | ±0.200 |",
    ]
    assert r"step-0000000 & 180 & 0.60 \\" in report.as_latex(table, columns="indicator", digits=2)
    with pytest.raises(wm.InputError, match="two rows of d90"):
        report.as_latex(pd.concat([table, table]), columns="indicator")


def test_a_row_of_the_users_own_is_kept():
    own = pd.concat([made_up(1), made_up(1)[:1].assign(indicator="my_test")])
    assert all(name in shown(own) for shown, name in [(report.as_html, "my_test"), (report.as_latex, r"my\_test")])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize(("n_models", "columns"), [(12, "indicator"), (1, None)])
def test_twelve_checkpoints_fit_on_a_page(tmp_path, n_models, columns):
    table = rf"\begin{{table}}\caption{{Indicators}}{report.as_latex(made_up(n_models), columns=columns)}\end{{table}}"
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    )
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "(1 page" in log and "Overfull" not in log and "too large" not in log, log


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_draws_each_value_with_its_interval_and_control_and_the_papers_apart(visit, tmp_path, scheme):
    (path := tmp_path / "table.html").write_text(report.as_html(made_up(2)), encoding="utf-8")
    page = visit(path, color_scheme=scheme)
    for name, control in (("stress", ".baseline"), ("detour", ".reference"), ("compass", ".baseline")):
        scale = page.locator(f"#{name} .ours .scale").first
        whole, interval = scale.bounding_box(), scale.locator(".interval").bounding_box()
        marks = [centre(scale.locator(mark))[0] for mark in (".value", control)]
        places = np.array([*marks, interval["x"], interval["x"] + interval["width"]])
        assert (places - whole["x"]) / whole["width"] == pytest.approx([0.6, 0.1, 0.5, 0.8], abs=0.01)
    assert re.findall(r"0\.\d+", page.text_content("#stress .paper")) == ["0.717", "0.747", "0.915"]
    assert "The paper's" in page.text_content("#stress .paper") and not page.locator("#causal_legal .paper").count()
    assert not faint_text(page) and is_dark(page) == (scheme == "dark")
    assert not scrolls_sideways(visit(path, width=375))
