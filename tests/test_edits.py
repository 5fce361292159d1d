"""Edits against an independent recomputation, and where they land."""

import chex
import jax
import numpy as np
import pytest

import wmjax as wm

from . import reference
from .builders import CONTEXT, LAYERS, MAX_MOVES, WIDTH, ragged_prompts, rows

RNG = np.random.default_rng(0)
VECTOR, CENTRE = RNG.normal(size=(2, WIDTH)).astype(np.float32)
PLANE = RNG.normal(size=(2, WIDTH)).astype(np.float32)  # neither unit nor orthogonal
BASIS = np.linalg.qr(PLANE.T)[0].T
UNITS = PLANE / np.linalg.norm(PLANE, axis=1, keepdims=True)
LOGITS = wm.activations().at_logits()

BUILT_IN = {
    "add": (wm.add(vector=VECTOR, strength=1.5), lambda x: x + 1.5 * VECTOR),
    "patch": (wm.patch(vector=VECTOR, strength=0.75), lambda x: 0.25 * x + 0.75 * VECTOR),
    "project_out": (wm.project_out(directions=PLANE, centre=CENTRE), lambda x: x - (x - CENTRE) @ BASIS.T @ BASIS),
    "clamp": (
        wm.clamp(directions=PLANE, value=np.array([3.0, -2.0])),
        lambda x: x + np.linalg.solve(UNITS @ UNITS.T, ([3, -2] - x @ UNITS.T).T).T @ UNITS,
    ),
}


def hook_for(change, site, layer, positions=slice(None)):
    def hook(here, at, x):
        if (here, at) == (site, layer):
            chosen = np.isin(np.arange(len(x)), np.arange(CONTEXT)[positions])
            x[chosen] = change(x[chosen])
        return x

    return hook


@pytest.mark.parametrize(
    ("name", "site", "layer"),
    [("add", "resid_post", 0), ("patch", "mlp_out", 1), ("project_out", "resid_post", 2), ("clamp", "attn_out", 2)],
)
def test_cached_generation_equals_recomputing_the_prefix(either_taxi, name, site, layer):
    (edit, change), prompts = BUILT_IN[name], ragged_prompts(either_taxi)
    hook = hook_for(change, site, layer, [1, 3, 4, 9])
    driven = wm.drive(
        either_taxi,
        prompts,
        edits=[edit.at(layer, site).when([0, 2, 3, 8])],
        readouts=[LOGITS],
        policy=wm.Sample(0),
        max_moves=MAX_MOVES,
    )
    assert rows(driven.rides) == [reference.greedy(either_taxi.model, row, MAX_MOVES, hook) for row in rows(prompts)]
    assert driven.rides.n_moves.max() == MAX_MOVES
    for tokens, moves, logits in zip(rows(driven.rides), driven.rides.n_moves, driven.readouts[0], strict=True):
        read = tokens[: moves + 2]
        np.testing.assert_allclose(logits[: len(read)], reference.forward(either_taxi.model, read, hook)[0], atol=1e-4)
        assert np.abs(logits[: len(read)] - reference.forward(either_taxi.model, read)[0]).max() > 0.01


def test_every_site_and_layer_matches_the_reference(either_taxi):
    rides, sites = either_taxi.walks(3), ("resid_post", "attn_out", "mlp_out")
    values = wm.replay(either_taxi, rides, [wm.activations().at(range(1, LAYERS + 1), site) for site in sites])
    for row, tokens in enumerate(rows(rides)):
        _, seen = reference.forward(either_taxi.model, tokens[:-1])
        for site, value in zip(sites, values, strict=True):
            expected = np.stack([seen[site, layer] for layer in range(1, LAYERS + 1)], axis=1)
            np.testing.assert_allclose(value[row, : len(tokens) - 1], expected, atol=1e-4)
            assert not value[row, len(tokens) - 1 :].any()


MARKER = np.full(WIDTH, 77.0, np.float32)
ROW, POSITION = np.indices((7, MAX_MOVES + 3))
FULL_MASK = (ROW + POSITION) % 3 == 0


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        (lambda edit: edit, POSITION >= 0),
        (lambda edit: edit.when(range(1, 4)), (POSITION >= 2) & (POSITION <= 4)),
        (lambda edit: edit.when(wm.per_ride(np.arange(7))), POSITION == ROW + 1),
        (lambda edit: edit.where([True, False, True]), (POSITION == 0) | (POSITION == 2)),
        (lambda edit: edit.when(2).where(wm.per_ride(np.arange(7) % 2 == 1)), (POSITION == 3) & (ROW % 2 == 1)),
        (lambda edit: edit.where(wm.per_ride(FULL_MASK)), FULL_MASK),
    ],
)
def test_a_marker_lands_exactly_where_asked(taxi, place, expected):
    edit, states = place(wm.patch(vector=MARKER).at(2)), wm.activations().at([1, 2, 3])
    driven = wm.drive(taxi, ragged_prompts(taxi), edits=[edit], readouts=[states], max_moves=MAX_MOVES, batch_size=3)
    marked = (driven.readouts[0] == MARKER).all(axis=-1)
    np.testing.assert_array_equal(marked[..., 1], expected & wm.follow(taxi.world, driven.rides).live)
    assert marked.any() and not marked[..., [0, 2]].any()


def test_an_edit_sees_the_true_state_and_edits_compose_in_order(taxi):
    @wm.edit
    def stamp(h, at):
        return h.at[:4].set(jax.numpy.array([at.state.node, at.state.goal, at.state.depth, at.layer], h.dtype))

    edits = [stamp().at(2), wm.add(vector=np.ones(WIDTH, np.float32)).at(2)]
    driven = wm.drive(taxi, ragged_prompts(taxi), edits=edits, readouts=[wm.activations().at(2)], max_moves=MAX_MOVES)
    for tokens, moves, stamped in zip(rows(driven.rides), driven.rides.n_moves, driven.readouts[0], strict=True):
        node = tokens[0] - 9
        for depth in range(1, moves + 1):
            node = taxi.world.next_node[node, tokens[depth + 1]]
            assert stamped[depth + 1, 0, :4].tolist() == [node + 1, tokens[1] - 9 + 1, depth + 1, 2 + 1]


def test_a_scrambled_edit_keeps_its_places_its_norms_and_its_angles(taxi):
    @wm.edit
    def double(h, at):
        return 2 * h

    rides, edit = ragged_prompts(taxi), double().at(1).when([0, 2])
    plain, real, control, other = (
        wm.replay(taxi, rides, [wm.activations().at(1)], edits=edits)[0].reshape(-1, WIDTH)
        for edits in ([], [edit], [edit.scrambled()], [edit.scrambled(1)])
    )
    real, control, other = real - plain, control - plain, other - plain
    np.testing.assert_allclose(control @ control.T, real @ real.T, rtol=1e-4, atol=1e-3)
    assert np.abs(control - real).max() > 1 and np.abs(control - other).max() > 1


class TestBranch(chex.TestCase):
    @pytest.fixture(autouse=True)
    def _taxi(self, taxi):
        self.taxi = taxi

    @chex.variants(with_jit=True, without_jit=True)
    def test_a_branch_equals_editing_the_last_token_of_the_whole_ride(self):
        prompts, (edit, change) = ragged_prompts(self.taxi), BUILT_IN["add"]
        for site, layer in [("resid_post", 0), ("resid_post", 2), ("resid_post", LAYERS), ("attn_out", 2)]:

            @self.variant
            def last_token(taxi, rides, edit):
                return wm.branch(taxi, wm.fork(taxi, rides), [LOGITS, wm.activations().at([1, 3])], edits=[edit])

            logits, states = last_token(self.taxi, prompts, edit.at(layer, site))
            for row, tokens in enumerate(rows(prompts)):
                expected, seen = reference.forward(
                    self.taxi.model, tokens, hook_for(change, site, layer, [len(tokens) - 1])
                )
                chex.assert_trees_all_close(logits[row], expected[-1], atol=1e-4)
                chex.assert_trees_all_close(
                    states[row], np.stack([seen["resid_post", at][-1] for at in (1, 3)]), atol=1e-4
                )


def test_a_branch_reads_inside_blocks_that_come_before_its_edit(taxi):
    prompts = ragged_prompts(taxi)
    (writes,) = wm.replay_last(taxi, prompts, [wm.activations().at(1, "mlp_out")], edits=[BUILT_IN["add"][0].at(2)])
    expected = [reference.forward(taxi.model, tokens)[1]["mlp_out", 1][-1] for tokens in rows(prompts)]
    np.testing.assert_allclose(writes[:, 0], expected, atol=1e-4)


def test_driving_on_from_a_fork_equals_driving_the_prompt(either_taxi):
    prompts, edit = ragged_prompts(either_taxi), BUILT_IN["add"][0].at(1)
    direct = wm.rollout(either_taxi, prompts, edits=[edit], max_moves=MAX_MOVES, seed=4)
    forked = wm.rollout(
        either_taxi, wm.fork(either_taxi, prompts, edits=[edit]), edits=[edit], max_moves=MAX_MOVES, seed=4
    )
    assert rows(forked.rides) == rows(direct.rides)
    assert rows(direct.rides) != rows(wm.rollout(either_taxi, prompts, max_moves=MAX_MOVES, seed=4).rides)


def test_attention_patterns_match_the_reference_in_every_kind_of_pass(taxi):
    prompts, pattern = ragged_prompts(taxi), wm.activations().at([2], "attn_pattern")
    driven = wm.drive(taxi, prompts, readouts=[pattern], max_moves=MAX_MOVES)
    (replayed,), (last,) = wm.replay(taxi, prompts, [pattern]), wm.replay_last(taxi, prompts, [pattern])
    from_fork = wm.rollout(taxi, wm.fork(taxi, prompts), readouts=[pattern], max_moves=MAX_MOVES).readouts[0]
    for row, tokens in enumerate(rows(prompts)):
        n, expected = len(tokens), reference.forward(taxi.model, tokens)[1]["attn_pattern", 2]
        for whole in (driven.readouts[0], replayed):
            np.testing.assert_allclose(whole[row, :n, 0, :, :n], expected, atol=1e-5)
        for newest in (last[row, 0], from_fork[row, n - 1, 0]):
            np.testing.assert_allclose(newest, np.pad(expected[-1], ((0, 0), (0, newest.shape[1] - n))), atol=1e-5)


@pytest.mark.parametrize("run", [wm.read, lambda taxi, rides, *a, **k: wm.branch(taxi, wm.fork(taxi, rides), *a, **k)])
def test_an_edit_can_be_differentiated_through(taxi, run):
    def north_logit(strength):
        edit = wm.add(vector=VECTOR, strength=strength).at(1)
        return run(taxi, ragged_prompts(taxi), [LOGITS], edits=[edit])[0][3, ..., 0].sum()

    assert float(jax.grad(north_logit)(0.5)) == pytest.approx(
        float(north_logit(0.51) - north_logit(0.49)) / 0.02, rel=0.02
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda add: add.at(LAYERS + 1), "layer 4 is out of range"),
        (lambda add: add.at(-1), "layer -1 is out of range"),
        (lambda add: add.at(0, "attn_out"), "layers 1 to 3"),
        (lambda add: add.at(1, "resid_pre"), "unknown site 'resid_pre'"),
        (lambda add: add.at(1, "attn_pattern"), r"vector has shape \(20,\), which does not fit"),
        (lambda add: add.at(1.5), "whole numbers"),
        (lambda add: add, "has no layer"),
        (lambda add: add.at(1).when(-1), "negative"),
        (lambda add: add.at(1).where([0, 2]), "booleans"),
        (lambda add: add.at(1).when(wm.per_ride([1, 2])), r"\(2,\) for 7 rides"),
        (lambda add: wm.add(vector=np.ones((7, WIDTH))).at(1), "returned shape"),
    ],
)
def test_a_misplaced_edit_is_refused(taxi, make, message):
    with pytest.raises(wm.InputError, match=message):
        wm.drive(taxi, ragged_prompts(taxi), edits=[make(wm.add(vector=VECTOR))])


def test_a_traced_layer_out_of_range_gives_nan_and_not_an_unedited_answer(taxi):
    def logits(layer):
        return wm.read(taxi, ragged_prompts(taxi), [LOGITS], edits=[wm.add(vector=VECTOR).at(layer)])[0][:, 1]

    good, bad = jax.vmap(logits)(np.array([1, LAYERS + 1]))
    assert np.isfinite(good).all() and np.isnan(bad).all()


def test_a_traced_layer_out_of_range_gives_nan_in_a_branch_too(taxi):
    prefix = wm.fork(taxi, ragged_prompts(taxi))
    (logits,) = jax.jit(lambda layer: wm.branch(taxi, prefix, [LOGITS], edits=[wm.add(vector=VECTOR).at(layer)]))(9)
    assert np.isnan(logits).all()


def test_a_ride_that_has_ended_forks_at_its_last_state(taxi):
    walks = taxi.walks(5)
    (logits,) = wm.branch(taxi, wm.fork(taxi, walks), [LOGITS])
    expected = [reference.forward(taxi.model, tokens[:-1])[0][-1] for tokens in rows(walks)]
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_each_ride_may_have_its_own_plane(taxi):
    prompts, states = ragged_prompts(taxi), [wm.activations().at(1)]
    planes = RNG.normal(size=(len(prompts), 2, WIDTH))
    (left,) = wm.replay(taxi, prompts, states, edits=[wm.project_out(directions=wm.per_ride(planes)).at(1)])
    projections = np.einsum("rw,pdw->rpd", left[:, 1, 0], planes)
    np.testing.assert_array_equal(np.abs(projections).max(axis=2) < 1e-3, np.eye(len(prompts), dtype=bool))
