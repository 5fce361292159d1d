"""Users' functions are taken as they are at each call, and NaN in them is never hidden."""

import dataclasses
import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import wmjax as wm

from .builders import WIDTH, ragged_prompts

EMBEDDING, TOP = wm.activations().at(0), wm.top_token().at_logits()


@dataclasses.dataclass(slots=True)
class Config:
    gain: float = 0.0

    doubled = property(lambda self: 2 * self.gain)

    def halved(self):
        return self.gain / 2


def test_an_edit_follows_whatever_it_reads_from_outside(taxi, compiled):
    class Constants:
        gain = 0.0

    gain, nested, arguments, array = 1.0, {"gains": [0.0]}, types.SimpleNamespace(gain=0.0), np.zeros(WIDTH)
    slots, by_property, by_method, frame = Config(), Config(), Config(), pd.DataFrame({"gain": [0.0]})

    def helper(h, config):
        return h + config.gain

    @wm.edit
    def set_to_sum(h, at):
        held = by_property.doubled + by_method.halved() + Constants.gain + frame.gain[0] + slots.gain
        return helper(0 * h, arguments) + gain + nested["gains"][0] + array + held

    def result(edit=set_to_sum().at(0)):  # noqa: B008 (made before anything changes)
        return wm.replay(taxi, ragged_prompts(taxi), [EMBEDDING], edits=[edit])[0].max()

    assert result() == result(set_to_sum().at(0)) == 1
    array += 1
    assert result() == 2 and compiled("wmjax_program") == 1  # an array is data
    gain = 2.0
    assert result() == 3
    changes = [(arguments, 1), (slots, 1), (by_property, 0.5), (by_method, 2), (Constants, 1), (frame, 1.0)]
    for expected, (holder, value) in enumerate(changes, 4):
        holder.gain = value
        assert result() == expected
    nested["gains"][0] = 1.0
    assert result() == 10


def test_so_do_policies_labels_and_readouts_in_every_kind_of_job(taxi, tmp_path):
    config, pairs = Config(), taxi.stress_pairs(3)
    readout = wm.readout(lambda h, at: config.doubled)().at(0).total_by(lambda state: 0 * state.node + config.gain, 3)

    def say(logits, state, world, key):
        return wm.END + config.gain

    def trial(taxi, pairs, seed):
        return {"word": wm.rollout(taxi, pairs, policy=say, max_moves=1).rides.tokens[:, 2]}

    for config.gain in (1, 2):
        for job in (wm.drive, wm.rollout):
            driven = job(taxi, pairs, policy=say, readouts=[readout], max_moves=1)
            assert (driven.rides.tokens[:, 2] == wm.END + config.gain).all()
            assert driven.readouts[0].mean[config.gain] == config.doubled
        for out in (None, tmp_path / str(config.gain)):
            assert (wm.sweep(trial, taxi, pairs, seed=[0], out=out)["word"] == wm.END + config.gain).all()


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_an_edits_own_derivative_is_as_it_is_now_too(taxi, kind):
    @wm.edit
    def scale_gradient(h, at, *, shift):
        passed_on = (jax.custom_jvp if kind == "jvp" else jax.custom_vjp)(lambda h: h)
        if kind == "jvp":
            passed_on.defjvps(lambda tangent, *_: config.gain * tangent)
        else:
            passed_on.defvjp(lambda h: (h, None), lambda _, cotangent: (config.gain * cotangent,))
        return passed_on(jax.nn.relu(h) + shift)

    def total(shift):
        return wm.read(taxi, rides, [EMBEDDING], edits=[scale_gradient(shift=shift).at(0)])[0].sum()

    config, rides = Config(), ragged_prompts(taxi)
    for config.gain in (1.0, -2.0):
        assert jax.grad(total)(0.0) == config.gain * WIDTH * rides.length.sum()


def test_one_of_jaxs_own_derivatives_causes_no_new_compilation(taxi, compiled):
    rectified = wm.edit(lambda h, at: jax.nn.relu(h))().at(0)
    for _ in range(2):
        wm.read(taxi, ragged_prompts(taxi), [EMBEDDING], edits=[rectified])
    assert compiled("read_apart") == 1


@wm.edit
def spoil(h, at, *, scale):
    turns = jax.lax.while_loop(lambda n: n < at.state.depth, lambda n: n + 1, 0)  # a loop that differs by ride
    return jnp.where(at.state.ride_seed == 2, h * scale / scale + 0 * turns, h)


def driven(taxi, rides, scale):
    return wm.rollout(taxi, rides, edits=[spoil(scale=scale).at(1)], max_moves=10).on_graph


def branched(taxi, rides, scale):
    return wm.branch(taxi, wm.fork(taxi, rides), [TOP], edits=[spoil(scale=scale).at(1)])[0] >= 0


def read(taxi, rides, scale):
    return wm.read(taxi, rides, [TOP], edits=[spoil(scale=scale).at(1)])[0][:, 1] >= 0


def test_nan_is_never_taken_for_a_move_and_stays_in_its_own_ride(taxi):
    rides, edits = ragged_prompts(taxi).resized(12), [spoil(scale=0.0).at(1).when(2)]
    with pytest.raises(wm.InputError, match="ride 3: the logits are NaN after 2 moves"):
        wm.drive(taxi, rides, edits=edits)
    with pytest.raises(wm.InputError, match="NaN at 1 states"):  # so not in the ride that shares its row
        wm.replay(taxi, rides, [TOP], edits=edits)


def counted_up(work, scale):
    def turn(state):
        return state[0] + 1, work(scale)

    return jax.lax.while_loop(
        lambda state: state[0] < 1 + scale, turn, (0, jnp.zeros_like(jax.eval_shape(work, scale)))
    )[1]


WRAPPERS = {
    "plain": lambda work, scale: work(scale),
    "jit": lambda work, scale: jax.jit(work)(scale),
    "vmap": lambda work, scale: jax.vmap(work)(jnp.array([1, scale]))[1],
    "scan": lambda work, scale: jax.lax.scan(lambda n, x: (n + 1, work(x * n)), 1, jnp.array([1, scale]))[1][1],
    "while": counted_up,
    "vmap of while": lambda work, scale: jax.vmap(lambda x: counted_up(work, x))(jnp.array([2, scale]))[1],
    "one turn": lambda work, scale: jax.lax.while_loop(
        lambda state: state[0], lambda _: (False, work(scale)), (True, work(1.0))
    )[1],
    "cond": lambda work, scale: jax.lax.cond(scale < 5, work, lambda scale: ~work(1.0), scale),
}


@pytest.mark.parametrize(
    ("job", "wrapper"), [(driven, "jit"), (driven, "vmap"), (branched, "plain"), *((read, each) for each in WRAPPERS)]
)
def test_nan_stops_a_sweep_whatever_its_trial_wraps_the_engine_in(taxi, job, wrapper):
    def trial(taxi, rides, scale):
        return {"sound": WRAPPERS[wrapper](lambda scale: job(taxi, rides, scale), scale)}

    rides = ragged_prompts(taxi)
    chex.assert_trees_all_equal(wm.sweep(trial, taxi, rides, scale=[1.0, 2.0])["sound"][0], job(taxi, rides, 1.0))
    with pytest.raises(wm.InputError, match=r"NaN at model, scale = 0\.0;"):
        wm.sweep(trial, taxi, rides, scale=[1.0, 0.0])


def test_so_does_nan_in_prepare(taxi):
    with pytest.raises(wm.InputError, match="NaN in prepare"):
        wm.sweep(
            lambda taxi, x, a: {"x": x}, taxi, ragged_prompts(taxi), prepare=lambda *given: read(*given, 0.0), a=[1]
        )


def test_a_job_leaves_the_users_own_precision_as_it_was(taxi):
    with jax.default_matmul_precision("bfloat16"):
        wm.sweep(lambda *inputs, scale: {"sound": read(*inputs, scale)}, taxi, ragged_prompts(taxi), scale=[1.0])
        assert jax.config.jax_default_matmul_precision == "bfloat16"
