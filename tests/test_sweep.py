import functools
import itertools

import jax
import numpy as np
import pytest

import wmjax as wm
from wmjax.model.checkpoint import snapshot_folder
from wmjax.run.program import Program

from .builders import LAYERS, WIDTH, ragged_prompts

VECTOR = np.linspace(-2, 2, WIDTH, dtype=np.float32)
SEEDS = [2, 2**31 - 1]
LOGITS = wm.activations().at_logits()


def pushed_ride(taxi, prompts, strength, layer, seed=0):
    driven = wm.rollout(taxi, prompts, edits=[wm.add(vector=VECTOR, strength=strength).at(layer)], seed=seed)
    return {"tokens": driven.rides.tokens, "capped": driven.outcome == wm.Outcome.CAPPED.value}


def pushed_last_token(taxi, prefix, strength, layer):
    return {"logits": wm.branch(taxi, prefix, [LOGITS], edits=[wm.add(vector=VECTOR, strength=strength).at(layer)])[0]}


@pytest.mark.parametrize("rows", [6, None])
def test_each_cell_equals_its_own_run(taxi, rows):
    prompts, strengths, layers = ragged_prompts(taxi, 11), [0.0, 1.0, -3.0], [2, 0, LAYERS]
    rides = wm.sweep(pushed_ride, taxi, prompts, rows=rows, strength=strengths, layer=layers, seed=SEEDS)
    last = wm.sweep(pushed_last_token, taxi, prompts, prepare=wm.fork, rows=rows, strength=strengths, layer=layers)
    for (i, strength), (j, layer) in itertools.product(enumerate(strengths), enumerate(layers)):
        edit = wm.add(vector=VECTOR, strength=strength).at(layer)
        for tokens, seed in zip(rides["tokens"][i, j], SEEDS, strict=True):
            np.testing.assert_array_equal(tokens, wm.drive(taxi, prompts, edits=[edit], seed=seed).rides.tokens)
        np.testing.assert_allclose(
            last["logits"][i, j], wm.replay_last(taxi, prompts, [LOGITS], edits=[edit])[0], atol=1e-4
        )
    assert (rides["tokens"][0] != rides["tokens"][2]).any() and np.diff(rides["tokens"], axis=2).any()

    summary = rides.summary("capped", over="seed")
    assert summary[["strength", "layer"]].to_numpy().tolist() == [
        list(cell) for cell in itertools.product(strengths, layers)
    ]
    np.testing.assert_allclose(summary.value, rides["capped"].mean(axis=(2, 3)).ravel())
    assert ((summary.low <= summary.value) & (summary.value <= summary.high) & (summary.n == 11)).all()


def test_a_plain_vmap_over_layers_gives_the_sweep(taxi):
    prompts, layers = ragged_prompts(taxi), np.arange(LAYERS + 1)
    mapped = jax.vmap(lambda layer: pushed_last_token(taxi, wm.fork(taxi, prompts), 1.0, layer))(layers)["logits"]
    swept = wm.sweep(pushed_last_token, taxi, prompts, prepare=wm.fork, layer=layers, strength=[1.0])["logits"]
    np.testing.assert_allclose(mapped, swept[:, 0], atol=1e-4)


def test_a_sweep_compiles_once_whatever_its_values_and_chunks(taxi, compiled):
    prompts = ragged_prompts(taxi, 11)
    wm.sweep(pushed_ride, taxi, prompts, rows=6, layer=[1, 2, 3], strength=[0.0, 1.0, 2.0], seed=[0, 1])
    before, same = compiled("wmjax_program"), functools.partial(pushed_ride)
    wm.sweep(same, taxi, prompts[:8], rows=6, layer=[0, 3], strength=np.linspace(2, 5, 12), seed=[5])
    assert compiled("wmjax_program") == before <= 1


def test_checkpoints_and_named_values_share_a_compilation_and_keep_their_names(taxi, tmp_path, compiled):
    def weight(taxi):
        return taxi.model.params["head"]["tokens"][0, 0]

    def trial(taxi, x, fitted, gain, condition, sign):
        return {"y": weight(taxi) + fitted + {"plus": 1, "minus": -1}[sign] * gain * condition["w"][x]}

    taxis = {20: taxi, 3: taxi.replace(model=jax.tree.map(np.negative, taxi.model))}
    for step, each in taxis.items():
        wm.save(each, snapshot_folder(tmp_path, step))
    conditions = {"shuffled": {"w": np.array([5.0, 7.0])}, "probe": {"w": np.array([1.0, 2.0])}}
    axes = {"gain": [1, 10, 100], "condition": conditions, "sign": ["plus", "minus"]}
    folders, x = [snapshot_folder(tmp_path, step) for step in taxis], np.array([1, 0, 1])
    table = wm.sweep(trial, folders, x, shared=lambda taxi: {"fitted": 2 * weight(taxi)}, **axes).table()
    assert compiled("wmjax_program") == 2  # one for each word
    assert list(table) == ["checkpoint", "gain", "condition", "sign", "item", "y"] and len(table) == 72
    assert list(table.checkpoint.unique()) == [20, 3] and list(table.condition.unique()) == ["shuffled", "probe"]
    for row in table.itertuples():
        push = row.gain * conditions[row.condition]["w"][x[row.item]] * (1 if row.sign == "plus" else -1)
        assert row.y == pytest.approx(3 * weight(taxis[row.checkpoint]) + push, rel=1e-5)


def test_numbers_keep_their_kind_and_a_changed_global_is_seen(taxi):
    def trial(taxi, x, whole, real):
        assert np.result_type(whole).kind == "i" and np.result_type(real).kind == "f"
        return {"y": x + (whole - offset[0]) * real}

    for offset in np.array([[1], [2]]):
        grid = wm.sweep(trial, taxi, np.zeros(1), whole=np.zeros(1, np.uint8), real=np.float32([0.1, 1]))
        assert grid["y"][0, 1, 0] == -offset[0]
    assert grid.summary().real.tolist() == [0.1, 1] and grid.summary().whole.dtype == np.int64


def test_prepare_runs_once_a_batch_however_many_parts_its_cells_take(taxi):
    calls = []

    def prepare(taxi, x):
        jax.debug.callback(lambda x: calls.append(int(x[0])), x)
        return x

    grid = wm.sweep(lambda taxi, x, a: {"y": x * a}, taxi, np.arange(20), prepare=prepare, rows=8, a=range(400))
    jax.effects_barrier()
    np.testing.assert_array_equal(grid["y"], np.outer(range(400), range(20)))
    assert len(set(calls)) == 20 and len(calls) < 40  # in 140 parts; two lanes may both begin one batch


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"layer": [1, LAYERS + 1], "strength": [1.0]}, "layer 4 is out of range"),
        ({"layer": [], "strength": [1.0]}, "axis layer must be a list"),
        ({"layer": [1], "strength": 1.0}, "axis strength must be a list"),
        ({"layer": [1], "strength": [np.nan]}, "finite"),
        ({"layer": {"late": 9}, "strength": [1.0]}, "layer 9 is out of range"),
        ({"layer": [1.0], "strength": [1.0]}, "whole numbers"),
        ({"layer": [2**32 + 1], "strength": [1.0]}, "32 bits"),
        ({"layer": [1], "strength": [1.0, "a"]}, "axis strength must be a list"),
        ({"layer": [1], "strength": [VECTOR, VECTOR[:2]]}, "or a dict"),
        ({"layer": [1], "strength": [1.0], "gain": [0]}, "unexpected keyword argument 'gain'"),
        ({"layer": [1], "strength": [1.0], "shared": {"layer": 1}}, "both an axis and shared"),
        ({"layer": [1], "strength": {"far": wm.add(vector=VECTOR).at(9)}}, "layer 9 is out of range"),
        ({"layer": [1], "checkpoint": ["demo"]}, "in place of the taxi"),
        ({"layer": [1] * 10**4, "strength": [1.0] * 10**4}, "limit is 8 GiB"),
    ],
)
def test_bad_axes_are_refused(taxi, axes, message):
    with pytest.raises(wm.InputError, match=message):
        wm.sweep(pushed_ride, taxi, ragged_prompts(taxi), **axes)


def test_bad_checkpoints_are_refused(taxi):
    other = taxi.replace(world=taxi.world.replace(next_node=taxi.world.next_node[::-1]))
    cases = {"called model": [taxi, taxi], "nowhere: neither": [taxi, "nowhere"], "another map": {1: taxi, 2: other}}
    for message, models in cases.items():
        with pytest.raises(wm.InputError, match=message):
            wm.sweep(lambda taxi, x: {"y": x}, models, np.zeros(2))


def test_a_prepared_batch_is_let_go_before_the_next_is_made(taxi, monkeypatch):
    alive, call = [], Program.__call__

    def counting(program, *inputs):
        made = call(program, *inputs)
        alive.append(sum(x.shape == (1, 1, 977) for x in jax.live_arrays()))
        return made

    monkeypatch.setattr(wm.runtime, "cores", lambda: 1)
    monkeypatch.setattr(Program, "__call__", counting)
    options = {"prepare": lambda taxi, x: x[:, None] * np.ones(977), "rows": 1, "a": [1]}
    wm.sweep(lambda taxi, x, a: {"y": a * x[:, 0]}, taxi, np.arange(3), **options)
    assert alive == [1] * 6
