"""Probes for a user's label, on the planted model, whose compass, legal moves and stop flag lie in known slots."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy

import wmjax as wm
from wmjax.features import Control, labels, load_probe, probe, ridge
from wmjax.model.planted import AMPLITUDES, slots_for
from wmjax.pytree import take

from .builders import blocks

SLOTS = slots_for()


@pytest.fixture(scope="module")
def page(town, tmp_path_factory):
    """The names that the probes of docs/features.md leave behind, with the planted model in the demo's place."""
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("concepts"))
        patch.setattr(wm, "load", lambda name: wm.Taxi.planted(town))
        for block in blocks("docs/features.md", "python", "Probes"):
            exec(block, names)
    return names


@pytest.fixture(scope="module")
def planted(page):
    return page["taxi"]


@pytest.fixture(scope="module")
def rides(page):
    return page["rides"][:250]


@pytest.fixture(scope="module")
def last_layer(planted, rides):
    """The states after a move, and their activations."""
    state = wm.follow(planted.world, rides)
    (h,) = wm.replay(planted, rides, [wm.activations().at(3)])
    kept = state.live & (state.depth >= 1)
    return take(state, kept), h[kept][:, 0]


@pytest.fixture(scope="module")
def moves_and_stop(planted, rides):
    def label(state):
        return np.column_stack([planted.world.legal[state.node], state.node == state.goal])

    return probe(planted, rides, label, kind="set"), label


@jax.jit
def applied(hook, states, h):
    """A hook's function at the last layer, without the cost of compiling the model again."""
    return jax.vmap(lambda state, h: hook.function(h, wm.At(3, state), **hook.settings))(states, h)


def test_a_label_of_the_intersection_is_shuffled_over_intersections(page):
    scores = page["scores"].set_index("layer")
    assert set(scores.control) == {"shuffled intersections"} and set(scores.n) == {200}
    assert (scores.low <= scores.value).all() and (scores.value <= scores.high).all()
    # The planted codes are random: they hold no borough, yet give away much of any map.
    assert scores.value[0] < 0.55 < 0.75 < min(scores.value[3], scores.control_value[3])
    table = page["boroughs"].shuffle.table[: len(page["borough"]), 0]
    assert (table == page["borough"]).mean() < 0.5
    np.testing.assert_allclose(np.bincount(table.astype(int)), np.bincount(page["borough"]), atol=3)


def test_the_compass_is_found_in_its_slot_and_steers_where_its_controls_do_not(page, planted, last_layer):
    compass, (states, h) = page["again"], last_layer
    scores = compass.score(planted, page["held_out"])
    assert scores.value[3] < 1 and (scores.value[:3] > 45).all() and (scores.control_low > 80).all()
    assert set(scores.control) == {"shuffled states"}
    weights = np.square(compass.arms.weights[3, 0])
    assert weights[SLOTS["compass"]].sum() > 0.999 * weights.sum()
    east = applied(compass.steer(np.pi / 2), states, h)[:, SLOTS["compass"]]
    np.testing.assert_allclose(east / AMPLITUDES["compass"], np.broadcast_to([1, 0], east.shape), atol=0.02)
    north, south = page["grid"]["north"].mean(axis=-1).swapaxes(0, 1)
    (before_it_is_written, *_), (real, *controls) = north - south
    assert real > 3 * np.abs([before_it_is_written, *controls]).max()


def test_legal_moves_and_the_stop_flag_are_read_steered_and_erased(page, planted, last_layer, moves_and_stop):
    (fitted, label), (states, h) = moves_and_stop, last_layer
    scores = fitted.score(planted, page["held_out"])
    assert scores.value[3] == 1 and scores.value[2] < 0.5 and scores.control_value[3] < 0.2
    np.testing.assert_array_equal(applied(fitted.read(), states, h), label(states))
    wanted = np.append(planted.world.legal[5], True)
    steered = applied(fitted.steer(wanted), states, h)
    assert ((steered[:, SLOTS["legal"]] > 0) == wanted[:8]).all()
    np.testing.assert_allclose(steered[:, SLOTS["stop"]], AMPLITUDES["stop"], atol=0.02)
    centred = label(states) - label(states).mean(axis=0)
    assert np.abs(centred.T @ applied(fitted.ablate(), states, h)).max() < 1e-3 * np.abs(centred.T @ h).max()


def test_controls_match_the_edit_in_norm_and_rank(page, last_layer):
    states, h = last_layer
    real, *controls = (applied(page["again"].steer(1.0, control=each), states, h) - h for each in Control)
    for change in controls:
        np.testing.assert_allclose(np.linalg.norm(change, axis=1), np.linalg.norm(real, axis=1), atol=1e-5)
        assert np.linalg.matrix_rank(np.asarray(change), rtol=1e-3) == np.linalg.matrix_rank(real, rtol=1e-3) == 2
        assert np.abs(np.sum(change * real)) < 0.7 * np.sum(real * real)


def test_streamed_fits_equal_those_in_memory(page, planted, rides, last_layer, monkeypatch):
    monkeypatch.setattr(labels, "_TOKENS_AT_ONCE", rides.tokens.size // 3)
    (states, h), lat_lon, borough = last_layer, planted.world.lat_lon, page["borough"]
    deep = states.depth > 2
    x, y = h[deep].astype(float), lat_lon[states.node[deep]]
    where = {"where": lambda state: state.depth > 2}

    numbers = probe(planted, rides, lambda state: lat_lon[state.node], kind="number", **where)
    expected = ridge(x, y - y.mean(axis=0))(x)
    np.testing.assert_allclose(
        applied(numbers.read(), states, h)[deep] - y.mean(axis=0), expected, atol=y.std(0)[0] / 99
    )
    explained = 1 - (np.square(y - y.mean(axis=0) - expected).mean(axis=0) / y.var(axis=0)).mean()
    assert numbers.score(planted, rides).value[3] == pytest.approx(explained, abs=1e-4)

    classes, y = probe(planted, rides, lambda state: borough[state.node], kind="class", **where), borough[states.node]
    means = np.stack([x[y[deep] == each].mean(axis=0) for each in range(3)])
    within = np.cov((x - means[y[deep]]).T, bias=True) + 1e-3 * x.var(axis=0).mean() * np.eye(x.shape[1])
    distance = np.stack([((x - mean) @ np.linalg.inv(within) * (x - mean)).sum(axis=1) for mean in means], axis=1)
    expected = (np.log(np.bincount(y[deep])) - distance / 2).argmax(axis=1)
    assert (applied(classes.read(), states, h)[deep] == expected).mean() > 0.999
    np.testing.assert_allclose(applied(classes.steer(2), states, h)[deep].mean(axis=0), means[2], atol=1e-4)


def test_a_rare_member_of_a_set_is_cut_where_the_discriminant_cuts_it():
    rng = np.random.default_rng(0)
    y = 1.0 * (rng.random((20_000, 1)) < 0.05)
    x = 2 * y + rng.normal(size=y.shape)
    cross = (x - x.mean()).T @ y / len(y)
    moments = wm.features.kinds.Moments(x.var(keepdims=True), cross, cross / y.var(), y.mean(axis=0))
    reader = wm.features.kinds.Set(0, 1, (1,)).reader(moments)
    assert x.mean() - reader.bias.item() / reader.weights.item() == pytest.approx(1 + np.log(19) / 2, abs=0.05)


@pytest.mark.parametrize(
    ("label", "options", "message"),
    [
        (lambda s: s.node, {"kind": "colour"}, "kind must be one of"),
        (np.arange(3), {"kind": "class"}, "a function of the state"),
        (lambda s: 1, {"kind": "class"}, r"gave shape \(\) for"),
        (lambda s: np.stack([s.node, s.goal]), {"kind": "number"}, "first axis"),
        (lambda s: np.stack([s.node, s.goal], axis=1), {"kind": "class"}, r"shape \(2,\) for a state"),
        (lambda s: np.zeros((len(s.node), 129)), {"kind": "set"}, "up to 128"),
        (lambda s: s.node.astype(str), {"kind": "class"}, "must be numbers"),
        (lambda s: s.node - 1000, {"kind": "class"}, "whole numbers from 0"),
        (lambda s: s.node + 10_000, {"kind": "class"}, "to 9,999"),
        (lambda s: s.node / 2, {"kind": "class"}, "whole numbers"),
        (lambda s: s.node, {"kind": "angle"}, "radians"),
        (lambda s: s.node, {"kind": "set"}, "True and False"),
        (lambda s: np.where(s.depth > 3, np.nan, s.node), {"kind": "number"}, "is nan"),
        (lambda s: 0 * s.node + 0.1, {"kind": "number"}, "0.1 at every state"),
        (lambda s: np.column_stack([s.node, 0 * s.node]), {"kind": "number"}, "column 1 of"),
        (lambda s: s.node, {"kind": "class", "where": lambda s: s.node}, "True or False"),
        (lambda s: s.node, {"kind": "class", "where": lambda s: s.node < 0}, "where keeps none"),
        (lambda s: s.goal, {"kind": "class", "shuffle": "intersections"}, "state.node does not decide"),
    ],
)
def test_a_bad_label_is_refused(planted, rides, label, options, message):
    with pytest.raises(wm.InputError, match=message):
        probe(planted, rides, label, **options)


def test_a_bad_use_is_refused(page, planted, rides, last_layer):
    boroughs, (states, h) = page["boroughs"], last_layer
    uses = {
        "class 3 never occurred": lambda: boroughs.steer(wm.per_ride([0, 3])),
        r"shape \(2,\), but the label has \(\)": lambda: boroughs.steer([0, 1]),
        "radians": lambda: page["compass"].steer(90),
        "control must be": lambda: boroughs.ablate(control=3),
        "has no classes": lambda: wm.replay(page["taxi"], rides, [page["compass"].decode()]),
        "another model": lambda: boroughs.score(wm.Taxi.planted(planted.world, without=["compass"]), rides),
    }
    for message, use in uses.items():
        with pytest.raises(wm.InputError, match=message):
            use()
    steer = boroughs.steer(2)
    for traced in ({"value": np.array([3.0])}, {"control": 3}):
        assert np.isnan(applied(steer.replace(settings=steer.settings | traced), states, h)).all()


def test_saving(page, planted, moves_and_stop, tmp_path):
    path, fitted = tmp_path / "probe.safetensors", moves_and_stop[0]
    fitted.save(path)
    loaded = load_probe(path, planted.unfenced())
    assert jax.tree.all(jax.tree.map(np.array_equal, loaded, fitted)) and list(tmp_path.iterdir()) == [path]
    with pytest.raises(wm.InputError, match=r"load_probe\(label=\)"):
        loaded.score(planted, page["held_out"])
    one_way_less = planted.world.replace(next_node=np.roll(planted.world.next_node, 1, axis=1))
    for taxi, message in ((wm.Taxi.planted(planted.world, seed=1), "model"), (wm.Taxi.planted(one_way_less), "map")):
        with pytest.raises(wm.InputError, match=f"probe.safetensors: .* another {message}"):
            load_probe(path, taxi)

    whole, one = path.read_bytes(), {"x": np.zeros(1)}
    files = [
        (whole[:-9], "damaged"),
        (whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:], "checksum"),
        (whole.replace(b'\\"states\\"', b'\\"depths\\"'), "checksum"),
        (safetensors.numpy.save(one), "not a saved probe"),
        (safetensors.numpy.save(one, {"wmjax_probe": json.dumps({"format": 3})}), "format 3 is newer"),
    ]
    for content, message in files:
        path.write_bytes(content)
        with pytest.raises(wm.InputError, match=message):
            load_probe(path, planted)
