"""The compiled update: a few optimiser steps, with each batch split between all devices of all hosts."""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from wmjax import hosts, runtime
from wmjax.draws import key_for
from wmjax.errors import InputError
from wmjax.model.transformer import Params
from wmjax.pytree import Pytree, take
from wmjax.reductions import full_precision
from wmjax.training import nextlat
from wmjax.training.objective import Student, loss
from wmjax.training.packing import Batch
from wmjax.training.recipe import Settled
from wmjax.training.walks import Plans, Walks, every_plan_fits, plan_every_goal
from wmjax.world import World

STEPS_PER_CALL = 10  # each call maps fresh scratch memory, which costs a CPU up to a third of a step
_ROWS = "rows"
_SAVED_BYTES = 100  # that a backward pass keeps for each value of the residuals, roughly


class Learning(Pytree):
    """What one step hands to the next."""

    student: Student
    optimizer: optax.OptState


class Progress(Pytree):
    """Of each step of one call."""

    loss: Float[Array, "steps"]
    next_token_loss: Float[Array, "steps"]
    targets: Int[Array, "steps"]  # moves and `end`s learnt from


def weights_of(student: Student) -> Params:
    return {"model": student.model.params, "dynamics": student.dynamics}


class Trainer:
    """Owns the weights on the devices. A row's draws depend on its number alone, so devices cannot change them."""

    def __init__(self, recipe: Settled, world: World, learning: Learning, like: Batch | None) -> None:
        """Compiles the step, or refuses one that cannot fit. It takes no memory, and `learning` may be shapes.

        `like` is a fed batch for one step; without one, walks are drawn on the device.
        """
        self._mesh = Mesh(np.array(jax.devices()), (_ROWS,))
        rows = recipe.batch // 2 if like is None else like.token.shape[1]
        self._padded_rows = rows + -rows % self._mesh.size
        tabled = recipe.targets == "soft" and every_plan_fits(world, recipe.longest_walk)
        self._plan = functools.partial(plan_every_goal, longest=recipe.longest_walk) if tabled else lambda world: None
        shared = learning, (world, jax.eval_shape(self._plan, world))
        inputs = self._shapes(shared), self._shapes(_schedule(0, [])), self._shapes(self._by_row(like), None, _ROWS)

        memory = hosts.agreed(float(runtime.device_bytes()))
        row_tokens = recipe.longest_walk + 6 if like is None else like.token.shape[2]
        n_tokens = self._padded_rows // self._mesh.size * row_tokens
        crowded = _SAVED_BYTES * n_tokens * recipe.layers * recipe.width > runtime.memory_share() * memory
        for recompute in [True] if crowded else [False, True]:
            update = jax.shard_map(
                functools.partial(_update, recipe, rows, recompute),
                mesh=self._mesh,
                in_specs=(PartitionSpec(),) * 3 + (PartitionSpec(None, _ROWS),),
                out_specs=PartitionSpec(),
                check_vma=False,
            )
            jitted = jax.jit(update, donate_argnums=0, compiler_options=runtime.compiler_options(training=True))
            with full_precision() if recipe.precision == "float32" else contextlib.nullcontext():
                self.update = jitted.lower(*inputs[0], *inputs[1:]).compile()
            if (needed := hosts.agreed(float(runtime.bytes_taken(self.update)))) <= memory:
                return
        raise InputError(
            f"a training step of {recipe.batch:,} rides needs {needed / 1e9:,.1f} GB on each device, which has "
            f"{memory / 1e9:,.1f} GB; choose a smaller --batch or model"
        )

    def begin(self, learning: Learning, world: World) -> None:
        self.learning, world = self._place((learning, world))
        self._streets = world, self._plan(world)

    def advance(self, step: int, rates: list[float], fed: Batch | None) -> Progress:
        """One step for each of at most `STEPS_PER_CALL` rates."""
        inputs = self._place(_schedule(step, rates)), self._place(self._by_row(fed), None, _ROWS)
        self.learning, progress = self.update(self.learning, self._streets, *inputs)
        return take(jax.device_get(progress), slice(len(rates)))

    def _by_row(self, fed: Batch | None) -> tuple[np.ndarray, Batch | None]:
        def padded(x: np.ndarray) -> np.ndarray:
            return np.pad(x, [(0, STEPS_PER_CALL - len(x)), (0, self._padded_rows - x.shape[1]), (0, 0)])

        return np.arange(self._padded_rows, dtype=np.int32)[None], jax.tree.map(padded, fed)

    def _shapes(self, tree: Any, *axes: str | None) -> Any:
        sharding = NamedSharding(self._mesh, PartitionSpec(*axes))
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, jax.typeof(x).dtype, sharding=sharding), tree)

    def _place(self, tree: Any, *axes: str | None) -> Any:
        """Every host has the whole of `tree`, and gives its own devices their parts."""
        sharding = NamedSharding(self._mesh, PartitionSpec(*axes))

        def place(leaf: Any) -> Array:
            return jax.make_array_from_callback(np.shape(leaf), sharding, np.array(leaf).__getitem__)

        return jax.tree.map(place, tree)


def _schedule(step: int, rates: list[float]) -> tuple[Any, ...]:
    return np.int32(step), np.pad(np.array(rates, np.float32), (0, STEPS_PER_CALL - len(rates))), np.int32(len(rates))


def _update(
    recipe: Settled,
    n_rows: int,
    recompute: bool,
    learning: Learning,
    streets: tuple[World, Plans],
    schedule: tuple[Array, Array, Array],
    by_row: tuple[Array, Batch | None],
) -> tuple[Learning, Progress]:
    (world, plans), (first_step, rates, count), ((row,), fed) = streets, schedule, by_row
    transform, total = recipe.transform(), functools.partial(jax.lax.psum, axis_name=_ROWS)

    def draw(step: Array) -> Walks:
        keys = jax.vmap(lambda each: key_for(recipe.seed, "train", step, each))(row)
        return Walks.draw(world, keys, recipe.longest_walk, recipe.held_out_percent)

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
        losses, gradient = total(jax.value_and_grad(loss, has_aux=True)(student, batch, starts, total, recompute))
        changes, optimizer = transform.update(weights_of(gradient), learning.optimizer, weights_of(student))
        weights = jax.tree.map(lambda weight, change: weight + rates[index] * change, weights_of(student), changes)
        student = Student(student.model.replace(params=weights["model"]), weights["dynamics"])
        made = Progress(losses[0], losses[1], total(batch.counts.sum()))
        return Learning(student, optimizer), jax.tree.map(lambda every, own: every.at[index].set(own), so_far, made)

    nothing = Progress(*(jnp.zeros(STEPS_PER_CALL, kind) for kind in (jnp.float32, jnp.float32, jnp.int32)))
    return jax.lax.fori_loop(0, count, one_step, (learning, nothing))
