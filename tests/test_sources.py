"""A finished experiment is reused only while the user's code that it imports is the same."""

import importlib
import sys

import pytest

import wmjax as wm
from wmjax.report.runner import run_experiment
from wmjax.report.sources import own_sources

SCRIPT = """
import importlib, pandas as pd, wmjax as wm
{top}

def run(study):
    {inside}
    return wm.report.Finding(pd.DataFrame(dict(value=[VALUE])), wm.report.figures.Figure(figsize=(1, 1)))
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Writes a small project, and gives the function that imports its script anew."""
    files = {"near": "from kit.middle import VALUE", "kit/middle": "from .deep import VALUE", "unused": ""}
    (tmp_path / "kit").mkdir()
    for name, text in (files | {"kit/deep": "VALUE = 1", "kit/spare": ""}).items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.split(".")[0] in ("trial", "near", "kit")]:
            del sys.modules[name]

    def imported(top="", inside=""):
        (tmp_path / "trial.py").write_text(SCRIPT.format(top=top, inside=inside))
        forget()
        return importlib.import_module("trial").run

    yield imported
    forget()


@pytest.mark.parametrize(
    "imports",
    [
        {"top": "from near import VALUE"},
        {"inside": "from near import VALUE"},
        {"inside": "from kit import deep; VALUE = deep.VALUE"},
        {"top": "helper = importlib.import_module('ne' + 'ar'); VALUE = helper.VALUE"},
        {"inside": "VALUE = importlib.import_module('ne' + 'ar').VALUE"},
    ],
)
def test_a_changed_helper_runs_it_again_and_another_file_does_not(script, taxi, tmp_path, capsys, imports):
    def run():
        run_experiment(script(**imports), wm.Study(taxi), tmp_path / "out")
        return (tmp_path / "out/trial.csv").read_text(), "already finished" in capsys.readouterr().err

    assert run() == ("value\n1\n", False)
    for name in ("unused", "kit/spare"):
        (tmp_path / f"{name}.py").write_text("VALUE = 3")
    assert run() == ("value\n1\n", True)
    (tmp_path / "kit/deep.py").write_text("VALUE = 2")
    assert [run(), run()] == [("value\n2\n", False), ("value\n2\n", True)]


def test_finding_the_helpers_runs_none_and_leaves_out_libraries(script, tmp_path):
    (tmp_path / "kit/__init__.py").write_text("raise SystemExit")
    (tmp_path / "kit/deep.py").write_text("not Python at all")
    found = own_sources(script(inside="import json, absent.module, near; from . import unused"))
    names = "trial", "near", "kit/__init__", "kit/middle", "kit/deep"
    assert found == {tmp_path.resolve() / f"{name}.py" for name in names}
