"""The training loop: steps until the budget is spent, with checkpoints on the way."""

import dataclasses
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wmjax import hosts, progress
from wmjax.errors import InputError, require_between
from wmjax.model import Taxi, checkpoint
from wmjax.rides.corpus import Corpus
from wmjax.settings import Recipe
from wmjax.training import run
from wmjax.training.budget import Budget
from wmjax.training.recipe import Settled
from wmjax.training.step import STEPS_PER_CALL, Learning
from wmjax.training.validation import Validation
from wmjax.world import World

DEFAULT_MINUTES = 10.0
_CALL_SECONDS = 2.0  # the budget and the checkpoint interval are overrun by no more than this, or one step


def train(
    world: World,
    folder: Path | str,
    recipe: Recipe = Recipe(),
    *,
    rides: Path | str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    checkpoint_seconds: float = 60.0,
) -> Taxi:
    """Train a model in `folder`, or go on with the one there, until the budget is spent.

    The budget is a total over all runs on the folder, and by default the one it had. One in `steps` is
    exactly repeatable. `rides` names a rides file to train on.
    """
    folder, budget = Path(folder), Budget(minutes, steps)
    require_between("the checkpoint interval", checkpoint_seconds, 0, math.inf)
    corpus = None if rides is None else Corpus.open(rides, world)
    supply = None
    if not hosts.agreed((folder / checkpoint.MANIFEST).exists()):
        supply = run.start(world, folder, recipe, budget if budget.as_dict() else Budget(DEFAULT_MINUTES), corpus)

    with hosts.locked(folder / ".lock", "training run"):
        taxi = jax.device_get(checkpoint.load(folder, world=world))  # the trainer has the device's copy
        settled = run.stored_recipe(taxi, folder, recipe, corpus)
        total = budget.as_dict() or taxi.card.history["budget"]
        taxi = _with_history(taxi, budget=total, recipe=dataclasses.asdict(settled))
        if taxi.card.history["steps"]:  # another run got the lock first, and its place in the rides counts
            supply = None
        return _resume(taxi, folder, settled, lambda: supply or run.supply(taxi, settled, corpus), checkpoint_seconds)


def _with_history(taxi: Taxi, **changes: Any) -> Taxi:
    return taxi.replace(card=dataclasses.replace(taxi.card, history={**taxi.card.history, **changes}))


def _resume(
    taxi: Taxi, folder: Path, recipe: Settled, supply: Callable[[], run.Supply], checkpoint_seconds: float
) -> Taxi:
    budget = Budget(**taxi.card.history["budget"], snapshots=recipe.snapshots)
    step, seconds, targets = (taxi.card.history[name] for name in ("steps", "seconds", "targets"))
    if budget.spent(step, seconds) >= 1:
        progress.console.print(f"{folder} has had {seconds / 60:.1f} minutes and {step:,} steps: its budget is spent.")
        return taxi
    if step:
        progress.console.print(f"Resuming {folder} at step {step:,}.")

    feed, held_out, trainer = supply()
    trainer.begin(run.load_learning(taxi, folder, recipe), taxi.world)
    validate = Validation(taxi, held_out) if len(held_out) else None

    if validate and recipe.snapshots:
        validate(taxi)  # compiled now, or the first snapshots would all fall due meanwhile

    def clock() -> float:
        return hosts.agreed(time.monotonic() - began)

    with progress.share_done("Training") as show:
        began, saved_at, most = time.monotonic() - seconds, seconds, 1
        while budget.spent(step, seconds) < 1:
            shares, due = budget.next_shares(step, seconds, most), budget.snapshots_due(step, seconds)
            rates = [recipe.rate_multiplier(step + ahead, share) for ahead, share in enumerate(shares)]
            made = trainer.advance(step, rates, feed.take(len(rates)) if feed else None)
            _require_finite(made.loss, folder, step)
            call_began, seconds = max(seconds, saved_at), clock()
            step, targets = step + len(rates), targets + int(made.targets)
            most = int(np.clip(_CALL_SECONDS * len(rates) / max(seconds - call_began, 1e-9), 1, STEPS_PER_CALL))
            show(budget.spent(step, seconds), f"step {step:,}, loss {made.next_token_loss:.4f}")

            snapshot = budget.snapshots_due(step, seconds) > due
            if snapshot or seconds - saved_at >= checkpoint_seconds or budget.spent(step, seconds) >= 1:
                snapshots = taxi.card.history["snapshots"] + [step] * snapshot
                taxi = _with_history(taxi, place=feed.place if feed else [0, 0], snapshots=snapshots)
                point = {"steps": step, "seconds": seconds, "targets": targets, "loss": float(made.next_token_loss)}
                taxi = _checkpoint(taxi, trainer.learning, folder, validate, point)
                saved_at = clock()  # from the end of the save, or a slow disk would leave no time to train
    return taxi


def _require_finite(loss: Any, folder: Path, step: int) -> None:
    if not math.isfinite(loss):
        raise InputError(
            f"{folder}: the loss is {loss} at step {step:,}, so training stopped; the last checkpoint is kept"
        )


def _checkpoint(
    taxi: Taxi, learning: Learning, folder: Path, validate: Validation | None, point: dict[str, Any]
) -> Taxi:
    learning = jax.tree.map(np.array, learning)  # a copy: the next step reuses the device's memory
    taxi = taxi.replace(model=learning.student.model.replace(precision="float32"))
    held_out = validate(taxi) if validate else {}
    for number in (*held_out.values(), *map(np.sum, jax.tree.leaves(learning))):
        _require_finite(number, folder, point["steps"])
    taxi = _with_history(taxi, **point, **held_out, curve=[*taxi.card.history["curve"], point | held_out])
    run.save(taxi, learning, folder)
    names = {"loss": "training loss", "held_out_loss": "held-out loss", "held_out_kl": "KL from the ideal driver"}
    figures = ", ".join(f"{names[name]} {value:.4f}" for name, value in (held_out or {"loss": point["loss"]}).items())
    progress.console.print(f"{point['seconds'] / 60:5.1f} min, step {point['steps']:,}: {figures}")
    return taxi
