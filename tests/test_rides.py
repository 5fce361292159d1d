"""Walks, the ideal driver and the text format."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import wmjax as wm
from wmjax.rides import ideal, sample_rides, tiny
from wmjax.rides.corpus import Corpus
from wmjax.rides.pairs import walks_into
from wmjax.rides.walks import is_held_out

from .builders import rows


def hamlet():
    """Four intersections with a loop, a one-way street and a dead end (d)."""
    next_node = np.full((4, 8), -1)
    for source, move, target in [(0, 2, 1), (1, 6, 0), (1, 0, 2), (2, 5, 0), (2, 0, 2), (2, 2, 3)]:
        next_node[source, move] = target
    return wm.World.build(list("abcd"), np.array([[0, 0], [0, 1], [1, 1], [1, 2]]) * 1e-3, next_node)


def every_walk(world, longest):
    """Each ride of the process, as tokens, with its unnormalised probability."""
    found = {}

    def extend(origin, node, moves, chance):
        if len(moves) >= 2:
            found[9 + origin, 9 + node, *moves, wm.END] = chance
        exits = np.flatnonzero(world.legal[node]).tolist()
        for move in exits if len(moves) < longest else []:
            extend(origin, int(world.next_node[node, move]), [*moves, move], chance / len(exits))

    for origin in range(world.n_nodes):
        extend(origin, origin, [], 1.0)
    return found


@pytest.mark.parametrize("more_exits", [[], [1, 3, 7]])
def test_the_ideal_driver_equals_counting_every_walk(more_exits):
    world = hamlet()
    world.next_node[2, more_exits] = 3
    walks, mass = every_walk(world, 6), collections.Counter()
    for tokens, chance in walks.items():
        mass.update({tokens[:end]: chance for end in range(2, len(tokens) + 1)})
    rides = wm.Rides.of([tokens + (wm.END,) * (9 - len(tokens)) for tokens in walks], [len(tokens) for tokens in walks])
    by_goal = np.exp(ideal.ride_log_probs(world, rides, 6))
    as_model = np.exp(wm.replay(wm.Taxi.ideal(world, 6), rides, [wm.activations().at_logits()])[0])
    for row, tokens in enumerate(walks):
        for end in range(2, len(tokens)):
            expected = [mass[*tokens[:end], action] / mass[tokens[:end]] for action in range(9)]
            np.testing.assert_allclose(by_goal[row, end - 1], expected, atol=1e-5)
            np.testing.assert_allclose(as_model[row, end - 1], expected + [0] * 4, atol=1e-5)


def test_walks_are_drawn_with_their_probabilities():
    chances = {
        tokens: chance
        for tokens, chance in every_walk(hamlet(), 4).items()
        if not is_held_out(tokens[0] - 9, tokens[1] - 9)
    }
    drawn = collections.Counter(map(tuple, rows(sample_rides(hamlet(), 30_000, longest=4))))
    assert drawn.keys() == chances.keys()
    expected = np.array(list(chances.values()))
    assert stats.chisquare([drawn[tokens] for tokens in chances], 30_000 * expected / expected.sum()).pvalue > 1e-3


def test_the_splits_share_no_pair_and_more_walks_only_add_rides():
    taxi = wm.Taxi.ideal(wm.island())
    train, held_out = taxi.walks(20_000), taxi.walks(500, split="held_out")
    assert not {tuple(pair) for pair in train.tokens[:, :2]} & {tuple(pair) for pair in held_out.tokens[:, :2]}
    assert (np.asarray(wm.outcomes(taxi.world, held_out)) == wm.Outcome.ARRIVED).all()
    assert rows(taxi.walks(40_000)[:20_000]) == rows(train)


def test_the_held_out_pairs_never_change():
    """Stored models were trained on the others."""
    held_out = np.asarray(is_held_out(*np.indices((400, 400))))
    assert (held_out.sum(), np.argwhere(held_out)[[0, 100, -1]].tolist()) == (1567, [[0, 76], [25, 138], [399, 245]])


def test_backward_walks_end_where_asked(town):
    pairs, lengths = wm.Taxi.ideal(town).stress_pairs(60), 1 + np.arange(60) % 7
    rides, sound = walks_into(town, pairs, lengths, np.random.default_rng(0))
    assert sound.all() and (rides.n_moves == lengths).all() and (rides.goal == pairs.goal).all()
    assert (np.asarray(wm.outcomes(town, rides)) == wm.Outcome.CAPPED).all()
    np.testing.assert_array_equal(wm.follow(town, rides).node[:, -1], pairs.origin)


LINES = {
    "a c E N end": "arrived",
    "a a end": "arrived",
    "a c E end": "wrong_stop",
    "a c E S N end": "illegal",
    "a c E N N d": "illegal",
    "a c <pad> end": "illegal",
    "d a NW end": "illegal",
    "a c E N": "capped",
    "a c": "capped",
}


def test_outcomes_worked_by_hand(tmp_path):
    (tmp_path / "rides.txt").write_text("\n".join(LINES))
    outcome = wm.outcomes(hamlet(), wm.read_rides(tmp_path / "rides.txt", hamlet()))
    assert [wm.Outcome(int(each)).name.lower() for each in outcome] == list(LINES.values())


@given(
    st.lists(
        st.tuples(
            st.integers(9, 12),
            st.integers(9, 12),
            st.lists(st.integers(0, 7), max_size=6),
            st.sampled_from([[], [8], [10]]),
        ),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from([" ", "  ", "\t", ",", "; "]),
    st.sampled_from(["\n", "\r\n", "\n\n", " \n"]),
    st.sampled_from(["", "\ufeff", "Origin,Goal,Moves\n", "Rides of Tuesday\norigin goal\n"]),
    st.booleans(),
)
def test_rides_survive_being_written_and_retyped(tmp_path_factory, parts, space, newline, before, lower):
    expected = [[origin, goal, *moves, *last] for origin, goal, moves, last in parts]
    rides = wm.Rides.of([row + [wm.END] * (9 - len(row)) for row in expected], [len(row) for row in expected])
    wm.write_rides(path := tmp_path_factory.mktemp("rides") / "rides.txt", rides, hamlet())
    text = path.read_text().replace(" ", space).replace("\n", newline)
    path.write_bytes((before + (text.lower() if lower else text.replace("end", "END"))).encode())
    assert rows(wm.read_rides(path, hamlet())) == expected
    assert rows(wm.read_pairs(path, hamlet())) == [row[:2] for row in expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a b E end\n\nz b E end", "row 3: unknown intersection 'z'"),
        (b"a b E LEFT end", "row 1: unknown move 'LEFT'"),
        (b"a", "row 1: expected an origin and a goal"),
        (b"a b E end a b E end", "row 1: 'a' follows 'end'"),
        (b"a b" + b" N" * 5000, "limit of 4,096 words"),
        (b"a b\n\xff", "row 2: not UTF-8"),
        (b"\n", "no rides"),
        (b"a b E end\ngoal origin moves\nb a E end", "row 2: .* below other rides"),
        (b"origin goal\nz b E end\norigin goal\na b", "row 2: unknown intersection 'z'"),
        (b"id,origin,goal\nc,,b", "no column holds the moves"),
        (b"id,origin,goal,moves\nc,,b,E", "row 2: no value for 'origin'"),
        (b"origin goal moves note\na c E N end", "row 2: 5 cells under a header of 4"),
        (b"origin,goal,move2,move1\na,c,N,E", "out of order"),
        (b"origin,goal,origin\na,b,c", "two columns are named 'origin'"),
    ],
)
def test_a_bad_rides_file_is_refused_by_row(tmp_path, text, message):
    (tmp_path / "rides.txt").write_bytes(text)
    with pytest.raises(wm.InputError, match=f"rides.txt.*{message}"):
        wm.read_rides(tmp_path / "rides.txt", hamlet())


def test_a_header_between_rides_drops_none_of_them(tmp_path):
    (tmp_path / "rides.txt").write_text("a b E end\norigin goal\nb c N end\norigin goal\nc a SW end\n")
    assert len(wm.read_rides(tmp_path / "rides.txt", hamlet())) == 3


@given(
    order=st.permutations(range(5)),
    names=st.sampled_from([("origin", "goal", "moves"), ("From", "To", "Route"), ("START ID", "End ID", "Moves")]),
    index=st.sampled_from(["id", ""]),
    separator=st.sampled_from([",", ";", "\t", "|", ", "]),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    before=st.sampled_from(["", "\ufeff", "Rides from origin to goal\n\n", "sep=;\n"]),
)
def test_a_header_chooses_the_columns(tmp_path_factory, order, names, index, separator, newline, before):
    """The other columns hold ids and moves too, so that reading them would raise no error."""
    table = [[*names, index, "note"], ["a", "c", "E N end", "b", '"d, N\nE"'], ["d", "b", "", "c", ""]]
    path = tmp_path_factory.mktemp("rides") / "rides.csv"
    path.write_bytes((before + newline.join(separator.join(row[each] for each in order) for row in table)).encode())
    assert wm.format_rides(wm.read_rides(path, hamlet()), hamlet()) == ["a c E N end", "d b"]
    assert wm.format_rides(wm.read_pairs(path, hamlet()), hamlet()) == ["a c", "d b"]


@pytest.mark.parametrize(
    "text",
    [
        "goal,origin\nc,a\ngoal,origin\nb,d",
        "id  goal\torigin\nb c  a\nc\tb d",
        "id origin goal moves\nb a c E N end\nc d b",
        "origin goal distance\na c 2 moves\nd b unknown",
        "origin,goal,,\na,c,,\nd,b,,",
    ],
)
def test_pairs_under_other_headers(tmp_path, text):
    (tmp_path / "pairs.txt").write_text(text)
    assert wm.format_rides(wm.read_pairs(tmp_path / "pairs.txt", hamlet()), hamlet()) == ["a c", "d b"]


def test_training_refuses_columns_that_later_pieces_would_misread(tmp_path):
    (tmp_path / "rides.txt").write_text("goal origin moves\nb a E end\n")
    with pytest.raises(wm.InputError, match="row 1: in a file to train on"):
        Corpus.open(tmp_path / "rides.txt", hamlet()).longest_ride()


def test_padding_is_not_read_as_moves():
    assert wm.Rides.of([[9, 10, 2, 0, 0]], [3]).n_moves.tolist() == [1]


@given(st.lists(st.integers(-1800 * 2**20, 8 * 2**20), min_size=2, max_size=2), st.floats(0.125, 1))
def test_tiny_chances_add_as_their_logarithms_do(offsets, weight):
    terms = tiny.ONE + np.array([*offsets, -tiny.ONE], np.int32)
    exact = [np.log(2) * (each >> 20) + np.log1p(each % 2**20 / 2**20) for each in offsets]
    total = tiny.log(tiny.weighted_sum([weight, 1.0, 1.0], list(terms)))
    assert total == pytest.approx(np.logaddexp(np.log(weight) + exact[0], exact[1]), rel=2e-7, abs=2e-6)
    assert tiny.weighted_sum([1.0], [terms[2]]) == 0
