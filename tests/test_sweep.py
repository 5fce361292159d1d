import itertools

import jax
import numpy as np
import pytest

import wmjax as wm

from .builders import LAYERS, WIDTH, ragged_prompts

VECTOR = np.linspace(-2, 2, WIDTH, dtype=np.float32)
LOGITS = wm.activations().at_logits()


def pushed_ride(taxi, prompts, strength, layer):
    driven = wm.rollout(taxi, prompts, edits=[wm.add(vector=VECTOR, strength=strength).at(layer)], seed=2)
    return {"tokens": driven.rides.tokens, "capped": driven.outcome == wm.Outcome.CAPPED.value}


def pushed_last_token(taxi, prefix, strength, layer):
    return {"logits": wm.branch(taxi, prefix, [LOGITS], edits=[wm.add(vector=VECTOR, strength=strength).at(layer)])[0]}


@pytest.mark.parametrize("rows", [6, None])
def test_each_cell_equals_its_own_run(taxi, rows):
    prompts, strengths, layers = ragged_prompts(taxi, 11), [0.0, 1.0, -3.0], [2, 0, LAYERS]
    rides = wm.sweep(pushed_ride, taxi, prompts, rows=rows, strength=strengths, layer=layers)
    last = wm.sweep(pushed_last_token, taxi, prompts, prepare=wm.fork, rows=rows, strength=strengths, layer=layers)
    for (i, strength), (j, layer) in itertools.product(enumerate(strengths), enumerate(layers)):
        edit = wm.add(vector=VECTOR, strength=strength).at(layer)
        np.testing.assert_array_equal(rides["tokens"][i, j], wm.drive(taxi, prompts, edits=[edit], seed=2).rides.tokens)
        np.testing.assert_allclose(
            last["logits"][i, j], wm.replay_last(taxi, prompts, [LOGITS], edits=[edit])[0], atol=1e-4
        )
    assert (rides["tokens"][0] != rides["tokens"][2]).any()

    summary = rides.summary("capped")
    assert summary[["strength", "layer"]].to_numpy().tolist() == [
        list(cell) for cell in itertools.product(strengths, layers)
    ]
    np.testing.assert_allclose(summary.value, rides["capped"].mean(axis=2).ravel())
    assert ((summary.low <= summary.value) & (summary.value <= summary.high) & (summary.n == 11)).all()


def test_a_plain_vmap_over_layers_gives_the_sweep(taxi):
    prompts, layers = ragged_prompts(taxi), np.arange(LAYERS + 1)
    mapped = jax.vmap(lambda layer: pushed_last_token(taxi, wm.fork(taxi, prompts), 1.0, layer))(layers)["logits"]
    swept = wm.sweep(pushed_last_token, taxi, prompts, prepare=wm.fork, layer=layers, strength=[1.0])["logits"]
    np.testing.assert_allclose(mapped, swept[:, 0], atol=1e-4)


def test_a_sweep_compiles_once_whatever_its_values_and_chunks(taxi):
    compiled = []

    def trial(taxi, prompts, strength, layer):
        compiled.append(isinstance(layer, jax.core.Tracer))
        return pushed_ride(taxi, prompts, strength, layer)

    wm.sweep(trial, taxi, ragged_prompts(taxi, 19), rows=8, layer=[1, 2, 3], strength=[0.0, 1.0])
    wm.sweep(trial, taxi, ragged_prompts(taxi, 30), rows=8, layer=[0, 3], strength=[2.0, 5.0])
    assert sum(compiled) == 1


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"layer": [1, LAYERS + 1], "strength": [1.0]}, "layer 4 is out of range"),
        ({"layer": [], "strength": [1.0]}, "axis layer must be a list"),
        ({"layer": [1], "strength": 1.0}, "axis strength must be a list"),
        ({"layer": [1], "strength": [np.nan]}, "finite"),
        ({"layer": [1] * 10**4, "strength": [1.0] * 10**4}, "limit is 8 GiB"),
    ],
)
def test_bad_axes_are_refused(taxi, axes, message):
    with pytest.raises(wm.InputError, match=message):
        wm.sweep(pushed_ride, taxi, ragged_prompts(taxi), **axes)
