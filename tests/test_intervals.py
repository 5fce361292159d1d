"""Intervals worked by hand, and how often they cover in simulations where the truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import wmjax as wm
from wmjax.intervals import bootstrap, difference_intervals, mean_interval, median_interval, ratio_interval

RUNS = 300
LEAST = stats.binom.ppf(0.001, RUNS, 0.95) / RUNS  # a true 95% interval covers this often, but once in 1,000 tests


def test_intervals_worked_by_hand():
    assert mean_interval(np.ones(10, bool)) == pytest.approx((1, 10 / (10 + 1.96**2), 1, 10), abs=1e-4)
    assert ratio_interval(np.array([1, 9]), np.array([10, 30]), share=False) == pytest.approx((0.25, 0.1, 0.3, 2))
    assert np.isnan(mean_interval(np.array([], bool)).value)
    items = np.random.default_rng(0).normal(size=(30, 4))
    assert median_interval(items) == pytest.approx(bootstrap(np.median, items))


@given(st.lists(st.booleans(), min_size=1, max_size=50), st.integers(1, 9))
def test_successes_get_wilsons_interval_and_their_copies_add_nothing(successes, copies):
    n = len(successes)
    wilson = stats.binomtest(sum(successes), n).proportion_ci(method="wilson")
    found = mean_interval(np.repeat(successes, copies), np.repeat(np.arange(n), copies))
    assert found == pytest.approx((np.mean(successes), *wilson, n * copies))


def rides_on(rng, n_pairs, n=1000):
    """The pair of each ride. As among held-out walks, a few pairs have most of the rides."""
    weights = rng.lognormal(size=n_pairs)
    return rng.choice(n_pairs, n, p=weights / weights.sum())


@pytest.mark.parametrize("n_pairs", [12, 100, 600])
@pytest.mark.parametrize(("share", "likeness"), [(0.5, 0.05), (0.85, 0.6), (0.98, 0.3)])
def test_a_share_is_covered(n_pairs, share, likeness):
    rng, size, ends, by_ride = np.random.default_rng(0), 1 / likeness - 1, [], []
    for _ in range(RUNS):
        pair = rides_on(rng, n_pairs)
        success = rng.random(len(pair)) < rng.beta(share * size, (1 - share) * size, n_pairs)[pair]
        ends.append(mean_interval(success, pair))
        by_ride.append(mean_interval(success))
    value, low, high, _ = np.transpose(ends)
    assert np.mean((low <= share) & (share <= high)) >= LEAST
    if n_pairs == 100:  # it is the pairs that matter, and the intervals are not merely wide
        assert np.mean([each.low <= share <= each.high for each in by_ride]) < LEAST
        assert np.mean(high - low) < 2 * 3.92 * value.std()


@pytest.mark.parametrize("interval", [mean_interval, median_interval])
def test_a_number_is_covered(interval):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(RUNS):
        pair = rides_on(rng, 25, n=150)
        _, low, high, _ = interval(rng.normal(size=25)[pair] + rng.normal(size=150), pair)
        covered += low <= 0 <= high
    assert LEAST <= covered / RUNS < 1


def test_a_paired_difference_is_covered():
    rng = np.random.default_rng(0)
    pair = rides_on(rng, 40)
    changes = -1.0 * (rng.random((RUNS, len(pair))) < rng.beta(0.4, 1.6, (RUNS, 40))[:, pair])
    found = difference_intervals(changes, pair)
    assert LEAST <= ((found.low <= -0.2) & (found.high >= -0.2)).mean() < 1


def test_a_sweep_takes_the_rides_of_one_pair_as_one_draw(taxi, tmp_path):
    def trial(taxi, rides, limit):
        return {"near": rides.origin < limit}

    pairs = wm.Rides.between(np.arange(20), np.arange(20) + 1)
    once, often = (wm.sweep(trial, taxi, x, limit=[0, 7]) for x in (pairs, pairs.repeated(9)))
    stored = wm.sweep(trial, taxi, pairs.repeated(9), limit=[0, 7], out=tmp_path) and wm.load_grid(tmp_path)
    for grid in (often, stored):
        for table in (lambda g: g.summary(), lambda g: g.differences(against={"limit": 0})):
            np.testing.assert_allclose(table(grid)[["value", "low", "high"]], table(once)[["value", "low", "high"]])
    assert wm.sweep(trial, taxi, pairs[0].repeated(180), limit=[7]).summary().low[0] > 0.97  # about that one pair
