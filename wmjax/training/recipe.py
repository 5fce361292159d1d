"""From a `Recipe` to every setting of a run: the architecture, the optimiser and the schedule."""

import dataclasses
from typing import Any

import jax
import optax

from wmjax.errors import InputError, require_between
from wmjax.model import Architecture
from wmjax.model.transformer import Form
from wmjax.rides import vocabulary_size
from wmjax.rides.walks import SHORTEST_WALK, default_held_out_percent, default_longest_walk
from wmjax.settings import Dataset, Precision, Recipe
from wmjax.training.muon import muon
from wmjax.world import World

CONTEXT = 256
PRESETS: dict[str, dict[str, Any]] = {
    "12x768": {"form": "gpt2", "layers": 12, "width": 768, "heads": 12, "batch": 48},
    "48x1600": {"form": "gpt2", "layers": 48, "width": 1600, "heads": 25, "batch": 48},
    "48x384": {"form": "rotary", "layers": 48, "width": 384, "heads": 8, "mlp_width": 1024, "batch": 1280},
    "manhattan": {"layers": 14, "width": 256, "batch": 1024, "learning_rate": 0.008, "weight_decay": 0.04},
}
_PLAIN = {"optimizer": "adamw", "targets": "sampled", "schedule": "constant", "latent_stride": 1}
_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "muon": {"learning_rate": 0.015, "weight_decay": 0.05},
    "adamw": {"learning_rate": 1e-4, "weight_decay": 0.01},
}
_SHAPES = {600: (9, 80), 2000: (8, 128)}  # most intersections: layers, width
_LARGEST_SHAPE = 12, 256
_WARMUP_STEPS = 50
_DECAY_SHARE = 0.6


@dataclasses.dataclass(frozen=True)
class Settled:
    """A `Recipe` with nothing left open, as a model folder stores it."""

    preset: str | None
    plain: bool
    data: Dataset | None  # None for a rides file
    objective: str
    targets: str
    layers: int
    width: int
    heads: int
    mlp_width: int
    form: Form
    longest_walk: int
    batch: int
    optimizer: str
    learning_rate: float
    weight_decay: float
    schedule: str
    latent_stride: int
    precision: Precision
    snapshots: int
    seed: int
    held_out_percent: int = 1  # as in every run of 0.1.0, which did not store it

    @property
    def method(self) -> str:
        """The words that name it in every table."""
        optimizer = {"muon": "Muon", "adamw": "AdamW"}[self.optimizer]
        objective = {"next-token": "next-token", "nextlat": "NextLat"}[self.objective]
        return f"{optimizer}, {self.targets} targets, {objective}, on {(self.data or 'a rides file').replace('-', ' ')}"

    def architecture(self, world: World) -> Architecture:
        shape = self.layers, self.width, self.heads, self.mlp_width
        return Architecture(self.form, vocabulary_size(world), *shape, CONTEXT, tied_head=self.form == "gpt2")

    def transform(self) -> optax.GradientTransformation:
        """With Muon, it takes the matrices and Adam the embeddings, norms and biases."""
        if self.optimizer == "adamw":
            return optax.adamw(self.learning_rate, weight_decay=self.weight_decay)
        # GPT-2's tied embedding starts 50 times smaller than the rotary form's, and needs a smaller step.
        return muon(self.learning_rate, self.weight_decay, self.learning_rate * (0.2 if self.form == "gpt2" else 2))

    def rate_multiplier(self, step: int, spent: float) -> float:
        """Warm up, hold, then fall linearly to zero. `spent` is the share of the budget used."""
        if self.schedule == "constant":
            return 1.0
        return max(0.0, min(1.0, (step + 1) / _WARMUP_STEPS, (1 - spent) / _DECAY_SHARE))


def given(recipe: Recipe) -> dict[str, Any]:
    return {
        name: value for name, value in dataclasses.asdict(recipe).items() if value is not None and value is not False
    }


def settle(recipe: Recipe, world: World, longest_in_file: int | None = None) -> Settled:
    """What is given comes first, then the plain recipe if asked for, the preset, and the defaults for this world."""
    chosen: dict[str, Any] = PRESETS.get(recipe.preset or "", {}) | {"plain": recipe.plain}
    chosen |= (_PLAIN if recipe.plain else {}) | given(recipe)
    if longest_in_file is not None:
        if recipe.data is not None:
            raise InputError(f"give a rides file or the dataset {recipe.data}, not both")
        if chosen.setdefault("longest_walk", longest_in_file) < longest_in_file:
            raise InputError(f"the rides file has a ride of {longest_in_file} moves, over the longest walk given")
        chosen["data"] = None
    layers, width = next((shape for most, shape in _SHAPES.items() if world.n_nodes <= most), _LARGEST_SHAPE)
    walks = chosen.setdefault("data", "random-walks") == "random-walks"
    width, form = chosen.setdefault("width", width), chosen.setdefault("form", "rotary")
    defaults: dict[str, Any] = _OPTIMIZERS[chosen.setdefault("optimizer", "muon")] | {
        "preset": None,
        "objective": "next-token",
        "targets": "soft" if walks else "sampled",
        "layers": layers,
        "heads": max(1, width // (16 if width < 128 else 32)),
        "mlp_width": width * (4 if form == "gpt2" else 2),
        "longest_walk": chosen.get("longest_walk") or default_longest_walk(world),
        "batch": 96,
        "schedule": "decay",
        "latent_stride": 8,
        "precision": "float32" if jax.default_backend() == "cpu" else "bfloat16",
        "snapshots": 0,
        "seed": 0,
        "held_out_percent": default_held_out_percent(world),
    }
    settled = Settled(**defaults | chosen)
    require_between("the longest ride, in moves,", settled.longest_walk, SHORTEST_WALK, CONTEXT - 2)
    if settled.targets == "soft" and not walks:
        raise InputError("soft targets come from the ideal driver, which knows random walks only")
    return settled
