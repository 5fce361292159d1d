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
from wmjax.training import log, run
from wmjax.training.budget import Budget
from wmjax.training.recipe import Settled
from wmjax.training.step import STEPS_PER_CALL, Learning, Progress
from wmjax.training.validation import Validation
from wmjax.world import World

DEFAULT_MINUTES = 10.0
_CALL_SECONDS = 2.0  # the budget and the checkpoint interval are overrun by no more than this, or one step

Callback = Callable[[log.Row, Taxi | None], object]


def train(
    world: World,
    folder: Path | str,
    recipe: Recipe = Recipe(),
    *,
    rides: Path | str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    checkpoint_seconds: float = 60.0,
    callback: Callback | None = None,
    tensorboard: bool = False,
) -> Taxi:
    """Train a model in `folder`, or go on with the one there, until the budget is spent.

    The budget is a total over all runs on the folder, and by default the one it had. One in `steps` is
    exactly repeatable. The folder also gets `log.csv`, with a row for each step, and `curve.png`.

    Args:
        rides: A rides file to train on.
        callback: Called as `callback(row, taxi)` with each row of the log, as a dict. `taxi` is the model if that
            step was a checkpoint, and otherwise None.
        tensorboard: Write the rows as events too, under `tensorboard/`. It needs the extra of that name.
    """
    folder, budget = Path(folder), Budget(minutes, steps)
    require_between("the checkpoint interval", checkpoint_seconds, 0, math.inf)
    if tensorboard:
        log.event_writer()  # refused now, before anything is written
    if callback is not None and not callable(callback):
        raise InputError(f"the callback must be a function of a row and a taxi, not a {type(callback).__name__}")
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
        step, seconds = taxi.card.history["steps"], taxi.card.history["seconds"]
        if is_spent := Budget(**total).spent(step, seconds) >= 1:
            used = f"{seconds / 60:.1f} minutes and {step:,} steps"
            progress.console.print(f"{folder} has had {used}: its budget is spent.")
        elif step:
            progress.console.print(f"Resuming {folder} at step {step:,}.")
        with log.opened(folder, step, tensorboard and not is_spent) as add:
            if not is_spent:
                supply = supply or run.supply(taxi, settled, corpus)
                taxi = _resume(taxi, folder, settled, supply, checkpoint_seconds, add, callback)
        hosts.on_first(lambda: log.draw_curve(folder, f"{taxi.card.name}: {settled.method}", settled.targets == "soft"))
        return taxi


def _with_history(taxi: Taxi, **changes: Any) -> Taxi:
    return taxi.replace(card=dataclasses.replace(taxi.card, history={**taxi.card.history, **changes}))


def _resume(
    taxi: Taxi,
    folder: Path,
    recipe: Settled,
    supply: run.Supply,
    checkpoint_seconds: float,
    add_to_log: Callable[[list[log.Row]], None],
    callback: Callback | None,
) -> Taxi:
    budget = Budget(**taxi.card.history["budget"], snapshots=recipe.snapshots)
    step, seconds, targets = (taxi.card.history[name] for name in ("steps", "seconds", "targets"))
    feed, held_out, trainer = supply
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
            for ahead, loss in enumerate(made.loss):
                _require_finite(loss, folder, step + ahead)
            call_began, seconds = max(seconds, saved_at), clock()
            rows = _rows(made, step, targets, recipe.learning_rate * np.array(rates), call_began, seconds)
            step, targets = step + len(rates), targets + int(made.targets.sum())
            most = int(np.clip(_CALL_SECONDS * len(rates) / max(seconds - call_began, 1e-9), 1, STEPS_PER_CALL))
            show(budget.spent(step, seconds), f"step {step:,}, loss {made.next_token_loss[-1]:.4f}")

            snapshot = budget.snapshots_due(step, seconds) > due
            saving = snapshot or seconds - saved_at >= checkpoint_seconds or budget.spent(step, seconds) >= 1
            if saving:
                snapshots = taxi.card.history["snapshots"] + [step] * snapshot
                taxi = _with_history(taxi, place=feed.place if feed else [0, 0], snapshots=snapshots)
                point = {"steps": step, "seconds": seconds, "targets": targets, "loss": rows[-1]["next_token_loss"]}
                taxi, learning, figures = _validated(taxi, trainer.learning, folder, validate, point)
                rows[-1] |= figures
            add_to_log(rows)  # before the checkpoint, so that no step of a saved model is missing
            if saving:
                run.save(taxi, learning, folder)
                _announce(point, figures)
                saved_at = clock()  # from the end of the save, or a slow disk would leave no time to train
            if callback:
                for row in rows:
                    callback(row, taxi if saving and row is rows[-1] else None)
    return taxi


def _rows(made: Progress, step: int, targets: int, rates: np.ndarray, began: float, ended: float) -> list[log.Row]:
    """The clock is read once a call, and its steps share that time equally."""
    columns: dict[str, Any] = {
        "step": step + 1 + np.arange(len(rates)),
        "seconds": np.linspace(began, ended, len(rates) + 1)[1:].round(3),
        "targets": targets + np.cumsum(made.targets, dtype=np.int64),
        "learning_rate": rates,
        "loss": made.loss,
        "next_token_loss": made.next_token_loss,
    }
    return [{name: values[row].item() for name, values in columns.items()} for row in range(len(rates))]


def _require_finite(loss: Any, folder: Path, step: int) -> None:
    if not math.isfinite(loss):
        raise InputError(
            f"{folder}: the loss is {loss} at step {step:,}, so training stopped; the last checkpoint is kept"
        )


def _validated(
    taxi: Taxi, learning: Learning, folder: Path, validate: Validation | None, point: dict[str, Any]
) -> tuple[Taxi, Learning, dict[str, float]]:
    """What a checkpoint stores, and its figures on the held-out rides."""
    learning = jax.tree.map(np.array, learning)  # a copy: the next step reuses the device's memory
    taxi = taxi.replace(model=learning.student.model.replace(precision="float32"))
    held_out = validate(taxi) if validate else {}
    for number in (*held_out.values(), *map(np.sum, jax.tree.leaves(learning))):
        _require_finite(number, folder, point["steps"])
    taxi = _with_history(taxi, **point, **held_out, curve=[*taxi.card.history["curve"], point | held_out])
    return taxi, learning, held_out


def _announce(point: dict[str, Any], held_out: dict[str, float]) -> None:
    names = {"loss": "training loss", "held_out_loss": "held-out loss", "held_out_kl": "KL from the ideal driver"}
    figures = ", ".join(f"{names[name]} {value:.4f}" for name, value in (held_out or {"loss": point["loss"]}).items())
    progress.console.print(f"{point['seconds'] / 60:5.1f} min, step {point['steps']:,}: {figures}")
