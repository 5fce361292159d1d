"""From a `Recipe` to an architecture, an optimiser and a schedule."""

import dataclasses
from typing import Any

import jax
import optax

from wmjax.errors import require_between
from wmjax.model import Architecture
from wmjax.rides import vocabulary_size
from wmjax.rides.walks import SHORTEST_WALK, default_longest_walk
from wmjax.settings import Recipe
from wmjax.world import World

METHOD = "Muon, soft targets"
CONTEXT = 256
_SHAPES = {600: (6, 96), 2000: (8, 128)}  # most intersections: layers, width
_LARGEST_SHAPE = 12, 256
_HEAD_WIDTH = 32
_WARMUP_STEPS = 50
_DECAY_SHARE = 0.6


def with_defaults(recipe: Recipe, world: World) -> Recipe:
    layers, width = next((shape for most, shape in _SHAPES.items() if world.n_nodes <= most), _LARGEST_SHAPE)
    width = width if recipe.width is None else recipe.width
    longest = default_longest_walk(world) if recipe.longest_walk is None else recipe.longest_walk
    require_between("the longest walk", longest, SHORTEST_WALK, CONTEXT - 2)
    return dataclasses.replace(
        recipe,
        layers=layers if recipe.layers is None else recipe.layers,
        width=width,
        heads=max(1, width // _HEAD_WIDTH) if recipe.heads is None else recipe.heads,
        longest_walk=longest,
    )


def architecture(recipe: Recipe, world: World) -> Architecture:
    assert recipe.layers is not None and recipe.width is not None and recipe.heads is not None
    gpt2 = recipe.form == "gpt2"
    return Architecture(
        form=recipe.form,
        vocabulary=vocabulary_size(world),
        n_layers=recipe.layers,
        width=recipe.width,
        n_heads=recipe.heads,
        mlp_width=recipe.width * (4 if gpt2 else 2),
        context=CONTEXT,
        tied_head=gpt2,
    )


def muon(recipe: Recipe) -> optax.GradientTransformation:
    """Muon for the blocks' matrices; Adam for embeddings, norms and biases."""

    def matrices(params: Any) -> Any:
        return jax.tree.map_with_path(
            lambda path, _: optax.contrib.MuonDimensionNumbers() if path[-1].key == "kernel" else None, params
        )

    # GPT-2's tied embedding starts 50 times smaller than the rotary form's, and needs a smaller step.
    adam_rate = recipe.learning_rate * (0.2 if recipe.form == "gpt2" else 2)
    return optax.contrib.muon(
        recipe.learning_rate,
        weight_decay=recipe.weight_decay,
        adam_learning_rate=adam_rate,
        adam_b2=0.99,
        muon_weight_dimension_numbers=matrices,
    )


def rate_multiplier(step: int, spent: float) -> float:
    """Warm up, hold, then fall linearly to zero. `spent` is the share of the budget used."""
    return max(0.0, min(1.0, (step + 1) / _WARMUP_STEPS, (1 - spent) / _DECAY_SHARE))
