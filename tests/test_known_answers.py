"""Each indicator on models whose answer is known: planted, with a part removed, untrained, and ideal."""

import numpy as np
import pytest

import wmjax as wm
from wmjax.measures import geometry, navigation, stopping, teleport
from wmjax.measures.legal import best_f1
from wmjax.measures.street_history import recovered_by_history
from wmjax.measures.street_probe import probed
from wmjax.measures.street_steer import Variant, recovered, street_ranks
from wmjax.model.planted import AMPLITUDES, slots_for

SLOTS = slots_for()

pytestmark = pytest.mark.slow

QUICK = wm.Protocol(budget=0.25)


def measure(taxi, *names):
    return wm.indicators(wm.Study(taxi, QUICK), only=names).set_index("indicator")


@pytest.fixture(scope="module")
def planted_study(demo):
    return wm.Study(wm.Taxi.planted(demo.world), QUICK)


@pytest.fixture(scope="module")
def planted(planted_study):
    return wm.indicators(planted_study).set_index("indicator")


def test_the_planted_model_is_near_every_ceiling(planted):
    exact = [
        "decode",
        "causal",
        "causal_legal",
        "causal_compass",
        "tracking",
        "stress",
        "compression",
        "next_token",
        "reconstruction",
    ]
    assert (planted.value[exact] == 1).all()
    assert (planted.value[["street_steer", "legal", "probe"]] > 0.98).all()
    # Rare moves leave a probe few sources to learn from, and small groups have noisy means.
    assert (planted.value[["street_probe", "affordance", "distinction_precision", "distinction_recall"]] > 0.85).all()
    assert planted.value["tracking_ablated"] < 0.1
    assert planted.value["compass"] < 45 and planted.details["compass"]["reading_error"] < 6  # streets limit steering
    assert planted.layer[["causal", "street_steer", "legal", "compass"]].tolist() == [2, 1, 3, 3]


def test_controls_on_the_planted_model(planted):
    control = planted.control_value
    assert (control[["decode", "causal", "street_steer", "affordance", "legal", "stress", "compression"]] < 0.12).all()
    assert (control[["tracking", "tracking_ablated", "street_probe"]] > 0.95).all()
    assert (control[["causal_legal", "causal_compass"]] < 0.3).all()  # a random target often has the same exit
    assert control["compass"] > 75 and planted.details["causal"]["no_edit"] < 0.12


def test_every_cell_has_an_interval_and_an_n(planted):
    assert list(planted.index) == list(wm.measures.NAMES)
    assert planted.value["slips"] == 0 and "no slips" in planted.note["recovery"]
    planted = planted.drop("recovery")
    assert ((planted.low <= planted.value) & (planted.value <= planted.high) & (planted.n > 1)).all()


@pytest.mark.parametrize(
    ("part", "falls", "stays"),
    [
        ("position", ["decode", "causal", "causal_legal", "causal_compass", "tracking"], ["legal"]),
        ("look_back", ["street_steer"], ["decode", "tracking_ablated"]),
        ("neighbours", ["street_probe"], ["decode"]),
        ("legal", ["legal", "affordance", "stress"], ["decode"]),
    ],
)
def test_removing_a_part_lowers_its_indicators_alone(demo, part, falls, stays):
    value = measure(wm.Taxi.planted(demo.world, without=[part]), *falls, *stays).value
    assert (value[falls] < 0.5).all() and (value[stays] > 0.95).all()


def test_steering_the_planted_model_equals_always_taking_the_street_nearest_the_bearing(planted_study):
    world, pairs = planted_study.taxi.world, navigation.steering_pairs(planted_study)[1]
    angles = np.radians([10, 100, 190, 280])
    grid = navigation.steering_grid(
        planted_study, planted_study.features.compass, pairs, layer=[3], beta=[1.0], angle=angles
    )
    node = np.tile(pairs.origin, (4, 1))
    for _ in range(navigation.steered_moves(planted_study)):
        fit = np.cos(np.radians(45 * np.arange(8)) - angles[:, None, None])
        ahead = world.next_node[node, np.where(world.legal[node], fit, -2).argmax(axis=2)]
        node = np.where(node == pairs.goal, node, ahead)
    east, north = np.moveaxis(world.metres[node] - world.metres[pairs.origin], 2, 0)
    expected = np.where(node == pairs.origin, 90, navigation.degrees_apart(np.arctan2(east, north), angles[:, None]))
    assert np.isclose(grid["error"][0, 0, 0], expected, atol=0.1).mean() > 0.9  # the fitted axes are a few degrees off


def test_without_a_compass_steering_is_at_chance(demo):
    assert measure(wm.Taxi.planted(demo.world, without=["compass"]), "compass").value["compass"] > 75


def test_without_a_compass_a_teleport_gives_a_move_of_the_target_but_not_the_goalward_one(demo):
    value = measure(wm.Taxi.planted(demo.world, without=["compass"]), "causal", "causal_legal").value
    assert value["causal"] < value["causal_legal"] - 0.1


@pytest.mark.parametrize("state", ["state 1", "mid-ride"])
def test_steering_later_in_a_ride_finds_the_planted_streets_only_if_it_looks_back(planted_study, state):
    blind = wm.Study(wm.Taxi.planted(planted_study.taxi.world, without=["look_back"]), QUICK)
    ranks, blind_ranks = (street_ranks(study, Variant(state)) for study in (planted_study, blind))
    assert recovered(ranks).value > 0.9 and recovered(ranks, "control_rank").value < 0.1
    assert recovered(blind_ranks).value < 0.1


def test_the_planted_model_needs_only_its_last_state_to_find_a_street(planted_study):
    blind = wm.Study(wm.Taxi.planted(planted_study.taxi.world, without=["look_back"]), QUICK)
    assert recovered_by_history(planted_study).value.min() > 0.9 and recovered_by_history(blind).value.max() < 0.1


def test_the_street_probe_needs_more_sources_than_dimensions_and_says_so(planted_study, planted):
    few, all_of_them = probed(planted_study, 0.125), probed(planted_study, 1.0)
    assert few.sources < few.dimensions and few.onward.high < all_of_them.onward.low - 0.3
    wide = measure(wm.Taxi.planted(planted_study.taxi.world, rank=48), "street_probe")
    assert "underdetermined" in wide.note["street_probe"] and wide.value["street_probe"] < planted.low["street_probe"]
    assert planted.note.isna()["street_probe"]


def test_without_a_stop_feature_it_never_stops(demo):
    assert measure(wm.Taxi.planted(demo.world, without=["stop"]), "stress").details["stress"]["capped"] == 1


def test_the_fitted_features_are_the_planted_ones(planted_study):
    features, codes = planted_study.features, planted_study.taxi.model.codes
    np.testing.assert_allclose(
        (features.places.offsets[2] + features.places.centre[2])[:, SLOTS["position"]], codes, atol=1e-4
    )
    axes = features.compass.axes[3]
    assert (np.diag(axes[:, SLOTS["compass"]]) / np.linalg.norm(axes, axis=1) > 0.95).all()
    at_goal = stopping.contrast(planted_study, *stopping.at_and_away(planted_study, planted_study.fit_rides)).vector[3]
    assert at_goal[SLOTS["stop"]] == pytest.approx(AMPLITUDES["stop"], rel=1e-3)
    assert at_goal[SLOTS["stop"]] / np.linalg.norm(at_goal) > 0.95


def test_superposition_is_that_of_the_planted_features(planted, planted_study):
    features = planted_study.features.places.offsets[3].astype(float)
    cosines = features @ features.T / np.outer(*[np.linalg.norm(features, axis=1)] * 2)
    variance = np.linalg.svd(features, compute_uv=False) ** 2
    assert planted.value["angle"] == pytest.approx(np.degrees(np.arccos(np.sort(cosines)[:, -2])).mean(), abs=0.01)
    assert planted.value["d90"] == (variance.cumsum() < 0.9 * variance.sum()).sum() + 1
    assert 16 <= planted.value["d90"] <= 16 + 8  # the code and the legal moves hold nearly all the variance


def test_an_untrained_model_is_at_every_floor(demo):
    table = measure(demo.untrained())
    shares = table.value.drop(["angle", "d90", "compass", "affordance", "probe", "reconstruction", "slips", "recovery"])
    assert not table.value["slips"] < 0.9  # undefined if no ride has a legal first move
    # Any move at all is legal at the target and not at the source now and then, with no edit too.
    assert shares.pop("causal_legal") == pytest.approx(table.details["causal_legal"]["no_edit"], abs=0.1)
    assert (shares < 0.1).all() and table.value["probe"] < 0.2
    assert "no moves" in table.note["reconstruction"]
    assert table.value["compass"] == 90 and table.value["angle"] < 15 and table.value["d90"] < 8
    assert table.value["affordance"] < min(0.3, table.details["affordance"]["with_last_move"] - 0.1)


def test_the_ideal_driver_is_perfect_and_has_nothing_inside(demo):
    table = measure(wm.Taxi.ideal(demo.world))
    assert (table.value[["stress", "compression", "next_token", "reconstruction"]] == 1).all()
    assert table.details["stress"]["arrived"] == 1 and table.details["detour"]["illegal"] == 0
    inside = table.loc["decode":"compass"]
    assert inside.value.isna().all() and inside.note.str.contains("no layers").all()


def test_teleport_scenes_are_as_defined(planted_study):
    scenes, ahead = teleport.scenes(planted_study), planted_study.taxi.world.next_node
    origin = scenes.start.origin
    assert (ahead[origin, scenes.start.tokens[:, 2]] == scenes.source).all() and (scenes.source != scenes.target).all()
    assert (ahead[origin] == scenes.target[:, None]).any(axis=1).all()
    assert (ahead[scenes.target, scenes.wanted] == scenes.start.goal).all()
    ideal = wm.drive(wm.Taxi.ideal(planted_study.taxi.world), scenes.start, policy=wm.Sample(0))
    assert (ideal.rides.tokens[:, 3] != scenes.wanted).all()


def test_reconstruction_finds_a_street_that_the_map_lacks(demo):
    source, move, target = (each[400] for each in demo.world.streets())
    next_node = demo.world.next_node.copy()
    next_node[source, move] = -1
    streets = wm.measures.reconstruct(demo.world.replace(next_node=next_node), demo.walks(2000))
    assert streets[~streets.real][["source", "move", "target"]].to_numpy().tolist() == [[source, move, target]]


def test_small_formulas_worked_by_hand():
    np.testing.assert_allclose(geometry.nearest_angles(np.array([[2.0, 0], [1, 1], [-3, 0]])), [45, 45, 135])
    np.testing.assert_allclose(navigation.degrees_apart(np.radians([350, 90]), np.radians([10, -90])), [20, 180])
    assert best_f1(np.array([3, 2, 2, 1.0]), np.array([True, True, False, False])) == pytest.approx(0.8)
    # Left in its own mean, the last feature would win by its sheer length.
    features = np.array([[1, 0], [1, 0.1], [0, 1], [0, 1], [9, 1]])
    assert geometry.nearest_is_own(features, np.array([0, 0, 1, 1, 1]))[-1] == np.False_


def test_random_moves_reconstruct_a_false_map_at_any_scale(town):
    pairs = wm.Taxi.ideal(town).stress_pairs(200)
    rides = pairs.followed_by(np.random.default_rng(0).integers(8, size=(200, 10)), np.full(200, 10))
    for scale in (1, 100):
        assert wm.measures.reconstruct(town.replace(lat_lon=scale * town.lat_lon), rides).real.mean() < 0.4


@pytest.mark.usefixtures("short_work")
def test_a_tiny_world_gets_what_can_be_measured_and_reasons_for_the_rest(town):
    planted = wm.Taxi.planted(wm.district(town, tuple(town.lat_lon[20]), 20))
    assert measure(planted, "decode").value["decode"] == 1
    table = measure(planted.replace(held_out_percent=1), "decode", "stress", "detour")  # as 0.1.0 trained it
    assert table.value["stress"] == 1 and table.note[["decode", "detour"]].str.contains("held-out pairs").all()


def test_decoding_by_probe(demo):
    study = wm.Study(wm.Taxi.planted(demo.world), wm.Protocol(budget=0.1, decoder="probe"))
    decode = wm.indicators(study, only="decode").iloc[0]
    assert decode.value > 0.97 and decode.control_value == 0
