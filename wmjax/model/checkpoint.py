"""The model folder: `model.json`, the Orbax checkpoint it names, and a copy of the world.

A checkpoint is written under a new name and `model.json` is then replaced to point at it, so the folder
holds a whole model at every moment. With several hosts, all of them call each function here.
"""

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wmjax import hosts
from wmjax.errors import InputError, Undefined
from wmjax.files import NO_ROOM, flush, read_json_object, require_format, require_room, require_unaltered, write_sealed
from wmjax.model.taxi import Card, Taxi
from wmjax.model.transformer import Architecture, Transformer, initial_params
from wmjax.pytree import checksum
from wmjax.world import World, load_world, save_world

FORMAT = 2  # format 1 has no checksum of the manifest itself
MANIFEST = "model.json"
_FILE_BYTES = 8 * 1024**2  # small enough for any code host
_IN_FLIGHT_BYTES = 2 * 1024**3
BUNDLED = Path(__file__).parent.parent / "bundled"


def save(taxi: Taxi, folder: Path | str, *, compact: bool = False, optimizer: Any = None) -> None:
    """Write a new model folder. A `compact` one has float16 weights, and only the hash of its world."""
    with hosts.new_folder(Path(folder)) as draft:
        if compact:
            taxi = taxi.replace(model=jax.tree.map(_halved, taxi.model))
        else:
            hosts.on_first(lambda: save_world(taxi.world, draft / "world"))
        overwrite(taxi, draft, optimizer=optimizer)


def _halved(weight: Any) -> np.ndarray:
    if np.abs(weight).max() > np.finfo(np.float16).max:
        raise InputError("a weight is too large for float16, so the model cannot be saved compact")
    return np.asarray(weight, np.float16)


def overwrite(taxi: Taxi, folder: Path, *, optimizer: Any = None) -> None:
    """Replace the weights in an existing model folder."""
    if not isinstance(taxi.model, Transformer):
        raise InputError(f"{taxi.card.name} is not one of wmjax's transformers, so it cannot be saved")
    trees, arch = {"weights": taxi.model.params, "optimizer": optimizer}, taxi.model.arch
    try:
        parts = {name: _write_arrays(folder, name, tree) for name, tree in trees.items() if tree is not None}
        hosts.on_first(lambda: _commit(folder, _manifest(taxi, arch, parts)))
    finally:
        if hosts.is_first():
            _remove_unnamed(folder)


def _manifest(taxi: Taxi, arch: Architecture, parts: dict[str, Any]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "architecture": dataclasses.asdict(arch),
        "longest_walk": taxi.longest_walk,
        "data": taxi.data,
        "world_sha256": taxi.world.fingerprint(),
        "history": taxi.card.history,
        "parts": parts,
    }


def _commit(folder: Path, manifest: dict[str, Any]) -> None:
    for part in manifest["parts"].values():
        for marker in (folder / part["folder"]).rglob("commit_success.txt"):
            marker.write_text("")  # Orbax puts the full path here, which a shared model should not give away
        flush(folder / part["folder"])
    write_sealed(folder / MANIFEST, manifest)


def _remove_unnamed(folder: Path) -> None:
    """The checkpoint that was replaced, or what there is of one that failed."""
    parts = _read_manifest(folder)["parts"] if (folder / MANIFEST).exists() else {}
    for name in ("weights", "optimizer"):
        for older in folder.glob(f"{name}-{'[0-9a-f]' * 8}*"):
            if older.name != parts.get(name, {}).get("folder"):
                shutil.rmtree(older, ignore_errors=True)


def load(model: Path | str = "demo", *, world: Path | str | World | None = None) -> Taxi:
    """Open a model folder or a bundled model. `world` stands in for the model's own copy of its map."""
    folder = locate(model)
    manifest = _read_manifest(folder)
    if world is None and not (folder / "world").is_dir():
        raise InputError(f"{model}: has no copy of its map; name one with --world")
    source = folder / "world" if world is None else world
    streets = source if isinstance(source, World) else load_world(source)
    if streets.fingerprint() != manifest["world_sha256"]:
        label = "this world" if isinstance(source, World) else source
        raise InputError(f"{label}: not the map that {model} was made for (its intersections or streets differ)")
    arch = manifest["architecture"]
    try:
        params = _read_arrays(folder, manifest["parts"]["weights"], initial_params.eval_shape(arch, 0))
    except InputError:
        if _read_manifest(folder) == manifest:
            raise
        return load(model, world=streets)  # a training run replaced the checkpoint meanwhile
    leaves, structure = jax.tree.flatten(params)
    del params
    for index, leaf in enumerate(leaves):  # one at a time, so that a large model is never held twice
        leaves[index] = jax.device_put(leaf.astype(np.float32, copy=False)).block_until_ready()
    card = Card(folder.resolve().name, manifest["history"], folder.resolve())
    return Taxi(
        Transformer(jax.tree.unflatten(structure, leaves), arch),
        streets,
        manifest["longest_walk"],
        card,
        manifest["data"],
    )


def require_resumable(folder: Path) -> None:
    if "optimizer" not in _read_manifest(folder)["parts"]:
        raise InputError(f"{folder}: has no optimiser state, so it cannot be resumed; choose another folder")


def load_optimizer(folder: Path, like: Any) -> Any:
    return _read_arrays(folder, _read_manifest(folder)["parts"]["optimizer"], like)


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
    for folder in (Path(model), BUNDLED / str(model)):
        if (folder / MANIFEST).is_file():
            return folder
    if (Path(model) / "config.json").is_file():
        raise InputError(f"{model}: a Hugging Face folder; convert it first with 'wmjax import'")
    bundled = ", ".join(sorted(path.parent.name for path in BUNDLED.glob(f"*/{MANIFEST}")))
    raise InputError(f"{model}: neither a folder with {MANIFEST} nor a bundled model ({bundled})")


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    raw = read_json_object(path)
    require_format(path, raw.get("format"), FORMAT)
    if raw["format"] > 1 or "sha256" in raw:
        require_unaltered(path, raw)
    try:
        arch = raw["architecture"] | {"absent_tokens": tuple(raw["architecture"]["absent_tokens"])}
        return {
            "architecture": Architecture(**arch),
            "longest_walk": int(raw["longest_walk"]),
            "data": raw["data"],
            "world_sha256": raw["world_sha256"],
            "history": dict(raw["history"]),
            "parts": {"weights": raw["parts"]["weights"]} | raw["parts"],
        }
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged ({type(error).__name__}: {error})") from None


@contextlib.contextmanager
def _orbax() -> Iterator[Any]:
    from orbax.checkpoint import v1  # takes a second to import, and only saving and loading need it

    context = v1.Context()
    context.array.saving.ocdbt_target_data_file_size = _FILE_BYTES
    context.memory.write_concurrent_bytes = context.memory.read_concurrent_bytes = _IN_FLIGHT_BYTES
    with context:
        yield v1


def _by_path(tree: Any) -> dict[str, Any]:
    """Flat names, so that what is stored does not depend on any library's classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _write_arrays(folder: Path, name: str, tree: Any) -> dict[str, str]:
    arrays = {path: np.asarray(leaf) for path, leaf in _by_path(tree).items()}  # tied to no device layout
    target = folder.resolve() / f"{name}-{hosts.new_tag()}"
    # Orbax would print pages of errors, and go on writing after it has failed.
    hosts.on_first(lambda: require_room(folder, sum(x.nbytes for x in arrays.values())))
    try:
        with _orbax() as orbax:
            orbax.save(target, arrays)
    except (ValueError, RuntimeError, OSError) as error:  # TensorStore reports the system's errors only in its text
        for code in NO_ROOM:
            if os.strerror(code) in f"{error} {error.__cause__}":
                raise OSError(code, os.strerror(code), str(folder)) from error
        raise
    return {"folder": target.name, "sha256": checksum(arrays)}


def _read_arrays(folder: Path, part: dict[str, str], like: Any) -> Any:
    try:
        with _orbax() as orbax:
            arrays = orbax.load(folder.resolve() / Path(part["folder"]).name)
        intact = checksum(arrays) == part["sha256"]
    except Exception as error:  # Orbax and TensorStore raise many types for a broken folder
        raise InputError(f"{folder}: its checkpoint is missing or damaged ({type(error).__name__})") from error
    if not intact:
        raise InputError(f"{folder / part['folder']}: its checksum differs from the one in {MANIFEST}")
    expected = _by_path(like)
    if {path: leaf.shape for path, leaf in expected.items()} != {path: x.shape for path, x in arrays.items()}:
        raise InputError(f"{folder / part['folder']}: does not fit the architecture in {MANIFEST}")
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[path] for path in expected])
