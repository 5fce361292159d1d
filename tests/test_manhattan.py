"""Reference values on the real map and the rides that Vafa et al. released."""

import json

import numpy as np
import pytest

import wmjax as wm
from wmjax.rides import ideal
from wmjax.rides.walks import default_longest_walk


@pytest.fixture(scope="module")
def manhattan(real_data):
    return wm.load_world(real_data / "manhattan")


@pytest.fixture(scope="module")
def released(real_data, manhattan):
    return wm.read_rides(real_data / "upstream/random-walks/samples.txt", manhattan)


def nats_per_token(world, rides):
    log_probs = ideal.ride_log_probs(world, rides, 99)[:, 1:-1]
    chosen = np.take_along_axis(log_probs, rides.tokens[:, 2:, None], axis=2)[..., 0]
    return -chosen[np.arange(chosen.shape[1]) < rides.length[:, None] - 2].mean(dtype=float)


def test_scoring_the_released_rides(real_data, command):
    counts = command(
        "score", real_data / "upstream/random-walks/samples.txt", "--world", real_data / "manhattan", "--json"
    )
    assert json.loads(counts) == {"rides": 6400, "arrived": 5177, "wrong_stop": 679, "illegal": 544, "capped": 0}


def test_defaults_come_out_as_the_papers(manhattan):
    taxi = wm.Taxi.ideal(manhattan)
    assert default_longest_walk(manhattan) == 99
    pairs, walks = taxi.stress_pairs(6400), taxi.walks(20_000)
    np.testing.assert_allclose(
        np.quantile(wm.goal_distances(manhattan, pairs.goal)(pairs.origin, pairs.goal), [0.25, 0.5, 0.75]),
        [23, 32, 41],
        atol=1,
    )
    assert walks.length.mean() == pytest.approx(52.3, abs=0.6)


@pytest.mark.slow
def test_the_ideal_drivers_likelihoods(manhattan, released):
    arrivals = released[np.asarray(wm.outcomes(manhattan, released)) == wm.Outcome.ARRIVED]
    assert nats_per_token(manhattan, arrivals) == pytest.approx(0.6258, abs=5e-5)
    assert nats_per_token(manhattan, wm.Taxi.ideal(manhattan).walks(3000)) == pytest.approx(0.727, abs=0.005)


@pytest.mark.slow
def test_the_ideal_driver_under_stress_and_detours(manhattan, released):
    taxi = wm.Taxi.ideal(manhattan)
    driven = wm.drive(taxi, released.cut(0))
    assert driven.arrived.all() and np.median(driven.rides.n_moves) == pytest.approx(85, abs=1)
    detour = wm.indicators(wm.Study(taxi, wm.Protocol(budget=0.8)), only=["detour"]).iloc[0]
    assert detour.n == 2000 and detour.value == pytest.approx(0.978, abs=0.01)
    assert detour.value + detour.details["capped"] == pytest.approx(1)


def test_cutting_a_district(real_data, command, tmp_path):
    counts = command(
        "world", real_data / "manhattan", "--near", 40.7336, -74.0027, "--size", 265, "--out", tmp_path, "--json"
    )
    assert json.loads(counts).items() >= {"intersections": 260, "streets": 480, "dropped": 9705 - 480}.items()
