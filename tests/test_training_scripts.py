"""The scripts that train their own models, from end to end on tiny ones."""

import pandas as pd
import pytest

import wmjax as wm
from experiments import street_variants
from experiments.training import automata, depth, manhattan, regimes
from wmjax.cli import run_script
from wmjax.measures import table

pytestmark = pytest.mark.slow


@pytest.fixture
def run(town, tmp_path):
    def script(function, *flags):
        wm.save_world(town, tmp_path / "town")
        tiny = "--layers", 2, "--width", 16, "--batch", 8, "--longest-walk", 9, "--protocol.budget", 0.01
        run_script(function, [str(each) for each in ("--world", tmp_path / "town", "--out", tmp_path, *tiny, *flags)])

    return script


@pytest.fixture
def one_indicator(monkeypatch):
    """The others are tested elsewhere, and each would compile again for every shape."""
    monkeypatch.setattr(table, "MEASURES", {("angle", "d90"): table.MEASURES["angle", "d90"]})


@pytest.mark.usefixtures("one_indicator")
def test_seeds_and_depth(run, tmp_path, monkeypatch):
    monkeypatch.setattr(street_variants, "VARIANTS", dict([*street_variants.VARIANTS.items()][:1]))
    monkeypatch.setattr(street_variants, "SHARES_OF_SOURCES", (1.0,))
    run(depth.depth, "--steps", 2, "--seeds", 2, "--depths", 3)
    rows = pd.read_csv(tmp_path / "indicators.csv").query("indicator == 'angle'").set_index("model")
    assert list(rows.index) == ["seed-0", "seed-1", "layers-3"] and wm.load(tmp_path / "layers-3").n_layers == 3
    assert rows.seed_mean["seed-0"] == pytest.approx(rows.value[:2].mean()) and rows.seed_sd["seed-0"] > 0
    assert pd.isna(rows.seed_mean["layers-3"]) and len(list(tmp_path.glob("streets/*/street_variants.png"))) == 3


@pytest.mark.usefixtures("one_indicator")
def test_regimes(run, tmp_path):
    run(regimes.regimes, "--steps", 2)
    rows = pd.read_csv(tmp_path / "indicators.csv").query("indicator == 'angle'").set_index("model")
    assert list(rows.index) == [*regimes.REGIMES, "RW (untrained)", "ideal"] and rows.value[:4].nunique() == 4
    assert rows.recipe["RW-NextLat"] == "Muon, sampled targets, NextLat, on random walks"
    assert list(rows.rides[:3]) == ["shortest-paths", "noisy-shortest-paths", "random-walks"]


def test_automata(tmp_path, monkeypatch):
    assert [*automata.worlds()] == ["city", "lattice", "S3", "S4", "S5"]
    monkeypatch.setattr(automata, "worlds", lambda: {"S3": wm.permutations(3)})
    flags = "--steps 600 --layers 2 --width 32 --batch 32 --protocol.budget 0.1"
    run_script(automata.automata, ["--out", str(tmp_path), *flags.split()])
    rows = pd.read_csv(tmp_path / "indicators.csv").set_index(["indicator", "model"])
    assert set(rows.index.levels[0]) == set(automata.INDICATORS) and wm.load(tmp_path / "S3").longest_walk == 12
    # From the details, since a value that its control comes near is undefined.
    arrived = pd.read_json(tmp_path / "indicators.json").query("indicator == 'stress'").details.str["arrived"].tolist()
    assert arrived[0] > arrived[1]
    assert pd.read_csv(tmp_path / "relative_goal.csv").classes.tolist() == [6, 6]
    assert automata.reordering("bac", "bca") == automata.reordering("abc", "acb") != automata.reordering("abc", "bac")
    assert automata.offset("x03y10", "x05y09") == (2, -1)


def test_manhattan(run, town, tmp_path):
    wm.write_rides(tmp_path / "rides.txt", pairs := wm.Taxi.ideal(town, 9).walks(20), town)
    run(manhattan.manhattan, "--minutes", 0.002, "--heads", 1, "--pairs", tmp_path / "rides.txt")
    (folder,) = tmp_path.glob("step-*")
    ours = pd.read_json(folder / "indicators.json").set_index("indicator")
    beside = pd.read_csv(folder / "beside_the_paper.csv").set_index("indicator")
    # The clock decides how far it trains, and so which values are defined.
    assert ours.details["stress"]["distinct_pairs"] == len(set(pairs.pair))
    expected = {**ours.value, "arrived": ours.details["stress"]["arrived"]}
    assert beside.ours.to_dict() == pytest.approx(expected, abs=1e-5, nan_ok=True)
    assert beside["TaxiGPT (paper)"]["stress"] == 0.915
    assert list(beside["ours is higher"]) == list(beside.ours > beside["TaxiGPT (paper)"])
    assert wm.load(folder / "manhattan", world=town).n_layers == 2
