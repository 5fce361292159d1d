"""Heads, patterns and neurons, read and edited; and a taxi that carries its edits."""

import contextlib
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wmjax as wm

from . import reference
from .builders import HEADS, LAYERS, MAX_MOVES, WIDTH, ragged_prompts, random_taxi, rows
from .h100 import accelerator_path

LOGITS = wm.activations().at_logits()
BY_HEAD = ["q", "k", "v", "attn_pattern", "z"]
SITES = [*BY_HEAD, "resid_mid", "mlp_hidden"]


def tilted(x, strength):
    """It depends on the coordinate, so a pattern that is laid out wrongly shows. It also weighs future tokens."""
    return x + strength * (x + 0.1) * np.cos(np.arange(x.shape[-1], dtype=np.float32))


@wm.edit
def tilt(h, at, *, strength):
    return tilted(h, strength)


def edits_at(site):
    """All sites have an edit, so that one program serves them all. Only head 1 is edited."""
    edits = [tilt(strength=2.0 * (each == site)).at(2, each).when(slice(1, None)) for each in SITES]
    return [edit.heads(1) if edit.site in BY_HEAD else edit for edit in edits]


def hook_at(site):
    def hook(here, layer, x):
        if (here, layer) == (site, 2):
            part = np.s_[2:, 1] if site in BY_HEAD else np.s_[2:]
            x[part] = tilted(x[part], 2.0)
        return x

    return hook


@pytest.mark.parametrize(
    ("form", "path"),
    [("rotary", contextlib.nullcontext), pytest.param("gpt2", accelerator_path, marks=pytest.mark.slow)],
)
def test_a_cached_ride_under_an_edit_at_any_site_equals_a_recomputation(town, form, path):
    taxi = random_taxi(town, form)
    prompts, readouts = ragged_prompts(taxi, 4), [LOGITS, *(wm.activations().at(2, site) for site in SITES)]
    for site in SITES:
        with path():
            options = {"edits": edits_at(site), "readouts": readouts, "policy": wm.Sample(0), "max_moves": MAX_MOVES}
            driven = wm.drive(taxi, prompts, **options)
        for row, tokens in enumerate(rows(driven.rides.cut(MAX_MOVES))):
            logits, seen = reference.forward(taxi.model, tokens, hook_at(site))
            assert len(tokens) < 4 or np.abs(logits - reference.forward(taxi.model, tokens)[0]).max() > 1e-3
            for found, expected in zip(driven.readouts, [logits, *(seen[at, 2][:, None] for at in SITES)], strict=True):
                found = found[row, : len(tokens), ..., : expected.shape[-1]]
                np.testing.assert_allclose(found, expected, atol=2e-4, err_msg=site)


def test_a_taxis_own_edits_act_once_in_a_fork_and_its_branch(taxi):
    prompts, nudge = ragged_prompts(taxi), tilt(strength=0.5).at(1)
    for site in SITES:
        edited = taxi.with_edits([nudge, *edits_at(site)])

        def hook(here, layer, x, site=site):
            if (here, layer) == ("resid_post", 1):
                x = tilted(x, 0.5)
                x[-1] = tilted(x[-1], 1.0)
            return hook_at(site)(here, layer, x)

        (found,) = wm.replay_last(edited, prompts, [LOGITS], edits=[tilt(strength=1.0).at(1)])
        expected = [reference.forward(taxi.model, tokens, hook)[0][-1] for tokens in rows(prompts)]
        np.testing.assert_allclose(found, expected, atol=2e-4, err_msg=site)


def test_every_site_equals_hooks_on_transformers(town, tmp_path, monkeypatch):
    torch, gpt2 = pytest.importorskip("torch"), pytest.importorskip("transformers.models.gpt2.modeling_gpt2")
    from .test_transformers import assert_close, save_random

    words = [*wm.MOVES, "end", *town.ids]
    model = save_random(tmp_path, {word: row for row, word in enumerate(words)})
    model.set_attn_implementation("eager")
    taxi, block, seen, now = wm.import_model(tmp_path, town).unfenced(), model.transformer.h[1], {}, {}
    rides = taxi.walks(50).cut(6)
    rides = rides[rides.length == 8][:3]

    def tap(site, x):
        by_token = x.numpy().reshape(*x.shape[:2], HEADS, -1) if site in BY_HEAD else x.numpy()
        seen[site] = np.stack([hook_at(now["site"])(site, 2, each.copy()) for each in by_token])
        return torch.tensor(seen[site]).reshape(x.shape)

    def attention(module, q, k, v, *arguments, **options):
        _, weights = eager(module, q, k, v, *arguments, **options)
        if module is block.attn:
            weights = tap("attn_pattern", weights.transpose(1, 2)).transpose(1, 2).tril()
        return (weights @ v).transpose(1, 2), weights

    def mid(module, inputs):
        inputs[0].copy_(tap("resid_mid", inputs[0]))  # in place, as the block adds this very tensor back

    eager = gpt2.eager_attention_forward
    monkeypatch.setattr(gpt2, "eager_attention_forward", attention)
    block.attn.c_attn.register_forward_hook(lambda m, i, x: torch.cat([*map(tap, "qkv", x.chunk(3, -1))], -1))
    block.attn.c_proj.register_forward_pre_hook(lambda module, inputs: tap("z", inputs[0]))
    block.ln_2.register_forward_pre_hook(mid)
    block.mlp.c_proj.register_forward_pre_hook(lambda module, inputs: tap("mlp_hidden", inputs[0]))
    for now["site"] in SITES:
        with torch.no_grad():
            expected = model(torch.tensor(rides.tokens).long()).logits.numpy()
        readouts = [LOGITS, *(wm.activations().at(2, site) for site in SITES)]
        logits, *found = wm.replay(taxi, rides, readouts, edits=edits_at(now["site"]))
        assert_close(logits, expected)
        for site, values in zip(SITES, found, strict=True):
            assert_close(values[:, :, 0], seen[site])


def test_zeroing_a_head_equals_zeroing_its_weights_in_one_program(taxi, compiled):
    rides, zero = ragged_prompts(taxi), wm.circuits.ablate(taxi, "z")

    def trial(taxi, rides, layer, head):
        return {"logits": wm.read(taxi, rides, [LOGITS], edits=[zero.at(layer).heads(head)])[0]}

    grid = wm.sweep(trial, taxi, rides, layer=range(1, LAYERS + 1), head=range(HEADS))
    assert compiled("wmjax_program") == 1
    for layer, head in np.ndindex(LAYERS, HEADS):
        params = jax.tree.map(np.copy, taxi.model.params)
        params[f"block_{layer + 1}"]["attn_out"]["kernel"].reshape(HEADS, -1, WIDTH)[head] = 0
        expected = reference.forward(taxi.model.replace(params=params), rows(rides)[4])[0]
        np.testing.assert_allclose(grid["logits"][layer, head, 4, : len(expected)], expected, atol=1e-4)
    table = np.arange(LAYERS * HEADS).reshape(LAYERS, HEADS) == 3
    by_table, one = wm.replay(taxi, rides, [LOGITS, wm.activations().at(2, "z").heads([1])], edits=[zero.heads(table)])
    np.testing.assert_allclose(by_table, grid["logits"][1, 1], atol=1e-4)
    assert one.shape[2:] == (1, 1, WIDTH // HEADS) and not one.any()


def test_a_site_that_is_not_used_adds_nothing_to_the_program(taxi):
    def program(taxi):
        return str(jax.make_jaxpr(lambda taxi: wm.read(taxi, rides, [LOGITS]))(taxi))

    class Untapped(wm.Transformer):
        def block(self, layer, h, state, attend, tap):
            return super().block(layer, h, state, attend, lambda site, x: x)

    rides = ragged_prompts(taxi)
    untapped = taxi.replace(model=Untapped(taxi.model.params, taxi.model.arch))
    assert program(taxi) == program(untapped)
    with pytest.raises(wm.InputError, match="has no site mlp_hidden"):
        wm.replay(untapped, rides, [wm.activations().at(1, "mlp_hidden")])


def test_a_wrong_choice_of_heads_or_depths_is_refused(taxi):
    rides, zero = ragged_prompts(taxi), wm.circuits.ablate(taxi, "z")
    wrong = {
        "heads 0 to 1": zero.heads(HEADS),
        "mlp_out has no heads": wm.circuits.ablate(taxi, "mlp_out").heads(0),
        r"table of heads has shape \(2,\)": zero.heads([True, False]),
        "True or False": zero.when(lambda state: state.depth),
        "would never act": zero.when(slice(50, None)),
    }
    for message, edit in wrong.items():
        with pytest.raises(wm.InputError, match=message):
            wm.replay(taxi, rides, [LOGITS], edits=[edit])


def test_when_takes_a_slice_or_a_predicate(taxi):
    state = wm.follow(taxi.world, rides := taxi.walks(9))
    choices = [
        (slice(1, None, 2), (state.depth >= 1) & (state.depth % 2 == 1)),
        (slice(3), (state.depth >= 0) & (state.depth < 3)),
        (lambda state: state.node == state.goal, state.node == state.goal),
    ]
    for when, expected in choices:
        zero = wm.circuits.ablate(taxi, "resid_post").at(0).when(when)
        (h,) = wm.replay(taxi, rides, [wm.activations().at(0)], edits=[zero])
        np.testing.assert_array_equal(~h.any(axis=(2, 3)) & state.read, expected & state.read)


def test_a_prefix_can_be_sliced(taxi):
    prefix = wm.fork(taxi, ragged_prompts(taxi))
    whole, two = (wm.branch(taxi, x, [LOGITS], edits=[tilt(strength=1.0).at(0)])[0] for x in (prefix, prefix[[5, 1]]))
    np.testing.assert_allclose(two, whole[5:0:-4], atol=1e-5)
    assert (len(prefix[3]), len(prefix[2:])) == (1, 5)


def test_a_derivative_of_rides_says_what_to_use(taxi):
    rides = ragged_prompts(taxi)
    uses = [
        lambda x: wm.rollout(taxi, rides, edits=[tilt(strength=x).at(1)]).arrived.mean(),
        lambda x: jnp.sum(wm.replay(taxi, rides, [LOGITS], edits=[tilt(strength=x).at(1)])[0]),
    ]
    for use in uses:
        with pytest.raises(wm.InputError, match=r"wm\.read"):
            jax.grad(use)(1.0)


@pytest.mark.parametrize("site", ["z", "mlp_hidden"])
def test_features_are_fitted_at_any_site(taxi, tmp_path, site):
    state = wm.follow(taxi.world, rides := taxi.walks(30))
    means = wm.features.survey(taxi, rides, site=site).moves
    probe = wm.features.probe(taxi, rides, lambda state: state.token, kind="class", site=site)
    probe.save(tmp_path / "probe")
    probe = wm.features.load_probe(tmp_path / "probe", taxi)
    readouts = [wm.activations().at(2, site), probe.read().at(1), wm.activations().at(3, site)]
    h, read, erased = wm.replay(taxi, rides, readouts, edits=[probe.ablate().at(3)])
    moved, north = state.live & (state.depth > 0), state.token == state.token[0, 2]
    expected = h[moved & north].mean(axis=0).ravel()
    np.testing.assert_allclose(means.centre[2] + means.offsets[2, state.token[0, 2]], expected, atol=1e-4)
    assert (read[..., 0] == state.token)[moved].mean() > 1.5 * np.bincount(state.token[moved]).max() / moved.sum()
    np.testing.assert_allclose(erased[moved & north].mean(axis=0), erased[moved].mean(axis=0), atol=0.02)


def test_an_edited_taxi_is_measured_under_its_edits_and_results_say_so(town, tmp_path):
    planted = wm.Taxi.planted(town)
    lost = planted.with_edits([wm.circuits.ablate(planted, "mlp_out").at(3)], name="lost")
    studies = [wm.Study(each, wm.Protocol(budget=0.02)) for each in (planted, lost)]
    table = wm.report.measure_into(tmp_path, studies, only=["stress"])
    assert table.value[0] == 1 and table.value[1] < 0.1 and table.edits[1] == "zeroed at mlp_out 3"
    assert "lost: edited by zeroed at mlp" in (tmp_path / "indicators.md").read_text()
    assert "edits" in json.loads((tmp_path / "indicators.provenance.json").read_text())["settings"]["models"][1]

    def trial(taxi, pairs, x):
        return {"origin": pairs.origin}

    other, pairs = planted.with_edits([lost.edits[0].when(1)], name="lost"), planted.stress_pairs(3)
    wm.sweep(trial, lost, pairs, x=[0], out=tmp_path / "sweep")
    assert wm.load_grid(tmp_path / "sweep").notes == ("The model was edited by zeroed at mlp_out 3.",)
    fitted = wm.features.Contrast.of(*np.ones((2, 1, 4, planted.model.width)), lost)
    fitted.require_for(lost.with_edits(other.edits))
    refused = {
        "other models": lambda: wm.report.measure_into(
            tmp_path, [studies[0], wm.Study(other, studies[0].protocol)], only=["stress"]
        ),
        "differs in its edits": lambda: wm.sweep(trial, other, pairs, x=[0], out=tmp_path / "sweep"),
        "other edits": lambda: fitted.require_for(planted),
        "no per_ride": lambda: planted.with_edits([tilt(strength=wm.per_ride([1.0])).at(1)]),
        "out of range": lambda: planted.with_edits([tilt(strength=1.0).at(9)]),
    }
    for message, use in refused.items():
        with pytest.raises(wm.InputError, match=message):
            use()


def test_an_edited_taxi_is_not_saved_as_the_plain_one(taxi, tmp_path):
    with pytest.raises(wm.InputError, match="has edits"):
        wm.save(taxi.with_edits([tilt(strength=1.0).at(1)]), tmp_path / "model")
    assert not list(tmp_path.iterdir())
