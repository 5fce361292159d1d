"""The work that both sides do, as plain arrays. Tokens are numbered as in wmjax."""

import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

N_NODES = 4579  # as in Manhattan
N_MOVES, N_ACTIONS = 8, 9
MOVES_PER_RIDE = 98
STRENGTHS = [0.5, 1.0, 1.5]
GREEDY_RIDES = 8


@dataclasses.dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    rides: int
    scenes: int


SHAPES = {"4x128": Shape(4, 128, 4, 512, 1024), "12x384": Shape(12, 384, 6, 256, 256), "tiny": Shape(2, 16, 2, 8, 8)}


@dataclasses.dataclass(frozen=True)
class Timing:
    setting: str
    first_seconds: float  # with compilation or warm-up
    seconds: float  # median of the later runs
    answer: np.ndarray  # must be equal on both sides


@dataclasses.dataclass(frozen=True)
class TrainingTask:
    """The size of our model, the peer's training rides, and the ideal driver's answers on held-out ones."""

    vocabulary: int
    width: int
    heads: int
    parameters: int
    tokens: np.ndarray
    length: np.ndarray
    held_out_tokens: np.ndarray
    held_out_length: np.ndarray
    ideal: np.ndarray


def pairs(n: int) -> np.ndarray:
    return N_ACTIONS + np.random.default_rng(0).integers(N_NODES, size=(n, 2))


def teleports(shape: Shape) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Three-token scenes, their sources and targets, and features by layer."""
    rng = np.random.default_rng(1)
    tokens = np.column_stack([pairs(shape.scenes), rng.integers(N_MOVES, size=shape.scenes)])
    features = 0.1 * rng.standard_normal((shape.layers + 1, N_NODES, shape.width), np.float32)
    return (tokens, rng.integers(N_NODES, size=shape.scenes), rng.integers(N_NODES, size=shape.scenes), features)


def seconds_for(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_seconds(work: Callable[[], Any], repeats: int) -> float:
    return statistics.median(seconds_for(work) for _ in range(repeats))
