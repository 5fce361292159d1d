"""The docs' examples run, and their headline figures are what the code measures."""

import json
import re
import shlex

import networkx as nx
import pytest

import wmjax as wm

from .builders import ROOT, blocks


def test_the_python_examples():
    names = {}
    for page in ("docs/python.md", "README.md"):
        for block in blocks(page, "python"):
            exec(block, names)
    on_graph = names["grid"].summary("on_graph").groupby("share").value.min()
    assert on_graph[0.0] > 0.85 and on_graph[1.0] < 0.5


def test_the_command_examples(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("docs/commands.md", "sh")).splitlines():
        printed = command(*shlex.split(line)[1:])
    assert json.loads(printed)["arrived"] > 80


def test_the_tutorial(command, town, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = nx.DiGraph(zip(*town.streets()[::2], strict=True))
    for column, name in enumerate(("y", "x")):
        nx.set_node_attributes(graph, dict(enumerate(town.lat_lon[:, column].tolist())), name)
    nx.write_graphml(graph, "city.graphml")
    briefly = "--steps 2000 --layers 2 --width 32 --batch 32"
    for line in "".join(blocks("docs/tutorial.md", "sh")).replace("--minutes 10", briefly).splitlines():
        command(*shlex.split(line)[1:])
    names = {}
    for block in blocks("docs/tutorial.md", "python"):
        exec(block, names)
    assert names["scores"].low.max() > names["scores"].control_high.max() + 0.2
    change = names["grid"].differences("arrived", against={"condition": "control"}).groupby("gain").value.max()
    assert change[0.0] == 0 and change[2.0] < 0
    assert "control & arrived" in (tmp_path / "arrivals.tex").read_text() and (tmp_path / "failures.png").exists()


@pytest.mark.usefixtures("short_work")
def test_the_training_examples(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("docs/training.md", "sh")).splitlines():
        command(*shlex.split(line)[1:])
    assert len(list(tmp_path.glob("noisy/snapshots/*"))) == 3
    assert wm.load("imitator").card.history["method"] == "AdamW, sampled targets, next-token, on a rides file"


def test_the_main_job_reaches_its_targets_and_the_documented_figures(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (arguments,) = re.findall(r"&& wmjax (indicators .*)", "".join(blocks("README.md", "sh")))
    rows = {row["indicator"]: row for row in json.loads(command(*shlex.split(arguments), "--json"))}
    assert len(rows) == 21 and all(row["low"] <= row["value"] <= row["high"] and row["n"] > 1 for row in rows.values())
    results = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    for name, target in {"decode": 0.95, "causal": 0.90, "stress": 0.90}.items():
        documented = float(re.search(rf"\| {name} \| ([\d.]+)", results)[1])
        assert rows[name]["value"] >= target and rows[name]["value"] == pytest.approx(documented, abs=0.01)


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
