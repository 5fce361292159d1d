"""Settings that are also command-line flags. This module imports no JAX, so that help is quick."""

import dataclasses
from typing import Any, Literal, get_args, get_origin

from wmjax.errors import InputError, require_among, require_between

MAX_SEED = 2**31 - 1
UPSTREAM_URL = (
    "https://raw.githubusercontent.com/keyonvafa/world-model-evaluation/"
    "ba363f05b59fe63f30ff79a3dfbe6609101383f8/mapping/sequences"
)
OVERPASS_URL = "https://overpass-api.de/api/interpreter"
Dataset = Literal["random-walks", "shortest-paths", "noisy-shortest-paths"]
DATASETS: tuple[Dataset, ...] = get_args(Dataset)
Precision = Literal["float32", "bfloat16"]
Forced = Literal["least_likely", "second_likeliest", "random"]


def _require_listed_choices(settings: Any) -> None:
    """Flags are checked by their parser; this does the same for Python callers."""
    for field in dataclasses.fields(settings):
        for kind in (field.type, *get_args(field.type)):
            if get_origin(kind) is Literal and (value := getattr(settings, field.name)) is not None:
                require_among(field.name, value, get_args(kind))


def _require_within(settings: Any, limits: dict[str, tuple[int, int]]) -> None:
    for name, (low, high) in limits.items():
        if (value := getattr(settings, name)) is not None:
            require_between(name, value, low, high)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What to train, and how. What is left out suits the world, or stays as a resumed run had it."""

    preset: Literal["12x768", "48x384", "48x1600", "manhattan"] | None = None
    """A shape and batch size: the paper's three, or ours for the whole of Manhattan."""
    plain: bool = False
    """The paper's recipe: AdamW at a constant 1e-4, with sampled targets."""
    data: Dataset | None = None
    """By default, random walks."""
    objective: Literal["next-token", "nextlat"] | None = None
    """By default, next-token."""
    targets: Literal["soft", "sampled"] | None = None
    """Soft targets are the ideal driver's probabilities: the default, for random walks only."""
    layers: int | None = None
    """Blocks. By default, chosen from the world's size."""
    width: int | None = None
    """Width of the residual stream. By default, chosen from the world's size."""
    heads: int | None = None
    """Attention heads. By default, one for every 32 of width, or 16 in a model narrower than 128."""
    mlp_width: int | None = None
    """By default, twice the width for 'rotary' and four times for 'gpt2'."""
    form: Literal["gpt2", "rotary"] | None = None
    """'rotary', the default, has rotary positions, RMSNorm and SwiGLU."""
    longest_walk: int | None = None
    """Moves in the longest training ride. By default, in the paper's proportion to the world."""
    batch: int | None = None
    """Rides in each step. By default 96."""
    optimizer: Literal["muon", "adamw"] | None = None
    """By default, Muon."""
    learning_rate: float | None = None
    """The peak rate. By default 0.015 for Muon and 1e-4 for AdamW."""
    weight_decay: float | None = None
    """By default 0.05 on Muon's matrices, and 0.01 for AdamW."""
    schedule: Literal["decay", "constant"] | None = None
    """'decay', the default, warms up and falls to zero at the end of the budget."""
    latent_stride: int | None = None
    """NextLat rolls out from one state in this many. By default 8."""
    precision: Precision | None = None
    """Of the matrix products. By default bfloat16 on an accelerator, and float32 on a CPU."""
    snapshots: int | None = None
    """Keep this many log-spaced checkpoints, as model folders under snapshots/."""
    seed: int | None = None
    """Of the initial weights and the rides. By default 0."""
    held_out_percent: int | None = None
    """Of the pairs of origin and goal, kept for measuring. By default 1, or more under 100 intersections."""

    def __post_init__(self) -> None:
        _require_listed_choices(self)
        limits = {"batch": (2, 2**20), "learning_rate": (0, 100), "weight_decay": (0, 100), "seed": (0, MAX_SEED)}
        limits |= {
            "mlp_width": (1, 2**16),
            "latent_stride": (1, 256),
            "snapshots": (0, 1000),
            "held_out_percent": (1, 50),
        }
        _require_within(self, limits)
        if (self.batch or 0) % 2:
            raise InputError(f"batch must be even, as rides are packed in twos, not {self.batch}")


@dataclasses.dataclass(frozen=True)
class Protocol:
    """How to measure. Lengths are the paper's, for 99-move walks, and shrink in proportion for other models."""

    budget: float = 1.0
    """Scales every sample. 4 reaches the paper's sizes."""
    seed: int = 0
    """Of every sample and control."""
    data: Dataset | None = None
    """The rides to fit features on and to score. By default the model's own, or else random walks."""
    decoder: Literal["means", "probe"] = "means"
    """Decode by difference of means, or by a softmax probe."""
    decode_accuracy: float = 0.9
    """An intersection counts as decoded at this accuracy."""
    teleport_alpha: float = 1.5
    """How strongly a teleport writes the target."""
    teleport_beta: float = 1.5
    """How strongly a teleport removes the true intersection."""
    tracking_moves: tuple[int, int] = (27, 34)
    """Shortest and longest ride of the tracking test."""
    compass_alpha: float = 1.0
    """How strongly steering writes the bearing, in typical compass amplitudes."""
    compass_beta: float = 1.5
    """How strongly steering removes the present bearing."""
    compass_moves: int = 30
    """Moves in a steered ride."""
    detour_probability: float = 0.75
    """The chance that a move is forced."""
    detour_onto: Forced = "least_likely"
    """Which legal move is forced."""
    detour_deadline: int = 94
    """A forced move keeps the goal within this many moves in all."""
    detour_moves: int = 97
    """The cap on a detour ride."""
    compression_moves: int = 95
    """A prefix and the way on to the goal take at most this many moves."""
    epsilon: float = 0.01
    """Compression and distinction accept a token above this probability."""
    failures: int | None = None
    """Failed rides to collect from each test. By default the paper's 1,681, times the budget."""
    most_rides: int | None = None
    """The cap on rides driven to collect them. By default 200,000, times the budget."""
    failure_layer: int | None = None
    """Where failures are read and repaired. By default the best layer for decoding, but not the last."""
    deep_share: float = 0.7
    """A state is deep from this share of the median stress ride's length: the paper's 60 moves of 85."""
    low_mass: float = 0.001
    """A failure with less illegal probability than this is an unlucky draw."""
    near_cosine: float | None = None
    """A wrong feature is near above this cosine. By default twice the features' root-mean-square cosine."""
    suppliers: int | None = None
    """How many of the strongest wrong intersections may supply an illegal move. By default the paper's 12."""
    crowding_cosine: float = 0.5
    """Crowding counts the features above this cosine."""

    def __post_init__(self) -> None:
        require_between("budget", self.budget, 0.001, 100)
        require_between("seed", self.seed, 0, MAX_SEED)
        _require_listed_choices(self)
        for name in ("decode_accuracy", "detour_probability", "epsilon", "deep_share", "low_mass", "crowding_cosine"):
            require_between(name, getattr(self, name), 0, 1)
        for name in ("teleport_alpha", "teleport_beta", "compass_alpha", "compass_beta"):
            require_between(name, getattr(self, name), -100, 100)
        for name in ("compass_moves", "detour_deadline", "detour_moves", "compression_moves"):
            require_between(name, getattr(self, name), 1, 99)
        limits = {"failures": (1, 10**5), "most_rides": (1, 10**8), "failure_layer": (1, 256)}
        _require_within(self, limits | {"near_cosine": (-1, 1), "suppliers": (1, 1000)})
        require_between("the shortest of tracking_moves", self.tracking_moves[0], 1, self.tracking_moves[1])
        require_between("the longest of tracking_moves", self.tracking_moves[1], 1, 99)

    def sample(self, size: float) -> int:
        return max(8, round(size * self.budget))


PAPER = Protocol()  # the defaults of the edits and policies that the measurements are made of
