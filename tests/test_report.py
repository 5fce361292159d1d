import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wmjax import report
from wmjax.intervals import mean_interval, ratio_interval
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


def test_intervals_worked_by_hand():
    assert mean_interval(np.ones(10, bool)) == pytest.approx((1, 10 / (10 + 1.96**2), 1, 10), abs=1e-4)
    assert ratio_interval(np.array([1, 9]), np.array([10, 30])) == pytest.approx((0.25, 0.1, 0.3, 2))
    assert np.isnan(mean_interval(np.array([], bool)).value)


@given(st.lists(st.booleans(), min_size=1, max_size=50))
def test_an_interval_holds_its_share(successes):
    value, low, high, n = mean_interval(np.array(successes))
    assert 0 <= low <= value <= high <= 1 and low < high and n == len(successes)
