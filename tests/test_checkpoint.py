import dataclasses
import json

import jax
import numpy as np
import pytest

import wmjax as wm
from wmjax.model import checkpoint
from wmjax.model.transformer import initial_params
from wmjax.training.recipe import settle


@pytest.fixture
def saved(taxi, tmp_path):
    wm.save(taxi, tmp_path / "model")
    return tmp_path / "model"


def test_a_model_loads_as_saved_from_a_relative_path(taxi, saved, monkeypatch):
    monkeypatch.chdir(saved.parent)
    loaded = wm.load("model")
    assert checkpoint.checksum(loaded.model) == checkpoint.checksum(taxi.model)
    assert (loaded.model.arch, loaded.longest_walk, loaded.card.name) == (taxi.model.arch, 9, "model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format=2), "format 2 is newer"),
        (lambda manifest: manifest.pop("architecture"), "model.json: damaged"),
        (lambda manifest: manifest["architecture"].update(n_layers=2), "does not fit the architecture"),
        (lambda manifest: manifest["parts"]["weights"].update(sha256="0"), "checksum differs"),
        (lambda manifest: manifest.update(world_sha256="0"), "not the map"),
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


def test_a_failed_write_leaves_the_earlier_model(taxi, saved, monkeypatch):
    def disk_full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoint, "write_text", disk_full)
    with pytest.raises(OSError, match="No space"):
        checkpoint.overwrite(taxi.untrained(), saved)
    with pytest.raises(OSError, match="No space"):
        wm.save(taxi, saved.parent / "second")
    assert checkpoint.checksum(wm.load(saved).model) == checkpoint.checksum(taxi.model)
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


def test_a_saved_model_does_not_name_the_folder_it_was_made_in(saved):
    assert not any(saved.parent.name.encode() in path.read_bytes() for path in saved.rglob("*") if path.is_file())
