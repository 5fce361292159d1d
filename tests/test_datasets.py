import collections

import networkx as nx
import numpy as np
import pytest

import wmjax as wm
from wmjax.rides import corpus, sample_rides
from wmjax.rides.routes import WEIGHTINGS, street_weights
from wmjax.rides.walks import is_held_out
from wmjax.settings import DATASETS

from .builders import rows


@pytest.mark.parametrize("data", DATASETS)
def test_rides_arrive_within_the_cap_and_keep_to_their_split(town, data):
    for split in ("train", "held_out"):
        rides = sample_rides(town, 500, longest=7, data=data, split=split)
        assert (wm.outcomes(town, rides) == wm.Outcome.ARRIVED).all() and rides.n_moves.max() == 7
        assert (is_held_out(rides.origin, rides.goal) == (split == "held_out")).all()
    assert rows(sample_rides(town, 20, longest=7, data=data, split=split)) == rows(rides[:20])


def weight_of(rides, world, weights):
    node, moves = np.asarray(wm.follow(world, rides).node)[:, 1:-1], rides.tokens[:, 2:]
    return np.where(moves < wm.END, weights[node, moves.clip(max=7)], 0).sum(axis=1)


def lightest(rides, world, weights):
    graph = nx.MultiDiGraph((s, t, {"weight": weights[s, m]}) for s, m, t in zip(*world.streets(), strict=True))
    return [nx.dijkstra_path_length(graph, *pair) for pair in zip(rides.origin, rides.goal, strict=True)]


def test_shortest_paths_are_shortest_by_length_even_beside_parallel_streets(town):
    ahead = np.array(town.next_node)
    ahead[np.arange(town.n_nodes), town.legal.argmin(axis=1)] = ahead.max(axis=1)
    world = town.replace(next_node=ahead)
    rides, metres = sample_rides(world, 200, longest=40, data="shortest-paths"), street_weights(world, None)
    np.testing.assert_allclose(weight_of(rides, world, metres), lightest(rides, world, metres))


def test_noisy_paths_are_lightest_under_some_weighting_and_differ_within_a_pair(town):
    rides, weightings = sample_rides(town, 60_000, longest=40, data="noisy-shortest-paths"), range(WEIGHTINGS)
    weights = np.array([street_weights(town, each) for each in weightings])
    assert (weights[:, town.legal] / street_weights(town, None)[town.legal]).mean() == pytest.approx(2, abs=0.05)
    best = [np.isclose(weight_of(rides[:30], town, each), lightest(rides[:30], town, each)) for each in weights]
    assert np.any(best, axis=0).all() and not np.all(best)
    routes_by_pair = collections.Counter(route[:2] for route in set(map(tuple, rows(rides))))
    assert max(routes_by_pair.values()) > 3


@pytest.fixture
def sorted_file(town, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "_PIECE_BYTES", 200)
    monkeypatch.setattr(corpus, "_PIECES_IN_BLOCK", 10)
    lines = sorted(wm.format_rides(sample_rides(town, 600, longest=9), town))
    lines += wm.format_rides(sample_rides(town, 5, longest=9, split="held_out"), town)
    (tmp_path / "rides.csv").write_bytes("\r\n".join(["\ufeffMy rides", "origin;goal", *lines]).encode())
    return tmp_path / "rides.csv", lines


def test_a_pass_over_a_file_has_each_training_ride_once_and_mixes_them(town, sorted_file):
    path, lines = sorted_file
    file = corpus.Corpus.open(path, town)
    n_blocks = file.n_blocks
    passes = [[file.block(0, epoch * n_blocks + index) for index in range(n_blocks)] for epoch in range(2)]
    first, second = (wm.format_rides(wm.Rides.joined(blocks), town) for blocks in passes)
    assert n_blocks > 4 and sorted(first) == sorted(second) == lines[:600] and first != second
    assert np.ptp(passes[0][0].origin) > town.n_nodes / 2


@pytest.mark.parametrize(
    ("tail", "message"), [("", "has a move"), (" N S", "ends in 'end'"), (" <other> end", "has a move")]
)
def test_a_file_with_nothing_to_learn_is_refused(town, tmp_path, tail, message):
    (tmp_path / "rides.txt").write_text(f"{town.ids[0]} {town.ids[1]}{tail}")
    with pytest.raises(wm.InputError, match=message):
        wm.train(town, tmp_path / "model", rides=tmp_path / "rides.txt", steps=1)


def test_a_bad_row_deep_in_a_file_is_named_before_anything_is_written(town, sorted_file, tmp_path):
    path, lines = sorted_file
    path.write_text("\n".join([*lines[:400], "harlem soho N end", *lines[400:]]))
    with pytest.raises(wm.InputError, match="row 401: unknown intersection 'harlem'"):
        wm.train(town, tmp_path / "model", rides=path, steps=1)
    assert not (tmp_path / "model").exists()
