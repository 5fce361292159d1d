"""Whether an accelerator gives the CPU's answers, and its own again."""

import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import wmjax as wm

Answers = dict[str, np.ndarray]

# The largest error that passes. For numbers it is relative to their size; otherwise it is the share that differs.
TOLERANCES = {
    "logits": 1e-4,
    "logits while driving": 1e-4,
    "sums by intersection": 1e-4,
    "logits in bfloat16": 0.05,
    "sampled rides": 0.01,  # rounding turns a near-tie now and then
    "edited rides": 0.01,
    "teleports": 0.01,
    "loss after 20 training steps": 0.01,
    "the same in bfloat16": 0.05,
}
_RECIPE: dict[str, Any] = {"layers": 2, "width": 64, "heads": 2, "batch": 64, "schedule": "constant"}


def _teleport(taxi: wm.Taxi, prefix: wm.Prefix, places: wm.features.ClassMeans, layer: jax.Array) -> dict[str, Any]:
    jump = places.teleport(wm.per_ride(prefix.state.node), 0).at(layer)
    return {"move": wm.branch(taxi, prefix, [wm.top_token().at_logits()], edits=[jump])[0]}


def _measured(taxi: wm.Taxi) -> Answers:
    walks, pairs, logits = taxi.walks(256), taxi.stress_pairs(256), wm.activations().at_logits(actions_only=True)
    places = wm.features.diff_means(taxi, walks)
    ablation = wm.project_out(directions=np.eye(taxi.model.width)[:8]).at(3)
    driven = wm.drive(taxi, pairs, readouts=[logits])
    jumps = wm.sweep(_teleport, taxi, walks.cut(1), prepare=wm.fork, shared={"places": places}, layer=[2, 5])
    return {
        "logits": wm.replay(taxi, walks, [logits])[0],
        "logits while driving": driven.readouts[0][:, :2],  # before a draw could part two rides
        "sums by intersection": np.asarray(places.offsets),
        "logits in bfloat16": wm.replay(taxi.with_precision("bfloat16"), walks, [logits])[0],
        "sampled rides": np.asarray(driven.rides.tokens),
        "edited rides": np.asarray(wm.drive(taxi, pairs, edits=[ablation]).rides.tokens),
        "teleports": jumps["move"].ravel(),
    }


def _trained(world: wm.World, stops: list[int]) -> Answers:
    def train(precision: Any) -> wm.Taxi:
        with tempfile.TemporaryDirectory() as scratch:
            recipe = wm.Recipe(**_RECIPE, precision=precision)
            return [wm.train(world, Path(scratch, "run"), recipe, steps=steps) for steps in stops][-1]

    full, half = train("float32"), train("bfloat16")
    return {
        "loss after 20 training steps": np.array([full.card.history["held_out_loss"]]),
        "the same in bfloat16": np.array([half.card.history["held_out_loss"]]),
        "weights": np.concatenate([np.ravel(x) for x in jax.tree.leaves((full.model, half.model))]),
    }


def answers(platform: str | None, resumed: bool) -> Answers:
    """For a fresh process. By default on JAX's own choice of device."""
    if platform:
        jax.config.update("jax_platforms", platform)
    taxi = wm.load("demo")
    return _measured(taxi) | _trained(taxi.world, [10, 20] if resumed else [20])


def _error(found: np.ndarray, expected: np.ndarray) -> float:
    if np.issubdtype(expected.dtype, np.floating):
        return float(np.abs(found - expected).max() / np.abs(expected).max())
    return float((found != expected).reshape(len(found), -1).any(axis=1).mean())


def compared(cpu: Answers, first: Answers, second: Answers) -> pd.DataFrame:
    """The accelerator's answers come from two processes. The second stopped its training and resumed it."""
    rows = [(name, "the CPU", _error(first[name], cpu[name]), most) for name, most in TOLERANCES.items()]
    rows += [(name, "another process", _error(second[name], first[name]), 0.0) for name in first]
    return _with_verdict(rows)


def tables_compared(cpu: Path, accelerator: Path) -> pd.DataFrame:
    """Each indicator may move by half the width of its interval. One that is undefined must be so in both."""
    expected, found = (pd.read_json(folder / "indicators.json").set_index("indicator") for folder in (cpu, accelerator))
    errors, allowed = (found.value - expected.value).abs(), (expected.high - expected.low) / 2
    neither = found.value.isna() & expected.value.isna()
    errors[neither] = allowed[neither] = 0.0
    return _with_verdict([(name, "the CPU's table", errors[name], allowed[name]) for name in expected.index])


def _with_verdict(rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=["check", "against", "error", "allowed"])
    return table.assign(passes=table.error <= table.allowed)
