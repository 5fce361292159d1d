"""One folder for each shape, with the weights and the workloads that every side then loads."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

import wmjax as wm
from experiments.benchmarks import weights
from experiments.benchmarks.cases import RANDOM_SHAPES
from experiments.benchmarks.workloads import (
    NOTHING,
    Driving,
    Patching,
    Shape,
    Sweep,
    Workload,
)
from wmjax.engine.rollout import default_max_moves
from wmjax.rides import sample_rides
from wmjax.rides.walks import PAPER_LONGEST_WALK

# Quantile to moves, measured on the 6,400 random-walk stress rides that Vafa et al. released.
_RIDE_MOVES = {0: 2, 0.01: 16, 0.05: 39, 0.1: 53, 0.25: 72, 0.5: 87, 0.75: 96, 0.9: 99, 1: 99}
_MANHATTAN_NODES, _TINY_NODES = 4579, 55
_TINY_LONGEST_WALK = 24
_PAIRS, _PATCHING_DEPTH = 10_000, 30
_STRENGTHS = 0.5, 1.0, 1.5
_MOST_TELEPORT_LAYERS = 12
_REPAIR_DEPTH, _REPAIR_EDITS = 60, 10  # five repairs, each with its control


def _random_world(n_nodes: int) -> wm.World:
    """Three exits an intersection. A step costs the same as on a real map."""
    rng = np.random.default_rng(0)
    targets = np.column_stack([rng.permutation(n_nodes) for _ in wm.MOVES])
    next_node = np.where((np.arange(len(wm.MOVES)) + np.arange(n_nodes)[:, None]) % len(wm.MOVES) < 3, targets, NOTHING)
    return wm.World.build([f"{node:04}" for node in range(n_nodes)], np.zeros((n_nodes, 2)), next_node)


def _world_of(name: str) -> wm.World:
    return _random_world(_TINY_NODES if name == "tiny" else _MANHATTAN_NODES)


def load_taxi(name: str, folder: Path) -> wm.Taxi:
    if name not in RANDOM_SHAPES:
        return wm.load(name)
    longest = _TINY_LONGEST_WALK if name == "tiny" else PAPER_LONGEST_WALK
    return wm.import_model(folder, _world_of(name), longest_walk=longest)


@dataclasses.dataclass(frozen=True)
class _Maker:
    """Each workload has its own random numbers, so that it is the same whichever others are made."""

    taxi: wm.Taxi
    trained: bool

    @functools.cached_property
    def _fitted(self) -> wm.features.ClassMeans:
        return wm.features.diff_means(self.taxi, self.taxi.walks(2000))

    def _features(self, layer: int) -> Float[np.ndarray, "nodes width"]:
        if self.trained:
            return np.asarray(self._fitted.offsets[layer])
        return np.random.default_rng(layer).standard_normal((self.taxi.world.n_nodes, self.taxi.model.width), "f4")

    def _nodes(self, *shape: int) -> Int[np.ndarray, "..."]:
        return np.random.default_rng(shape).integers(self.taxi.world.n_nodes, size=shape)

    def _walks(self, n: int) -> wm.Rides:
        return sample_rides(self.taxi.world, n, longest=PAPER_LONGEST_WALK)

    def _of_depth(self, n: int, depth: int) -> wm.Rides:
        walks = self._walks(4 * n + 100)
        return walks[np.flatnonzero(np.asarray(walks.n_moves) >= depth)[:n]].cut(depth)

    @property
    def _streets(self) -> Int[np.ndarray, "nodes 8"]:
        """Random weights would leave the graph at once."""
        return np.asarray((self.taxi if self.trained else self.taxi.unfenced()).world.next_node)

    def rides(self, n: int) -> Driving:
        """The first rides are the same for every n, so that a later run with other sizes can be compared."""
        pairs = self.taxi.stress_pairs(_PAIRS) if self.trained else wm.Rides.between(*self._nodes(_PAIRS, 2).T)
        rides = Driving(np.resize(pairs.tokens, (n, 2)), self._streets, default_max_moves(self.taxi))
        if self.trained:
            return rides
        moves = [self.taxi.scaled(each) for each in _RIDE_MOVES.values()]
        stops = np.interp(np.random.default_rng(0).random(n), list(_RIDE_MOVES), moves)
        return rides.replace(stops=stops.round().astype(np.int32))

    def edited_rides(self, n: int) -> Driving:
        edit, read = self.taxi.n_layers // 2, self.taxi.n_layers - self.taxi.n_layers // 4
        vectors = {"added": 0.5 * self._features(edit), "projected": self._features(read)}
        return self.rides(n).replace(edit_layer=edit, read_layer=read, **vectors)

    def _sweep(self, prefixes: wm.Rides, layers: Any, terms: int, cells: Any) -> Sweep:
        """The first term is the true intersection's feature."""
        layers, nodes = np.unique(np.maximum(layers, 1)), self._nodes(len(prefixes), terms)
        nodes[:, 0] = np.asarray(wm.follow(self.taxi.world, prefixes).node)[:, -1]
        rows = np.searchsorted(layers, np.arange(self.taxi.n_layers + 1))
        features = np.stack([self._features(layer) for layer in layers])
        return Sweep(np.asarray(prefixes.tokens), layers, rows, features, nodes, np.array(cells, np.float32))

    def teleports(self, n: int) -> Sweep:
        layers = np.arange(self.taxi.n_layers, 0, -self.taxi.n_layers // _MOST_TELEPORT_LAYERS)
        cells = [(-beta, alpha) for alpha, beta in itertools.product(_STRENGTHS, repeat=2)]
        return self._sweep(self._walks(n).cut(1), layers, 2, cells)

    def repair(self, n: int) -> Sweep:
        prefixes, layers = self._of_depth(n, _REPAIR_DEPTH), self.taxi.n_layers * np.arange(2, 6) // 6
        cells = np.concatenate([strength * np.eye(_REPAIR_EDITS) for strength in _STRENGTHS])
        sweep = self._sweep(prefixes, layers, _REPAIR_EDITS, cells)
        node = sweep.nodes[:, 0]
        return sweep.replace(legal=np.column_stack([self.taxi.world.legal[node], node == prefixes.goal]))

    def patching(self, n: int) -> Patching:
        """Rides of one length, each beside itself with another goal."""
        rides, others = wm.circuits.counterfactuals(self.taxi, self._of_depth(n, _PATCHING_DEPTH), "goal")
        return Patching(np.asarray(rides.tokens), np.asarray(others.tokens), first_order=False)

    def attribution(self, n: int) -> Patching:
        return self.patching(n).replace(first_order=True)


def prepare(name: str, sizes: Mapping[str, int], folder: Path) -> None:
    """`sizes` has the number of items of each workload that is wanted."""
    folder.mkdir()
    if name in RANDOM_SHAPES:
        weights.save_random_gpt2(*RANDOM_SHAPES[name], _world_of(name).ids, folder)
    taxi = load_taxi(name, folder)
    assert isinstance(taxi.model, wm.Transformer)
    arch, maker = taxi.model.arch, _Maker(taxi, trained=name not in RANDOM_SHAPES)
    if maker.trained:
        weights.save_as_llama(taxi.model, folder)
    shape = Shape(arch.n_layers, arch.width, arch.n_heads, arch.mlp_width, arch.vocabulary, arch.form == "rotary")
    (folder / "shape.json").write_text(json.dumps(dataclasses.asdict(shape)))
    for workload, size in sizes.items():
        make: Callable[[int], Workload] = getattr(maker, workload.replace("-", "_"))
        make(size).save(folder / f"{workload}.npz")
