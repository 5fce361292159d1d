import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wmjax as wm
from wmjax.world.distances import UNREACHABLE, distances_to
from wmjax.world.graph import label_streets
from wmjax.world.upstream import located

NODES = [["id", "lat", "lon"], ["007", "40.5", "-73.25"], ["b", "40.75", "-73.25"], ["Ω", "40.75", "-73.0"]]
EDGES = [["source", "move", "target"], ["007", "N", "b"], ["b", "E", "Ω"], ["Ω", "SW", "007"], ["b", "N", "b"]]


def write(folder, nodes=NODES, edges=EDGES, separator=",", newline="\n", before=""):
    for name, table in {"nodes.csv": nodes, "edges.csv": edges}.items():
        (folder / name).write_bytes((before + newline.join(map(separator.join, table)) + newline).encode())
    return folder


def graph(world):
    source, _, target = world.streets()
    streets = nx.DiGraph(zip(source.tolist(), target.tolist(), strict=True))
    streets.add_nodes_from(range(world.n_nodes))
    return streets


@st.composite
def worlds(draw):
    n, rng = draw(st.integers(2, 12)), np.random.default_rng(draw(st.integers(0, 10**6)))
    next_node = np.where(rng.random((n, 8)) < 0.25, rng.integers(n, size=(n, 8)), -1)
    next_node[0, 0] = 1
    return wm.World.build([f"n{each}" for each in rng.permutation(n)], rng.uniform(-80, 80, (n, 2)), next_node)


@given(worlds())
def test_distances_match_networkx(world):
    lengths, nodes = dict(nx.all_pairs_shortest_path_length(graph(world))), range(world.n_nodes)
    expected = [[lengths[origin].get(goal, UNREACHABLE) for origin in nodes] for goal in nodes]
    assert distances_to(world, np.arange(world.n_nodes)).tolist() == expected


@given(worlds())
def test_a_saved_world_loads_unchanged(tmp_path_factory, world):
    wm.save_world(world, folder := tmp_path_factory.mktemp("world"))
    loaded = wm.load_world(folder)
    assert loaded.fingerprint() == world.fingerprint() and (loaded.lat_lon == world.lat_lon).all()


@given(
    separator=st.sampled_from([",", ";", "\t", "|", ", ", " ", "   "]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    before=st.sampled_from(["", "\ufeff", "Node list from north to south\n\n", "sep=;\n", "# "]),
    columns=st.permutations(range(4)),
    order=st.permutations(range(3)),
    upper=st.booleans(),
)
def test_a_table_saved_another_way_gives_the_same_world(
    tmp_path_factory, separator, newline, before, columns, order, upper
):
    def restyled(table):
        header = [name.upper() if upper else name for name in table[0]]
        return [[[*row, "note"][column] for column in columns] for row in [header, *table[1:]]]

    decimal = "," if separator == ";" else "."
    nodes = [NODES[0], *([cell.replace(".", decimal) for cell in NODES[1 + row]] for row in order)]
    edges = [[source, move.lower(), target] for source, move, target in EDGES]
    world = wm.load_world(
        write(tmp_path_factory.mktemp("world"), restyled(nodes), restyled(edges), separator, newline, before)
    )
    assert world.ids == ("007", "b", "Ω") and world.lat_lon.tolist() == [[40.5, -73.25], [40.75, -73.25], [40.75, -73]]
    assert np.transpose(world.streets()).tolist() == [[0, 0, 1], [1, 0, 1], [1, 2, 2], [2, 5, 0]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": [*EDGES, ["b", "S", "nowhere"]]}, r"edges.csv, row 6: unknown intersection 'nowhere'"),
        ({"edges": [*EDGES, ["b", "UP", "007"]]}, r"edges.csv, row 6: unknown move 'UP'"),
        ({"edges": [*EDGES, ["b", "E", "007"]]}, r"row 6: move E from 'b' already leads to 'Ω'"),
        ({"edges": [*EDGES, ["b", "S"]]}, r"row 6: no value for 'target'"),
        ({"edges": EDGES[1:]}, r"edges.csv: found no header row.*the nearest is '007,N,b'"),
        ({"edges": [["Old town"], ["tail", "head"], ["007", "b"]]}, r"no header row.*the nearest is 'tail,head'"),
        ({"edges": [["u", "v"], ["007", "b"]]}, r"has no 'move' column.*its header is 'u,v'"),
        ({"nodes": [["id", "E", "N"], ["b", "1", "1"]]}, r"no columns of coordinates.*its header is 'id,E,N'"),
        ({"nodes": [["id", "lat", "E"], ["b", "1", "1"]]}, r"no column 'lon'; its header is 'id,lat,E'"),
        ({"nodes": [*NODES, ["c", "4075000", "0"]]}, r"nodes.csv, row 5: lat is '4075000'"),
        ({"nodes": [*NODES, ["c", "nan", "0"]]}, r"row 5: lat is 'nan'"),
        ({"nodes": [*NODES, ["c", "40", "5", "-73", "2"]]}, r"row 5: 5 cells under a header of 3"),
        ({"nodes": [*NODES, ["Total", "1", "1"]]}, r"looks like a row of sums"),
        ({"nodes": [*NODES, ["b", "1", "1"]]}, r"row 5: intersection 'b' is listed again"),
        ({"nodes": [*NODES, ["=1+1", "1", "1"]]}, r"row 5: the id '=1\+1'"),
        ({"nodes": [*NODES, ["Times Square", "1", "1"]]}, r"must be one word"),
    ],
)
def test_a_bad_table_is_refused_by_file_and_row(tmp_path, change, message):
    with pytest.raises(wm.InputError, match=message):
        wm.load_world(write(tmp_path, **change))


@pytest.mark.parametrize(
    ("files", "nodes", "edges"),
    [
        ("node.csv link.csv", "node_id y_coord x_coord", "from_node_id move to_node_id"),
        ("Nodes.CSV Edges.tsv", "nodeId Lat Lng", "fromNode Direction toNode"),
        ("vertices.csv edges.txt", "id northing easting", "FNODE_ move TNODE_"),
        ("nodes.txt edges.txt", "osmid lat lon", "from_ move to"),
    ],
)
def test_files_and_columns_under_other_names(tmp_path, files, nodes, edges):
    near = [[name, f"40.{row}", "-73"] for row, (name, *_) in enumerate(NODES[1:])]
    expected = wm.load_world(write(tmp_path, [NODES[0], *near]))
    write(tmp_path, [nodes.split(), *near], [edges.split(), *EDGES[1:]])
    for own, other in zip(["nodes.csv", "edges.csv"], files.split(), strict=True):
        (tmp_path / own).rename(tmp_path / other)
    world = wm.read_map(tmp_path / other)
    assert world.fingerprint() == expected.fingerprint() and (world.lat_lon == expected.lat_lon).all()
    (tmp_path / "links.txt").touch()
    with pytest.raises(wm.InputError, match=r"has both .* and links\.txt"):
        wm.read_map(tmp_path)
    with pytest.raises(wm.InputError, match=r"links\.txt: a map takes two tables"):
        wm.read_map(write(tmp_path) / "links.txt")


@pytest.mark.parametrize("moves", [True, False])
@pytest.mark.parametrize(("in_nodes", "in_edges"), list(itertools.product(["é", "e\u0301"], repeat=2)))
def test_an_accent_may_follow_its_letter_and_a_saved_world_keeps_its_spelling(tmp_path, in_nodes, in_edges, moves):
    """The two spellings sort on either side of f."""
    nodes = [NODES[0], [in_nodes, "0", "0"], ["f", "0.001", "0"]]
    edges = [["source", "target", "move" if moves else "note"], [in_edges, "f", "N"]]
    world = wm.read_map(write(tmp_path, nodes, edges))
    is_saved = moves and in_nodes == in_edges != "é"
    assert world.ids == (("e\u0301", "f") if is_saved else ("f", "é"))
    assert world.next_node[:, 0].tolist() == ([1, -1] if is_saved else [-1, 0])
    assert located(world, {in_edges: (5, 6), "f": (7, 8)}, "known")[0].lat_lon[1 - is_saved].tolist() == [5, 6]


def test_streets_take_the_nearest_compass_point_and_the_shorter_keeps_a_label():
    metres = np.array([[0, 0], [10, 100], [0, 50], [-100, -90], [100, -30]])
    assert label_streets(5, np.array([[0, 1], [0, 2], [0, 3], [0, 4]]), metres[1:])[0].tolist() == [
        2,
        -1,
        4,
        -1,
        -1,
        3,
        -1,
        -1,
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_island_is_like_manhattan(seed):
    world = wm.island(seed=seed)
    streets, (length, width) = graph(world), np.linalg.svd(world.metres, compute_uv=False)
    assert 360 <= world.n_nodes <= 440 and nx.is_strongly_connected(streets)
    assert length > 2.5 * width and 24 < np.degrees(world.long_axis) < 34
    assert 0.05 < nx.reciprocity(streets) < 0.4  # the share of two-way streets
    assert world.legal.any(axis=0).all()
    assert world.fingerprint() == wm.island(seed=seed).fingerprint() != wm.island(seed=seed + 1).fingerprint()


def test_a_district_is_the_connected_part_of_the_nearest_intersections():
    world = wm.island()
    part = wm.district(world, tuple(world.lat_lon[150]), 120)
    nearest = np.argsort(np.linalg.norm(world.metres - world.metres[150], axis=1))[:125]
    assert 90 < part.n_nodes <= 120 and set(part.ids) <= {world.ids[node] for node in nearest}
    assert nx.is_strongly_connected(graph(part))
    for source, move, target in zip(*part.streets(), strict=True):
        assert world.ids[world.next_node[world.ids.index(part.ids[source]), move]] == part.ids[target]
    with pytest.raises(wm.InputError, match="km from the map"):
        wm.district(world, (40.0, -73.0), 120)


@given(st.integers(100, 600), st.integers(0, 10**6))
def test_an_island_of_any_size_and_seed_can_be_driven(size, seed):
    world = wm.island(size, seed)
    assert 0.8 * size < world.n_nodes < 1.3 * size and nx.is_strongly_connected(graph(world))
