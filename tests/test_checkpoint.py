import dataclasses
import json
import shutil
import signal
import threading
import time
import types

import jax
import numpy as np
import pytest
from orbax.checkpoint import v1 as orbax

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


@pytest.mark.parametrize(
    ("change", "sealed_again", "message"),
    [
        (lambda manifest: manifest.update(format=3), False, "format 3 is newer"),
        (lambda manifest: manifest.update(format=1, sha256=None), False, "format 1 is older than any release"),
        (lambda manifest: manifest.update(longest_walk=10), False, "was altered"),
        (lambda manifest: manifest["architecture"].update(n_heads=4), False, "was altered"),
        (lambda manifest: manifest.pop("sha256"), False, "was altered"),
        (lambda manifest: manifest["architecture"].update(experts=2), True, "architecture that this wmjax does not"),
        (lambda manifest: manifest["architecture"].update(n_layers=2), True, "does not fit the architecture"),
        (lambda manifest: manifest["parts"]["weights"].update(sha256="0"), True, r"damaged \(its checksum differs"),
        (lambda manifest: manifest.update(world_sha256="0"), True, "not the map"),
    ],
)
def test_an_altered_manifest_is_refused(saved, change, sealed_again, message):
    path = saved / "model.json"
    manifest = checkpoint.FORMAT.read(path) if sealed_again else json.loads(path.read_text())
    change(manifest)
    checkpoint.FORMAT.write(path, manifest) if sealed_again else path.write_text(json.dumps(manifest))
    with pytest.raises(wm.InputError, match=message):
        wm.load(saved)


@pytest.mark.parametrize("name", ["a\\b", "runs[1]", "gs:", "x.__lock", "a\udcffb", "50% é\n#?*"])
def test_a_model_saves_and_loads_under_any_name(taxi, tmp_path, name):
    wm.save(taxi, folder := tmp_path / name / name)
    negated = taxi.replace(model=jax.tree.map(np.negative, taxi.model))
    checkpoint.overwrite(negated, folder)
    loaded = wm.load(folder)
    assert checksum(loaded.model) == checksum(negated.model)
    assert loaded.card.name == name.replace("\udcff", "\ufffd")
    assert [*tmp_path.iterdir(), *folder.parent.iterdir()] == [folder.parent, folder]


def placed(world, change):
    return world.replace(lat_lon=change(np.array(world.lat_lon)))


def one_moved(lat_lon):
    lat_lon[7, 0] += 5e-5  # 5.6 metres
    return lat_lon


@pytest.fixture(scope="module")
def manhattanite(taxi):
    """Its coordinates have all of their digits."""
    return taxi.replace(world=placed(taxi.world, lambda lat_lon: lat_lon / 0.7 + (40.7, -74.0)))


@pytest.mark.parametrize("compact", [False, True])
def test_a_world_with_other_coordinates_is_refused_and_a_rounded_one_is_not(manhattanite, tmp_path, compact):
    world, folder = manhattanite.world, tmp_path / "model"
    wm.save(manhattanite, folder, compact=compact)
    for change in (one_moved, lambda lat_lon: lat_lon * (1, 1.001), lambda lat_lon: lat_lon[::-1]):
        with pytest.raises(wm.InputError, match="its coordinates differ"):
            wm.load(folder, world=placed(world, change))
    wm.save_world(world, tmp_path / "world")
    np.testing.assert_array_equal(wm.load(folder, world=tmp_path / "world").world.lat_lon, world.lat_lon)
    beside_a_copy = [] if compact else [lambda x: x.round(5), lambda x: x.astype(np.float32)]
    for change in (lambda x: x.round(6), lambda x: x * np.nan, *beside_a_copy):
        same = placed(world, change)
        assert wm.load(folder, world=same).world is same


def test_a_models_own_copy_of_its_map_is_checked_and_can_be_stood_in_for(taxi, saved):
    shutil.rmtree(saved / "world")
    wm.save_world(other := placed(taxi.world, one_moved), saved / "world")
    for world in (None, other):
        with pytest.raises(wm.InputError, match="its coordinates differ"):
            wm.load(saved, world=world)
    (saved / "world/nodes.csv").write_text("")
    assert wm.load(saved, world=taxi.world).world is taxi.world


@pytest.mark.parametrize("compact", [False, True])
def test_a_map_that_had_no_coordinates_may_be_given_them(taxi, tmp_path, compact):
    wm.save(taxi.replace(world=placed(taxi.world, lambda x: x * np.nan)), tmp_path / "model", compact=compact)
    assert wm.load(tmp_path / "model", world=taxi.world).world is taxi.world


def test_a_checkpoint_on_rounded_coordinates_leaves_the_model_its_own(manhattanite, tmp_path):
    wm.save(manhattanite, folder := tmp_path / "model")
    checkpoint.overwrite(manhattanite.replace(world=placed(manhattanite.world, lambda x: x.round(5))), folder)
    np.testing.assert_array_equal(wm.load(folder).world.lat_lon, manhattanite.world.lat_lon)


def test_ctrl_c_during_a_save_waits_for_the_writer_and_leaves_the_earlier_model(taxi, saved, monkeypatch):
    save, ended, before = orbax.save, [], set(saved.iterdir())

    def interrupted(*arguments):
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended.append(save(*arguments))

    monkeypatch.setattr(orbax, "save", interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with none
    try:
        with pytest.raises(KeyboardInterrupt):
            checkpoint.overwrite(taxi.replace(model=jax.tree.map(np.negative, taxi.model)), saved)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert ended and set(saved.iterdir()) == before and checksum(wm.load(saved).model) == checksum(taxi.model)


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
        "in the manifest": ("wmjax.records.write_text", fail),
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
