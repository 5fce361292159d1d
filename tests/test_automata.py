"""Worlds with moves of their own."""

import itertools
import json
import math

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wmjax as wm
from experiments import compass_steering, failure_examples, failure_repair, street_map
from wmjax.measures import teleport
from wmjax.model import Card
from wmjax.report.runner import run_all
from wmjax.rides.corpus import Corpus
from wmjax.rides.walks import default_held_out_percent, is_held_out
from wmjax.training import run
from wmjax.training.recipe import settle
from wmjax.training.walks import Walks
from wmjax.world.drawing import drawn_at

from .builders import random_automaton, rows

DOOR = {"shut": {"open": "ajar", "lock": "locked"}, "ajar": {"close": "shut"}, "locked": {"unlock": "shut"}}
LINES = [f"{state},{move},{target}" for state, exits in DOOR.items() for move, target in exits.items()]


def as_dict(world):
    found = {name: {} for name in world.ids}
    for source, move, target in zip(*world.streets(), strict=True):
        found[world.ids[source]][world.moves[move]] = world.ids[target]
    return found


def written(folder, lines, ids=tuple(DOOR)):
    folder.mkdir(exist_ok=True)
    (folder / "nodes.csv").write_text("\n".join(["id", *ids]), encoding="utf-8")
    (folder / "edges.csv").write_text("\n".join(["source,move,target", *lines]), encoding="utf-8")
    return folder


def test_tables_dicts_arrays_and_graphs_give_one_world(tmp_path):
    door = wm.load_world(written(tmp_path / "door", LINES))
    assert as_dict(door) == DOOR and not door.has_coordinates
    assert (door.moves, door.end, door.first_node) == (("close", "lock", "open", "unlock"), 4, 5)
    graph = nx.MultiDiGraph((a, b, {"move": move}) for a, move, b in (line.split(",") for line in LINES))
    others = wm.load_world(written(tmp_path / "reversed", LINES[::-1] * 2)), wm.automaton(DOOR), wm.from_networkx(graph)
    assert {each.fingerprint() for each in others} == {door.fingerprint()}
    numbered = wm.automaton(door.next_node[:, ::-1], door.moves[::-1])
    assert numbered.moves == door.moves and np.array_equal(numbered.next_node, door.next_node)
    with_gaps = pd.DataFrame(DOOR).T.to_dict("index"), DOOR | {"ajar": {"close": "shut", "lock": None, "open": -1}}
    assert all(as_dict(wm.automaton(each)) == DOOR for each in with_gaps)
    assert wm.automaton(pd.DataFrame({"x": [1, 0], "y": [0, None]}).to_dict("index")).ids == ("0", "1")
    renamed = wm.automaton(DOOR | {"locked": {"unbolt": "shut"}})
    assert np.array_equal(renamed.next_node, door.next_node) and renamed.fingerprint() != door.fingerprint()


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ("n sE W", wm.MOVES),
        ("a A b B", ("A", "B", "a", "b")),
        ("a b c d e", tuple("abcde")),
        ("e s t", tuple("est")),
        ("( ) +1 -1 0 é", ("(", ")", "+1", "-1", "0", "é")),
    ],
)
def test_only_compass_points_alone_make_a_street_map(tmp_path, moves, expected):
    world = wm.automaton({state: dict.fromkeys(moves.split(), (state + 1) % 4) for state in range(4)})
    wm.save_world(world, tmp_path / "saved")
    assert world.moves == expected and wm.load_world(tmp_path / "saved").fingerprint() == world.fingerprint()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*LINES, "shut,open,locked"], "row 6: move open from 'shut' already leads to 'ajar'"),
        (LINES[::2], "'locked' is an unreachable goal"),
        ([*LINES, "shut,open,gone"], "row 6: unknown intersection 'gone'"),
        ([f"shut,m{n},ajar" for n in range(65)], "row 66: there are 65 different moves, over the limit of 64"),
        ([*LINES, "ajar,End,shut"], "row 6: a move cannot be called 'End'"),
        ([*LINES, "ajar,slam it,shut"], "row 6: the move 'slam it' must be one word"),
        ([*LINES, "ajar,open\0,shut"], "must be one word"),
        ([*LINES, "ajar,=1+1,shut"], "not like a formula"),
        ([*LINES, "ajar,Lock,locked"], "'lock' and 'Lock' may be one move or two"),
        (["shut,N,ajar", "ajar,S,shut", "shut,E,locked", "locked,West,shut"], "row 5: unknown move 'West'"),
    ],
)
def test_a_bad_table_gets_one_line(tmp_path, refusal, lines, message):
    for arguments in (["world"], ["train", "--world"]):
        assert message in refusal(*arguments, written(tmp_path / "bad", lines), "--out", tmp_path / "out")
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("table", "moves", "message"),
    [
        ([[0, 2], [1, 0]], None, "leads to row 2, in a table of 2"),
        ([[0, 1], [1]], None, "rows of equal length"),
        ([[0.5]], None, "whole numbers"),
        ([[1, 0], [0, 1]], "aa", "different names"),
        ({("a", "x"): "a"}, None, "has the form"),
        ({1: {"x": "1"}, "1": {"x": 1}}, None, "the same id"),
        (pd.DataFrame([[1, 0], [0, 1]]), None, "to_dict"),
        ({}, None, "no intersections"),
    ],
)
def test_so_does_one_from_python(table, moves, message):
    with pytest.raises(wm.InputError, match=message):
        wm.automaton(table, moves)


def test_a_start_state_is_kept_and_named_and_a_core_has_only_its_own_moves(tmp_path, command, capsys):
    folder = written(tmp_path / "door", [*LINES, "new,fit,shut"], [*DOOR, "new"])
    assert wm.load_world(folder).n_nodes == 4 and "'new', so it is unreachable as a goal" in capsys.readouterr().err
    facts = json.loads(command("world", folder, "--core", "--out", tmp_path / "core", "--json"))
    assert facts["moves"] == "close lock open unlock" and (tmp_path / "core/map.png").stat().st_size
    assert wm.load_world(tmp_path / "core").fingerprint() == wm.automaton(DOOR).fingerprint()


def test_the_generators(tmp_path, command, refusal):
    for n in (3, 4, 5):
        command("world", f"S{n}", "--out", tmp_path / str(n))
        group = wm.load_world(tmp_path / str(n))
        distances = wm.goal_distances(group, [0])(np.arange(group.n_nodes), 0)
        inversions = [sum(a > b for a, b in itertools.combinations(order, 2)) for order in group.ids]
        assert group.n_nodes == math.factorial(n) and group.legal.all() and distances.tolist() == inversions
    box = wm.lattice(27, dimensions=3)
    assert nx.is_isomorphic(nx.Graph(box.adjacency()), nx.grid_graph([3, 3, 3]))
    assert as_dict(box)["x0y1z2"] == {"x+": "x1y1z2", "y+": "x0y2z2", "y-": "x0y0z2", "z-": "x0y1z1"}
    assert "takes no --size" in refusal("world", "S4", "--size", 9, "--out", tmp_path / "sized")


@pytest.mark.parametrize("size", [36, 900])
def test_a_layout_keeps_neighbours_near(size):
    world = wm.lattice(size)
    at, fewest = drawn_at(world), wm.goal_distances(world, np.arange(size))(*np.indices((size, size)))
    apart = np.linalg.norm(at[:, None] - at, axis=2)
    assert np.corrcoef(apart.ravel(), fewest.ravel())[0, 1] > 0.9 and np.quantile(apart[fewest == 1], 0.05) > 100


def test_rides_files_tell_moves_from_states_of_the_same_name(tmp_path, command):
    counter = wm.automaton({state: {move: (state + move) % 5 for move in (1, 2)} for state in range(5)})
    walks = wm.Taxi.ideal(counter).walks(50)
    wm.write_rides(path := tmp_path / "rides.txt", walks, counter)
    assert rows(wm.read_rides(path, counter)) == rows(walks)
    wm.save_world(counter, tmp_path / "counter")
    path.write_text("0 4 1\n1 3 4\n2 0 2\n")
    with pytest.raises(wm.InputError, match="may be an index"):
        wm.read_pairs(path, counter)
    path.write_text("0 3 1 2 end\n1 2 2 END\n2 1 1 4\n")
    counts = json.loads(command("score", path, "--world", tmp_path / "counter", "--json"))
    assert counts == {"rides": 3, "arrived": 1, "wrong_stop": 1, "illegal": 1, "capped": 0}


def test_letter_case_counts_only_where_it_tells_moves_apart(tmp_path):
    world = wm.automaton({"p": {"a": "q", "A": "p", "reset": "p"}, "q": {"a": "p"}})
    (tmp_path / "rides.txt").write_text("p q A RESET Reset a End\n")
    assert wm.format_rides(wm.read_rides(tmp_path / "rides.txt", world), world) == ["p q A reset reset a end"]


def test_rides_that_are_numbered_for_other_moves_are_refused():
    taxi, for_streets = wm.Taxi.ideal(door := wm.automaton(DOOR)), wm.Rides.between([0], [1])
    uses = wm.drive, wm.rollout, lambda _, x: wm.follow(door, x), lambda _, x: wm.format_rides(x, door)
    for use in uses:
        with pytest.raises(wm.InputError, match="numbered for the moves N NE"):
            use(taxi, for_streets)
    assert wm.format_rides(wm.Rides.between([0], [1], world=door), door) == ["ajar locked"]


# Few sizes, as each compiles anew.
AUTOMATA = st.builds(
    lambda shape, share, seed: random_automaton(*shape, share, seed),
    st.sampled_from([(24, 3), (30, 10)]),
    st.sampled_from([0.3, 0.6, 1.0]),
    st.integers(0, 10**6),
)


@given(AUTOMATA)
def test_the_ideal_driver_never_leaves_the_graph(world):
    taxi, table = wm.Taxi.ideal(world, 8), as_dict(world)
    for line in wm.format_rides(wm.drive(taxi, taxi.walks(32).cut(0)).rides, world):
        state, goal, *moves, last = line.split()
        for move in moves:
            state = table[state][move]
        assert (state, last) == (goal, "end")


@pytest.mark.slow
@settings(max_examples=6)
@given(AUTOMATA)
def test_the_planted_model_reaches_its_ceilings(world):
    study = wm.Study(wm.Taxi.planted(world).replace(longest_walk=8), wm.Protocol(budget=0.2))
    table = wm.indicators(study, only=["decode", "causal", "stress", "legal", "compass"]).set_index("indicator")
    assert table.value[["decode", "stress"]].tolist() == [1, 1] and table.value["causal"] > 0.9
    assert "no coordinates" in table.note["compass"]
    if world.legal.all():
        assert "no illegal moves" in table.note["legal"] and "counts the rides that arrive" in table.note["stress"]
    else:
        assert table.value["legal"] == 1


def test_where_no_move_is_illegal_a_lost_driver_fails_the_stress_test():
    lost = wm.Study(wm.Taxi.planted(wm.permutations(4), without=["stop"]), wm.Protocol(budget=0.02))
    (row,) = wm.indicators(lost, only=["stress"]).itertuples()
    assert row.value == 0 and row.details["illegal"] == 0


def test_many_moves_do_not_crowd_targets_out_of_the_teleports():
    world = random_automaton(40, 64, 0.5)
    scenes = teleport.scenes(wm.Study(wm.Taxi.planted(world)))
    assert len(set(scenes.target)) == 40 and (world.next_node[scenes.target, scenes.wanted] == scenes.start.goal).all()


@pytest.mark.parametrize("data", ["shortest-paths", "noisy-shortest-paths"])
def test_routes_count_moves(data):
    taxi = wm.Taxi.ideal(world := random_automaton(30, 10, 0.3))
    rides = taxi.rides(500, data=data)
    extra = rides.n_moves - wm.goal_distances(world, rides.goal)(rides.origin, rides.goal)
    assert (wm.outcomes(world, rides) == wm.Outcome.ARRIVED).all() and extra.any() == ("noisy" in data)


def test_the_held_out_share_follows_the_worlds_size():
    percents = {n: default_held_out_percent(wm.lattice(n, dimensions=1)) for n in (*range(2, 101), 4000)}
    assert [percents[n] for n in (5, 24, 99, 100, 4000)] == [1, 18, 2, 1, 1]
    for n in range(6, 100):
        held_out = is_held_out(*np.indices((n, n)), percents[n])
        assert 10 <= held_out.sum() <= n * n / 3 and max(held_out.mean(axis).max() for axis in (0, 1)) < 2 / 3
    few, many = (np.asarray(is_held_out(*np.indices((200, 200)), percent)) for percent in (1, 20))
    assert many[few].all() and many.mean() == pytest.approx(0.2, abs=0.01)
    for n in (3, 4):
        assert len(wm.Study(wm.Taxi.ideal(wm.permutations(n))).held_out(8)) == 8


@pytest.mark.parametrize("source", ["random-walks", "shortest-paths", "a file"])
def test_training_is_fed_no_held_out_pair(tmp_path, source):
    taxi, corpus = wm.Taxi.ideal(world := wm.lattice(25), 8), None
    if source == "a file":
        wm.write_rides(tmp_path / "rides.txt", taxi.replace(held_out_percent=1).walks(2000), world)
        corpus = Corpus.open(tmp_path / "rides.txt", world)
    recipe = settle(wm.Recipe(data=None if corpus else source, held_out_percent=40), world, corpus and 8)
    feed = run._feed(taxi.replace(card=Card(history={"place": [0, 0]})), recipe, corpus)
    batch = feed.take(4) if feed else Walks.draw(world, jax.random.split(jax.random.key(0), 200), 8, 40).batch
    starts = np.flatnonzero(np.ravel(batch.counts & (batch.position == 1)))
    origin, goal = (np.ravel(batch.token)[starts + back] - world.first_node for back in (-1, 0))
    assert not is_held_out(origin, goal, 40).any() and is_held_out(origin, goal, 50).any()


@pytest.mark.slow
@pytest.mark.usefixtures("long_test")
def test_from_two_files_to_the_table_and_the_failure_analysis(tmp_path, command):
    wm.save_world(random_automaton(30, 10, 0.5), tmp_path / "world")
    shape = "--layers", 3, "--width", 48
    command("train", "--world", tmp_path / "world", "--out", tmp_path / "model", "--steps", 2500, *shape)
    wm.check_model(taxi := wm.load(tmp_path / "model"))
    scripts = compass_steering, failure_examples, failure_repair, street_map
    run_all(
        [each.run for each in scripts],
        wm.Study(taxi, wm.Protocol(budget=0.1, failures=60)),
        out := tmp_path / "results",
    )
    table = pd.read_json(out / "indicators.json").set_index("indicator")
    assert table.value[["causal_compass", "compass", "reconstruction"]].isna().all()
    assert table.value[["causal", "tracking", "legal", "detour", "probe", "next_token"]].notna().all()
    # The model is far smaller than the default, so it is held to its controls.
    clear = table.low - table.control_value
    assert clear[["stress", "probe"]].min() > 0.2 and clear["causal"] > 0  # that has about a dozen targets
    undefined = {path.name.partition(".")[0]: path.read_text() for path in out.glob("*.undefined.txt")}
    assert [*undefined] == ["compass_steering"] and "no coordinates" in undefined["compass_steering"]
