"""The model folder: `model.json`, the Orbax checkpoint it names, and a copy of the world.

A checkpoint is written under a new name and `model.json` is then replaced to point at it, so the folder
holds a whole model at every moment. With several hosts, all of them call each function here.
"""

import contextlib
import dataclasses
import os
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wmjax import hosts
from wmjax.errors import InputError, Undefined
from wmjax.files import json_checksum
from wmjax.model import hub
from wmjax.model.arrays import read_arrays, write_arrays
from wmjax.model.taxi import Card, Taxi
from wmjax.model.transformer import Architecture, Transformer, initial_params, move_to_device
from wmjax.records import Format, Record
from wmjax.world import World, load_world, save_world
from wmjax.world.graph import project

FORMAT = Format(2, oldest=2)
MANIFEST = "model.json"
BUNDLED = Path(__file__).parent.parent / "bundled"
# How far rounding may move an intersection: five decimals of a degree, and little beside the size of the map.
_ROUNDING_METRES, _ROUNDING_SHARE = 1.0, 0.01


def save(taxi: Taxi, folder: Path | str, *, compact: bool = False, optimizer: Any = None) -> None:
    """Write a new model folder. A `compact` one has float16 weights, and only hashes of its world."""
    with hosts.new_folder(Path(folder)) as draft:
        if compact:
            taxi = taxi.replace(model=jax.tree.map(_halved, taxi.model))
        else:
            hosts.on_first(lambda: save_world(taxi.world, draft / "world"))
        _write(taxi, draft, optimizer, _coordinates_checksum(taxi.world))


def _halved(weight: Any) -> np.ndarray:
    if np.abs(weight).max() > np.finfo(np.float16).max:
        raise InputError("a weight is too large for float16, so the model cannot be saved compact")
    return np.asarray(weight, np.float16)


def overwrite(taxi: Taxi, folder: Path, *, optimizer: Any = None) -> None:
    """Replace the weights in an existing model folder. Its map stays."""
    _write(taxi, folder, optimizer, _read_manifest(folder).get("coordinates_sha256"))


def _write(taxi: Taxi, folder: Path, optimizer: Any, coordinates_sha256: str | None) -> None:
    if not isinstance(taxi.model, Transformer):
        raise InputError(f"{taxi.card.name} is not one of wmjax's transformers, so it cannot be saved")
    if taxi.edits:
        raise InputError(f"{taxi.card.name} has edits, which are code and cannot be saved; save the taxi without them")
    trees = {"weights": taxi.model.params, "optimizer": optimizer}
    try:
        manifest = {
            "architecture": dataclasses.asdict(taxi.model.arch),
            "longest_walk": taxi.longest_walk,
            "data": taxi.data,
            "held_out_percent": taxi.held_out_percent,
            "world_sha256": taxi.world.fingerprint(),
            "coordinates_sha256": coordinates_sha256,
            "history": taxi.card.history,
            "parts": {name: _write_part(folder, name, tree) for name, tree in trees.items() if tree is not None},
        }
        hosts.on_first(lambda: FORMAT.write(folder / MANIFEST, manifest))
    finally:
        if hosts.is_first():
            _remove_unnamed(folder)


def _write_part(folder: Path, name: str, tree: Any) -> dict[str, str]:
    target = folder / f"{name}-{hosts.new_tag()}"
    return {"folder": target.name, "sha256": write_arrays(target, tree)}


def _read_part(folder: Path, part: dict[str, str], like: Any) -> Any:
    return read_arrays(folder / Path(part["folder"]).name, part["sha256"], like)


def _remove_unnamed(folder: Path) -> None:
    """The checkpoint that was replaced, or what there is of one that failed."""
    parts = _read_manifest(folder)["parts"] if (folder / MANIFEST).exists() else {}
    for name in ("weights", "optimizer"):
        for older in folder.glob(f"{name}-{'[0-9a-f]' * 8}*"):
            if older.name != parts.get(name, {}).get("folder"):
                shutil.rmtree(older, ignore_errors=True)


def load(model: Path | str = "demo", *, world: Path | str | World | None = None) -> Taxi:
    """Open a model folder, the bundled "demo", or "hf:owner/name" on the Hugging Face hub, as a `Taxi`.

    No code in the folder is run.

    Args:
        world: A `World` or its folder, in place of the model's own copy of its map. A compact model needs it.

    >>> wm.load("demo").card.name
    'demo'
    """
    folder = locate(model)
    manifest = _read_manifest(folder)
    if world is None and not (folder / "world").is_dir():
        raise InputError(f"{model}: has no copy of its map; name one with --world")
    source = folder / "world" if world is None else world
    streets = source if isinstance(source, World) else load_world(source)
    if differing := _differing(streets, manifest, None if world is None else folder / "world"):
        label = "this world" if isinstance(source, World) else source
        raise InputError(f"{label}: not the map that {model} was made for (its {differing} differ)")
    arch = manifest["architecture"]
    try:
        params = _read_part(folder, manifest["parts"]["weights"], initial_params.eval_shape(arch, 0))
    except InputError:
        if _read_manifest(folder) == manifest:
            raise
        return load(model, world=streets)  # a training run replaced the checkpoint meanwhile
    move_to_device(params)
    name = os.fsencode(folder.resolve().name).decode(errors="replace")  # it goes into tables
    name = hub.name_on_hub(model) if hub.is_on_hub(model) else name
    card = Card(name, manifest["history"], folder.resolve())
    taxi = Taxi(Transformer(params, arch), streets, manifest["longest_walk"], card, manifest["data"])
    return taxi.replace(held_out_percent=manifest.get("held_out_percent", 1))  # 0.1.0 knew no other


def _coordinates_checksum(world: World) -> str | None:
    """To six decimals, so that the last bits of a generated world do not count."""
    degrees = np.ravel(world.lat_lon).tolist()
    return json_checksum([f"{each:z.6f}" for each in degrees]) if world.has_coordinates else None


def _differing(world: World, manifest: Record, own_copy: Path | None) -> str | None:
    """What sets it apart from the model's map. Coordinates count where both have them."""
    if world.fingerprint() != manifest["world_sha256"]:
        return "intersections or streets"
    recorded = manifest.get("coordinates_sha256")  # 0.1.0 recorded none
    if not world.has_coordinates or _coordinates_checksum(world) == recorded:
        return None
    with contextlib.suppress(InputError):  # the copy may be missing or damaged
        if own_copy and not _differing(own := load_world(own_copy), manifest, None) and own.has_coordinates:
            moved = np.linalg.norm(project(np.asarray(world.lat_lon), np.asarray(own.lat_lon)), axis=1).max()
            return "coordinates" if moved > min(_ROUNDING_METRES, _ROUNDING_SHARE * np.ptp(own.metres)) else None
    return "coordinates" if recorded else None


def require_resumable(folder: Path) -> None:
    if "optimizer" not in _read_manifest(folder)["parts"]:
        raise InputError(f"{folder}: has no optimiser state, so it cannot be resumed; choose another folder")


def load_optimizer(folder: Path, like: Any) -> Any:
    return _read_part(folder, _read_manifest(folder)["parts"]["optimizer"], like)


def snapshot_folder(folder: Path, step: int) -> Path:
    return folder / "snapshots" / f"step-{step:07}"


def snapshots(taxi: Taxi) -> list[Path]:
    """The model folders that its training kept, earliest first."""
    steps, home = taxi.card.history.get("snapshots"), taxi.card.folder
    if not steps or home is None or not (home / "snapshots").is_dir():
        raise Undefined("it has no snapshots; train with --snapshots 12")
    return [snapshot_folder(home, step) for step in steps]


def locate(model: Path | str) -> Path:
    """A model folder of the user's comes before a bundled model of the same name."""
    given = hub.own_model(model) if hub.is_on_hub(model) else Path(model)
    for folder in (given, BUNDLED / str(model)):
        if (folder / MANIFEST).is_file():
            return folder
    if (given / "config.json").is_file():
        raise InputError(f"{model}: a Hugging Face folder; convert it first with 'wmjax import'")
    bundled = ", ".join(sorted(path.parent.name for path in BUNDLED.glob(f"*/{MANIFEST}")))
    raise InputError(f"{model}: neither a folder with {MANIFEST} nor a bundled model ({bundled})")


def _read_manifest(folder: Path) -> Record:
    manifest = FORMAT.read(folder / MANIFEST)
    try:
        return manifest | {"architecture": Architecture.from_record(manifest["architecture"])}
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST}: has an architecture that this wmjax does not know ({error})") from None
