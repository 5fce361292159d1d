"""The accelerator's branches, forced on the CPU, give the CPU's answers."""

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wmjax as wm
from wmjax.engine.rollout import _stages
from wmjax.model.cache import Cache
from wmjax.reductions import sum_by
from wmjax.run.batches import Crew
from wmjax.training.objective import Student, loss
from wmjax.training.walks import Walks

from .builders import LAYERS, WIDTH, ragged_prompts, random_taxi
from .h100 import accelerator_path

PLANE = np.random.default_rng(0).normal(size=(2, WIDTH)).astype(np.float32)
EDITS = [wm.add(vector=PLANE[0]).at(1, "mlp_out").when([0, 3, 8]), wm.project_out(directions=PLANE).at([0, 2])]
READOUTS = [wm.activations().at([1, 2]), wm.activations().at(2).total_by(lambda state: state.depth, 7)]


def assert_same_on_both_paths(work, atol=1e-4):
    expected = jax.device_get(work())
    with accelerator_path():
        chex.assert_trees_all_close(jax.device_get(work()), expected, atol=atol, rtol=1e-4)
    return expected


@pytest.mark.slow
def test_rides_of_several_stages(town):
    taxi = random_taxi(town, "rotary", context=64).replace(longest_walk=31)
    prompts, pattern = ragged_prompts(taxi), wm.activations().at(2, "attn_pattern")
    options = {"edits": EDITS, "readouts": [*READOUTS, pattern], "max_moves": 50, "policy": wm.Sample(0.7)}
    driven, _ = assert_same_on_both_paths(
        lambda: (wm.drive(taxi, prompts, **options), wm.rollout(taxi, wm.fork(taxi, prompts), **options))
    )
    assert driven.rides.n_moves.max() == 50


def test_words_are_drawn_alike(taxi):
    pairs = taxi.walks(64).cut(0)
    driven = assert_same_on_both_paths(lambda: wm.drive(taxi, pairs, policy=wm.Sample(9.0), max_moves=2))
    assert (driven.rides.tokens[:, 2] > wm.END).sum() > 10


@pytest.mark.parametrize("job", [wm.replay, wm.replay_last])
def test_reading(taxi, job):
    assert_same_on_both_paths(lambda: job(taxi, taxi.walks(9), READOUTS, edits=EDITS[:1]))


@pytest.mark.slow
def test_swept_layers(taxi):
    def trial(taxi, prompts, layer):
        edits, logits = [wm.add(vector=PLANE[0]).at(layer)], wm.activations().at_logits(actions_only=True)
        (last,) = wm.branch(taxi, wm.fork(taxi, prompts), [logits], edits=edits)
        return {"last": last, "tokens": wm.rollout(taxi, prompts, edits=edits).rides.tokens}

    assert_same_on_both_paths(lambda: wm.sweep(trial, taxi, ragged_prompts(taxi), layer=range(LAYERS + 1)).values)


@pytest.mark.slow
def test_gradients_in_training_with_blocks_kept_or_run_again(taxi, town):
    batch = Walks.draw(town, jax.random.split(jax.random.key(0), 8), 9).batch

    def gradient(recompute):
        return jax.jit(jax.grad(lambda student: loss(student, batch, None, recompute=recompute)[0]))(
            Student(taxi.model)
        )

    chex.assert_trees_all_close(assert_same_on_both_paths(lambda: gradient(False)), gradient(True), atol=1e-5)


def test_the_weights_have_a_forward_derivative_too(taxi):
    model, tokens = taxi.model, ragged_prompts(taxi).tokens
    assert_same_on_both_paths(lambda: jax.jvp(lambda model: model(tokens), [model], [model]), atol=1e-3)


def test_sums_by_class_keep_nan_and_infinity_in_their_own_class():
    values = np.array([[1, 2], [np.nan, 1], [3, np.inf], [4, 5], [np.nan, np.nan], [6, 7]], np.float32)
    with accelerator_path():
        sums = sum_by(values, np.array([0, 1, 2, 0, -1, 4]), 4)
    np.testing.assert_array_equal(sums, [[5, 7], [np.nan, 1], [3, np.inf], [0, 0]])


@given(st.integers(2, 256), st.integers(4, 256))
def test_stages_cover_a_ride_and_only_the_last_runs_over(n_tokens, usual):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        stages, done = _stages(n_tokens, usual), 0
    for end, block in stages[:-1]:
        assert (done := done + block) == end
    assert stages[-1][0] == n_tokens > done


@given(st.integers(1, 10**6), st.integers(1, 70_000))
def test_an_accelerators_batches_stay_in_bounds_and_hold_little_filler(taxi, n, most):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        size = Crew.of(taxi).batch_size(n, most)
    assert 1 <= size <= most and size * -(-n // size) <= 1.25 * max(n, 32) + 32


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_programs_lower_for_a_tpu_whose_tiles_the_cache_fills(taxi, precision):
    leaves, structure = jax.tree.flatten((taxi.with_precision(precision), ragged_prompts(taxi, 16)))

    @jax.jit
    def everything(*leaves):
        taxi, rides = structure.unflatten(leaves)
        last, whole = wm.branch(taxi, wm.fork(taxi, rides), READOUTS, edits=EDITS), wm.read(taxi, rides, READOUTS)
        return jax.tree.leaves((last, whole, wm.rollout(taxi, rides, edits=EDITS, readouts=READOUTS)))

    with accelerator_path("tpu"):
        text = jax.export.export(everything, platforms=["tpu"])(*leaves).mlir_module()
    assert f"x16x{WIDTH}x{'f32' if precision == 'float32' else 'bf16'}>" in text
    for heads, head_width in [(25, 64), (8, 48), (8, 32)]:  # TaxiGPT's, NextLat's and ours
        *_, rows, lanes = jax.eval_shape(lambda: Cache.empty(130, (1024, heads, head_width), precision)).keys.shape  # noqa: B023
        assert rows % 16 == 0 and -lanes % 128 <= 0.05 * lanes
