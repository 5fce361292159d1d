"""A fitted object knows its model, map, site and layers, and is refused anywhere else."""

import dataclasses

import jax
import numpy as np
import pytest

import wmjax as wm
from wmjax.features import Contrast, PositionCode
from wmjax.model.identity import described

from .builders import LAYERS, WIDTH, random_taxi


@pytest.fixture(scope="module")
def rides(taxi):
    return taxi.walks(40)


@pytest.fixture(scope="module")
def other(town):
    return random_taxi(town, "gpt2", seed=1)


def fourth(state):
    return state.node % 4


@pytest.fixture(scope="module")
def decoders(taxi, rides):
    return [
        wm.features.diff_means(taxi, rides, fourth, 4),
        wm.features.softmax_probe(taxi, rides, [3, 1], fourth, 4),
        wm.features.probe(taxi, rides, fourth, kind="class"),
    ]


@pytest.fixture(scope="module")
def states():
    return np.random.default_rng(0).normal(size=(2, 5, 2, WIDTH)).astype(np.float32)


@pytest.fixture(scope="module")
def contrast(taxi, states):
    return Contrast.of(*states, taxi, layers=[1, 3])


@pytest.fixture(scope="module")
def readouts(taxi, rides, decoders, contrast):
    fitted = wm.features.survey(taxi, rides)
    own = fitted.compass.read(), contrast.score(), PositionCode.of(fitted.places, 1, taxi.world).vitals()
    return [each.at(1) for each in (*own, *(decoder.decode() for decoder in decoders))]


def test_every_fitted_object_refuses_another_model_map_or_site(taxi, other, rides, readouts):
    arch, streets = taxi.model.arch, np.roll(taxi.world.next_node, 1, axis=1)
    wrong = [
        (other, "another model"),
        (taxi.replace(model=taxi.model.replace(arch=dataclasses.replace(arch, n_heads=4))), "another model"),
        (taxi.replace(world=taxi.world.replace(next_node=streets)), "another map"),
    ]
    for readout in readouts:
        for elsewhere, message in wrong:
            with pytest.raises(wm.InputError, match=message):
                wm.replay(elsewhere, rides, [readout])
        for misplaced in (readout.at(1, "mlp_out"), readout.at_logits()):
            with pytest.raises(wm.InputError, match="fitted at resid_post, not"):
                wm.replay(taxi, rides, [misplaced])


def test_every_way_of_running_refuses_it(taxi, other, rides, contrast):
    @wm.edit
    def own(h, at, *, contrast):
        return h + contrast.vector[0]

    def closed_over(taxi, pairs, strength):
        return {"node": wm.rollout(taxi, pairs, edits=[contrast.push(strength).at(1)]).node}

    def shared(taxi, pairs, contrast, strength):
        return {"x": pairs.origin * contrast.vector.sum()}

    pairs, push = rides.cut(0), [contrast.push(1.0).at(1)]
    uses = [
        lambda: wm.drive(other, pairs, edits=push),
        lambda: wm.drive(other, pairs, edits=[own(contrast=contrast).at(1)]),
        lambda: wm.drive(other, pairs, policy=jax.tree_util.Partial(lambda contrast, *_: wm.END, contrast)),
        lambda: wm.replay_last(other, rides, [contrast.score()]),
        lambda: wm.rollout(other, pairs, edits=push),
        lambda: wm.fork(other, rides, edits=push),
        lambda: jax.jit(lambda contrast: wm.read(other, rides, [contrast.score()]))(contrast),
        lambda: wm.sweep(closed_over, other, pairs, strength=[1.0]),
        lambda: wm.sweep(shared, other, pairs, shared={"contrast": contrast}, strength=[1.0]),
    ]
    for use in uses:
        with pytest.raises(wm.InputError, match="Contrast was fitted on another model"):
            use()


def test_a_contrast_of_some_layers_pushes_each_layers_own_vector(taxi, rides, states, contrast):
    def change(taxi, edit, site="resid_post"):
        read = [wm.activations().at(edit.layers, site)]
        before, after = (
            wm.replay(taxi, rides, read, edits=[each])[0] for each in (edit.where(False), edit.where(True))
        )
        return (after - before)[0, 2, 0]

    difference = states[0].mean(axis=0) - states[1].mean(axis=0)
    for row, layer in enumerate([1, 3]):
        np.testing.assert_allclose(change(taxi, contrast.push(1.0).at(layer)), difference[row], atol=1e-5)
    with pytest.raises(wm.InputError, match=r"fitted at layers \[1, 3\], not \[2\]"):
        wm.replay(taxi, rides, [contrast.score().at(2)])
    assert np.isnan(jax.jit(lambda layer: wm.read(taxi, rides[:2], [contrast.score().at(layer)]))(2)[0][0, 2])
    with pytest.raises(wm.InputError, match=r"layers=\[0, 1, 2, 3\], has shape \(5, 2, 20\)"):
        Contrast.of(*states, taxi)

    twin = taxi.untrained()
    moved = contrast.transferred(twin, layers=[3, 2], site="mlp_out")
    np.testing.assert_allclose(change(twin, moved.push(1.0).at(2), "mlp_out"), difference[1], atol=1e-5)
    for options, message in (({"layers": [1]}, "holds 2 layers"), ({"layers": [1, 9]}, "from 0 to 3")):
        with pytest.raises(wm.InputError, match=message):
            contrast.transferred(twin, **options)


def test_the_three_decoders_have_the_same_verbs(taxi, rides, decoders):
    state = wm.follow(taxi.world, rides)
    asked = [verb.at(3) for each in decoders for verb in (each.decode(), each.decodes(fourth))]
    by_default = [each.decodes().at(3) for each in decoders[:2]]
    *values, read, means, softmax = wm.replay(taxi, rides, [*asked, decoders[2].read().at(3), *by_default])
    for decoded, right in zip(values[::2], values[1::2], strict=True):
        np.testing.assert_array_equal(right[..., 0], (decoded[..., 0] == fourth(state)) & state.live)
        assert right[state.live].mean() > 0.3
    np.testing.assert_array_equal([read, means, softmax], [values[4], values[1], values[3]])


@pytest.mark.parametrize(
    ("label", "layers", "message"),
    [
        (lambda state: state.node, [1], "4 or more"),
        (lambda state: state.node / 100, [1], "whole numbers"),
        (lambda state: -1 - state.node, [1], "no state to fit"),
        (fourth, [LAYERS + 1], "from 0 to 3"),
    ],
)
def test_a_softmax_probe_refuses_what_it_cannot_fit(taxi, rides, label, layers, message):
    with pytest.raises(wm.InputError, match=message):
        wm.features.softmax_probe(taxi, rides, layers, label, 4)


def test_what_does_not_change_a_model_leaves_its_identity(demo):
    same = demo.with_precision("bfloat16"), demo.unfenced(), jax.device_get(demo).anonymous(), wm.load("demo")
    assert {each.identity() for each in same} == {demo.identity()}
    later = dataclasses.make_dataclass("Later", [("new", int, 0)], bases=(wm.Architecture,), frozen=True)
    assert described(later(**vars(demo.model.arch))) == described(demo.model.arch)


def test_a_shared_jit_keeps_each_taxis_card_and_the_runner_compiles_once(taxi, other, rides, contrast, compiled):
    named = [each.replace(card=wm.model.Card(name, {"steps": [1]})) for each, name in ((taxi, "a"), (other, "b"))]
    same = jax.jit(lambda taxi: taxi)
    assert [same(each).card.name for each in named] == ["a", "b"]
    for each in named:
        wm.replay(each, rides[:3], [contrast.transferred(each).score()])
    assert compiled("wmjax_program") == 1
