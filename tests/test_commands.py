import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import wmjax as wm
from wmjax.cli import main
from wmjax.model.checkpoint import BUNDLED, locate

from .builders import ROOT, python

WORLD = locate("demo") / "world"


def test_help_imports_no_jax():
    script = """
import contextlib, sys, wmjax.cli
with contextlib.suppress(SystemExit):
    wmjax.cli.main(["--help"])
print("jax" in sys.modules)
"""
    printed = python("-c", script)
    assert "indicators" in printed and printed.endswith("False\n")


def test_drive_keeps_the_order_of_its_pairs_and_score_agrees(command, demo, tmp_path):
    pairs = wm.format_rides(demo.stress_pairs(37, seed=5), demo.world)
    (tmp_path / "pairs.txt").write_text("".join(f"{pair} anything else\n" for pair in pairs))
    driven = json.loads(
        command(
            "drive", "--pairs", tmp_path / "pairs.txt", "--max-moves", 20, "--out", tmp_path / "rides.txt", "--json"
        )
    )
    lines = [line.split() for line in (tmp_path / "rides.txt").read_text().splitlines()]
    assert [" ".join(words[:2]) for words in lines] == pairs
    assert max(len([word for word in words[2:] if word != "end"]) for words in lines) == 20
    assert driven == json.loads(command("score", tmp_path / "rides.txt", "--world", WORLD, "--json"))
    assert driven["rides"] == 37 and driven["arrived"] > 0 and driven["capped"] > 0


def test_a_file_of_pairs_is_not_scored_as_rides(refusal, demo, tmp_path):
    wm.write_rides(pairs := tmp_path / "pairs.txt", demo.stress_pairs(3), demo.world)
    assert "moves" in refusal("score", pairs, "--world", WORLD)


def test_reconstruct_needs_only_a_rides_file(command, demo, tmp_path):
    wm.write_rides(tmp_path / "rides.txt", demo.walks(3000), demo.world)
    counts = command("reconstruct", tmp_path / "rides.txt", "--world", WORLD, "--out", tmp_path / "map", "--json")
    assert json.loads(counts) == {"real_streets": demo.world.n_streets, "false_streets": 0}
    streets = pd.read_csv(tmp_path / "map/streets.csv")[["source", "move", "target"]]
    assert streets.equals(pd.read_csv(WORLD / "edges.csv"))


def test_indicators_writes_every_format_and_guards_its_folder(command, refusal, tmp_path):
    arguments = ["indicators", "--out", tmp_path, "--only", "stress", "--budget", 0.05, "--baselines"]
    rows = json.loads(command(*arguments, "--json"))
    assert rows == json.loads((tmp_path / "indicators.json").read_text())
    assert [(row["model"], row["n"]) for row in rows] == [("demo", 80), ("demo (untrained)", 80), ("ideal", 80)]
    for suffix in ("csv", "md", "tex", "html"):
        assert "demo (untrained)" in (tmp_path / f"indicators.{suffix}").read_text()
    assert f"{rows[0]['value']:.3f}" in command(*arguments)

    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "other models or settings" in refusal(*arguments, "--seed", 1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    (tmp_path / "indicators.tex").write_text("my caption")
    assert "indicators.tex: was edited" in refusal(*arguments)
    assert (tmp_path / "indicators.tex").read_text() == "my caption"
    command(*arguments, "--seed", 1, "--overwrite")
    assert "demo (untrained)" in (tmp_path / "indicators.tex").read_text() and set(tmp_path.iterdir()) == set(before)
    assert (
        json.loads((tmp_path / "indicators.provenance.json").read_text())["settings"]["models"][0]["protocol"]["seed"]
        == 1
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["score", "absent.txt", "--world", WORLD], "absent.txt: no such file"),
        (["score", "pairs.txt", "--world", "absent"], "absent: no such folder"),
        (["drive", "--pairs", "pairs.txt", "--out", "rides.txt"], "pairs.txt, row 2: unknown intersection 'harlem'"),
        (["drive", "--pairs", "pairs.txt", "--out", "pairs.txt"], "would be overwritten"),
        (["drive", "absent", "--out", "rides.txt"], "nor a bundled model (demo)"),
        (["drive", "--world", "other", "--out", "rides.txt"], "other: not the map that demo was made for"),
        (["drive", "--max-moves", 255, "--out", "rides.txt"], "past the context"),
        (["drive", "--temperature", -1, "--out", "rides.txt"], "temperature must be between"),
        (["indicators", "--only", "speed", "--out", "table"], "unknown indicator 'speed'"),
        (["indicators", "--budget", 0, "--out", "table"], "budget must be between"),
        (["indicators", "--out", "pairs.txt"], "is a file"),
        (["world", "other", "--size", 5, "--out", "new"], "needs both --near"),
        (["world", "island", "--out", "other"], "not empty"),
        (["train", "--world", "other", "--width", 50, "--heads", 3, "--out", "new"], "does not split"),
        (["import", "other", "--world", "other", "--out", "new"], "other: has none of model.safetensors"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(refusal, demo, town, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    wm.save_world(town, "other")
    (tmp_path / "pairs.txt").write_text(f"{demo.world.ids[0]} {demo.world.ids[1]}\n{demo.world.ids[0]} harlem\n")
    assert message in refusal(*arguments)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other", "pairs.txt"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_rides_on_standard_output_have_their_counts_on_standard_error(capfd, tmp_path, flags):
    arguments = ["drive", "--rides", "37", "--max-moves", "20", *flags, "--out"]
    main([*arguments, str(tmp_path / "rides.txt")])
    counts = capfd.readouterr().out
    main([*arguments, "/dev/stdout"])
    assert "37" in counts and capfd.readouterr() == ((tmp_path / "rides.txt").read_text(), counts)


def test_a_failed_read_or_write_prints_one_line(tmp_path):
    """In a process of its own, since what a library prints may come from any thread, and as late as the exit."""
    for path in shutil.copytree(locate("demo"), tmp_path / "cut").glob("weights-*/**/d/*"):
        os.truncate(path, min(path.stat().st_size, 100_000))
    script = f"""
import os, pathlib, resource, sys, numpy as np, pandas as pd, wmjax as wm
from wmjax.cli import main, run_guarded
from wmjax.model import arrays

def attempt(call, *arguments):
    try:
        call(*arguments)
    except SystemExit as stop:
        print(stop.code, file=sys.stderr)

os.chdir({str(tmp_path)!r})
attempt(main, ["drive", "cut", "--out", "rides.txt"])
demo, figure = wm.load("demo"), wm.report.figures.Figure(figsize=(1, 1))
figure.subplots().plot(np.random.default_rng(0).random((100, 200)))  # a small PNG and a large PDF
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
attempt(run_guarded, lambda: wm.save(demo, "foreseen"))
arrays.require_room = lambda *sizes: None  # as under a quota
attempt(run_guarded, lambda: wm.save(demo, "unforeseen"))
attempt(run_guarded, lambda: wm.report.Finding(pd.DataFrame(), figure).write(pathlib.Path(), "lines"))
sys.stdout = open("/dev/full", "w")
attempt(run_guarded, lambda: print("counts"))
"""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}  # the limit cuts its files short
    done = subprocess.run(
        [sys.executable, "-B", "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.stderr.splitlines() == [
        "wmjax: cut: its checkpoint is missing or damaged (ValueError)",
        f"wmjax: {tmp_path}/foreseen: File too large",
        f"wmjax: {tmp_path}/unforeseen: File too large",
        f"wmjax: {tmp_path}/lines.pdf: File too large",
        "wmjax: [Errno 28] No space left on device",
    ]
    assert not list(tmp_path.glob("*foreseen"))


def test_a_pipe_is_written_to_and_not_replaced(demo, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    wm.write_rides(pipe, wm.Rides.between([0], [1]), demo.world)
    assert os.read(reader, 100).decode().split() == list(demo.world.ids[:2]) and pipe.is_fifo()
    os.close(reader)


@pytest.mark.parametrize(
    "words",
    ["drive", "explore", "indicators", "world island", "train --steps 1 --world " + str(BUNDLED / "demo/world")],
)
def test_a_url_is_not_taken_for_a_folder(refusal, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    assert "gs://bucket/run: is a URL" in refusal(*words.split(maxsplit=4), "--out", "gs://bucket/run")
    assert not list(tmp_path.iterdir())
