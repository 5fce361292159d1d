"""The work that every side does, as plain arrays. Tokens are numbered as in wmjax."""

import dataclasses
import json
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

END, N_ACTIONS = 8, 9
NOTHING = -1  # no street, no action, or no intersection
_CHECKED_RIDES = 64
_TOLERANCE = 1e-3


@dataclasses.dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    mlp_width: int
    vocabulary: int
    rotary: bool  # Llama's form, and otherwise GPT-2's

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / "shape.json").read_text(encoding="utf-8")))

    def block_flops(self, tokens: float, attended: float) -> float:
        """Of one block, for tokens that attend to `attended` slots in all."""
        return 2 * self.width * (tokens * (4 * self.width + (2 + self.rotary) * self.mlp_width) + 2 * attended)

    def reading_flops(self, lengths: Int[np.ndarray, "rides"]) -> float:
        """Of every block, for sequences of these lengths."""
        return self.layers * self.block_flops(float(lengths.sum()), _triangle(lengths))

    def cache_values(self, slots: float) -> float:
        return 2 * self.layers * self.width * slots


def _triangle(lengths: Int[np.ndarray, "rides"]) -> float:
    return float((lengths * (lengths + 1.0) / 2).sum())


class Answer(NamedTuple):
    """`actions` are drawn one after another, and padded with `NOTHING`. `values` are numbers."""

    actions: Int[np.ndarray, "items steps"] = np.empty((0, 0), int)
    values: Float[np.ndarray, "items ..."] = np.empty(0)

    @property
    def n_actions(self) -> Int[np.ndarray, "items"]:
        return (self.actions != NOTHING).sum(axis=1)


class Work(NamedTuple):
    """What a run achieved, and the least that it must have cost."""

    units: int
    flops: float
    cache_values: float


def _close(ours: np.ndarray, theirs: np.ndarray) -> Bool[np.ndarray, "..."]:
    return np.isclose(theirs, ours, rtol=_TOLERANCE, atol=_TOLERANCE * np.abs(ours).mean())


def agreement(ours: Answer, theirs: Answer) -> float:
    """The share of actions or of values that match, whichever is lower, on the items that both sides ran.

    Rounding can turn a near-tie, and two rides then part for good. So a ride counts up to its first difference.
    """
    shares, counted = [], np.ones(0, bool)
    if ours.actions.size:
        same = ours.actions == theirs.actions
        counted = (np.cumsum(~same, axis=1) - ~same == 0) & ((ours.actions != NOTHING) | ~same)
        shares.append(same[counted].mean())
    if ours.values.size:
        n = min(len(ours.values), len(theirs.values))
        close = _close(ours.values[:n], theirs.values[:n])
        shares.append((close[counted] if close.shape == counted.shape else close).mean())
    return float(min(shares))


@dataclasses.dataclass(frozen=True)
class Workload:
    tokens: Int[np.ndarray, "items tokens"]

    unit: ClassVar[str] = "tokens"
    per_item: ClassVar[tuple[str, ...]] = ()  # the fields beside `tokens` that have a row for each item
    divisible: ClassVar[bool] = True  # its time is proportional to its items

    def __len__(self) -> int:
        return len(self.tokens)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def __getitem__(self, rows: slice | Int[np.ndarray, "chosen"]) -> Self:
        fields = {name: getattr(self, name) for name in ("tokens", *self.per_item)}
        return self.replace(**{name: each[rows] for name, each in fields.items() if each is not None})

    def brief(self) -> Self | None:
        """Less work on arrays of the same shapes, for a warm-up or a probe."""
        return None

    def without_chance(self) -> Self | None:
        """A short twin with no random draws, whose answer is compared. None if the timed answer serves."""
        return None

    def work(self, answer: Answer, shape: Shape) -> Work:
        raise NotImplementedError

    def save(self, path: Path) -> None:
        fields = {name: each for name, each in vars(self).items() if each is not None}
        np.savez(path, kind=type(self).__name__, **fields)

    @staticmethod
    def load(path: Path) -> "Workload":
        with np.load(path) as stored:
            fields = {name: each if each.ndim else each.item() for name, each in stored.items()}
        return next(kind for kind in Workload.__subclasses__() if kind.__name__ == fields["kind"])(
            **{name: each for name, each in fields.items() if name != "kind"}
        )


@dataclasses.dataclass(frozen=True)
class Driving(Workload):
    """Rides from pairs, until `end`, an illegal move or the cap.

    With vectors, each step adds the true intersection's at one layer, and projects on it at another: the `values`.
    """

    next_node: Int[np.ndarray, "nodes 8"]
    max_moves: int
    stops: Int[np.ndarray, "items"] | None = None  # says `end` after so many moves; looked at only step by step
    temperature: float = 1.0
    edit_layer: int = 0
    read_layer: int = 0
    added: Float[np.ndarray, "nodes width"] | None = None
    projected: Float[np.ndarray, "nodes width"] | None = None

    per_item = ("stops",)

    def brief(self) -> Self | None:
        return None if self.stops is None else self.replace(stops=self.stops.clip(max=1))

    def without_chance(self) -> Self:
        return self.replace(temperature=0.0, stops=None if self.stops is None else self.stops // 4)[:_CHECKED_RIDES]

    def work(self, answer: Answer, shape: Shape) -> Work:
        if self.stops is not None and (answer.n_actions != self.stops + 1).any():
            raise RuntimeError("a ride did not end at its given length")
        read, drawn = answer.n_actions + 1, int(answer.n_actions.sum())
        head = 2.0 * drawn * shape.width * shape.vocabulary
        return Work(drawn, shape.reading_flops(read) + head, shape.cache_values(_triangle(read)))


@dataclasses.dataclass(frozen=True)
class Sweep(Workload):
    """Each cell adds a weighted sum of features to the last token, at each layer in turn.

    `values` is (items, layers, cells): the top action, or with `legal` the probability of all other words.
    """

    layers: Int[np.ndarray, "layers"]
    row_of_layer: Int[np.ndarray, "depth+1"]
    features: Float[np.ndarray, "rows nodes width"]
    nodes: Int[np.ndarray, "items terms"]
    weights: Float[np.ndarray, "cells terms"]
    legal: Bool[np.ndarray, "items 9"] | None = None

    unit = "edits"
    per_item = "nodes", "legal"

    def brief(self) -> Self:
        return self.replace(layers=self.layers[[(len(self.layers) - 1) // 2]])

    def work(self, answer: Answer, shape: Shape) -> Work:
        edits, (n, length) = answer.values.size, self.tokens.shape
        resumed = n * len(self.weights) * float((shape.layers - self.layers).sum())
        head = 2.0 * edits * shape.width * (N_ACTIONS if self.legal is None else shape.vocabulary)
        flops = shape.reading_flops(np.full(n, length)) + shape.block_flops(resumed, resumed * length) + head
        return Work(edits, flops, shape.cache_values(n * length))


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


@dataclasses.dataclass(frozen=True)
class Patching(Workload):
    """Each head's output in turn, at every token, is that of `others`. The answer is the mean change of a metric.

    The metric is the logit of the first move less that of the second, at the last token.
    """

    others: Int[np.ndarray, "items tokens"]
    first_order: bool  # attribution patching

    unit = "patches"
    per_item = ("others",)
    divisible = False

    def work(self, answer: Answer, shape: Shape) -> Work:
        """A patch reruns only what follows its head. The last block needs only keys and values of earlier tokens."""
        n, length = self.tokens.shape
        block = shape.block_flops(length, _triangle(np.array([length])))
        last = shape.block_flops(1, length) + 4 * shape.width**2 * (length - 1)
        rest_of_own = shape.block_flops(length, 0) - 2 * shape.width**2 * length * (4 - 1 / shape.heads)
        one_pass = (shape.layers - 1) * block + last
        patches = shape.heads * sum(rest_of_own + between * block + last for between in range(shape.layers - 1))
        flops = 2 * one_pass + (one_pass if self.first_order else patches)
        return Work(n * shape.layers * shape.heads, n * flops, 0)
