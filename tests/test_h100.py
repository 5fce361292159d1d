"""What the H100's compiler makes of wmjax. These tests count, and never time."""

import importlib
import re

import jax
import numpy as np
import pytest

import wmjax as wm
from wmjax import runtime
from wmjax.run import job
from wmjax.training import run
from wmjax.training.recipe import PRESETS, settle

from .h100 import USABLE, Hlo, gpt2, on_h100, size

pytest.importorskip("jax_plugins.xla_cuda13", reason="the H100's compiler is not installed; .ci/run shows how")
pytestmark = pytest.mark.slow

RIDES, WIDTH = 1024, 384


@pytest.fixture(scope="module")
def manhattan(real_data):
    return wm.load_world(real_data / "manhattan")


def compiled_drive(taxi, n_devices=1, **options):
    pairs = wm.Rides.between(np.arange(RIDES * n_devices) % 4000, np.ones(RIDES * n_devices, int))
    with on_h100(n_devices) as called:
        wm.drive(taxi, pairs, batch_size=RIDES, **options)
    return called[0]


@pytest.fixture(scope="module")
def edited(manhattan):
    """With every kind of thing that used to wait for the host or to call a solver."""
    plane = np.eye(2, WIDTH)
    edits = [
        wm.add(vector=plane[0]).at(1),
        wm.project_out(directions=plane).at(2),
        wm.clamp(directions=plane, value=[1, 2]).at(3),
    ]
    readouts = [
        wm.activations().at(2).total_by(wm.features.intersection, manhattan.n_nodes),
        wm.top_token().at_logits(),
    ]
    return Hlo.of(compiled_drive(gpt2(manhattan, 3, WIDTH, 6, "bfloat16"), edits=edits, readouts=readouts))


def slots_read(hlo, body):
    """Of one layer's keys or values at one token: the mean over the fusions that read a cache."""
    cache, read = f"bf16[130,{RIDES},{WIDTH}]", []
    for name in hlo.inside(body)[1:]:
        if any(cache in line for line in hlo.lines("parameter", name)) and not hlo.lines("dynamic-update-slice", name):
            slices = [size(line) for line in hlo.lines("slice", name) if "bf16" in line]
            read.append(sum(slices) / (RIDES * WIDTH) if slices else 130)
    assert read
    return sum(read) / (2 * 3)


def test_the_released_rides_read_little_more_of_the_cache_than_they_need(edited, manhattan, real_data):
    rides = wm.read_rides(real_data / "upstream/random-walks/samples.txt", manhattan)
    tokens, done, read = wm.follow(manhattan, rides).live.sum(axis=1), 0, 0
    for block, body in edited.stages():
        if done < tokens.max():
            assert slots_read(edited, body) >= done + block
            done, read = done + block, read + block * slots_read(edited, body)
    assert 1 <= read / np.mean(tokens * (tokens + 1) / 2) <= 1.7


def test_no_step_copies_the_cache(edited):
    layer = 130 * RIDES * WIDTH
    for _, body in edited.stages():
        large = [
            line
            for line in edited.bodies[body].splitlines()
            if re.search(r" (copy|fusion|custom-call)\(", line) and size(line) >= layer
        ]
        assert large and all("dynamic_update_slice" in line.split("=")[0] for line in large)


def test_a_rollout_waits_for_the_host_at_most_once_in_8_tokens_and_solves_nothing(edited):
    *usual, (last, _) = stages = edited.stages()
    assert not edited.lines("conditional") and not re.search("cusolver", "".join(edited.bodies.values()))
    assert len(stages) == sum("known_trip_count" not in line for line in edited.lines("while"))
    # A stage asks before each block, and once more to end.
    assert all(block >= 2 * 8 for block, _ in usual) and last >= 2 * 8


def test_a_swept_layer_adds_no_wait_to_a_rollout(manhattan):
    def trial(taxi, pairs, layer):
        edit = wm.project_out(directions=np.eye(2, WIDTH)).at(layer)
        return {"node": wm.rollout(taxi, pairs, edits=[edit], max_moves=30).node}

    with on_h100() as called:
        wm.sweep(trial, gpt2(manhattan, 3, WIDTH, 6), wm.Rides.between([0] * 64, [1] * 64), layer=[1, 2, 3])
    hlo = Hlo.of(called[0])
    assert not hlo.lines("conditional") and [block for block, _ in hlo.stages()] == [16, 16]
    assert not any("cusolver" in hlo.bodies[name] for _, body in hlo.stages() for name in hlo.inside(body))


@pytest.mark.parametrize("kind", [wm.drive, wm.replay, wm.replay_last])
def test_an_edit_at_a_known_layer_costs_nothing_at_the_others(manhattan, kind):
    @wm.edit
    def bend(h, at):
        return jax.numpy.arctan2(h, 3.0)  # the model has none

    def n_edits(layers):
        readouts, taxi = [wm.top_token().at_logits()], gpt2(manhattan, layers, 32, 2).replace(longest_walk=9)
        with on_h100() as called:
            kind(taxi, wm.Rides.between([0] * 64, [1] * 64), readouts=readouts, edits=[bend().at(1)])
        assert not Hlo.of(called[0]).lines("conditional")
        return len(Hlo.of(called[0]).lines("atan2"))

    assert 0 < n_edits(3) == n_edits(6)


def test_eight_devices_need_no_more_each_than_one_and_never_meet(manhattan):
    taxi = gpt2(manhattan, 2, WIDTH, 6)
    one, eight = (compiled_drive(taxi, n, max_moves=14) for n in (1, 8))
    assert runtime.bytes_taken(eight) == pytest.approx(runtime.bytes_taken(one), rel=0.01)
    assert not re.search(r"all-reduce|all-gather|collective-permute|all-to-all", eight.as_text())


@pytest.mark.parametrize("preset", PRESETS)
def test_every_training_preset_fits(manhattan, preset):
    with on_h100():
        recipe = settle(wm.Recipe(preset=preset, plain=preset == "48x1600"), manhattan)
        model = jax.eval_shape(lambda: wm.Transformer.random(recipe.architecture(manhattan)))
        step = run.Trainer(recipe, manhattan, run.shapes_of(model, recipe), None).update
    assert runtime.bytes_taken(step) <= USABLE


def test_48_layers_take_the_memory_that_was_estimated_in_one_stage_or_in_all(manhattan, monkeypatch):
    taxi, estimates, fitted = gpt2(manhattan, 48, 1600, 25, "bfloat16"), [], job.fitted

    def noting(*how, asked):
        estimates.append((plan := fitted(*how, asked=asked))[1].estimate)
        return plan

    monkeypatch.setattr(job, "fitted", noting)
    staged = runtime.bytes_taken(compiled_drive(taxi))
    monkeypatch.setattr(importlib.import_module("wmjax.engine.rollout"), "_stages", lambda *_: [(130, 16)])
    assert staged <= 1.02 * runtime.bytes_taken(compiled_drive(taxi)) and staged == pytest.approx(
        estimates[0], rel=0.25
    )
