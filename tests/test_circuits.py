"""The methods of `wm.circuits`, against recomputations and the planted model's known parts."""

import numpy as np
import pytest

import wmjax as wm
from wmjax import circuits

from . import reference
from .builders import HEADS, LAYERS, blocks, rows


@wm.readout
def contrast(logits, at):
    return logits[0] - logits[3]


METRIC = contrast().at_logits()


def values(finding):
    return finding.table.value.to_numpy()


@pytest.fixture(scope="module")
def matched(taxi):
    return circuits.counterfactuals(taxi, taxi.walks(6).cut([2, 4, 3, 4, 2, 4]), "origin")


@pytest.fixture(scope="module")
def planted(town):
    return wm.Taxi.planted(town)


def recomputed(taxi, rides, hook_for):
    """The mean change in the metric, by layer and head, under `hook_for(row, layer, head)`."""

    def metric(row, *hook):
        logits = reference.forward(taxi.model, rows(rides)[row], *hook)[0][-1]
        return logits[0] - logits[3]

    cells = [(layer + 1, head) for layer, head in np.ndindex(LAYERS, HEADS)]
    return [np.mean([metric(row, hook_for(row, *cell)) - metric(row) for row in range(len(rides))]) for cell in cells]


def seen(taxi, rides):
    return [reference.forward(taxi.model, tokens)[1] for tokens in rows(rides)]


def replacing(site, layer, head, new):
    def hook(here, at, x):
        if (here, at) == (site, layer):
            x[:, head] = new[: len(x), head]
        return x

    return hook


def test_patching_equals_a_recomputation_and_attribution_is_its_slope(taxi, matched):
    (rides, others), donors = matched, seen(taxi, matched[1])
    expected = recomputed(taxi, rides, lambda row, layer, head: replacing("z", layer, head, donors[row]["z", layer]))
    found = circuits.patching(taxi, rides, others, METRIC)
    np.testing.assert_allclose(values(found), expected, atol=1e-4)
    assert list(found.table) == ["layer", "head", "value", "low", "high", "n"] and np.abs(expected).max() > 0.01
    assert [found.figure.axes[0].get_xlabel(), found.figure.axes[1].get_ylabel()] == ["head", "change in contrast"]
    np.testing.assert_allclose(values(circuits.patching(taxi, rides, rides, METRIC)), 0, atol=1e-5)

    slope = values(circuits.attribution(taxi, rides, others, METRIC))
    errors = [
        np.abs(values(circuits.patching(taxi, *matched, METRIC, strength=x)) / x - slope).max()
        for x in (1.0, 0.1, 0.01)
    ]
    assert errors[0] > 5 * errors[1] > 20 * errors[2] and errors[2] < 0.02 * np.abs(slope).max()


def test_the_attributions_of_neurons_add_up_to_their_layers(taxi, matched):
    by_neuron, by_layer = (
        circuits.attribution(taxi, *matched, METRIC, site="mlp_hidden", by=by) for by in ("neuron", None)
    )
    np.testing.assert_allclose(by_neuron.table.groupby("layer").value.sum(), values(by_layer), atol=1e-5)


def test_mean_ablation_equals_a_recomputation(taxi, matched):
    rides, own = matched[0], seen(taxi, matched[0])

    def means(layer):
        z = [each["z", layer] for each in own]
        return np.array([*np.mean([x[:2] for x in z], axis=0), *[np.vstack([x[2:] for x in z]).mean(axis=0)] * 4])

    expected = recomputed(taxi, rides, lambda row, layer, head: replacing("z", layer, head, means(layer)))
    np.testing.assert_allclose(values(circuits.ablation(taxi, rides, METRIC)), expected, atol=1e-4)


def test_resampling_between_two_rides_patches_each_with_the_other(taxi, matched):
    two = matched[0][[1, 3]]
    own = seen(taxi, two)
    expected = recomputed(taxi, two, lambda row, layer, head: replacing("v", layer, head, own[1 - row]["v", layer]))
    np.testing.assert_allclose(values(circuits.ablation(taxi, two, METRIC, "resample", site="v")), expected, atol=1e-4)


def test_path_patching_equals_a_recomputation(taxi, matched):
    rides, (own, donors) = matched[0], (seen(taxi, each) for each in matched)

    def hook_for(row, layer, head):
        def frozen(here, at, x):
            return (
                replacing("z", layer, head, donors[row]["z", layer])(here, at, own[row]["z", at].copy())
                if here == "z"
                else x
            )

        return replacing("k", 3, 1, reference.forward(taxi.model, rows(rides)[row], frozen)[1]["k", 3])

    found = values(circuits.path_patching(taxi, *matched, METRIC, to=wm.activations().at(3, "k").heads(1)))
    np.testing.assert_allclose(found, recomputed(taxi, rides, hook_for), atol=1e-4)
    assert np.abs(found[:4]).max() > 1e-3 > np.abs(found[4:]).max()


def test_logit_attributions_sum_to_the_logit_and_are_each_heads_own(either_taxi):
    rides, params = either_taxi.walks(5).cut(2), either_taxi.model.params
    table = circuits.logit_attribution(either_taxi, rides, METRIC).table.set_index(["layer", "part"]).value
    runs = [reference.forward(either_taxi.model, tokens) for tokens in rows(rides)]
    assert table.sum() == pytest.approx(np.mean([logits[-1, 0] - logits[-1, 3] for logits, _ in runs]), abs=1e-4)
    centred = (lambda x: x - x.mean()) if either_taxi.model.arch.form == "gpt2" else (lambda x: x)
    direction = (params["head"]["tokens"][0] - params["head"]["tokens"][3]) * params["head"]["norm"]["scale"]
    shares = [
        centred(run["z", 2][-1, 1] @ params["block_2"]["attn_out"]["kernel"][10:])
        @ direction
        / np.sqrt(np.mean(centred(run["resid_post", LAYERS][-1]) ** 2))
        for _, run in runs
    ]
    assert table[2, "head 1"] == pytest.approx(np.mean(shares), abs=1e-4)


@pytest.mark.slow
def test_the_methods_find_the_planted_parts(planted):
    walks = planted.walks(60)
    rides, others = circuits.counterfactuals(planted, walks[walks.n_moves > 3].cut(3), "origin")
    legal = circuits.legal_probability(planted)
    # Block 2 reads the position that block 1 wrote at the token before, and block 3 turns its result into moves.
    restored = circuits.patching(planted, rides, others, legal, site="attn_out", restore=True)
    gain, lost = restored.table.set_index(["layer", "position"]).value, 1 - restored.more_tables["before"].value[0]
    assert lost > 0.2 and gain[1, 3] == pytest.approx(lost, abs=0.01) and gain[1].drop(3).abs().max() < 0.01
    assert gain[3].abs().max() < 1e-6
    looks = circuits.attention(planted, rides)
    assert looks.table.query("layer == 2 and target == '1 back'").value.item() == pytest.approx(1)
    assert looks.more_tables["reach"].value[1] == pytest.approx(1)
    direct = circuits.logit_attribution(planted, rides, circuits.goalward(planted)).table.query("abs(value) > 1e-4")
    assert direct[["layer", "part"]].to_numpy().tolist() == [[3, "mlp"]] and direct.value.item() > 0.1
    written = circuits.write(wm.features.diff_means(planted, planted.walks(500)), 2)
    zeroed = circuits.ablation(planted, rides, written, "zero", site="resid_post", by="layer")
    assert values(zeroed)[2] < -0.8 and values(zeroed)[3] == 0
    with pytest.raises(wm.InputError, match="not linear"):
        circuits.logit_attribution(planted, rides, legal)


@pytest.mark.parametrize("change", ["origin", "goal", "route"])
def test_counterfactuals_are_legal_and_differ_in_one_thing(planted, change):
    walks = planted.walks(200)[::-1]
    rides, others = circuits.counterfactuals(planted, walks.cut(np.arange(200) % 5 + 1), change)
    one, other = (wm.follow(planted.world, each) for each in (rides, others))
    assert len(rides) > 100 and (one.live == other.live).all() and (one.live.sum(axis=1) == rides.length).all()
    np.testing.assert_array_equal(walks[199 - others.index].origin, rides.origin)
    same = {
        "moves": (rides.tokens[:, 2:] == others.tokens[:, 2:]).all(axis=1),
        "goal": rides.goal == others.goal,
        "place": one.node[:, -1] == other.node[:, -1],
    }
    changed = {"origin": "place", "goal": "goal", "route": "moves"}[change]
    assert not same.pop(changed).any() and np.all([*same.values()])


def with_an_illegal_move(world, rides, position):
    tokens = np.array(rides.tokens)
    tokens[:, position] = world.legal[wm.follow(world, rides).node[:, position - 1]].argmin(axis=1)
    return rides.replace(tokens=tokens)


def test_a_counterfactual_that_leaves_the_graph_is_read_at_its_last_token(taxi, town):
    fenced = taxi.replace(world=town)
    rides = (walks := fenced.walks(12))[walks.n_moves > 2].cut(2)
    corrupted = with_an_illegal_move(town, rides, 3)
    restored = circuits.patching(fenced, rides, corrupted, METRIC, site="resid_post", by="layer", restore=True)
    clean, broken = (
        np.mean([x[0] - x[3] for x in (reference.forward(taxi.model, tokens)[0][-1] for tokens in rows(each))])
        for each in (rides, corrupted)
    )
    assert abs(clean - broken) > 0.01
    np.testing.assert_allclose(values(restored), clean - broken, atol=1e-4)


def test_only_rides_that_have_the_part_and_can_be_judged_count(planted):
    walks = planted.walks(60)
    rides, goalward = walks[walks.n_moves > 4].cut(4), circuits.goalward(planted)
    rides = rides.cut(np.where(np.arange(len(rides)) % 2, 4, 2))
    (own,) = wm.replay_last(planted, rides, [goalward])
    judged, long = ~np.isnan(own), rides.n_moves == 4
    found = circuits.ablation(planted, rides, goalward, "zero", site="resid_post")
    last_layer = found.table.query("layer == 3").set_index("position")
    assert 0 < (judged & long).sum() < judged.sum() < len(rides)
    assert last_layer.n.tolist() == [judged.sum()] * 4 + [(judged & long).sum()] * 2
    assert last_layer.value[5] == pytest.approx(-own[judged & long].mean(), abs=1e-4)
    assert found.more_tables["before"].value[0] == pytest.approx(own[judged].mean(), abs=1e-4)
    with pytest.raises(wm.Undefined, match="cannot judge"):
        circuits.logit_attribution(planted, walks, goalward)  # they end at their goals


def test_a_ride_with_no_donor_long_enough_is_left_out(taxi, matched):
    assert (circuits.ablation(taxi, matched[0][[0, 1]], METRIC, "resample", site="v").table.n == 1).all()


def test_logit_attributions_sum_to_the_logit_in_bfloat16_under_an_edit(taxi, matched):
    edited = taxi.with_precision("bfloat16").with_edits([circuits.ablate(taxi).at(2).heads(1).scrambled()])
    table = circuits.logit_attribution(edited, matched[0], METRIC).table
    assert table.value.sum() == pytest.approx(wm.replay_last(edited, matched[0], [METRIC])[0].mean(), abs=0.05)
    assert "The model was edited by scrambled zeroed at z 2 in heads 1." in table.attrs["notes"]


def test_a_bad_use_is_refused(taxi, matched, planted, demo):
    rides, others = matched
    astray = with_an_illegal_move(planted.world, planted.walks(1).cut(2), 2)
    uses = {
        "no true state": lambda: circuits.ablation(planted, astray, METRIC, "zero"),
        "another map": lambda: circuits.ablation(taxi, rides, circuits.legal_probability(demo), "zero"),
        "no path ends at z": lambda: circuits.path_patching(taxi, *matched, METRIC, to=wm.activations().at(3, "z")),
        "there are no rides": lambda: circuits.attention(taxi, rides[:0]),
        "not a tuple": lambda: circuits.patching(taxi, matched, others, METRIC),
        "of its own length": lambda: circuits.patching(taxi, rides, others.cut(1), METRIC),
        "one number": lambda: circuits.patching(taxi, rides, others, wm.activations().at(1)),
        "mlp_out has no heads": lambda: circuits.ablation(taxi, rides, METRIC, site="mlp_out", by="head"),
        "where the paths end": lambda: circuits.path_patching(taxi, rides, others, METRIC, to=(3, "k")),
        "change must be": lambda: circuits.counterfactuals(taxi, rides, "moves"),
    }
    for message, use in uses.items():
        with pytest.raises(wm.InputError, match=message):
            use()


@pytest.mark.slow
def test_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, (first, *rest) = {}, blocks("docs/circuits.md", "python")
    for block in (first, *rest):
        exec(block, names)
    assert len(first.splitlines()) < 15 and (tmp_path / "heads.png").exists()
    assert names["heads"].table.nsmallest(1, "value")[["layer", "head"]].to_numpy().tolist() == [[1, 2]]
    assert names["table"].value[0] > 0.8 > 0.3 > names["table"].value[1]
