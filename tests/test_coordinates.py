"""Degrees, planes and projections give the same streets."""

import networkx as nx
import numpy as np
import pyproj
import pytest

import wmjax as wm
from wmjax.world.upstream import located

from .test_cities import PLACES, network, streets


def test_a_plane_keeps_its_metres():
    plane = network([((0, 0), (0, 1))], nx.Graph, {(0, 0): (5e6, 100), (0, 1): (5e6 + 300, 500)}, crs=None)
    world = wm.from_networkx(plane, crs="metres")
    assert streets(world) == {"0_0 NE 0_1", "0_1 SW 0_0"}
    np.testing.assert_allclose(np.diff(world.metres, axis=0), [[400, 300]])


@pytest.mark.parametrize(
    "crs", ["EPSG:32632", "{'proj': 'utm', 'zone': 32, 'datum': 'WGS84'}", "epsg:3413", "epsg:3857"]
)
def test_a_projection_is_undone(crs):
    """The polar projection's north is 55° from the true one here, and Mercator's metres are half as long."""
    forward = pyproj.Transformer.from_crs(4326, crs.replace("'", '"'), always_xy=True).transform
    projected = {name: forward(lon, lat)[::-1] for name, (lat, lon) in PLACES.items()}
    made = network([("a", "b"), ("a", "c")], places=projected, crs=crs)
    made.add_node("a", lat=60.0, lon=10.0)
    world = wm.from_networkx(made)
    assert streets(world) == {"a N b", "a NE c"}
    np.testing.assert_allclose(world.lat_lon, list(PLACES.values()), rtol=0, atol=1e-7)
    with pytest.raises(wm.InputError, match="unknown coordinate system 'mine'"):
        wm.from_networkx(made, crs="mine")


@pytest.mark.parametrize("form", ["to_wkt", "to_json", "to_string"])
@pytest.mark.parametrize("code", ["epsg:4326", "OGC:CRS84"])
def test_degrees_are_kept_however_their_system_is_written(code, form):
    world = wm.from_networkx(network([("a", "b")], crs=getattr(pyproj.CRS(code), form)()))
    assert world.lat_lon.tolist() == list(map(list, PLACES.values()))


def test_a_system_that_only_mentions_wgs_84_is_not_taken_for_it():
    from_paris = "+proj=longlat +datum=WGS84 +pm=paris"
    assert wm.from_networkx(network([("a", "b")], crs=from_paris)).lat_lon[0] == pytest.approx([60, 12.33723])
    bound = pyproj.CRS("epsg:32632").to_wkt()[:-1] + ',REMARK["from EPSG:4326"]]'
    world = wm.from_networkx(network([("a", "b")], places={"a": (0, 5e5), "b": (100, 5e5)}, crs=bound))
    assert world.lat_lon[0] == pytest.approx([0, 9])


@pytest.mark.parametrize("name", ["({}, {})", "(np.float64({}), np.float64({}))"])
def test_ids_that_were_tuples_are_the_tuples_ids(tmp_path, name):
    places = {(-5.0, 7.5): (7.5, -5.0), (-5.0, -9.0): (-9.0, -5.0)}
    made = network([list(places)], nx.Graph, places, crs="")
    nx.write_graphml(nx.relabel_nodes(made, lambda node: name.format(*node)), tmp_path / "city.graphml")
    expected = {"-5.0_7.5 S -5.0_-9.0", "-5.0_-9.0 N -5.0_7.5"}
    assert streets(wm.read_map(tmp_path / "city.graphml", crs="metres")) == expected
    assert streets(wm.from_networkx(made, crs="metres")) == expected


def test_a_city_across_the_antimeridian_is_cut_and_completed_like_any_other():
    grid = wm.grid_city(121)
    moved = grid.replace(lat_lon=(grid.lat_lon + np.array([0, 179.9955]) + 180) % 360 - 180)
    assert wm.district(moved, tuple(moved.lat_lon[60]), 45).ids == wm.district(grid, tuple(grid.lat_lon[60]), 45).ids
    known = {name: place for name, place in zip(moved.ids, moved.lat_lon, strict=True) if name != "r05c05"}
    np.testing.assert_allclose(located(moved, known, "known")[0].metres, grid.metres, atol=0.1)
