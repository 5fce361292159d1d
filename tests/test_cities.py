"""Cities from graphs and unlabelled tables; grids and mazes; the `world` command."""

import json
import math
import shlex
import shutil

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread

import wmjax as wm
from wmjax.world import strongly_connected
from wmjax.world.intersections import composed
from wmjax.world.sources import convert_map

from .builders import blocks
from .test_world import graph, write

# At 60° north a degree of longitude is half as long, so that c is north-east of a and not east of it.
PLACES = {"a": (60.0, 10.0), "b": (60.001, 10.0), "c": (60.001, 10.003), "d": (60.002, 10.0)}
NODES = [["osmid", "y", "x"], *([name, str(lat), str(lon)] for name, (lat, lon) in PLACES.items())]
IDS = st.text(st.characters(categories=["Lu", "Ll", "Lo", "Nd"]), min_size=1, max_size=4).map(composed)


def streets(world):
    return {f"{world.ids[s]} {wm.MOVES[move]} {world.ids[t]}" for s, move, t in zip(*world.streets(), strict=True)}


def network(edges, kind=nx.MultiDiGraph, places=PLACES, crs="epsg:4326"):
    made = kind(crs=crs)
    made.add_nodes_from((name, {"y": north, "x": east}) for name, (north, east) in places.items())
    made.add_edges_from(edges)
    return made


def great_circle_move(here, there):
    (lat, lon), (to_lat, to_lon) = np.radians(here), np.radians(there)
    east = math.sin(to_lon - lon) * math.cos(to_lat)
    north = math.cos(lat) * math.sin(to_lat) - math.sin(lat) * math.cos(to_lat) * math.cos(to_lon - lon)
    return wm.MOVES[round(math.degrees(math.atan2(east, north)) / 45) % 8]


@st.composite
def cities(draw):
    """Positions, edges with lengths, and the streets that should remain."""
    ids, rng = (
        draw(st.lists(IDS, min_size=2, max_size=7, unique=True)),
        np.random.default_rng(draw(st.integers(0, 999))),
    )
    centre = draw(st.sampled_from([(0, 0), (64, -22), (-33, 151), (-17, 180)]))
    lat_lon = (centre + rng.uniform(-1e-3, 1e-3, (len(ids), 2)) + 180) % 360 - 180
    places = dict(zip(ids, map(tuple, lat_lon.tolist()), strict=True))
    ends = [(0, 1), *rng.integers(len(ids), size=(15, 2))]
    edges = [(ids[s], ids[t], {"length": rng.uniform(1, 2000), "name": draw(IDS)}) for s, t in ends]
    longest_first = sorted(edges, key=lambda edge: -edge[2]["length"])
    exits = {(s, great_circle_move(places[s], places[t])): t for s, t, _ in longest_first if s != t}
    return places, edges, {f"{source} {move} {target}" for (source, move), target in exits.items()}


@given(cities(), st.sampled_from(["epsg:4326", "{'init': 'epsg:4326'}", "+proj=longlat +datum=WGS84", ""]))
def test_a_graph_its_graphml_and_its_tables_give_the_same_streets(tmp_path_factory, city, crs):
    (places, edges, expected), folder = city, tmp_path_factory.mktemp("city")
    nx.write_graphml(made := network(edges, places=places, crs=crs), folder / "city.graphml")
    nodes = [["X", "Y", "OSMID"], *([repr(x), repr(y), name] for name, (y, x) in places.items())]
    rows = [[t, str(data["length"]).replace(".", ","), s] for s, t, data in edges]
    write(folder, nodes, [["v", "Length (m)", "u"], *rows], ";", "\r\n", "\ufeffOld town\n")
    for source in (folder / "city.graphml", folder):
        read = convert_map(source, False, None)
        assert streets(read.world) == expected and sum(read.dropped.values()) == len(edges) - len(expected)
        assert read.dropped["loops"] == sum(source == target for source, target, _ in edges)
    world = wm.from_networkx(made)
    assert streets(world) == expected and world.lat_lon.tolist() == [list(places[name]) for name in sorted(places)]
    assert np.abs(world.metres).max() < 250


def test_the_shorter_street_keeps_a_move_by_its_own_length():
    assert streets(wm.from_networkx(network([("a", "d"), ("a", "b"), ("a", "c")]))) == {"a N b", "a NE c"}
    winding = network([("a", "d", {"length": "230"}), ("a", "b", {"length": "1000"})])
    assert streets(wm.from_networkx(winding)) == {"a N d"}
    tied = [("a", "d", {"length": 9}), ("a", "b", {"length": 9})]
    assert streets(wm.from_networkx(network(tied))) == streets(wm.from_networkx(network(tied[::-1]))) == {"a N b"}


def test_a_street_between_coincident_intersections_displaces_no_other(capsys):
    made = network([("a", "twin"), ("a", "b"), ("b", "a"), ("a", "a")], places=PLACES | {"twin": PLACES["a"]})
    assert streets(wm.from_networkx(made)) == {"a N b", "b S a"}
    assert capsys.readouterr().err == "Dropped streets (loops: 1, no bearing: 1)\n"


def test_an_undirected_graph_is_two_way_unless_it_kept_the_direction():
    edges = [("a", "b", {}), ("b", "c", {"oneway": True, "from": "c", "to": "b"})]
    assert streets(wm.from_networkx(network(edges, nx.Graph))) == {"a N b", "b S a", "c W b"}
    assert streets(wm.from_networkx(network(edges, nx.Graph), two_way=True)) == {"a N b", "b S a", "c W b", "b E c"}


def test_a_table_is_one_way_unless_told_otherwise(tmp_path, capsys):
    write(tmp_path, NODES, [["from", "to"], ["a", "b"], ["b", "c"]])
    assert streets(wm.read_map(tmp_path / "edges.csv")) == {"a N b", "b E c"}
    assert "all are one-way; if they are not, pass --two-way" in capsys.readouterr().err
    assert streets(wm.read_map(tmp_path, two_way=True)) == {"a N b", "b S a", "b E c", "c W b"}
    with pytest.raises(wm.InputError, match="has no 'move' column; 'wmjax world"):
        wm.load_world(tmp_path)

    rows = ["u v oneway", "a b False", "b a False", "b c yes", "b d no", "a c -1"]
    write(tmp_path, NODES, [row.split() for row in rows])
    assert streets(wm.read_map(tmp_path)) == {"a N b", "b S a", "b E c", "b N d", "d S b", "c SW a"}
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "two_way", "message"),
    [
        (["u v oneway", "a b sometimes"], False, "row 2: oneway is 'sometimes'"),
        (["u v oneway", "a b yes", "b c"], False, "row 3: no value for 'oneway'"),
        (["u v length", "a b 980", "a d 1,234"], False, "row 3: length is '1,234', which may be thousands"),
        (["u v length", "a b far"], False, "row 2: length is 'far', not a number"),
        (["u v move", "a b N", "b c"], False, "row 3: no value for 'move'"),
        (["u v move", "a b N"], True, "cannot be made two-way"),
        (["u v", "a a"], False, "no street joins two different places"),
    ],
)
def test_a_doubtful_table_of_streets_is_refused(tmp_path, rows, two_way, message):
    with pytest.raises(wm.InputError, match=message):
        wm.read_map(write(tmp_path, NODES, [row.split() for row in rows], ";"), two_way=two_way)


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (nx.path_graph(3), "the intersections have no coordinates"),
        (network([("a", "z")]), "intersection 'z': no value for 'y'"),
        (network([]), "no streets"),
        (nx.Graph(), "no intersections"),
        (network([(1, "1")]), "the same id"),
        (network([("a", "b")], places={"a": (0, 0), "b": (40, 0)}, crs=None), "--crs metres"),
        (network([("a", "b")], places={"a": (0, 0), "b": (4e6, 0)}), "'b': y is '4000000.0', not a number of degrees"),
        (network([("a", "b", {"move": "N"})], nx.Graph), "is undirected"),
    ],
)
def test_a_graph_that_is_no_map_is_refused(made, message):
    with pytest.raises(wm.InputError, match=message):
        wm.from_networkx(made)


@given(st.integers(4, 150), st.integers(0, 10**6))
def test_grids_and_mazes_of_any_size_can_be_driven(size, seed):
    grid, maze = wm.grid_city(size, seed, one_way=1), wm.maze(size, seed)
    assert nx.is_strongly_connected(graph(grid)) and abs(grid.n_nodes - size) <= math.sqrt(size) / 2
    assert nx.is_tree(graph(maze).to_undirected()) and not maze.one_way().any()
    assert streets(wm.maze(size, seed, shortcuts=1)) == streets(wm.grid_city(size, one_way=0)) >= streets(grid)


def test_a_grid_is_named_by_row_and_column_and_a_seed_chooses_it():
    assert {"r0c0 N r1c0", "r0c0 E r0c1"} <= streets(wm.grid_city(4))
    assert wm.grid_city(25, one_way=1).one_way().sum() == 2 * 3 * 4
    for generate in (wm.grid_city, wm.maze):
        assert generate(seed=1).fingerprint() == generate(seed=1).fingerprint() != generate(seed=2).fingerprint()


def test_the_examples_and_what_they_print(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("docs/cities.md", "python")), names := {})
    lines = "".join(blocks("docs/cities.md", "sh")).splitlines()
    town, core, maze, corner = (json.loads(command(*shlex.split(line)[1:], "--json")) for line in lines)
    assert (
        streets(wm.load_world("town"))
        == streets(names["city"])
        == {"quay N square", "square S quay", "square E castle"}
    )
    assert town == {
        "intersections": 3,
        "streets": 3,
        "dropped": 1,
        "dropped_loops": 1,
        "dropped_no_bearing": 0,
        "dropped_same_move": 0,
        "dropped_intersections": 0,
        "one_way_streets": 1,
        "dead_ends": 1,
        "core_intersections": 2,
        "moves": "from bearings",
    }
    assert (core["streets"], core["dropped"], core["dropped_outside_core"], core["dropped_intersections"]) == (
        2,
        2,
        1,
        1,
    )
    assert wm.load_world("labyrinth").fingerprint() == wm.maze(100, 1).fingerprint()
    assert corner["dropped"] == corner["dropped_outside_district"] == maze["streets"] - corner["streets"] > 0

    def has_orange(folder):
        return (np.round(255 * imread(tmp_path / folder / "map.png")[..., :3]) == (0xD5, 0x5E, 0)).all(axis=-1).any()

    assert has_orange("town") and not has_orange("drivable")


def test_a_folder_called_maze_is_read_unless_a_seed_asks_for_a_new_one(command, town, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wm.save_world(town, "maze")
    assert json.loads(command("world", "maze", "--out", "copy", "--json"))["intersections"] == town.n_nodes
    assert json.loads(command("world", "maze", "--seed", 0, "--out", "new", "--json"))["intersections"] == 400


def test_a_world_whose_picture_fails_is_not_written(refusal, tmp_path, monkeypatch):
    def no_space(*arguments, **options):
        raise OSError("No space left on device")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", no_space)
    assert "No space" in refusal("world", "grid", "--size", 4, "--out", tmp_path / "city")
    assert not list(tmp_path.iterdir())


def test_real_cities(real_data):
    cebu = convert_map(real_data / "cities/cebu-osmnx2.0.graphml", False, None)
    assert (cebu.world.n_nodes, cebu.world.n_streets, cebu.dropped["loops"]) == (764, 1677, 6)
    campolide = wm.read_map(real_data / "cities/campolide-utm.graphml")
    assert campolide.n_streets == 699 and np.abs(campolide.lat_lon - (38.73, -9.165)).max() < 0.02
    with pytest.raises(wm.InputError, match="no coordinates"):
        wm.read_map(real_data / "cities/piedmont-gephi.graphml")


def test_bearings_give_manhattan_its_own_moves(real_data, tmp_path):
    shutil.copy(real_data / "manhattan/nodes.csv", tmp_path)
    (tmp_path / "edges.csv").write_text((real_data / "manhattan/edges.csv").read_text().replace("move", "hidden", 1))
    labelled, bare = wm.read_map(real_data / "manhattan"), wm.read_map(tmp_path)
    loops = {f"{name} N {name}" for name in labelled.ids} & streets(labelled)
    assert len(loops) == 6 and streets(bare) == streets(labelled) - loops and strongly_connected(bare).n_nodes == 4473
