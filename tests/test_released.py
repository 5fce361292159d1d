"""What the first release stored still opens, whole. `released/` was written by it, and is never written again."""

import shutil

import numpy as np
import pytest

import wmjax as wm

from .builders import ROOT


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/released", tmp_path / "released")


def test_a_probe_knows_its_model_and_reads_what_it_did(folder):
    taxi = wm.load(folder / "model")
    probe = wm.features.load_probe(folder / "depth.safetensors", taxi)
    (depths,) = wm.replay(taxi, taxi.walks(2), [probe.read().at(2)])
    np.testing.assert_allclose(depths[:, 2, 0], [3.269426, 3.756457], rtol=1e-4)


def test_a_run_resumes_with_its_optimiser(folder):
    before = wm.load(folder / "model")
    after = wm.train(before.world, folder / "model", steps=30).card.history
    assert after["steps"] == 30 and after["held_out_kl"] < before.card.history["held_out_kl"]


def test_a_sweep_opens(folder):
    assert wm.load_grid(folder / "sweep")["node"].tolist() == [[32, 11, 70, 15, 7, 20]] * 2


def test_a_results_folder_is_still_its_models_own(folder):
    before = (folder / "result/indicators.csv").read_text()
    study = wm.Study(wm.load(folder / "model"), wm.Protocol(budget=0.01))
    wm.report.measure_into(folder / "result", [study], only=["stress"])
    assert (folder / "result/indicators.csv").read_text() == before
