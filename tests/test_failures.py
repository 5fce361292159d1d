"""The failure analysis, on faults that were planted and on traces worked out by hand."""

import json

import numpy as np
import pandas as pd
import pytest

import wmjax as wm
from experiments import failure_classes
from wmjax.measures import failure
from wmjax.measures.failure import cause, drivers, shift, traces
from wmjax.measures.slips import recoveries
from wmjax.report.runner import run_experiment

from .builders import blocks

pytestmark = pytest.mark.slow

PROTOCOL = wm.Protocol(budget=0.25, failures=200)


def planted_study(demo, fault):
    return wm.Study(wm.Taxi.planted(demo.world, fault=fault), PROTOCOL)


@pytest.mark.parametrize(
    ("fault", "kind", "repair"),
    [
        ("weak_write", "silent slip", "+write"),
        ("near_wrong", "fatal slip", "−wrong"),
        ("far_wrong", "full corruption", "−wrong"),
        ("stop_signal", "give-up", "−stop"),
    ],
)
def test_a_planted_fault_lands_in_its_class_and_only_its_repair_removes_it(demo, fault, kind, repair):
    study = planted_study(demo, fault)
    found = failure.failures(study, "stress")
    assert len(found) == 200 and (found.kind == kind).mean() >= 0.95
    removed = failure.repairs(study, "stress").query("kind == 'all'").set_index(["repair", "condition"])
    assert removed.low[repair, "repair"] > 0.9 and removed.high[repair, "random edit"] < 0.25
    assert removed.high["−stop" if repair != "−stop" else "+write", "repair"] < 0.1


def test_the_chance_of_a_silent_slip_is_that_of_rivals_drawn_at_random(study, demo):
    last, rng = failure.failures(study, "stress"), np.random.default_rng(0)
    open_to_it = last.kind.isin(["silent slip", "unclassified"])
    assert open_to_it.any() and (last.silent_by_chance[~open_to_it] == 0).all()
    for _, state in last[open_to_it][:5].iterrows():
        move = np.where(demo.world.legal[state.node], -1, state[traces.model_columns(demo.world)[:8]]).argmax()
        others = np.delete(demo.world.legal[:, move], state.node)
        supplied = np.mean([rng.choice(others, 12, replace=False).any() for _ in range(4000)])
        assert state.silent_by_chance == pytest.approx(supplied, abs=0.03)


@pytest.mark.usefixtures("short_work")
def test_a_model_that_never_fails_gets_a_report_that_says_so(town, tmp_path):
    study = wm.Study(wm.Taxi.planted(town), wm.Protocol(budget=0.02, most_rides=300))
    run_experiment(failure_classes.run, study, tmp_path)
    assert "no failures to analyse" in (said := (tmp_path / "failure_classes.undefined.txt").read_text())
    assert "300 stress rides, 300 detour rides" in said


@pytest.fixture(scope="module")
def study():
    """The one that the docs' example leaves."""
    names = {}
    exec(*blocks("docs/failures.md", "python"), names)
    return names["study"]


def test_traces_taken_while_driving_equal_a_recomputation(study, demo):
    rides, code = failure.collected(study, "stress"), failure.position_code(study)
    assert len(rides.failed.rides) == 60 and rides.off_graph.n > len(rides.sample.rides)
    assert (wm.outcomes(demo.world, rides.failed.rides) == wm.Outcome.ILLEGAL).all()
    ride = rides.failed.rides[np.array([-1])]
    states = rides.failed.states[rides.failed.states.ride == ride.index[0]][1:]
    h, logits = wm.replay(demo, ride, [wm.activations().at(code.layer), wm.activations().at_logits()])
    v, logits = h[0, states.depth + 1, 0] - code.centre, logits[0].astype(float)
    scores, each = v @ code.directions.T, np.arange(len(states))
    write = scores[each, states.node]
    scores[each, states.node] = -np.inf
    probs = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    chosen = -np.log(probs[states.depth, ride.tokens[0, states.depth + 1]])
    allowed = np.column_stack([demo.world.legal[states.node], np.ones(len(states))])
    expected = {
        "write": write,
        "wrong": scores.argmax(axis=1),
        "wrong_score": scores.max(axis=1),
        "noise": np.sqrt(np.mean(((v - write[:, None] * code.directions[states.node]) @ code.sampled.T) ** 2, axis=1)),
        "p_illegal": 1 - (probs[states.depth + 1, :9] * allowed).sum(axis=1),
        "surprise": np.cumsum(chosen) / states.depth,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(states[name], values, rtol=2e-3, atol=1e-9, err_msg=name)
    assert states.kl.min() > -1e-5 and not demo.world.legal[states.node.iloc[-1], states.next_token.iloc[-1]]


def test_repairs_do_what_they_say_and_their_controls_are_as_large(study, demo):
    code, last = failure.position_code(study), failure.failures(study, "stress")
    rides = traces.prefixes(failure.collected(study, "stress").failed.rides, last)

    def after(*edits):
        h, vitals = wm.replay_last(demo, rides, [wm.activations().at(code.layer), code.vitals()], edits=edits)
        return h[:, 0], {name: values[:, 0] for name, values in vitals.items()}

    (before, was), (wrong, noise, write) = (
        after(code.harm(cause.INTACT, 0.0)),
        (after(code.repair(i)) for i in range(3)),
    )
    for _, vitals in (wrong, noise):
        np.testing.assert_allclose(vitals["write"], was["write"], atol=1e-3 * code.typical.write)
    rival = np.sum((wrong[0] - code.centre) * code.directions[was["wrong"]], axis=1)
    np.testing.assert_allclose(rival, was["cosine"] * was["write"], atol=1e-3 * code.typical.write)
    assert noise[1]["noise"].mean() < 0.5 * was["noise"].mean()
    np.testing.assert_allclose(write[1]["write"], np.maximum(was["write"], code.typical.write), rtol=1e-4)
    sizes = [np.linalg.norm(h - before, axis=1) for h in (wrong[0], after(code.repair(0, True))[0])]
    np.testing.assert_allclose(*sizes, rtol=1e-3)


def test_a_weak_write_and_noise_cause_illegal_moves_in_the_demo(study):
    illegal = cause.harm_grid(study, write=[cause.INTACT, 0.2], noise=[0.0, 4.0])["illegal"][:, :, 0].mean(axis=-1)
    assert illegal[0, 0] == 0 and illegal[1, 1] > 0.2 and illegal[1, 1] > max(illegal[0, 1], illegal[1, 0])


def test_slopes_recover_a_known_dependence(monkeypatch):
    rng = np.random.default_rng(0)
    states = pd.DataFrame(rng.normal(size=(4000, 5)), columns=[*drivers.FACTORS, "noise"])
    states["depth"] = 0.6 * states.distance + 0.8 * states.depth  # a bystander that goes with the cause
    states = states.assign(source="made up", ride=np.arange(4000) // 10, pair=np.arange(4000) // 10)
    states["write"] = -0.6 * states.distance + 0.8 * rng.normal(size=4000)
    monkeypatch.setattr(drivers, "graded_states", lambda study: states)
    slopes = drivers.effects(None).set_index(["measure", "factor"])
    assert slopes.low["write", "distance"] < -0.6 < slopes.high["write", "distance"] < -0.5
    assert slopes.value.drop(("write", "distance")).abs().max() < 0.05


def test_recovery_counts_five_moves_and_leaves_out_rides_that_stop_first():
    rides = {wm.Outcome.ARRIVED: ".xxxxxx..x", wm.Outcome.ILLEGAL: ".x.xx"}
    states = pd.DataFrame(
        [(ride, depth, mark == "x", ride) for ride, marks in rides.items() for depth, mark in enumerate(marks)],
        columns=["ride", "depth", "slip", "outcome"],
    )
    recovered, judged = ("".join(".x"[int(flag)] for flag in flags) for flags in recoveries(states))
    assert (recovered, judged) == ("..xxxxx..." + ".x...", ".xxxxxx..." + ".x.xx")


def test_bands_shrink_with_the_longest_walk():
    assert list(shift.bands(np.array([1, 10, 11, 61]), 99)) == ["1–10", "1–10", "11–20", "61+"]
    assert list(shift.bands(np.array([0, 4, 26]), 33)) == ["0–3", "4–7", "21+"]


def test_the_released_rides_fail_by_distance_as_published(real_data, command):
    rides = real_data / "upstream/random-walks/samples.txt"
    rows = json.loads(command("score", rides, "--world", real_data / "manhattan", "--by-distance", "--json"))
    shares = [row["value"] for row in rows["by_distance"]]
    assert shares == pytest.approx([0.007, 0.013, 0.016, 0.050, 0.178, 0.353, 0.500], abs=5e-4)
