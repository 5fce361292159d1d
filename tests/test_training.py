import dataclasses
import json
import shutil

import filelock
import jax
import numpy as np
import pytest

import wmjax as wm
from wmjax.model import checkpoint
from wmjax.rides.walks import is_held_out
from wmjax.training import held_out_kl
from wmjax.training.objective import draw_batch, plans_for_every_goal, total_kl

from .builders import python

RECIPE = wm.Recipe(layers=2, width=32, batch=32, longest_walk=8)


@pytest.fixture(scope="module")
def trained(town, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    return wm.train(town, folder, RECIPE, steps=1005), folder


def test_training_learns_and_reports_the_held_out_kl(trained):
    taxi, folder = trained
    rides, history = taxi.walks(512, split="held_out"), wm.load(folder).card.history
    assert history["steps"] == 1005 and history["held_out_kl"] == pytest.approx(held_out_kl(wm.load(folder), rides))
    assert history["held_out_kl"] < held_out_kl(taxi.untrained(), rides) / 5
    assert held_out_kl(wm.Taxi.ideal(taxi.world, 8), rides) == pytest.approx(0, abs=1e-6)


def test_a_packed_batch_has_no_padding_no_held_out_pair_and_no_leak_between_rides(either_taxi, town):
    batch = draw_batch(town, None, jax.random.key(0), 300, 9)
    state, counts = jax.device_get(batch.state), np.asarray(batch.counts)
    assert state.live.all()
    tabled = draw_batch(town, plans_for_every_goal(town, 9), jax.random.key(0), 300, 9)
    np.testing.assert_allclose(np.exp(batch.targets), np.exp(tabled.targets), atol=1e-5)

    alone = np.split(state.token.ravel(), np.flatnonzero(state.position.ravel() == 0)[1:])
    rides = wm.Rides.of(
        [np.pad(row, (0, 11 - len(row)), constant_values=wm.END) for row in alone], list(map(len, alone))
    )
    held_out = np.asarray(is_held_out(rides.origin, rides.goal))
    assert held_out.any() and counts.sum() == (rides.length - 1)[~held_out].sum()
    unpacked = held_out_kl(either_taxi.replace(world=town), rides[~held_out])
    assert total_kl(either_taxi.model, batch) / counts.sum() == pytest.approx(unpacked, rel=1e-4)


def test_an_interrupted_run_resumes_to_the_same_weights(trained, town, tmp_path, monkeypatch):
    overwrite = checkpoint.overwrite

    def interrupt_after_step_30(taxi, *arguments, **options):
        overwrite(taxi, *arguments, **options)
        if taxi.card.history["steps"] == 30:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "overwrite", interrupt_after_step_30)
        wm.train(town, tmp_path, RECIPE, steps=1005, checkpoint_seconds=0)
    assert wm.load(tmp_path).card.history["steps"] == 30
    assert checkpoint.checksum(wm.train(town, tmp_path).model) == checkpoint.checksum(trained[0].model)
    assert len(list(tmp_path.glob("weights-*"))) == 1


def test_four_devices_resume_a_run_as_one_does(trained, town, tmp_path):
    one, four = (shutil.copytree(trained[1], tmp_path / name) for name in ("one", "four"))
    printed = python(
        "-m", "wmjax", "train", "--world", four / "world", "--out", four, "--steps", 1010, "--json", devices=4
    )
    assert json.loads(printed)["steps"] == 1010
    weights = wm.train(town, one, steps=1010).model.params
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), wm.load(four).model.params, weights)
    assert checkpoint.checksum(weights) != checkpoint.checksum(trained[0].model)


def test_a_non_finite_loss_stops_with_the_checkpoint_kept(trained, town, tmp_path):
    taxi, source = trained
    folder = shutil.copytree(source, tmp_path / "model")
    broken = taxi.replace(model=jax.tree.map(lambda weight: weight * np.float32(1e30), taxi.model))
    optimizer = checkpoint.load_optimizer(folder, wm.training.recipe.muon(RECIPE).init(taxi.model.params))
    checkpoint.overwrite(broken, folder, optimizer=optimizer)
    with pytest.raises(wm.InputError, match="the loss is nan"):
        wm.train(town, folder, steps=2000)
    assert checkpoint.checksum(wm.load(folder).model) == checkpoint.checksum(broken.model)


def test_a_folder_in_use_for_something_else_is_left_alone(trained, town, tmp_path):
    _, folder = trained
    before = (folder / "model.json").read_text()
    with pytest.raises(wm.InputError, match="started with width=32, not 64"):
        wm.train(town, folder, dataclasses.replace(RECIPE, width=64), steps=2000)
    with pytest.raises(wm.InputError, match="not the map"):
        wm.train(wm.island(100, seed=4), folder, steps=2000)
    with filelock.FileLock(folder / ".lock"), pytest.raises(wm.InputError, match="another training run"):
        wm.train(town, folder, steps=2000)
    assert (folder / "model.json").read_text() == before
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(wm.InputError, match="not empty"):
        wm.train(town, tmp_path, RECIPE, steps=1)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
