import pandas as pd
import pytest

import wmjax as wm
from experiments import coordinates
from experiments.all import EXPERIMENTS
from wmjax.cli.experiment import main
from wmjax.report.runner import name_of, run_experiment

from .builders import ROOT

pytestmark = pytest.mark.slow

ARGUMENTS = ["--budget", "0.1", "--failures", "60"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiments")
    main(EXPERIMENTS, [*ARGUMENTS, "--out", str(folder)])
    return folder


def test_a_script_gives_a_table_a_figure_and_a_place_in_the_index(folder):
    scripts = {path.stem for path in (ROOT / "experiments").glob("*.py")} - {
        "__init__",
        "accelerator",
        "all",
        "failures",
    }
    assert scripts == set(map(name_of, EXPERIMENTS))
    assert "no snapshots" in (folder / "emergence.undefined.txt").read_text()
    for name in scripts - {"emergence"}:
        assert len(pd.read_csv(folder / f"{name}.csv")) > 5 and (folder / f"{name}.pdf").exists()
        assert f'<img src="{name}.png"' in (folder / "index.html").read_text()


def test_effects_beat_their_controls(folder):
    def best(name, query=None):
        table = pd.read_csv(folder / f"{name}.csv")
        return (table.query(query) if query else table).groupby("condition").value.max()

    position = best("position_by_layer")
    assert position["difference of means"] > 0.9 > 0.2 > position["untrained model"]
    assert position["teleport"] > 0.8 > 0.4 > position["random target"]
    assert best("compass_strength")["compass"] > 0.6 > 0.3 > best("compass_strength")["random plane"]
    arrives = best("compass_ablation", "measure == 'arrives' and distance > 10")
    assert arrives["intact"] > arrives["ablated at all layers"] + 0.4
    assert best("at_goal")["at-goal feature"] > 0.9


def test_a_second_run_does_only_what_is_missing(folder):
    (folder / "coordinates.png").unlink()
    before = {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}
    main(EXPERIMENTS, [*ARGUMENTS, "--out", str(folder)])
    changed = {path.name.split(".")[0] for path in folder.iterdir() if path.stat().st_mtime_ns != before.get(path.name)}
    assert changed == {"coordinates", "index"}
    with pytest.raises(SystemExit, match="other models or settings"):
        main(coordinates.run, ["--budget", "0.2", "--out", str(folder)])


def test_an_undefined_experiment_says_why(town, tmp_path):
    run_experiment(coordinates.run, wm.Study(wm.Taxi.ideal(town)), tmp_path)
    assert "no layers" in (tmp_path / "coordinates.undefined.txt").read_text()
