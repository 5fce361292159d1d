"""What a training run tells of its steps."""

import shutil
import struct
import sys

import numpy as np
import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event

import wmjax as wm
from wmjax.pytree import checksum

WORLD = wm.permutations(4)
RECIPE = wm.Recipe(layers=1, width=16, batch=64, optimizer="adamw", learning_rate=0.01, held_out_percent=50)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, told = tmp_path_factory.mktemp("logged") / "model", []
    wm.train(WORLD, folder, RECIPE, steps=25, callback=lambda *each: told.append(each), tensorboard=True)
    return folder, told


def events_in(folder):
    """A record is its length, a checksum, the event and another checksum."""
    for path in sorted(folder.glob("tensorboard/*")):
        content = path.read_bytes()
        while content:
            (size,) = struct.unpack_from("<Q", content)
            yield Event.FromString(content[12 : 12 + size])
            content = content[16 + size :]


def test_the_log_the_callback_and_the_events_have_every_step(run):
    (folder, told), taxi = run, wm.load(run[0])
    log = pd.read_csv(folder / "log.csv")
    pd.testing.assert_frame_equal(log, pd.DataFrame([row for row, _ in told]), check_like=True)
    assert log.step.tolist() == [*range(1, 26)] and log.loss.is_unique and log.seconds.is_monotonic_increasing
    assert log.learning_rate[0] == pytest.approx(0.01 / 50) and log.held_out_kl.count() == 1
    for name in ("targets", "held_out_kl", "seconds"):
        assert log[name].iloc[-1] == pytest.approx(taxi.card.history[name], abs=1e-3)
    assert [checksum(each.model) for _, each in told if each is not None] == [checksum(taxi.model)]
    losses = {x.step: value.simple_value for x in events_in(folder) for value in x.summary.value if value.tag == "loss"}
    assert losses == pytest.approx(dict(zip(log.step, log.loss, strict=True)))
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_the_model_keeps_its_moves_and_its_held_out_share(run):
    taxi = wm.load(run[0])
    assert (taxi.world.moves, taxi.model.vocabulary, taxi.held_out_percent) == (WORLD.moves, 4 + 24, 50)
    # With half of the pairs held out, some of a step's walks find no other pair in their few tries.
    assert 0.85 < np.diff(pd.read_csv(run[0] / "log.csv").targets).mean() / (32 * (taxi.longest_walk + 4)) < 0.98
    with pytest.raises(wm.InputError, match="started with held_out_percent=50, not 5"):
        wm.train(WORLD, run[0], wm.Recipe(held_out_percent=5), steps=30)


def test_steps_that_a_crash_undid_leave_the_log(run, tmp_path):
    def crash(row, taxi):
        if row["step"] == 40:
            raise KeyboardInterrupt

    folder = shutil.copytree(run[0], tmp_path / "model")
    with pytest.raises(KeyboardInterrupt):
        wm.train(WORLD, folder, steps=80, callback=crash)
    lost = pd.read_csv(folder / "log.csv")
    with (folder / "log.csv").open("a") as file:
        file.write("4")  # as a full disk leaves it
    wm.train(WORLD, folder, steps=80)
    log = pd.read_csv(folder / "log.csv")
    assert log.step.tolist() == [*range(1, 81)] and len(lost) >= 40 and log.loss[: len(lost)].equals(lost.loss)


def test_a_finished_run_draws_a_curve_that_it_lacks(run, tmp_path):
    folder = shutil.copytree(run[0], tmp_path / "model", ignore=shutil.ignore_patterns("curve.png"))
    wm.train(WORLD, folder)
    assert all((folder / name).read_bytes() == (run[0] / name).read_bytes() for name in ("curve.png", "log.csv"))


def test_a_curve_of_the_users_is_left_alone_and_our_own_is_drawn_again(run, tmp_path):
    folder = shutil.copytree(run[0], tmp_path / "model")
    for before, steps, kept in ((folder / "curve.png").read_bytes(), 90, False), (b"my figure", 100, True):
        (folder / "curve.png").write_bytes(before)
        wm.train(WORLD, folder, steps=steps)
        assert ((folder / "curve.png").read_bytes() == before) == kept


def test_a_log_of_the_users_is_left_alone(run, tmp_path):
    folder = shutil.copytree(run[0], tmp_path / "model")
    (folder / "log.csv").write_text("my notes\n")
    with pytest.raises(wm.InputError, match=r"log\.csv: is not the log"):
        wm.train(WORLD, folder, steps=30)
    assert (folder / "log.csv").read_text() == "my notes\n"


def test_events_without_their_library_are_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(wm.InputError, match="'tensorboard' extra"):
        wm.train(WORLD, tmp_path / "model", RECIPE, steps=1, tensorboard=True)
    assert not [*tmp_path.iterdir()]
