import dataclasses
import json
import shutil
import types

import jax
import numpy as np
import pytest

import wmjax as wm
from wmjax.model import checkpoint
from wmjax.model.transformer import initial_params
from wmjax.pytree import checksum
from wmjax.training.recipe import settle


@pytest.fixture(scope="module")
def original(taxi, tmp_path_factory):
    wm.save(taxi, folder := tmp_path_factory.mktemp("original") / "model")
    return folder


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def test_a_model_loads_as_saved_from_a_relative_path(taxi, saved, monkeypatch):
    monkeypatch.chdir(saved.parent)
    loaded = wm.load("model")
    assert checksum(loaded.model) == checksum(taxi.model)
    assert (loaded.model.arch, loaded.longest_walk, loaded.card.name) == (taxi.model.arch, 9, "model")


def first_format(manifest):
    """It had no checksum of its own, so the other checks show."""
    del manifest["sha256"]
    manifest["format"] = 1
    return manifest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format=3), "format 3 is newer"),
        (lambda manifest: manifest.update(longest_walk=10), "was altered"),
        (lambda manifest: manifest["architecture"].update(n_heads=4), "was altered"),
        (lambda manifest: manifest.pop("sha256"), "was altered"),
        (lambda manifest: first_format(manifest).pop("architecture"), "model.json: damaged"),
        (lambda manifest: first_format(manifest)["architecture"].update(n_layers=2), "does not fit the architecture"),
        (lambda manifest: first_format(manifest)["parts"]["weights"].update(sha256="0"), "checksum differs"),
        (lambda manifest: first_format(manifest).update(world_sha256="0"), "not the map"),
    ],
)
def test_an_altered_manifest_is_refused(saved, change, message):
    manifest = json.loads((saved / "model.json").read_text())
    change(manifest)
    (saved / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(wm.InputError, match=message):
        wm.load(saved)


def test_a_truncated_checkpoint_is_refused(saved):
    for path in saved.glob("weights-*/**/d/*"):
        path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(wm.InputError, match="damaged"):
        wm.load(saved)


@pytest.mark.parametrize("when", ["beforehand", "in the weights", "in the manifest"])
def test_a_full_disk_leaves_the_earlier_model_and_nothing_else(taxi, saved, monkeypatch, when):
    def fail_as_tensorstore(target, arrays):
        target.mkdir()
        raise ValueError("RESOURCE_EXHAUSTED: Failed to write 202 bytes to file 21: No space left on device")

    def fail(*arguments):
        raise OSError(28, "No space left on device")

    failures = {
        "beforehand": ("shutil.disk_usage", lambda folder: types.SimpleNamespace(total=10**9, free=100)),
        "in the weights": ("orbax.checkpoint.v1.save", fail_as_tensorstore),
        "in the manifest": ("wmjax.files.write_text", fail),
    }
    monkeypatch.setattr(*failures[when])
    before = set(saved.iterdir())
    with pytest.raises(OSError, match="No space"):
        checkpoint.overwrite(taxi.replace(model=jax.tree.map(np.negative, taxi.model)), saved)
    with pytest.raises(OSError, match=r"No space.*second"):
        wm.save(taxi, saved.parent / "second")
    assert set(saved.iterdir()) == before
    assert checksum(wm.load(saved).model) == checksum(taxi.model)
    assert [path.name for path in saved.parent.iterdir()] == ["model"]


def test_a_compact_model_of_manhattans_size_fits_its_limits_and_needs_its_world(town, tmp_path):
    arch = dataclasses.replace(settle(wm.Recipe(preset="manhattan"), town).architecture(town), vocabulary=9 + 4579)
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda x: rng.standard_normal(x.shape, np.float32), initial_params.eval_shape(arch, 0))
    wm.save(wm.Taxi(wm.Transformer(params, arch), town, 9), tmp_path / "small", compact=True)
    sizes = [path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()]
    assert sum(sizes) <= 24e6 and max(sizes) < 16e6 and not list(tmp_path.rglob("*.csv"))
    with pytest.raises(wm.InputError, match="name one with --world"):
        wm.load(tmp_path / "small")
    loaded = wm.load(tmp_path / "small", world=town).model.params["head"]["tokens"]
    assert loaded.dtype == np.float32 and np.allclose(loaded, params["head"]["tokens"], rtol=1e-3, atol=1e-6)


def test_the_demo_is_small_and_drives_on_the_default_island(demo):
    assert sum(path.stat().st_size for path in checkpoint.locate("demo").rglob("*") if path.is_file()) <= 4_000_000
    assert demo.world.fingerprint() == wm.island().fingerprint()


def test_a_saved_model_does_not_name_the_folder_it_was_made_in(original):
    name = original.parent.name.encode()
    assert not any(name in path.read_bytes() for path in original.rglob("*") if path.is_file())
