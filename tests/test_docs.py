"""The docs' examples run, and their headline figures are what the code measures."""

import contextlib
import doctest
import json
import re
import shlex

import networkx as nx
import pytest

import wmjax as wm
from docs import build

from .builders import ROOT, blocks
from .h100 import accelerator_path


@pytest.mark.slow
def test_the_python_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("docs/python.md", "python"):
        exec(block, names)
    change = names["change"].set_index(["condition", "share"])
    assert change.high["features", 1.0] < change.low["shuffled", 1.0]
    assert wm.load_grid("weaken").table().equals(names["grid"].table())
    assert {path.name for path in tmp_path.glob("*.png")} == {"failures.png", "weaken.png"}


@pytest.mark.slow
@pytest.mark.usefixtures("short_work")
def test_the_examples_of_the_docstrings():
    exec(*blocks("docs/reference.md", "python"), names := {})
    examples = doctest.DocTestParser().get_doctest("".join(blocks("docs/reference.md", "pycon")), names, "", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert not failed and attempted > 30


def test_the_readmes_example():
    exec(*blocks("README.md", "python"), names := {})
    on_graph = names["grid"].summary("on_graph").groupby("share").value.min()
    assert on_graph[0.0] > 0.85 and on_graph[1.0] < 0.5


def test_the_command_examples(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = [command(*shlex.split(line)[1:]) for line in "".join(blocks("docs/commands.md", "sh")).splitlines()]
    assert json.loads(printed[2])["arrived"] > 80
    assert " stress: " in printed[-1] and " reconstruction: " in printed[-1]


@pytest.mark.usefixtures("short_work")
def test_the_automata(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*blocks("docs/automata.md", "python"), names := {})
    lines = blocks("docs/automata.md", "text")[0].splitlines()
    for name, columns in {"nodes.csv": slice(14), "edges.csv": slice(14, None)}.items():
        (tmp_path / name).write_text("\n".join(line[columns] for line in lines))
    assert wm.load_world(tmp_path).fingerprint() == names["door"].fingerprint()
    assert wm.load_world("counter").n_nodes == 30


@pytest.mark.slow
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
    # So brief a training leaves the size of the effect to chance; `test_experiments` has it for the demo's compass.
    edited, control = names["grid"]["arrived"]
    assert (edited[0] == control[0]).all() and (edited[1:] != control[1:]).any() and (control[1] != control[0]).any()
    assert "control & arrived" in (tmp_path / "arrivals.tex").read_text()
    assert (tmp_path / "arrivals.png").exists() and (tmp_path / "failures.png").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("short_work")
def test_the_training_examples(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("docs/models.md", "sh")).splitlines():
        command(*shlex.split(line)[1:])
    assert len(list(tmp_path.glob("noisy/snapshots/*"))) == 3
    assert wm.load("imitator").card.history["method"] == "AdamW, sampled targets, next-token, on a rides file"


@pytest.mark.slow
@pytest.mark.parametrize("path", [contextlib.nullcontext, accelerator_path])
def test_the_main_job_reaches_its_targets_and_the_documented_figures(command, tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (arguments,) = re.findall(r"&& wmjax (indicators .*)", "".join(blocks("README.md", "sh")))
    with path():
        rows = {row["indicator"]: row for row in json.loads(command(*shlex.split(arguments), "--json"))}
    assert len(rows) == 23 and all(row["low"] <= row["value"] <= row["high"] and row["n"] > 1 for row in rows.values())
    (shown,) = blocks("README.md", "text")
    for name, row in rows.items():
        value, low, high = re.search(rf" {name}: .*\n +([\d.]+)°? +\[([\d.]+)°?, ([\d.]+)", shown).groups()
        assert float(low) <= round(row["value"], 3) <= float(high), name
        if target := {"decode": 0.95, "causal": 0.90, "stress": 0.90}.get(name):
            assert row["value"] >= target and row["value"] == pytest.approx(float(value), abs=0.01)


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / (name or page.name)
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {name}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_public_name_is_in_the_reference():
    listed = {line.partition(":")[0] for lines in build.REFERENCE.values() for line in lines}
    for prefix, module in {"": wm, "features.": wm.features, "report.": wm.report, "circuits.": wm.circuits}.items():
        assert {prefix + name for name in module.__all__ if callable(getattr(module, name))} <= listed


def test_the_generated_parts_are_up_to_date_and_so_the_scripts_use_only_documented_names():
    pages = {page: page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md")}
    assert set(re.findall("<!-- generated: (.*) -->", "".join(pages.values()))) == set(build.PARTS)
    assert [page.name for page, text in pages.items() if text != build.up_to_date(page)] == [], "python -m docs.build"


def test_the_readmes_table_has_the_present_words():
    (shown,) = blocks("README.md", "text")
    assert all(f" {name}: {about.meaning}\n" in shown for name, about in wm.measures.MEANINGS.items())
