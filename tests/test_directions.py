"""A column or attribute that gives a street's direction is followed, or refused by name."""

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wmjax as wm
from wmjax.world.sources import convert_map

from .test_cities import NODES, network, streets
from .test_world import write

ENDS = [("a", "b"), ("b", "c"), ("b", "d")]
RIGHT = {"a N b", "b S a", "b E c", "b N d"}  # both ways, forwards, forwards
WITH_BACKWARDS = {"a N b", "b S a", "b E c", "d S b"}


def table(folder, ends=ENDS, **columns):
    cells = [values.split("/") for values in columns.values()]
    return write(folder, NODES, [["u", "v", *columns], *zip(*zip(*ends, strict=True), *cells, strict=True)], ";")


def graphml(folder, ends=ENDS, kind=nx.MultiDiGraph, **columns):
    rows = zip(*(values.split("/") for values in columns.values()), strict=True)
    marks = [{name: cell for name, cell in zip(columns, row, strict=True) if cell} for row in rows]
    nx.write_graphml(
        network([(*pair, mark) for pair, mark in zip(ends, marks, strict=True)], kind), folder / "a.graphml"
    )
    return folder / "a.graphml"


@pytest.mark.parametrize("source", [table, graphml])
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"oneway": "no/yes/-1"}, WITH_BACKWARDS),
        ({"One Way?": "FALSE/True/1.0"}, RIGHT),
        ({"isOneWay": "f/t/t"}, RIGHT),
        ({"ONEWAY": "B/F/T"}, WITH_BACKWARDS),
        ({"oneway": "B/FT/TF"}, WITH_BACKWARDS),
        ({"forward": "1/1/0", "backward": "1/0/1"}, WITH_BACKWARDS),
        ({"directed": "0/1/1"}, RIGHT),
        ({"two_way": "yes/no/no"}, RIGHT),
        ({"Bidirectional": "1/0/0"}, RIGHT),
        ({"DIR": "0/1/-1"}, WITH_BACKWARDS),
        ({"oneway": "no/yes/yes", "directed": "0/1/1", "reversed": "True/False/False"}, RIGHT),
        ({"direction": "Both/Forward/backward"}, WITH_BACKWARDS),
        ({"direction": "two-way/one-way/One way"}, RIGHT),
        ({"Type": "Undirected/Directed/Directed"}, RIGHT),
        ({"flow": "2-way/1-way/1 way"}, RIGHT),
        ({"arrow": "<->/->/<-"}, WITH_BACKWARDS),
        ({"travel": "B/FT/FT"}, RIGHT),
        ({"trafDir": "B/FT/TF"}, WITH_BACKWARDS),
        ({"car_forward": "Primary/Trunk/2", "car_backward": "Primary/Forbidden/0", "bike_backward": "1/1/1"}, RIGHT),
        ({"oneway": "no/yes/yes", "lanes:forward": "1//", "oneway:bicycle": "/no/"}, RIGHT),
    ],
)
def test_a_direction_is_followed(tmp_path, source, columns, expected):
    assert streets(wm.read_map(source(tmp_path, **columns))) == expected


@pytest.mark.parametrize("source", [table, graphml])
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"directed": "0/1/2"}, "directed is '2'"),
        ({"two_way": "yes/no/-1"}, "two_way is '-1'"),
        ({"direction": "B/F/F"}, "direction is 'B'"),
        ({"dir": "N/E/N"}, "dir is 'N'"),
        ({"oneway": "/yes/yes"}, "no value for 'oneway'"),
        ({"oneway": "FT/TF/N"}, "oneway is 'FT'"),
        ({"oneway": "no/yes/yes", "two_way": "no/no/no"}, "'oneway' and 'two_way' give it different directions"),
        ({"oneway": "no/yes/yes", "flow": "both/forward/backward"}, "'oneway' and 'flow' give it different"),
        ({"move": "N/E/N", "direction": "S/E/N"}, "direction is 'S'"),
        ({"reversed": "no/no/yes"}, "'reversed' marks a one-way street"),
        ({"oneway": "no/yes/yes", "Reversed": "0/0/1"}, "'Reversed' marks a one-way street"),
        ({"car_backward": "1/0/0"}, "car_backward is '1'"),
        ({"car_forward": "1/1/1", "car_backward": "1/toll/0"}, "car_backward is 'toll'"),
        ({"reverse_cost": "5/-1/-1"}, "reverse_cost is '5'"),
        ({"TRAFDIR": "T/W/A"}, "TRAFDIR is 'T'"),
        ({"lanes_ab": "1/1/1", "lanes_ba": "1/0/0"}, "lanes_ba is '1'"),
        ({"ABLanes": "1/1/1", "BALanes": "1/0/0"}, "BALanes is '1'"),
        ({"RIJRICHTNG": "B/H/H"}, "RIJRICHTNG is 'B'"),
        ({"data": "{'oneway': False}/{}/{}"}, "data is .{'oneway': False}"),
        ({"other_tags": 'none/x "oneway"=>"yes"/none'}, "other_tags is 'none'"),
        ({"class": "street/oneway/oneway"}, "class is 'street'"),
    ],
)
def test_a_doubtful_direction_is_refused_by_name_with_the_header(tmp_path, source, columns, message):
    with pytest.raises(wm.InputError, match=message) as refusal:
        wm.read_map(source(tmp_path, **columns))
    assert all(name in str(refusal.value).rpartition("; ")[2] for name in columns)


def test_other_columns_say_nothing_of_direction(tmp_path):
    columns = {"length_ft": "1/2/3", "unit": "ft/ft/ft", "sidewalk": "both/both/both", "surface_dirt": "1/0/0"}
    assert streets(wm.read_map(table(tmp_path, **columns))) == RIGHT - {"b S a"}


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=3, max_size=3).filter(lambda ways: any(ways[0])))
def test_a_column_for_each_way_also_closes_streets(tmp_path_factory, ways):
    forward, backward = ("/".join(map(str, column)) for column in zip(*ways, strict=True))
    folder = table(tmp_path_factory.mktemp("map"), car_forward=forward, car_backward=backward)
    both = [("a N b", "b S a"), ("b E c", "c W b"), ("b N d", "d S b")]
    read = convert_map(folder, False, None)
    assert streets(read.world) == {both[row][way] for row in range(3) for way in range(2) if ways[row][way]}
    assert read.dropped.get("closed", 0) == ways.count((False, False))
    assert streets(wm.read_map(folder, two_way=True)) == {
        way for row in range(3) for way in both[row] if any(ways[row])
    }


def test_an_undirected_graph_that_lost_a_direction_is_refused(tmp_path):
    for columns in ({"oneway": "False/True/"}, {"two_way": "1/0/1"}):
        path = graphml(tmp_path, kind=nx.MultiGraph, **columns)
        with pytest.raises(wm.InputError, match=rf"'b' to 'c': '{next(iter(columns))}' marks it one-way.*--two-way"):
            wm.read_map(path)
        assert wm.read_map(path, two_way=True).n_streets == 6


@pytest.mark.parametrize("domain", ["edge", "all"])
def test_a_default_of_graphml_counts(tmp_path, domain):
    made = network([("a", "b"), ("b", "c", {"oneway": True}), ("b", "d", {"oneway": True})])
    made.graph["edge_default"] = {"oneway": False}
    (path := tmp_path / "city.graphml").write_text("".join(nx.generate_graphml(made)).replace('"edge"', f'"{domain}"'))
    assert streets(wm.read_map(path)) == RIGHT


@pytest.mark.parametrize(("kind", "mark"), [(nx.Graph, "true"), (nx.Graph, "1"), (nx.DiGraph, "0")])
def test_an_edge_that_departs_from_its_graph_is_refused(tmp_path, kind, mark):
    path = graphml(tmp_path, kind=kind, name="x/y/z")
    path.write_text(path.read_text().replace("<edge ", f'<edge directed="{mark}" ', 1))
    with pytest.raises(wm.InputError, match=r"directed=\w+ edge found in"):
        wm.read_map(path)


def test_a_graph_with_an_edge_for_each_way_gains_none(tmp_path):
    ends = [("b", "a"), *ENDS]
    assert streets(wm.read_map(graphml(tmp_path, ends, oneway="no/no/yes/", reversed="True/False/False/"))) == RIGHT
    with pytest.raises(wm.InputError, match="'b' to 'd': 'oneway' marks it two-way, but unlike other such streets"):
        wm.read_map(graphml(tmp_path, ends, oneway="no/no/yes/no"))


def test_given_moves_must_agree_with_a_direction(tmp_path):
    ends = [("b", "a"), *ENDS]
    assert streets(wm.load_world(table(tmp_path, ends, direction="S/N/E/N", oneway="no/no/yes/"))) == RIGHT
    with pytest.raises(wm.InputError, match="row 2: 'direction' says that it does not lead just as its move does"):
        wm.load_world(table(tmp_path, move="N/E/N", direction="both/forward/forward"))
