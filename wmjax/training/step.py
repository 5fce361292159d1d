"""The compiled update: a few optimiser steps, with each batch split between all devices of all hosts."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from wmjax import runtime
from wmjax.draws import key_for
from wmjax.model.transformer import Params
from wmjax.pytree import Pytree, take
from wmjax.training import nextlat
from wmjax.training.objective import Student, loss
from wmjax.training.packing import Batch
from wmjax.training.recipe import Settled
from wmjax.training.walks import Plans, Walks, plans_for_every_goal
from wmjax.world import World

STEPS_PER_CALL = 10  # each call maps fresh scratch memory, which costs a CPU up to a third of a step
_ROWS = "rows"


class Learning(Pytree):
    """What one step hands to the next."""

    student: Student
    optimizer: optax.OptState


class Progress(Pytree):
    """Of one call."""

    loss: Float[Array, ""]  # the last step's
    next_token_loss: Float[Array, ""]
    targets: Int[Array, ""]  # moves and `end`s learnt from, over all its steps


def weights_of(student: Student) -> Params:
    return {"model": student.model.params, "dynamics": student.dynamics}


class Trainer:
    """Owns the weights on the devices. A row's draws depend on its number alone, so devices cannot change them."""

    def __init__(self, recipe: Settled, world: World, learning: Learning, like: Batch | None) -> None:
        """`like` is a fed batch for one step; without one, walks are drawn on the device."""
        self._mesh = Mesh(np.array(jax.devices()), (_ROWS,))
        rows = recipe.batch // 2 if like is None else like.token.shape[1]
        self._padded_rows = rows + -rows % self._mesh.size
        self.learning, self._world = self._place((learning, world))
        self._plans = plans_for_every_goal(self._world, recipe.longest_walk) if recipe.targets == "soft" else None
        update = jax.shard_map(
            functools.partial(_update, recipe, rows),
            mesh=self._mesh,
            in_specs=(PartitionSpec(), PartitionSpec(), PartitionSpec(None, _ROWS)),
            out_specs=PartitionSpec(),
            check_vma=False,
        )
        jitted = jax.jit(update, donate_argnums=0, compiler_options=runtime.compiler_options(training=True))
        self._update = jitted.lower(*self._inputs(0, [], like)).compile()

    def advance(self, step: int, rates: list[float], fed: Batch | None) -> Progress:
        """One step for each of at most `STEPS_PER_CALL` rates."""
        self.learning, progress = self._update(*self._inputs(step, rates, fed))
        return jax.device_get(progress)

    def _inputs(self, step: int, rates: list[float], fed: Batch | None) -> tuple[Any, ...]:
        def padded(x: np.ndarray) -> np.ndarray:
            return np.pad(x, [(0, STEPS_PER_CALL - len(x)), (0, self._padded_rows - x.shape[1]), (0, 0)])

        schedule = (
            np.int32(step),
            np.pad(np.array(rates, np.float32), (0, STEPS_PER_CALL - len(rates))),
            np.int32(len(rates)),
        )
        by_row = np.arange(self._padded_rows, dtype=np.int32)[None], jax.tree.map(padded, fed)
        return self.learning, (self._world, self._plans, *self._place(schedule)), self._place(by_row, None, _ROWS)

    def _place(self, tree: Any, *axes: str | None) -> Any:
        """Every host has the whole of `tree`, and gives its own devices their parts."""
        sharding = NamedSharding(self._mesh, PartitionSpec(*axes))

        def place(leaf: Any) -> Array:
            return jax.make_array_from_callback(np.shape(leaf), sharding, np.array(leaf).__getitem__)

        return jax.tree.map(place, tree)


def _update(
    recipe: Settled,
    n_rows: int,
    learning: Learning,
    shared: tuple[World, Plans, Array, Array, Array],
    by_row: tuple[Array, Batch | None],
) -> tuple[Learning, Progress]:
    (world, plans, first_step, rates, count), ((row,), fed) = shared, by_row
    transform, total = recipe.transform(), functools.partial(jax.lax.psum, axis_name=_ROWS)

    def draw(step: Array) -> Walks:
        keys = jax.vmap(lambda each: key_for(recipe.seed, "train", step, each))(row)
        return Walks.draw(world, keys, recipe.longest_walk)

    # For all steps at once: a walk is a long chain of tiny operations, which take as long for ten batches as for one.
    supply = jax.vmap(draw)(first_step + jnp.arange(STEPS_PER_CALL)) if fed is None else fed

    def one_step(index: Array, carry: tuple[Learning, Progress]) -> tuple[Learning, Progress]:
        (learning, so_far), step = carry, first_step + index
        batch = take(supply, index)
        if isinstance(batch, Walks):
            soft = recipe.targets == "soft"
            batch = batch.with_soft_targets(world, plans, recipe.longest_walk) if soft else batch.batch
        batch = batch.replace(counts=batch.counts & (row < n_rows)[:, None])  # the rest only even out the devices
        starts = nextlat.starts_for(step + row, batch.token.shape[1], recipe.latent_stride)
        student = learning.student
        losses, gradient = total(jax.value_and_grad(loss, has_aux=True)(student, batch, starts, total))
        changes, optimizer = transform.update(weights_of(gradient), learning.optimizer, weights_of(student))
        weights = jax.tree.map(lambda weight, change: weight + rates[index] * change, weights_of(student), changes)
        student = Student(student.model.replace(params=weights["model"]), weights["dynamics"])
        return Learning(student, optimizer), Progress(losses[0], losses[1], so_far.targets + total(batch.counts.sum()))

    return jax.lax.fori_loop(
        0, count, one_step, (learning, Progress(jnp.zeros(()), jnp.zeros(()), jnp.zeros((), jnp.int32)))
    )
