"""Settings that are also command-line flags. This module imports no JAX, so that help is quick."""

import dataclasses
from typing import Literal

from wmjax.errors import InputError, require_between

MAX_SEED = 2**31 - 1
Forced = Literal["least_likely", "second_likeliest", "random"]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What to train, and how."""

    layers: int | None = None
    """Blocks. By default, chosen from the world's size."""
    width: int | None = None
    """Width of the residual stream. By default, chosen from the world's size."""
    heads: int | None = None
    """Attention heads. By default, one for every 32 of width."""
    form: Literal["gpt2", "rotary"] = "rotary"
    """'rotary' has rotary positions, RMSNorm and SwiGLU."""
    longest_walk: int | None = None
    """Moves in the longest training ride. By default, in the paper's proportion to the world."""
    batch: int = 128
    """Rides in each step."""
    learning_rate: float = 0.02
    """Muon's peak rate."""
    weight_decay: float = 0.05
    """On the blocks' matrices."""
    seed: int = 0
    """Of the initial weights and the rides."""

    def __post_init__(self) -> None:
        require_between("batch", self.batch, 2, 2**20)
        require_between("the learning rate", self.learning_rate, 0, 100)
        require_between("weight decay", self.weight_decay, 0, 100)
        require_between("seed", self.seed, 0, MAX_SEED)
        if self.batch % 2:
            raise InputError(f"batch must be even, as rides are packed in twos, not {self.batch}")


@dataclasses.dataclass(frozen=True)
class Protocol:
    """How to measure. Lengths are the paper's, for 99-move walks, and shrink in proportion for other models."""

    budget: float = 1.0
    """Scales every sample. 4 reaches the paper's sizes."""
    seed: int = 0
    """Of every sample and control."""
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

    def __post_init__(self) -> None:
        require_between("budget", self.budget, 0.01, 100)
        require_between("seed", self.seed, 0, MAX_SEED)
        if self.decoder not in ("means", "probe"):
            raise InputError(f"decoder must be 'means' or 'probe', not {self.decoder!r}")
        for name in ("decode_accuracy", "detour_probability", "epsilon"):
            require_between(name, getattr(self, name), 0, 1)
        for name in ("teleport_alpha", "teleport_beta", "compass_alpha", "compass_beta"):
            require_between(name, getattr(self, name), -100, 100)
        for name in ("compass_moves", "detour_deadline", "detour_moves", "compression_moves"):
            require_between(name, getattr(self, name), 1, 99)
        require_between("the shortest of tracking_moves", self.tracking_moves[0], 1, self.tracking_moves[1])
        require_between("the longest of tracking_moves", self.tracking_moves[1], 1, 99)

    def sample(self, size: float) -> int:
        return max(8, round(size * self.budget))
