"""Where a sweep's finished parts go: into memory, and with `out=` into a folder. docs/python.md has the format."""

import contextlib
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from wmjax import hosts, progress
from wmjax.errors import InputError
from wmjax.files import atomically, json_checksum, remove_drafts
from wmjax.records import Format
from wmjax.run.axes import CHECKPOINT
from wmjax.run.batches import MAX_RESULT_BYTES
from wmjax.run.grid import Grid

FORMAT = Format(1)
MANIFEST = "sweep.json"

Cells = Int[np.ndarray, "cells"]  # places in the row-major order of the axes
Layout = dict[str, Any]  # the manifest's `axes`, `items`, `results` and perhaps `units`


def layout_of(
    axes: Mapping[str, np.ndarray], n_items: int, units: np.ndarray | None, results: Mapping[str, Any]
) -> Layout:
    """`results` has the shapes of a batch."""
    return {
        "axes": [{"name": name, "labels": labels.tolist()} for name, labels in axes.items()],
        "items": n_items,
        "results": {name: {"shape": list(x.shape[1:]), "dtype": str(x.dtype)} for name, x in results.items()},
    } | ({} if units is None else {"units": units.tolist()})


class Results:
    """A grid that is filled part by part, in any order."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.axes = layout, {axis["name"]: np.array(axis["labels"]) for axis in layout["axes"]}
        size = math.prod(map(len, self.axes.values())), layout["items"]
        forms = {name: ((*size, *x["shape"]), np.dtype(x["dtype"])) for name, x in layout["results"].items()}
        if (n_bytes := sum(math.prod(shape) * dtype.itemsize for shape, dtype in forms.values())) > MAX_RESULT_BYTES:
            raise InputError(
                f"the results would take {n_bytes / 1024**3:,.0f} GiB; the limit is {MAX_RESULT_BYTES >> 30} GiB"
            )
        self.values = {name: np.empty(*form) for name, form in forms.items()}
        self.done = np.zeros(size, bool)

    def put(self, cells: Cells, items: slice, values: Mapping[str, np.ndarray]) -> None:
        for name, whole in self.values.items():
            whole[cells, items] = values[name]
        self.done[cells, items] = True

    def grid(self, runs: Sequence[Mapping[str, Any]]) -> Grid:
        """`runs` has each model's `precision` and `edits`."""
        shape, notes = tuple(map(len, self.axes.values())), list[str]()
        for model, run in zip(self.axes.get(CHECKPOINT, ["The model"]), runs, strict=True):
            notes += model_notes(run["precision"], run.get("edits", ()), model)
        values = {name: x.reshape(*shape, *x.shape[1:]) for name, x in self.values.items()}
        return Grid(self.axes, values, tuple(notes), np.array(self.layout["units"]) if "units" in self.layout else None)


def model_notes(precision: str, edits: Sequence[Mapping[str, str]], name: str = "The model") -> tuple[str, ...]:
    rounded = [f"{name} ran in {precision}."] * (precision != "float32")
    return *rounded, *(f"{name} was edited by {each['edit']}." for each in edits)


class Folder:
    """`settings` has an entry for each model that was begun: hashes of all that decides its results."""

    def __init__(self, path: Path) -> None:
        self.path, self.layout, self.settings = path, None, []
        if (path / MANIFEST).exists():
            manifest = FORMAT.read(path / MANIFEST)
            self.layout, self.settings = manifest["layout"], manifest["settings"]

    def begin(self, model: int, layout: Layout, settings: dict[str, Any]) -> None:
        """Record a model's settings, or refuse them if the folder has others."""
        stored = self.settings[model] if model < len(self.settings) else settings
        if other := [name for name in settings if stored.get(name) != settings[name]]:
            raise InputError(
                f"{self.path}: holds a sweep that differs in its {' and '.join(other)}; choose another folder"
            )
        if is_new := model == len(self.settings):
            self.layout, self.settings = layout, [*self.settings, settings]
        manifest = {"layout": layout, "settings": self.settings}
        # Every host must come here, though a slow one may have read the manifest only after the first wrote it.
        hosts.on_first(lambda: FORMAT.write(self.path / MANIFEST, manifest) if is_new else None)

    def write(self, model: int, cells: Cells, items: slice, values: Mapping[str, np.ndarray]) -> None:
        def save() -> None:
            arrays: dict[str, Any] = {f"results/{name}": x for name, x in values.items()}
            name = f"part-{model}-{cells[0]}+{len(cells)}-{items.start}+{items.stop - items.start}.npz"
            with atomically(self.path / name) as draft:
                np.savez(draft, cells=cells, items=[items.start, items.stop], settings=self._seal(model), **arrays)

        hosts.on_first(save)

    def read_into(self, results: Results, model: int) -> list[Path]:
        """Gives the parts that it could not use."""
        unusable = []
        for path in sorted(self.path.glob(f"part-{model}-*.npz")):
            try:
                with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as part:
                    if part["settings"] != self._seal(model):
                        raise ValueError("a part of another sweep")
                    values = {name: part[f"results/{name}"] for name in results.values}
                    results.put(part["cells"], slice(*part["items"]), values)
            except (zipfile.BadZipFile, ValueError, KeyError, IndexError, EOFError, NotImplementedError, OSError):
                unusable.append(path)
        return unusable

    def resume(self, results: Results, model: int) -> None:
        for path in self.read_into(results, model):
            progress.console.print(f"{path}: damaged, or from another sweep; it is not used")

    def _seal(self, model: int) -> str:
        return json_checksum(self.settings[model])


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Folder]:
    """For one sweep at a time."""
    if path.exists() and not (path / MANIFEST).exists() and (path.is_file() or any(path.glob("[!.]*"))):
        raise InputError(f"{path}: is not empty, and holds no {MANIFEST}; choose another folder")
    with hosts.locked(path / ".lock", "sweep"):
        hosts.on_first(lambda: remove_drafts(path))
        yield Folder(path)


def load_grid(folder: Path | str) -> Grid:
    """The results of a finished `sweep(…, out=folder)`. It needs no model, and runs no code from the folder."""
    stored = Folder(Path(folder))
    if stored.layout is None:
        raise InputError(f"{folder}: is not a sweep's folder (it has no {MANIFEST})")
    results = Results(stored.layout)
    unusable = [path for model in range(len(stored.settings)) for path in stored.read_into(results, model)]
    if not results.done.all():
        why = f"{unusable[0].name} is damaged" if unusable else f"only {math.floor(100 * results.done.mean())}% is done"
        raise InputError(f"{folder}: {why}; run the sweep again to finish it")
    return results.grid(stored.settings)
