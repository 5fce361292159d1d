"""Maps from GraphML, OpenStreetMap and pickles, whole or damaged."""

import bz2
import gzip
import pickle
import sys
import types

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wmjax as wm
from wmjax.world import xml_maps

from .test_cities import IDS, PLACES, network, streets
from .test_world import worlds

GRAPHML = "\n".join(nx.generate_graphml(network([("a", "b", 0, {"length": 5.0}), ("b", "a", 0, {})]))).encode()


@given(st.integers(0, len(GRAPHML) - 1), st.binary(max_size=3), st.integers(0, 40))
def test_damaged_graphml_is_read_or_refused_in_one_line(tmp_path_factory, at, noise, lost):
    path = tmp_path_factory.mktemp("city") / "city.graphml"
    path.write_bytes(GRAPHML[:at])
    with pytest.raises(wm.InputError, match=r"city\.graphml: not a whole GraphML file"):
        wm.read_map(path)
    path.write_bytes(GRAPHML[:at] + noise + GRAPHML[at + lost :])
    try:
        assert wm.read_map(path).n_streets
    except wm.InputError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("city.graphml.gz", gzip.compress(GRAPHML)),
        ("city.xml", b"\xef\xbb\xbf" + GRAPHML.replace(b"\n", b"\r\n")),
        ("city.GraphML", GRAPHML.decode().encode("utf-16")),
        ("city.graphml", GRAPHML.replace(b'"y"', b'"Latitude"').replace(b'"x"', b'"Longitude"')),
    ],
    ids=["gzip", "windows", "utf-16", "names"],
)
def test_graphml_saved_another_way(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert streets(wm.read_map(tmp_path / name)) == {"a N b", "b S a"}


def test_graphml_past_the_limit_is_refused_even_when_packed(tmp_path, monkeypatch):
    monkeypatch.setattr(xml_maps, "MAX_XML_BYTES", len(GRAPHML) - 1)
    for name, content in {"city.graphml": GRAPHML, "city.graphml.gz": gzip.compress(GRAPHML)}.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(wm.InputError, match="larger than the limit"):
            wm.read_map(tmp_path / name)


def osm_xml(ways):
    places = PLACES | {"bend": (60.0005, 10.0002)}
    number = {name: place for place, name in enumerate(places, start=1)}
    lines = [f'<node id="{number[name]}" lat="{lat}" lon="{lon}"/>' for name, (lat, lon) in places.items()]
    for way, (path, tags) in enumerate(ways.items()):
        lines += [f'<way id="{way}">', *(f'<nd ref="{number[name]}"/>' for name in path.split())]
        lines += [*('<tag k="{}" v="{}"/>'.format(*tag.split("=")) for tag in tags.split()), "</way>"]
    return "\n".join(['<osm version="0.6">', *lines, "</osm>"]).encode()


@pytest.mark.parametrize(("name", "pack"), [("city.osm", bytes), ("city.xml", bytes), ("city.osm.bz2", bz2.compress)])
def test_osm_xml_gives_its_streets_for_cars(tmp_path, name, pack):
    pytest.importorskip("osmnx")
    ways = {
        "a bend b": "highway=residential",
        "b d": "highway=primary_link",
        "c b": "highway=primary oneway=-1",
        "a c": "highway=footway",
        "c d": "highway=residential motor_vehicle=no",
        "a c d a": "building=yes",
    }
    (path := tmp_path / name).write_bytes(pack(osm_xml(ways)))
    assert streets(wm.read_map(path)) == {"1 N 2", "2 S 1", "2 N 4", "4 S 2", "2 E 3"}
    path.write_bytes(pack(osm_xml({"a c": "highway=footway"})))
    with pytest.raises(wm.InputError, match="no streets for cars"):
        wm.read_map(path)
    path.write_bytes(pack(osm_xml(ways)[:-9]))
    with pytest.raises(wm.InputError, match="is OSM XML that OSMnx cannot read"):
        wm.read_map(path)


def test_the_narrowest_tag_of_a_way_says_how_cars_may_drive_it(tmp_path):
    pytest.importorskip("osmnx")

    def ways_of(tags):
        road = "" if "highway" in tags else "highway=primary "
        (tmp_path / "city.osm").write_bytes(osm_xml({"a bend b": road + tags, "c d": "highway=road"}))
        return streets(wm.read_map(tmp_path / "city.osm")) & {"1 N 2", "2 S 1"}

    for tags in ("junction=circular", "highway=motorway", "oneway=no oneway:motorcar=yes", "vehicle:backward=no"):
        assert ways_of(tags) == {"1 N 2"}, tags
    for tags in ("oneway:motor_vehicle=-1", "oneway=-1 motor_vehicle:forward=no", "junction=roundabout oneway=-1"):
        assert ways_of(tags) == {"2 S 1"}, tags
    for tags in ("junction=roundabout oneway=no", "oneway=alternating", "access=no motor_vehicle=yes"):
        assert ways_of(tags) == {"1 N 2", "2 S 1"}, tags
    assert not ways_of("access=yes vehicle=no")
    with pytest.raises(wm.InputError, match="from '1' to '2': oneway is 'yes;no'"):
        ways_of("oneway=yes;no")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("city.osm", osm_xml({}), "is OpenStreetMap's OSM XML, and reading it needs osmnx"),
        ("city.osm.pbf", b"\0\0", "OpenStreetMap's binary format"),
        ("city.xml", b"<net><edge/></net>", "is XML that starts with <net>"),
    ],
)
def test_a_file_that_cannot_be_read_is_called_what_it_is(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setitem(sys.modules, "osmnx", None)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(wm.InputError, match=message):
        wm.read_map(tmp_path / name)


@given(worlds(), st.sampled_from([int, str]), st.integers(2, pickle.HIGHEST_PROTOCOL), st.floats(0, 0.99))
def test_a_map_pickle_is_read_whole_or_not_at_all(tmp_path_factory, world, kind, protocol, share):
    listed = [street.replace("n", "").split() for street in sorted(streets(world))]
    content = pickle.dumps({(kind(source), move): kind(target) for source, move, target in listed}, protocol)
    (path := tmp_path_factory.mktemp("map") / "map.pkl").write_bytes(content)
    assert streets(wm.read_map(path)) == set(map(" ".join, listed))
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(wm.InputError, match="not a whole pickle"):
        wm.read_map(path)


@given(
    st.recursive(
        st.none() | st.integers() | IDS, lambda each: st.lists(each) | st.dictionaries(IDS, each), max_leaves=5
    )
)
def test_a_pickle_of_anything_else_is_refused(tmp_path_factory, content):
    (path := tmp_path_factory.mktemp("map") / "map.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(wm.InputError, match="not a map of streets"):
        wm.read_map(path)


@pytest.fixture
def osmnx(monkeypatch):
    """A stand-in that knows one place, and notes each query and the cache that it would use."""

    def graph_from_place(query, *, network_type):
        fake.asked.append((query, network_type, str(fake.settings.cache_folder)))
        if query != "Lilliput":
            raise ConnectionError if query == "Offline" else ValueError("Nominatim could not\ngeocode it")
        return network([("a", "b"), ("b", "a")])

    settings = types.SimpleNamespace(cache_folder="./cache", requests_kwargs={})
    fake = types.SimpleNamespace(graph_from_place=graph_from_place, settings=settings, asked=[])
    monkeypatch.setitem(sys.modules, "osmnx", fake)
    return fake


def test_only_a_named_place_is_downloaded(osmnx, command, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no such file or folder; 'osm:PLACE' downloads" in refusal("world", "Lilliput", "--out", "city")
    with pytest.raises(wm.InputError, match="no such file"):
        wm.read_map("osm:Lilliput")
    assert not osmnx.asked
    assert "gave no streets" in refusal("world", "osm:Atlantis", "--out", "city")
    assert "the download failed" in refusal("world", "osm:Offline", "--out", "city")
    command("world", "osm:Lilliput", "--out", "city")
    assert streets(wm.load_world("city")) == streets(wm.read_place("Lilliput")) == {"a N b", "b S a"}
    assert osmnx.asked[-1][:2] == ("Lilliput", "drive") and osmnx.asked[-1][2].endswith("wmjax/osmnx")
    assert osmnx.settings.cache_folder == "./cache"
    monkeypatch.setitem(sys.modules, "osmnx", None)
    assert "needs osmnx" in refusal("world", "osm:Lilliput", "--out", "other")
