import pandas as pd
import pytest

import wmjax as wm
from experiments import compass_path, coordinates, position_heads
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


def test_the_demo_needs_its_whole_ride_to_find_a_street(folder):
    found = pd.read_csv(folder / "street_variants.history.csv").set_index(["model", "kept"]).value.sort_index()
    assert found["trained", "the last state"].max() < 0.3 < 0.9 < found["trained", "the whole ride"].min()
    assert found["trained", "every move"].min() > 0.4  # they are the real ride's, and so have read its origin
    assert found["planted", "the last state"].min() > 0.8


def test_one_head_of_the_demo_carries_its_position(folder):
    table = pd.read_csv(folder / "position_heads.csv", dtype={"heads": str}).set_index("condition")
    assert set(table.heads["chosen"]) == {"1.2"}
    assert table.value["chosen"].max() < 0.15 and table.value.drop("chosen").min() > 0.6


def test_the_compass_follows_the_place_the_last_move_and_the_goal_token(folder):
    edits, paths = (
        pd.read_csv(folder / f"{name}.csv").set_index(["rides", "measure", "condition"]).value.sort_index()
        for name in ("compass_path", "compass_path.paths")
    )
    for name, share in {"none": 0, "really driven": 1}.items():
        assert edits[:, "compass", name].to_numpy() == pytest.approx(share, abs=1e-3)
    goalward, turned = edits["another seventh move", "goalward scenes"], paths["another seventh move", "compass"]
    assert goalward["place + move"] > 0.95 > 0.9 > goalward["place"] > goalward["place + wrong move"]
    assert turned["place by MLPs"] > 0.4 and turned["move by MLPs"] > 0.15
    assert abs(turned["place by heads"]) < 0.05 and abs(turned["move by heads"]) < 0.05
    by_goal_token = paths["another origin", :, "goal token"]
    assert by_goal_token["compass"] > 0.1 > 0.03 > abs(by_goal_token["position"])


def test_a_second_run_does_only_what_is_missing(folder):
    (folder / "coordinates.png").unlink()
    before = {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}
    main(EXPERIMENTS, [*ARGUMENTS, "--out", str(folder)])
    changed = {path.name.split(".")[0] for path in folder.iterdir() if path.stat().st_mtime_ns != before.get(path.name)}
    assert changed == {"coordinates", "index"}
    with pytest.raises(SystemExit, match="other models or settings"):
        main(coordinates.run, ["--budget", "0.2", "--out", str(folder)])


@pytest.mark.parametrize("experiment", [coordinates.run, position_heads.run, compass_path.run], ids=name_of)
def test_an_undefined_experiment_says_why(experiment, town, tmp_path):
    run_experiment(experiment, wm.Study(wm.Taxi.ideal(town)), tmp_path)
    assert "no layers" in (tmp_path / f"{name_of(experiment)}.undefined.txt").read_text()
