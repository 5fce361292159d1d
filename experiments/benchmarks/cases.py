"""What is measured, on which sides, in which order, and against which targets."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from wmjax.settings import Precision

ShapeName = Literal["12x384", "demo", "12x768", "48x384", "48x1600", "tiny"]
WorkloadName = Literal[
    "rides",
    "teleports",
    "repair",
    "edited-rides",
    "features",
    "fixed-rides",
    "detour",
    "compression",
    "compression-singly",
]
PeerName = Literal["transformers", "hand-written", "nnsight", "transformer-lens"]

OURS, HAND_WRITTEN = "wmjax", "hand-written"
WRAPPERS = "nnsight", "transformer-lens"  # they run a transformers model, with their own hooks around it


class SideSource(NamedTuple):
    module: str
    package: str


SIDES = {
    OURS: SideSource("ours", "jax"),
    "transformers": SideSource("peer_transformers", "transformers"),
    HAND_WRITTEN: SideSource("peer_hand_written", "torch"),
    "nnsight": SideSource("peer_nnsight", "nnsight"),
    "transformer-lens": SideSource("peer_lens", "transformer_lens"),
}

# Layers, width and heads of the shapes with random weights.
RANDOM_SHAPES = {
    "12x384": (12, 384, 6),
    "12x768": (12, 768, 12),
    "48x384": (48, 384, 6),
    "48x1600": (48, 1600, 25),
    "tiny": (2, 16, 2),
}
LARGE_SHAPES = "12x768", "48x384", "48x1600"

SIZES = {"teleports": 1024, "repair": 1681, "features": 1024, "detour": 2500, "compression": 150}
FEWER_WALKS = SIZES["features"] // 8  # only to show that our memory stays flat
_TINY_SIZES = SIZES | {"teleports": 64, "repair": 64, "detour": 4, "compression": 3}
_MAIN_WORKLOADS = "rides", "teleports", "repair"
_UPSTREAM_TESTS = "detour", "compression", "compression-singly"


class Target(NamedTuple):
    library: float
    hand_written: float | None = None
    fault_below: float = 0.0  # against the library


_RIDE_TARGETS = {"float32": Target(4, 2, fault_below=3), "bfloat16": Target(2, 1.5)}
_TARGETS = {
    "edited-rides": Target(4, 2),
    "teleports": Target(10, 2),
    "repair": Target(50, 2),
    "features": Target(2),
    "detour": Target(20),
    "compression": Target(20),
    "compression-singly": Target(20),
    "patching": Target(5),
    "attribution": Target(2),
}
_ACCELERATOR_TARGETS = {"rides": Target(2, 1), "edited-rides": Target(2, 1), "teleports": Target(10, 1)}
MOST_EDIT_COST = 0.15  # of edited rides, against our plain ones


class Case(NamedTuple):
    workload: str
    shape: str
    size: int  # rides, scenes, prefixes or trials
    precision: Precision

    def target(self, accelerated: bool) -> Target:
        if accelerated and self.workload in _ACCELERATOR_TARGETS:
            return _ACCELERATOR_TARGETS[self.workload]
        return _TARGETS.get(self.workload, _RIDE_TARGETS[self.precision])

    def runs_on(self, side: str) -> bool:
        if self.workload == "features" and self.size == FEWER_WALKS:
            return side == OURS
        return self.workload not in _UPSTREAM_TESTS or side in (OURS, "transformers")


def cases_of(
    shape: str, workloads: Sequence[str], precisions: Sequence[Precision], rides: Sequence[int], everything: bool
) -> Iterator[Case]:
    main_only = shape in LARGE_SHAPES and not everything
    usual = _TINY_SIZES if shape == "tiny" else SIZES
    for workload in workloads:
        if (main_only and workload not in _MAIN_WORKLOADS) or (shape, workload) == ("demo", "fixed-rides"):
            continue
        plain = workload in ("rides", "fixed-rides")
        sizes = (
            sorted(set(rides), reverse=True)
            if plain and not main_only
            else [usual.get(workload.removesuffix("-singly"), max(rides))]
        )
        for size, precision in itertools.product([FEWER_WALKS] * (workload == "features") + sizes, precisions):
            if plain or precision == "float32":
                yield Case(workload, shape, size, precision)
