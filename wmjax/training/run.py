"""A run's folder: starting one, checking that a resumed one is the same, and its checkpoints and snapshots."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax

from wmjax import hosts
from wmjax.errors import InputError
from wmjax.files import require_vacant
from wmjax.model import Card, Model, Taxi, Transformer, checkpoint
from wmjax.rides import Rides
from wmjax.rides.corpus import Corpus
from wmjax.rides.datasets import draw_block
from wmjax.rides.walks import SHORTEST_WALK
from wmjax.settings import Recipe
from wmjax.training.budget import Budget
from wmjax.training.nextlat import initial_dynamics
from wmjax.training.objective import Student
from wmjax.training.packing import Feed, next_block, row_shape
from wmjax.training.recipe import Settled, given, settle
from wmjax.training.step import Learning, Trainer, weights_of
from wmjax.world import World

_HELD_OUT_RIDES = 512


class Supply(NamedTuple):
    feed: Feed | None  # None for random walks, which the device draws itself
    held_out: Rides  # a small file may have none
    trainer: Trainer


def start(world: World, folder: Path, asked: Recipe, budget: Budget, corpus: Corpus | None) -> Supply:
    """Everything that can be refused is refused before the folder is written, so the supply is made here."""
    require_vacant(folder)
    longest = None if corpus is None else max(SHORTEST_WALK, corpus.longest_ride())
    recipe = settle(asked, world, longest)
    history: dict[str, Any] = {"recipe": dataclasses.asdict(recipe), "method": recipe.method}
    history |= {"budget": budget.as_dict(), "steps": 0, "seconds": 0.0, "targets": 0, "place": [0, 0]}
    history |= {"curve": [], "snapshots": []}
    if corpus is not None:
        history["rides_file"] = {"name": corpus.path.name, "sha256": corpus.sha256}
    initial = functools.partial(Transformer.random, recipe.architecture(world), recipe.seed)
    taxi = Taxi(jax.eval_shape(initial), world, recipe.longest_walk, Card(folder.name, history), recipe.data)
    taxi = taxi.replace(held_out_percent=recipe.held_out_percent)
    made, model = supply(taxi, recipe, corpus), initial()
    checkpoint.save(taxi.replace(model=model), folder, optimizer=_beside_the_weights(_fresh(recipe, model)))
    return made


def stored_recipe(taxi: Taxi, folder: Path, asked: Recipe, corpus: Corpus | None) -> Settled:
    history = taxi.card.history
    if "recipe" not in history:
        raise InputError(f"{folder}: holds a model that wmjax did not train; choose another folder")
    checkpoint.require_resumable(folder)
    recipe = Settled(**history["recipe"])
    if asked.batch and not history["steps"]:  # the first step may have run out of memory
        recipe = dataclasses.replace(recipe, batch=asked.batch)
    for name, value in given(asked).items():
        if value != (stored := getattr(recipe, name)):
            raise InputError(f"{folder}: was started with {name}={stored}, not {value}; choose another folder")
    file = history.get("rides_file", {})
    if file.get("sha256") != (corpus and corpus.sha256):
        source = f"the rides file {file['name']}, which it needs unchanged to resume" if file else taxi.data
        raise InputError(f"{folder}: was started on {source}")
    return recipe


def supply(taxi: Taxi, recipe: Settled, corpus: Corpus | None) -> Supply:
    held_out, feed = _held_out_rides(taxi, corpus), _feed(taxi, recipe, corpus)
    return Supply(
        feed, held_out, Trainer(recipe, taxi.world, shapes_of(taxi.model, recipe), feed.blank() if feed else None)
    )


def _held_out_rides(taxi: Taxi, corpus: Corpus | None) -> Rides:
    if corpus is None:
        return taxi.rides(_HELD_OUT_RIDES, split="held_out")
    return corpus.block(0, 0, held_out=True, percent=taxi.held_out_percent)[:_HELD_OUT_RIDES]


def _feed(taxi: Taxi, recipe: Settled, corpus: Corpus | None) -> Feed | None:
    if corpus is not None:
        block = functools.partial(corpus.block, recipe.seed, percent=recipe.held_out_percent)
    elif recipe.data is not None and recipe.data != "random-walks":
        dataset = recipe.data, recipe.longest_walk, recipe.held_out_percent
        block = functools.partial(draw_block, taxi.world, *dataset, "train", recipe.seed)
    else:
        return None
    shape = row_shape(next_block(block, 0)[1], recipe.longest_walk, recipe.batch)
    return Feed(block, shape, recipe.seed, taxi.card.history["place"])


def _fresh(recipe: Settled, model: Transformer) -> Learning:
    dynamics = initial_dynamics(recipe.width, recipe.seed) if recipe.objective == "nextlat" else None
    student = Student(model.replace(precision=recipe.precision), dynamics)
    return Learning(student, recipe.transform().init(weights_of(student)))


def shapes_of(model: Model, recipe: Settled) -> Learning:
    return jax.eval_shape(functools.partial(_fresh, recipe), model)


def _beside_the_weights(learning: Learning) -> dict[str, Any]:
    return {"optimizer": learning.optimizer, "dynamics": learning.student.dynamics}


def load_learning(taxi: Taxi, folder: Path, recipe: Settled) -> Learning:
    assert isinstance(taxi.model, Transformer)
    stored = checkpoint.load_optimizer(folder, _beside_the_weights(shapes_of(taxi.model, recipe)))
    return Learning(Student(taxi.model.replace(precision=recipe.precision), stored["dynamics"]), stored["optimizer"])


def save(taxi: Taxi, learning: Learning, folder: Path) -> None:
    """A snapshot is written before the checkpoint that lists it, so a listed one is always whole."""
    history = taxi.card.history
    snapshot = checkpoint.snapshot_folder(folder, history["steps"])
    if history["steps"] in history["snapshots"]:
        checkpoint.overwrite(taxi, snapshot) if hosts.agreed(snapshot.exists()) else checkpoint.save(taxi, snapshot)
    checkpoint.overwrite(taxi, folder, optimizer=_beside_the_weights(learning))
