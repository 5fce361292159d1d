"""The training loop: a budget of minutes or steps, checkpoints, and resuming."""

import dataclasses
import functools
import math
import time
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from wmjax import progress, runtime
from wmjax.draws import key_for
from wmjax.errors import InputError, require_between
from wmjax.model import Card, Taxi, Transformer, checkpoint
from wmjax.rides import Rides
from wmjax.settings import Recipe
from wmjax.training.objective import Plans, draw_batch, held_out_kl, plans_for_every_goal, total_kl
from wmjax.training.recipe import METHOD, architecture, muon, rate_multiplier, with_defaults
from wmjax.world import World

DEFAULT_MINUTES = 10.0
_HELD_OUT_RIDES = 512
_STEPS_PER_CALL = 10  # each call maps fresh scratch memory, which costs a CPU up to a third of a step


def train(
    world: World,
    folder: Path | str,
    recipe: Recipe | None = None,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    checkpoint_seconds: float = 60.0,
) -> Taxi:
    """Train a model in `folder`, or go on with the one there, until the budget is spent.

    The budget is a total over all runs on the folder, and by default the one it had. One in `steps` is
    exactly repeatable.
    """
    if minutes is not None and steps is not None:
        raise InputError("give a budget in minutes or in steps, not both")
    require_between("minutes", minutes or 0, 0, 10**6)
    require_between("steps", steps or 0, 0, 2**31 - 1)
    folder = Path(folder)
    budget = {unit: size for unit, size in (("minutes", minutes), ("steps", steps)) if size is not None}
    if not (folder / checkpoint.MANIFEST).exists():
        _start(world, folder, with_defaults(recipe or Recipe(), world), budget or {"minutes": DEFAULT_MINUTES})

    try:
        with filelock.FileLock(folder / ".lock", timeout=0):
            taxi = checkpoint.load(folder, world=world)
            history = {**taxi.card.history, "budget": budget or taxi.card.history.get("budget")}
            return _resume(taxi.replace(card=Card(taxi.card.name, history)), folder, recipe, checkpoint_seconds)
    except filelock.Timeout:
        raise InputError(f"{folder}: another training run is using this folder") from None


def _start(world: World, folder: Path, recipe: Recipe, budget: dict[str, float]) -> None:
    model = Transformer.random(architecture(recipe, world), recipe.seed)
    history: dict[str, Any] = {"recipe": dataclasses.asdict(recipe), "method": METHOD, "budget": budget}
    history |= {"steps": 0, "seconds": 0.0, "curve": []}
    assert recipe.longest_walk is not None
    taxi = Taxi(model, world, recipe.longest_walk, Card(folder.name, history))
    taxi.walks(1, split="held_out")  # a world with none is refused before anything is written
    checkpoint.save(taxi, folder, optimizer=muon(recipe).init(model.params))


def _share_spent(budget: dict[str, float], step: int, seconds: float) -> float:
    used, allowed = (step, budget["steps"]) if "steps" in budget else (seconds / 60, budget["minutes"])
    return used / allowed if allowed else 1.0


def _stored_recipe(taxi: Taxi, folder: Path, asked: Recipe | None) -> Recipe:
    if "recipe" not in taxi.card.history:
        raise InputError(f"{folder}: holds a model that wmjax did not train; choose another folder")
    stored = taxi.card.history["recipe"]
    for name, value in dataclasses.asdict(with_defaults(asked, taxi.world)).items() if asked else ():
        if value != stored[name]:
            raise InputError(f"{folder}: was started with {name}={stored[name]}, not {value}; choose another folder")
    return Recipe(**stored)


def _resume(taxi: Taxi, folder: Path, asked: Recipe | None, checkpoint_seconds: float) -> Taxi:
    recipe = _stored_recipe(taxi, folder, asked)
    step, seconds = taxi.card.history["steps"], taxi.card.history["seconds"]
    spent = functools.partial(_share_spent, taxi.card.history["budget"])
    if spent(step, seconds) >= 1:
        progress.console.print(f"{folder} has had {seconds / 60:.1f} minutes and {step:,} steps: its budget is spent.")
        return taxi
    if step:
        progress.console.print(f"Resuming {folder} at step {step:,}.")

    assert isinstance(taxi.model, Transformer)
    optimizer = checkpoint.load_optimizer(folder, jax.eval_shape(muon(recipe).init, taxi.model.params))
    mesh = Mesh(np.array(jax.local_devices()[: math.gcd(jax.local_device_count(), recipe.batch // 2)]), ("rows",))
    model, optimizer, world, plans = jax.device_put(
        (taxi.model, optimizer, taxi.world, plans_for_every_goal(taxi.world, taxi.longest_walk)),
        NamedSharding(mesh, PartitionSpec()),
    )
    no_rates = np.zeros(_STEPS_PER_CALL, np.float32)
    update = _update_function(recipe, mesh).lower(model, optimizer, world, plans, step, no_rates, 0).compile()
    held_out = taxi.walks(_HELD_OUT_RIDES, split="held_out")

    columns = TextColumn("Training"), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=progress.console, transient=True, disable=not progress.console.is_terminal) as bar:
        task, began, saved_at = bar.add_task("", total=1), time.monotonic() - seconds, seconds
        while spent(step, seconds) < 1:
            shares = {each: spent(each, seconds) for each in range(step, step + _STEPS_PER_CALL)}
            rates = np.array([rate_multiplier(*pair) for pair in shares.items()], np.float32)
            count = sum(share < 1 for share in shares.values())
            model, optimizer, loss = update(model, optimizer, world, plans, step, rates, count)
            _require_finite(float(loss), folder, step)
            step, seconds = step + count, time.monotonic() - began
            bar.update(task, completed=spent(step, seconds), description=f"step {step:,}, KL {float(loss):.4f}")
            if seconds - saved_at >= checkpoint_seconds or spent(step, seconds) >= 1:
                taxi = _checkpoint(
                    taxi.replace(model=jax.device_get(model)), optimizer, folder, held_out, step, seconds
                )
                saved_at = seconds
    return taxi


def _require_finite(loss: float, folder: Path, step: int) -> None:
    if not math.isfinite(loss):
        raise InputError(
            f"{folder}: the loss is {loss} at step {step:,}, so training stopped; the last checkpoint is kept"
        )


def _checkpoint(taxi: Taxi, optimizer: Any, folder: Path, held_out: Rides, step: int, seconds: float) -> Taxi:
    kl = held_out_kl(taxi, held_out)
    _require_finite(kl, folder, step)
    point = {"steps": step, "seconds": round(seconds, 3), "held_out_kl": kl}
    history = {**taxi.card.history, **point, "seconds": seconds, "curve": [*taxi.card.history["curve"], point]}
    taxi = taxi.replace(card=Card(taxi.card.name, history))
    checkpoint.overwrite(taxi, folder, optimizer=optimizer)
    progress.console.print(
        f"{seconds / 60:5.1f} min, step {step:,}: KL from the ideal driver {kl:.4f} on held-out rides"
    )
    return taxi


def _update_function(recipe: Recipe, mesh: Mesh) -> Any:
    transform, whole = muon(recipe), PartitionSpec()

    @functools.partial(
        jax.shard_map, mesh=mesh, in_specs=(whole, PartitionSpec("rows")), out_specs=whole, check_vma=False
    )
    def summed_gradient(model: Transformer, batch: Any) -> Any:
        return jax.lax.psum(jax.value_and_grad(total_kl)(model, batch), "rows")

    def one_step(model: Transformer, optimizer: Any, world: World, plans: Plans, step: Array, rate: Array) -> Any:
        assert recipe.longest_walk is not None
        batch = draw_batch(world, plans, key_for(recipe.seed, "train", step), recipe.batch // 2, recipe.longest_walk)
        loss, gradient = jax.tree.map(lambda total: total / batch.counts.sum().clip(1), summed_gradient(model, batch))
        changes, optimizer = transform.update(gradient.params, optimizer, model.params)
        params = jax.tree.map(lambda weight, change: weight + rate * change, model.params, changes)
        return model.replace(params=params), optimizer, loss

    def update(
        model: Transformer, optimizer: Any, world: World, plans: Plans, step: Array, rates: Array, count: Array
    ) -> Any:
        def advance(index: Array, carry: Any) -> Any:
            return one_step(carry[0], carry[1], world, plans, step + index, rates[index])

        return jax.lax.fori_loop(0, count, advance, (model, optimizer, 0.0))

    return jax.jit(update, donate_argnums=(0, 1), compiler_options=runtime.compiler_options())
