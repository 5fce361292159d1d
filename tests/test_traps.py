"""Uses of the engine that look right. Each gives the right value or is refused."""

import jax
import numpy as np
import pytest

import wmjax as wm

from .builders import LAYERS, MAX_MOVES, WIDTH

LOGITS, EVERY = wm.activations().at_logits(), range(LAYERS + 1)
RAMP = np.arange(WIDTH, dtype=np.float32)


@pytest.fixture(scope="module")
def fenced(taxi, town):
    return taxi.replace(world=town)


@pytest.fixture(scope="module")
def walks(fenced):
    """As many as the model is wide, and with other numbers than their rows."""
    rides = fenced.walks(200)
    return rides[rides.n_moves >= 5][::-1][:WIDTH]


@pytest.fixture(scope="module")
def corrupted(town, walks):
    """The second move has no street."""
    tokens = walks.tokens.copy()
    tokens[:, 3] = town.legal[wm.follow(town, walks).node[:, 2]].argmin(axis=1)
    return walks.replace(tokens=tokens)


def test_a_ride_is_read_past_an_illegal_move_and_totals_leave_that_out(fenced, walks, corrupted):
    rides = wm.Rides.joined([corrupted, corrupted.cut(2), walks.cut(1)])  # short ones share a row
    state, expected = wm.follow(fenced.world, rides), fenced.model(rides.tokens)
    given = (state.position < rides.length[:, None]) & (rides.tokens != wm.END)
    np.testing.assert_array_equal(state.read, given)
    np.testing.assert_array_equal(state.on_graph[:WIDTH], state.position[:WIDTH] < 3)
    by_depth = LOGITS.total_by(lambda state: state.depth, 9)
    for reader in (wm.replay, wm.read):
        logits, totals = reader(fenced, rides, [LOGITS, by_depth])
        np.testing.assert_allclose(logits, expected * given[..., None], atol=1e-4)
        assert totals.count.tolist() == [len(rides)] * 2 + [0] * 7
    last = np.concatenate([corrupted.length - 2, np.full(2 * WIDTH, 2)])  # one that fails at its end forks before it
    np.testing.assert_allclose(
        wm.replay_last(fenced, rides, [LOGITS])[0], expected[np.arange(len(last)), last], atol=1e-4
    )


def test_a_word_that_the_model_lacks_is_not_read_as_another(fenced, corrupted):
    tokens = np.where(np.arange(corrupted.tokens.shape[1]) == 3, fenced.model.vocabulary, corrupted.tokens)
    with pytest.raises(wm.InputError, match=r"ride 1: .* a word that"):
        wm.replay(fenced, corrupted.replace(tokens=tokens), [LOGITS])


def test_patch_takes_a_cache_as_replay_returns_it(fenced, walks, corrupted):
    clean, every, two = wm.replay(fenced, walks, [LOGITS, wm.activations().at(EVERY), wm.activations().at([3, 1])])

    def patched(rides, cache, layers, of=None):
        return wm.replay(fenced, rides, [LOGITS], edits=[wm.patch(cache=cache, of=of).at(layers)], batch_size=8)[0]

    for rides, cache, layers in ((walks, two, [3, 1]), (corrupted, every, 2), (walks, every, 1)):
        np.testing.assert_allclose(patched(rides, cache, layers), clean, atol=1e-4)
    short = every * (np.arange(every.shape[1]) < 4)[:, None, None]
    np.testing.assert_allclose(patched(walks, short, 2, of=walks.cut(2)), clean, atol=1e-4)
    zeroed = patched(walks, short, 2, of=walks)
    assert np.abs(zeroed - clean)[:, :4].max() < 1e-4 < 1 < np.abs(zeroed - clean).max()
    with pytest.raises(wm.InputError, match="their order is not known"):
        patched(walks, every[:, :, ::-1], EVERY[::-1])
    refused = (two, "holds 2 layers"), (every[:, :, 0], "rides, tokens, layers"), (every[1:], "20 rides")
    for cache, message in (*refused, (short, "zero from token 4 on")):
        with pytest.raises(wm.InputError, match=message):
            patched(walks, cache, 1)
    assert not hasattr(wm.follow(fenced.world, walks), "ride")  # it looked like the row, and was not


def test_a_prefix_has_the_shapes_of_its_branch(fenced, walks):
    prefix = wm.fork(fenced, walks.cut(3))
    logits, h = wm.branch(fenced, prefix, [LOGITS, wm.activations().at(2)])
    legal = (jax.nn.softmax(logits)[:, : wm.END] * fenced.world.legal[prefix.state.node]).sum(axis=-1)
    assert legal.shape == (len(walks),) and (legal <= 1).all()
    np.testing.assert_array_equal(prefix.residuals[2], h[:, 0])


def test_one_value_a_ride_needs_per_ride(fenced, walks):
    @wm.edit
    def own(h, at, *, share: float):
        return share * h

    each, add = np.arange(WIDTH) % 3, wm.add(vector=RAMP).at(1)
    edits = [
        wm.add(vector=RAMP, strength=each).at(1),
        wm.add(vector=RAMP, strength=each).at(1).scrambled(),
        wm.patch(vector=RAMP, strength=each).at(1),
        wm.project_out(directions=RAMP, strength=each).at(1),
        wm.features.Contrast.of(*np.ones((2, 1, 1, WIDTH)), fenced, layers=[1]).push(each).at(1),
        own(share=each).at(1),
        add.when(each),
        add.when(each.tolist()),
        add.where(each > 0),
    ]
    for edit in edits:
        for run in (wm.drive, wm.rollout, wm.fork):
            with pytest.raises(wm.InputError, match=r"wrap it in wm\.per_ride"):
                run(fenced, walks, edits=[edit])

    def trial(taxi, rides, strength):
        return {"node": wm.rollout(taxi, rides, edits=[add.when(rides.n_moves)]).node}

    with pytest.raises(wm.InputError, match="20 depths for 20 rides"):
        wm.sweep(trial, fenced, walks, strength=[1.0])
    as_set, as_list = (  # the runner's own batches of two rides are no reason to refuse
        wm.replay(fenced, rides, [LOGITS], edits=[add.when(depths)], batch_size=1)[0]
        for rides, depths in ((walks[:2], {1, 2}), (walks[:3], [1, 2]))
    )
    np.testing.assert_allclose(as_set, as_list[:2], atol=1e-5)


def test_an_edit_that_can_never_act_is_refused(fenced, walks):
    add, late = wm.add(vector=RAMP).at(1), np.arange(20) > 15
    prefix = wm.fork(fenced, walks.cut(3))
    uses = [
        lambda: wm.drive(fenced, walks, edits=[add.when([500])]),
        lambda: wm.drive(fenced, walks, edits=[add.when(MAX_MOVES + 1)], max_moves=MAX_MOVES),
        lambda: wm.drive(fenced, walks, edits=[add.when(wm.per_ride(np.full(WIDTH, 99)))]),
        lambda: wm.drive(fenced, walks, edits=[add.when(2).where([True, True])]),
        lambda: wm.replay(fenced, walks[:3], [LOGITS], edits=[add.where(late)]),
        lambda: wm.replay(fenced, walks.cut(2).resized(9), [LOGITS], edits=[add.when(3)]),
        lambda: wm.replay_last(fenced, walks.cut(3), [LOGITS], edits=[add.when(2)]),
        lambda: wm.fork(fenced, walks.cut(3), edits=[add.when(3)]),
        lambda: wm.rollout(fenced, prefix, edits=[add.when(2)]),
        lambda: wm.sweep(
            lambda t, r, at: {"x": wm.rollout(t, r, edits=[add.when(at)]).node}, fenced, walks, at=[1, 500]
        ),
    ]
    for use in uses:
        with pytest.raises(wm.InputError, match="add would never act"):
            use()
    edited, plain = (
        wm.branch(fenced, prefix, [LOGITS], edits=[add.when(range(3, 500)).where(on)]) for on in (True, False)
    )
    assert np.abs(edited[0] - plain[0]).max() > 0.01


def test_a_detour_needs_the_distances_to_its_own_goals_on_its_own_map(fenced, town):
    pairs = wm.Rides.between([5, 6, 7], [1, 2, 3])
    lacking = wm.Detour(wm.goal_distances(town, [1, 2]), deadline=9)
    for use in (lambda: wm.drive(fenced, pairs, policy=lacking), lambda: lacking.distances(0, 3)):
        with pytest.raises(wm.InputError, match="no distances to intersection 3"):
            use()
    with pytest.raises(wm.InputError, match="Detour may lack"):
        wm.sweep(lambda t, r, seed: {"x": wm.rollout(t, r, policy=lacking, seed=seed).node}, fenced, pairs, seed=[0])
    elsewhere = wm.goal_distances(town.replace(next_node=town.next_node[::-1]), pairs.goal)
    with pytest.raises(wm.InputError, match="another map"):
        wm.drive(fenced, pairs, policy=wm.Detour(elsewhere, deadline=9))


def test_a_prefix_has_no_row_past_its_end(fenced, walks):
    with pytest.raises(IndexError):
        wm.fork(fenced, walks)[len(walks)]
