"""Rollout: draws, readouts, limits, and what must not change a result."""

import gc

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import wmjax as wm
from wmjax.pytree import checksum, n_bytes
from wmjax.reductions import argmax
from wmjax.run import batches, job, seating
from wmjax.run.program import Program

from . import reference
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
    by_hand = wm.features.ClassMeans.of(totals, wm.features.intersection, features.places.source)
    np.testing.assert_allclose(by_hand.offsets, features.places.offsets, atol=1e-5)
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


class TestRollout(chex.TestCase):
    @pytest.fixture(autouse=True)
    def _taxi(self, taxi):
        self.taxi = taxi

    @chex.variants(with_jit=True, without_jit=True)
    def test_a_key_draws_as_its_number_does(self):
        prompts = ragged_prompts(self.taxi)
        rides = self.variant(lambda seed: wm.rollout(self.taxi, prompts, seed=seed).rides)
        expected = wm.drive(self.taxi, prompts, seed=5).rides
        for key in (jax.random.key(5), jax.random.PRNGKey(5)):
            chex.assert_trees_all_equal(rides(key), wm.drive(self.taxi, prompts, seed=key).rides, expected)
        assert rows(rides(jax.random.split(jax.random.key(5))[0])) != rows(expected)

    @chex.variants(with_jit=True, without_jit=True)
    def test_a_model_can_be_called_on_tokens(self):
        tokens = ragged_prompts(self.taxi).tokens[4]
        logits, expected = self.variant(self.taxi.model.__call__), reference.forward(self.taxi.model, tokens)[0]
        chex.assert_trees_all_close(logits(tokens), expected, atol=1e-4)
        chex.assert_trees_all_close(logits(np.stack([tokens[::-1], tokens]))[1], expected, atol=1e-4)


def test_samples_take_a_key_too(taxi):
    key = jax.random.key(5)
    for sample in (taxi.walks, taxi.stress_pairs):
        chex.assert_trees_all_equal(sample(9, seed=key), sample(9, seed=5))
    assert taxi.untrained(key).card.history == {"seed": 5}


def test_arrays_of_the_wrong_shape_or_kind_are_refused_where_they_enter(taxi):
    rides, ids, places = ragged_prompts(taxi), ["a", "b"], np.zeros((2, 2))
    slips = {
        r"streets has shape \(2, 4\), not \(2, 8\)": lambda: wm.World.build(ids, places, np.zeros((2, 4), int)),
        r"coordinates has shape \(2,\)": lambda: wm.World.build(ids, places[0], np.zeros((2, 8), int)),
        "leads to intersection 2": lambda: wm.World.build(ids, places, np.full((2, 8), 2)),
        r"index has shape \(3,\)": lambda: wm.read(taxi, rides.replace(index=np.arange(3)), [LOGITS]),
        "residuals has shape": lambda: wm.branch(wm.Taxi.planted(taxi.world), wm.fork(taxi, rides), [LOGITS]),
        "a token must be between": lambda: taxi.model([0, taxi.model.vocabulary]),
        "number of tokens must be between": lambda: taxi.model([0] * (CONTEXT + 1)),
        "whole numbers": lambda: taxi.model([0.5]),
        "one JAX key": lambda: wm.drive(taxi, rides, seed=jax.random.split(jax.random.key(0))),
        "seed must be one whole number": lambda: wm.drive(taxi, rides, seed=0.5),
    }
    for message, slip in slips.items():
        with pytest.raises(wm.InputError, match=message):
            slip()


def test_a_batch_shrinks_until_the_compiler_says_that_it_fits(taxi, monkeypatch):
    """A replay holds many arrays at once, so that its largest one alone would pass."""
    rides, taken, call = taxi.walks(600), [], Program.__call__
    monkeypatch.setattr(
        Program, "__call__", lambda each, *inputs: taken.append(each.bytes_taken) or call(each, *inputs)
    )
    readouts = [wm.activations().at(range(LAYERS + 1)), LOGITS]
    expected, roomy = wm.replay(taxi, rides, readouts), taken[0]
    monkeypatch.setattr(wm.runtime, "device_bytes", lambda: roomy // 2)
    chex.assert_trees_all_close(wm.replay(taxi, rides, readouts), expected, atol=1e-4)
    assert taken[-1] < roomy // 4
    monkeypatch.setattr(wm.runtime, "device_bytes", lambda: n_bytes(taxi) + 100)
    with pytest.raises(wm.InputError, match="for each batch of 1;"):
        wm.replay(taxi, rides, readouts)
