"""What the first release stored still opens, whole. `released/` was written by it, and is never written again."""

import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import wmjax as wm
from wmjax.pytree import checksum
from wmjax.report import figures
from wmjax.report.runner import run_all
from wmjax.training import run

from .builders import ROOT
from .test_results import measure_only_stress


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/released", tmp_path / "released")


def test_a_world_opens_with_every_street_and_coordinate(folder):
    world = wm.load_world(folder / "model/world")
    assert (world.n_nodes, world.n_streets, world.lat_lon[0].tolist()) == (90, 161, [-0.0031485, 0.000486])
    assert (world.fingerprint()[:16], checksum(world.lat_lon)[:16]) == ("92d9c1711faa7582", "799a764b57fd9b86")


def test_a_model_opens_with_every_weight_and_its_history(folder):
    taxi = wm.load(folder / "model")
    assert checksum(taxi.model)[:16] == "3f616e2c115f8e5f"
    assert (taxi.longest_walk, taxi.data, taxi.n_layers, taxi.model.width) == (9, "random-walks", 2, 8)
    assert (taxi.card.history["steps"], taxi.card.history["held_out_kl"]) == (4, 4.241281127929687)


def test_a_compact_model_opens_with_its_world(folder):
    full, compact = wm.load(folder / "model"), wm.load(folder / "compact", world=folder / "model/world")
    halved = jax.tree.map(lambda x: np.asarray(x, np.float16).astype(np.float32), full.model)
    assert checksum(compact.model) == checksum(halved)


def test_an_optimiser_opens_with_its_moments_and_its_count_of_steps(folder):
    taxi = wm.load(folder / "model")
    recipe = run.stored_recipe(taxi, folder / "model", wm.Recipe(), None)
    state = jax.tree.leaves(run.load_learning(taxi, folder / "model", recipe).optimizer)
    assert {int(x) for x in state if x.dtype.kind == "i"} == {4} and all(x.any() for x in state)
    assert sum(x.size for x in state) > sum(x.size for x in jax.tree.leaves(taxi.model))


def test_a_probe_knows_its_model_and_reads_what_it_did(folder):
    taxi = wm.load(folder / "model")
    probe = wm.features.load_probe(folder / "depth.safetensors", taxi)
    (depths,) = wm.replay(taxi, taxi.walks(2), [probe.read().at(2)])
    np.testing.assert_allclose(depths[:, 2, 0], [3.269426, 3.756457], rtol=1e-4)
    with pytest.raises(wm.InputError, match="another model"):
        wm.features.load_probe(folder / "depth.safetensors", taxi.untrained())


def test_a_run_resumes_with_its_optimiser_under_any_name_and_on_its_own_coordinates(folder):
    before = wm.load(moved := (folder / "model").rename(folder / "a\\b[1]"))
    with pytest.raises(wm.InputError, match="its coordinates differ"):
        wm.train(before.world.replace(lat_lon=before.world.lat_lon * (1, 2)), moved, steps=30)
    wm.train(before.world, moved, steps=30)
    after = wm.load(moved).card.history
    assert after["steps"] == 30 and after["held_out_kl"] < before.card.history["held_out_kl"]


def test_a_sweep_opens_with_its_axes(folder):
    table = wm.load_grid(folder / "sweep").table().to_dict("list")
    assert table == {"strength": [0.0] * 6 + [2.0] * 6, "item": [*range(6)] * 2, "node": [32, 11, 70, 15, 7, 20] * 2}


def test_a_results_folder_is_still_its_models_own(folder):
    before = pd.read_csv(folder / "result/indicators.csv")
    study = wm.Study(wm.load(folder / "model"), wm.Protocol(budget=0.01))
    with pytest.raises(wm.InputError, match="other models or settings"):
        wm.report.measure_into(folder / "result", [wm.Study(study.taxi.untrained(), study.protocol)], only=["stress"])
    (folder / "result/indicators.tex").write_text("my caption")
    wm.report.measure_into(folder / "result", [study], only=["stress"])
    assert [path.read_text() for path in folder.glob("result/*.kept-*/indicators.tex")] == ["my caption"]
    assert pd.read_csv(folder / "result/indicators.csv").value.equals(before.value)


def experiment(study):
    return wm.report.Finding(pd.DataFrame({"value": [study.protocol.seed]}), figures.Figure(figsize=(1, 1)))


def test_edits_in_results_with_no_checksums_are_kept_beside_the_new_files(folder, monkeypatch):
    measure_only_stress(monkeypatch)
    out, edited = folder / "experiments", ("index.html", "test_released.csv")
    for name in edited:
        (out / name).write_text(f"my {name}")
    run_all([experiment], wm.Study(wm.load(folder / "model"), wm.Protocol(budget=0.01)), out)
    for name in edited:
        assert [path.read_text() for path in out.glob(f"*.kept-*/{name}")] == [f"my {name}"]
    assert (out / "test_released.csv").read_text() == "value\n0\n"
