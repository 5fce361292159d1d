"""Rollout: draws, readouts, limits, and what must not change a result."""

import gc
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import wmjax as wm
from wmjax.pytree import checksum
from wmjax.reductions import argmax
from wmjax.run import batches, job, seating

from .builders import CONTEXT, LAYERS, MAX_MOVES, WIDTH, ragged_prompts, rows

LOGITS = wm.activations().at_logits()


def test_readouts_while_driving_equal_those_of_a_replay(either_taxi):
    readouts = [
        LOGITS,
        wm.activations().at([0, 3]),
        wm.activations().at(2, "attn_out").total_by(wm.features.intersection, either_taxi.world.n_nodes),
    ]
    edits = [wm.add(vector=np.linspace(-1, 1, WIDTH)).at(1).when(3)]
    driven = wm.drive(either_taxi, ragged_prompts(either_taxi), edits=edits, readouts=readouts, max_moves=MAX_MOVES)
    replayed = wm.replay(either_taxi, driven.rides, readouts, edits=edits)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), driven.readouts, replayed)
    assert replayed[2].count.sum() == driven.rides.n_moves.sum()
    np.testing.assert_array_equal(driven.outcome, wm.outcomes(either_taxi.world, driven.rides))


def test_batch_size_order_and_padding_change_no_draw(taxi):
    prompts, order = ragged_prompts(taxi, 13), np.random.default_rng(0).permutation(13)
    base = wm.drive(taxi, prompts, readouts=[LOGITS], max_moves=MAX_MOVES, batch_size=13)
    for chosen, batch_size in [(np.arange(13), 4), (order, 4), (order[:1], 4)]:
        other = wm.drive(
            taxi, prompts[chosen].resized(9), readouts=[LOGITS], max_moves=MAX_MOVES, batch_size=batch_size
        )
        assert rows(other.rides) == rows(base.rides[chosen])
        np.testing.assert_allclose(other.readouts[0], base.readouts[0][chosen], atol=1e-4)
    assert rows(wm.drive(taxi, prompts, readouts=[LOGITS], max_moves=MAX_MOVES, batch_size=13, seed=1).rides) != rows(
        base.rides
    )


@given(st.lists(st.integers(2, 12), min_size=1, max_size=40), st.integers(1, 5))
def test_every_ride_gets_one_seat_with_room_for_it(lengths, size):
    seats = seating.in_batches(seating.in_twos(np.array(lengths), 12), size)
    assert sorted(seats[seats != seating.EMPTY]) == list(range(len(lengths))) and seats.shape[1] == 2 * size
    assert np.append(lengths, 0)[seats].reshape(-1, 2).sum(axis=1).max() <= 12


@given(st.lists(st.sampled_from([-np.inf, -1e30, -1.5, 0.0, 2.0]), min_size=6, max_size=6))
def test_the_quick_argmax_breaks_ties_as_numpy_does(scores):
    assert argmax(np.array(scores, np.float32)) == np.argmax(scores)


def test_bfloat16_rounds_a_little_and_its_cache_agrees_with_a_replay(taxi):
    rounded = taxi.with_precision("bfloat16")
    driven = wm.drive(rounded, ragged_prompts(taxi), readouts=[LOGITS], max_moves=MAX_MOVES)
    exact, replayed = (wm.replay(each, driven.rides, [LOGITS])[0] for each in (taxi, rounded))
    assert 1e-3 < np.abs(driven.readouts[0] - exact).max() < 0.2
    np.testing.assert_allclose(driven.readouts[0], replayed, atol=0.1)
    assert checksum(rounded.with_precision("float32").model) == checksum(taxi.model)


def test_a_label_that_looks_along_its_ride_never_sees_another(taxi):
    rides, n = taxi.walks(40), taxi.world.n_nodes
    by_origin = wm.features.diff_means(taxi, rides, lambda state: jnp.where(state.depth >= 1, state.node[:, :1], -1))
    np.testing.assert_array_equal(by_origin.count, np.bincount(rides.origin, rides.n_moves, n))
    with pytest.raises(wm.InputError, match="used NumPy on the state"):
        wm.features.diff_means(taxi, rides, lambda state: np.arange(n)[state.node])


def test_nan_is_never_taken_for_a_move_and_stays_in_its_own_ride(taxi):
    @wm.edit
    def spoil(h, at, *, scale):
        return jnp.where(at.state.ride == 2, h * scale / scale, h)

    def driven_on(taxi, rides, scale):
        return {"on_graph": wm.rollout(taxi, rides, edits=[spoil(scale=scale).at(1)]).on_graph}

    def branched(taxi, rides, scale):
        top = wm.top_token().at_logits()
        return {"top": wm.branch(taxi, wm.fork(taxi, rides), [top], edits=[spoil(scale=scale).at(1)])[0]}

    def whole(taxi, rides, scale):
        return {"top": wm.read(taxi, rides, [wm.top_token().at_logits()], edits=[spoil(scale=scale).at(1)])[0]}

    rides, edits = ragged_prompts(taxi).resized(12), [spoil(scale=0.0).at(1).when(2)]
    with pytest.raises(wm.InputError, match="ride 3: the logits are NaN after 2 moves"):
        wm.drive(taxi, rides, edits=edits)
    with pytest.raises(wm.InputError, match="NaN at 1 states"):  # so not in the ride that shares its row
        wm.replay(taxi, rides, [wm.top_token().at_logits()], edits=edits)
    for trial in (driven_on, branched, whole):
        with pytest.raises(wm.InputError, match=r"NaN at model, scale = 0\.0;"):
            wm.sweep(trial, taxi, rides, scale=[1.0, 0.0])


def test_an_edit_follows_whatever_it_reads_from_outside(taxi, compiled):
    gain, config, arguments, array = 1.0, {"gains": [0.0]}, types.SimpleNamespace(gain=0.0), np.zeros(1)

    def helper():
        return arguments.gain

    @wm.edit
    def set_to_sum(h, at):
        return 0 * h + gain + config["gains"][0] + helper() + array[0]

    def result(edit=set_to_sum().at(0)):  # noqa: B008 (made before anything changes)
        return wm.replay(taxi, ragged_prompts(taxi), [wm.activations().at(0)], edits=[edit])[0].max()

    assert result() == result(set_to_sum().at(0)) == 1 and compiled("wmjax_program") == 1
    gain = 2.0
    assert result() == 2
    config["gains"][0] = 1.0
    assert result() == 3
    arguments.gain = 1.0
    assert result() == 4
    array += 1
    assert result() == 5


def test_a_policy_follows_it_too(taxi):
    def say(logits, state, world, key):
        return jnp.asarray(word)

    for word in (wm.END, wm.END + 1):
        assert (wm.drive(taxi, taxi.stress_pairs(3), policy=say, max_moves=1).rides.tokens[:, 2] == word).all()


def test_edits_may_come_singly_or_from_a_generator_and_vectors_as_lists(taxi):
    edit, rides = wm.patch(vector=[7.0] * taxi.model.width).at(0), ragged_prompts(taxi)
    for edits in (edit, (each for each in [edit])):
        assert wm.replay(taxi, rides, iter([wm.activations().at(0)]), edits=edits)[0].max() == 7


def test_slips_that_would_silently_change_a_result_are_refused(taxi):
    rides, push = ragged_prompts(taxi), wm.add(vector=np.ones(taxi.model.width)).at(1)
    places = wm.features.diff_means(taxi, rides)
    slips = {
        "longer than any ride": lambda: wm.drive(taxi, rides, edits=[push.where(np.arange(1000) > 500)]),
        "not one flag a token": lambda: push.where(np.ones((5, 5), bool)),
        "one is a Readout": lambda: wm.drive(taxi, rides, edits=[LOGITS]),
        "one is a function": lambda: wm.drive(taxi, rides, edits=[wm.add]),
        "pass more classes": lambda: wm.features.diff_means(taxi, rides, lambda state: state.depth, 1),
        "whole numbers, not float32": lambda: wm.features.diff_means(taxi, rides, lambda state: state.depth / 2),
        "value out of range": lambda: wm.replay_last(taxi, rides, [LOGITS], edits=[places.teleport(0, -1).at(1)]),
        "needs a plain number": lambda: wm.replay(taxi, rides, [wm.readout(lambda h, at: h if h[0] else -h)().at(1)]),
    }
    for message, slip in slips.items():
        with pytest.raises(wm.InputError, match=message):
            slip()


def test_a_job_that_cannot_fit_is_refused_with_the_estimate(taxi, monkeypatch):
    with pytest.raises(wm.InputError, match=r"GB for each batch of 16,000,000; the device has"):
        wm.drive(taxi.replace(longest_walk=17), taxi.stress_pairs(3), batch_size=16_000_000)
    monkeypatch.setattr(batches, "MAX_RESULT_BYTES", 1000)
    with pytest.raises(wm.InputError, match="the result would take"):
        wm.drive(taxi, ragged_prompts(taxi), readouts=[LOGITS], max_moves=MAX_MOVES)


@pytest.mark.parametrize("temperature", [1.0, 2.5])
def test_sampled_frequencies_match_the_softmax_tail_included(taxi, temperature):
    n = 60_000
    pairs = wm.Rides.between(np.full(n, 3), np.full(n, 11))
    first = wm.drive(taxi, pairs, policy=wm.Sample(temperature), max_moves=1, batch_size=4096).rides.tokens[:, 2]
    chance = special.softmax(wm.replay(taxi, pairs[0], [LOGITS])[0][0, 1].astype(float) / temperature)
    counts, common = np.bincount(first, minlength=len(chance)), n * chance >= 5
    assert counts[9:].sum() > 100
    observed, expected = (np.append(each[common], each[~common].sum()) for each in (counts, n * chance))
    assert stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_greedy_can_choose_a_word_that_is_no_action(taxi):
    towards_word = 50 * taxi.model.params["head"]["tokens"][30] * (np.arange(WIDTH) > 0)
    edits = [wm.patch(vector=towards_word).at(LAYERS)]
    driven = wm.drive(taxi, taxi.walks(4).cut(0), edits=edits, readouts=[LOGITS], policy=wm.Sample(0))
    top = driven.readouts[0][:, 1].argmax(axis=1)
    assert (top > wm.END).all() and (driven.rides.tokens[:, 2] == top).all()
    assert (driven.outcome == wm.Outcome.ILLEGAL).all()


def test_new_settings_and_a_short_last_batch_cause_no_new_compilation(taxi, compiled):
    @wm.edit
    def counted(h, at, *, vector, strength):
        return h + strength * vector

    @wm.readout
    def size(h, at):
        return h @ h

    def run(n, layer, strength, depth, seed, temperature):
        edit = counted(vector=np.full(WIDTH, seed, np.float32), strength=strength).at(layer).when(depth)
        options = {"policy": wm.Sample(temperature), "seed": seed, "batch_size": 4}
        wm.drive(taxi, ragged_prompts(taxi, n), edits=[edit], readouts=[size().at(layer)], **options)

    run(8, 1, 0.5, 2, 0, 1.0)
    assert compiled("wmjax_program") == 1
    run(11, 3, 2.0, 5, 7, 0.0)
    run(1, 0, -1.0, 0, 8, 2.0)
    assert compiled("wmjax_program") == 1


def test_the_logit_lens_at_the_last_layer_is_the_logits(either_taxi):
    lens, logits = wm.replay(
        either_taxi, either_taxi.walks(5), [wm.logit_lens(model=either_taxi.model).at([1, LAYERS]), LOGITS]
    )
    np.testing.assert_allclose(lens[:, :, 1], logits, atol=1e-5)
    (actions,) = wm.replay(either_taxi, either_taxi.walks(5), [wm.activations().at_logits(actions_only=True)])
    np.testing.assert_allclose(actions, logits[..., :9], atol=1e-5)
    assert np.abs(lens[:, :, 0] - logits).max() > 0.1


def test_streamed_statistics_equal_those_held_in_memory(taxi, monkeypatch):
    rides = taxi.walks(301)
    (states,) = wm.replay(taxi, rides, [wm.activations().at(range(LAYERS + 1))])
    state = jax.device_get(wm.follow(taxi.world, rides))
    counted = state.live & (state.depth >= 1)
    held, node = states[counted].astype(float), state.node[counted]

    features = wm.features.survey(taxi, rides)
    np.testing.assert_array_equal(features.places.count, np.bincount(node, minlength=taxi.world.n_nodes))
    for each in np.unique(node):
        np.testing.assert_allclose(
            features.places.offsets[:, each], held[node == each].mean(0) - held.mean(0), atol=1e-4
        )
    np.testing.assert_allclose(features.covariance[2], np.cov(held[:, 2].T, bias=True), atol=1e-3)

    monkeypatch.setattr(job, "_LARGE_TOTALS", 0)  # they now add up on the device, over runs of batches
    every = wm.activations().at(range(LAYERS + 1))
    by_node = every.total_by(wm.features.intersection, taxi.world.n_nodes)
    totals, again = wm.replay(taxi, rides, [by_node, every], batch_size=16)
    np.testing.assert_allclose(wm.features.ClassMeans.of(totals).offsets, features.places.offsets, atol=1e-5)
    np.testing.assert_allclose(again, states, atol=1e-5)


def test_memory_stays_flat_as_rides_grow(taxi, monkeypatch):
    """Measured as the bytes of JAX arrays alive whenever a batch comes back."""
    alive, fetch = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda x: alive.append(sum(a.nbytes for a in jax.live_arrays())) or fetch(x))
    totals = wm.activations().at(range(LAYERS + 1)).total_by(wm.features.intersection, taxi.world.n_nodes)

    def peak(n):
        gc.collect()
        alive.clear()
        before = sum(array.nbytes for array in jax.live_arrays())
        result = wm.drive(taxi, taxi.stress_pairs(n), readouts=[totals], batch_size=32).readouts[0]
        assert result.sum.shape == (taxi.world.n_nodes, LAYERS + 1, WIDTH)
        return max(alive) - before

    peak(64)
    assert 0 < peak(6400) <= 2 * peak(320)


def test_one_token_past_the_context_is_refused(taxi):
    pairs = taxi.walks(4).cut(0)
    full = wm.drive(taxi, pairs, policy=wm.Sample(0), max_moves=CONTEXT - 2).rides
    assert full.n_moves.max() == CONTEXT - 2
    (logits,) = wm.replay(taxi, full, [LOGITS])
    assert logits[:, CONTEXT - 1].any() and logits.shape[:2] == full.tokens.shape
    with pytest.raises(wm.InputError, match="past the context"):
        wm.drive(taxi, pairs, max_moves=CONTEXT - 1)
    too_long = wm.Rides.of([[9, 10] + [0] * (CONTEXT - 1)])
    for run in (wm.replay, wm.read):
        with pytest.raises(wm.InputError, match="past the context"):
            run(taxi, too_long, [LOGITS])


def test_an_illegal_move_ends_the_ride_and_leaves_the_taxi_where_it_is(taxi, town):
    driven = wm.drive(taxi.replace(world=town), taxi.stress_pairs(50))
    state = jax.device_get(wm.follow(town, driven.rides))
    failed = np.flatnonzero((driven.outcome == wm.Outcome.ILLEGAL) & (driven.rides.length == driven.rides.n_moves + 2))
    last = driven.rides.length[failed] - 1
    assert len(failed) > 20 and not town.legal[driven.node[failed], driven.rides.tokens[failed, last]].any()
    np.testing.assert_array_equal(driven.node[failed], state.node[failed, last - 1])


def test_intersection_numbers_out_of_range_are_refused(taxi):
    for origin in (-1, taxi.world.n_nodes):
        with pytest.raises(wm.InputError, match="ride 2: intersection number"):
            wm.drive(taxi, wm.Rides.between([0, origin], [1, 1]))


@pytest.mark.parametrize("onto", ["least_likely", "second_likeliest", "random"])
def test_a_detour_keeps_the_goal_in_reach_and_lengthens_the_ride(town, onto):
    ideal = wm.Taxi.ideal(town, 30)
    pairs = ideal.walks(200).cut(0)
    policy = wm.Detour(wm.goal_distances(town, pairs.goal), deadline=25, onto=onto)
    forced, free = (wm.drive(ideal, pairs, policy=each) for each in (policy, policy.replace(probability=0.0)))
    assert forced.arrived.all() and forced.rides.n_moves.mean() > free.rides.n_moves.mean() + 3
    assert rows(free.rides) == rows(wm.drive(ideal, pairs, policy=wm.Sample(0)).rides)
