"""What is measured, and on which sides."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from wmjax.settings import Precision

ShapeName = Literal["12x384", "demo", "12x768", "48x384", "48x1600", "tiny"]
WorkloadName = Literal["rides", "edited-rides", "teleports", "repair", "patching", "attribution"]
PeerName = Literal["transformers", "transformer-lens", "ctranslate2", "hand-written", "compiled"]
OURS, HAND_WRITTEN = "wmjax", ("hand-written", "compiled")
_LOOPS = "rides", "edited-rides", "teleports", "repair"


class SideSource(NamedTuple):
    module: str
    name: str  # of its class there
    package: str
    workloads: Sequence[str] = get_args(WorkloadName)


SIDES = {
    OURS: SideSource("ours", "Ours", "jax"),
    "transformers": SideSource("peer_transformers", "Transformers", "transformers", _LOOPS),
    "transformer-lens": SideSource("peer_lens", "Lens", "transformer_lens"),
    "ctranslate2": SideSource("peer_engine", "Engine", "ctranslate2", ["rides"]),
    "hand-written": SideSource("peer_hand_written", "HandWritten", "torch", _LOOPS),
    "compiled": SideSource("peer_hand_written", "Compiled", "torch", _LOOPS),
}

# Layers, width and heads of the shapes with random weights.
RANDOM_SHAPES = {
    "12x384": (12, 384, 6),
    "12x768": (12, 768, 12),
    "48x384": (48, 384, 6),
    "48x1600": (48, 1600, 25),
    "tiny": (2, 16, 2),
}
_SIZES = {"teleports": 1024, "repair": 1681, "patching": 32, "attribution": 32}


class Case(NamedTuple):
    workload: str
    shape: str
    size: int  # rides, scenes or prefixes
    precision: Precision


def cases_of(
    shape: str, workloads: Sequence[str], precisions: Sequence[Precision], rides: Sequence[int]
) -> Iterator[Case]:
    """Plain rides come in every size and precision. No workload of the tiny shape is larger than they are."""
    for workload in workloads:
        size = _SIZES.get(workload, max(rides))
        if workload == "rides":
            yield from (Case(workload, shape, n, each) for n in sorted(set(rides))[::-1] for each in precisions)
        elif "float32" in precisions:
            yield Case(workload, shape, min(size, max(rides)) if shape == "tiny" else size, "float32")
