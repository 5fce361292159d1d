"""A sweep's folder loses nothing, and serves only the sweep that made it."""

import itertools
import json
import signal
import subprocess
import sys

import filelock
import jax
import numpy as np
import pytest

import wmjax as wm
from wmjax.run import store

from .builders import ROOT, ragged_prompts
from .test_sweep import pushed_ride

TABLE, GAIN = np.arange(3.0), 2.0


def helper(x):
    return GAIN * x + jax.numpy.asarray(TABLE)[x % 3]


def trial(taxi, x, offset, a, condition):
    return {"y": helper(x) * a + offset[0] + condition, "odd": x % 2 == 1}


@pytest.fixture
def run(taxi, tmp_path):
    def run(taxi=taxi, items=range(12), trial=trial, **changes):
        options = {"shared": {"offset": np.ones(2)}, "a": range(10), "condition": {"on": 1.0, "off": 0.0}}
        return wm.sweep(trial, taxi, np.array(items), **options | {"rows": 8, "out": tmp_path} | changes)

    return run


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.glob("[!.]*")}


def assert_same(one, other):
    assert one.table().equals(other.table()) and one.notes == other.notes


def real_sweep(model, out):
    taxi = wm.load(model)
    axes = {"strength": [0.0, 1.0, 3.0], "layer": [2], "seed": [0, 1]}
    return wm.sweep(pushed_ride, taxi, ragged_prompts(taxi, 11), rows=6, out=out, **axes)


def test_a_killed_sweep_goes_on_in_another_process(taxi, tmp_path, tmp_path_factory):
    wm.save(taxi, model := tmp_path_factory.mktemp("models") / "taxi")  # made twice, its last bits could differ
    script = f"""
import os, pathlib, wmjax
from tests.test_resume import real_sweep
wmjax.runtime.cache_compilations()
rename = pathlib.Path.replace
pathlib.Path.replace = lambda a, b: os.kill(os.getpid(), 9) if len(list(b.parent.glob("part*"))) == 2 else rename(a, b)
real_sweep({str(model)!r}, {str(tmp_path)!r})
"""
    killed = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    before = contents(tmp_path)
    assert len(before) == 3 and list(tmp_path.glob(".draft*"))
    np.testing.assert_array_equal(real_sweep(model, tmp_path)["tokens"], real_sweep(model, None)["tokens"])
    assert before.items() < contents(tmp_path).items() and not list(tmp_path.glob(".draft*"))


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_sweep_keeps_its_parts_and_may_go_on_with_other_rows(run, tmp_path, monkeypatch, error):
    count, save = itertools.count(), np.savez

    def failing(path, **arrays):
        save(path, **arrays)
        if next(count) == 3:
            raise error

    monkeypatch.setattr(np, "savez", failing)
    with pytest.raises(type(error)):
        run()
    before = contents(tmp_path)
    with pytest.raises(wm.InputError, match=r"only \d+% is done"):
        wm.load_grid(tmp_path)
    assert_same(run(rows=4), run(out=None))
    assert_same(wm.load_grid(tmp_path), run(out=None))
    assert len(before) == 4 and before.items() < contents(tmp_path).items()


def test_other_settings_are_refused_by_name_and_leave_the_folder_whole(run, taxi, tmp_path, monkeypatch):
    run()
    before = contents(tmp_path)
    changes = [
        ("weights", {"taxi": taxi.replace(model=jax.tree.map(np.negative, taxi.model))}),
        ("precision", {"taxi": taxi.with_precision("bfloat16")}),
        ("world", {"taxi": taxi.replace(world=taxi.world.replace(lat_lon=taxi.world.lat_lon + 1))}),
        ("items", {"items": range(1, 13)}),
        ("axes", {"a": range(1, 11)}),
        ("axes", {"condition": {"on": 1.0, "off": 0.5}}),
        ("shared arrays", {"shared": {"offset": np.array([1.0, 2.0])}}),
        ("trial", {"prepare": lambda taxi, x: x + 1}),
        ("trial", {"prepare": jax.jit(lambda taxi, x: jax.numpy.asarray(np.arange(12))[x])}),
        ("trial", {"trial": lambda taxi, x, **cell: trial(taxi, x, **cell | {"a": cell["a"] ** 2})}),
    ]
    for name, change in changes:
        with pytest.raises(wm.InputError, match=f"differs in its {name}; choose"):
            run(**change)
    for name, value in {"GAIN": 2.000001, "TABLE": TABLE[::-1]}.items():
        with monkeypatch.context() as patch, pytest.raises(wm.InputError, match="differs in its trial"):
            patch.setitem(globals(), name, value)
            run()
    run(trial=lambda taxi, x, **cell: trial(taxi, x, **cell))
    assert contents(tmp_path) == before


def test_each_checkpoint_is_checked_and_its_precision_noted(run, taxi, tmp_path):
    grid = run({"full": taxi, "half": taxi.with_precision("bfloat16")})
    assert_same(wm.load_grid(tmp_path), grid)
    assert "\nhalf ran in bfloat16." in wm.report.as_markdown(grid.summary("y"))
    with pytest.raises(wm.InputError, match="differs in its precision"):
        run({"full": taxi, "half": taxi})


def test_damaged_and_foreign_parts_are_computed_again(run, tmp_path):
    expected = run()
    run(out=tmp_path / "other", items=range(1, 13))
    cut, flipped, foreign, pickled = sorted(tmp_path.glob("part*"))[:4]
    cut.write_bytes(cut.read_bytes()[:-40])
    with np.load(flipped) as part:
        numbers = part["results/y"].tobytes()
    flipped.write_bytes(flipped.read_bytes().replace(numbers, numbers[::-1]))
    foreign.write_bytes((tmp_path / "other" / foreign.name).read_bytes())
    with np.load(pickled) as part:
        objects = dict(part) | {"results/y": -part["results/y"].astype(object)}
    np.savez(pickled, **objects)
    with pytest.raises(wm.InputError, match="npz is damaged"):
        wm.load_grid(tmp_path)
    assert_same(run(), expected)
    assert_same(wm.load_grid(tmp_path), expected)


def test_folders_and_trials_that_cannot_be_used(run, tmp_path):
    def printing(taxi, x, **cell):
        jax.debug.callback(print, x)
        return {"y": x}

    with pytest.raises(wm.InputError, match="calls back into Python"):
        run(trial=printing)
    run()
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(wm.InputError, match="another sweep is using"):
        run()
    manifest = json.loads((path := tmp_path / store.MANIFEST).read_text())
    for change, message in [({"format": 2}, "format 2 is newer"), ({"settings": []}, "was altered")]:
        path.write_text(json.dumps(manifest | change))
        for use in (run, lambda: wm.load_grid(tmp_path)):
            with pytest.raises(wm.InputError, match=message):
                use()
    path.unlink()
    with pytest.raises(wm.InputError, match=r"holds no sweep\.json"):
        run()
