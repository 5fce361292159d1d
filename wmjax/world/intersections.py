"""A table of intersections becomes ids with latitudes and longitudes."""

import ast
import re

import numpy as np
from jaxtyping import Float

from wmjax.errors import InputError
from wmjax.world.graph import MAX_INTERSECTIONS, on_equator, wrapped
from wmjax.world.table import Table

Positions = dict[str, tuple[float, float]]
COORDINATES = {"lat": ("lat", "latitude"), "lon": ("lon", "longitude", "lng", "long"), "x": ("x",), "y": ("y",)}
_NOWHERE = np.nan, np.nan
# An id is one word of a rides file, and must not turn into a formula when a spreadsheet opens nodes.csv.
_USABLE_ID = re.compile(r'-?\d+|[^\s,;|"=+@-][^\s,;|"]*')
_IN_DEGREES = re.compile(r"epsg:+4326\b|crs84|longlat|latlong|^wgs ?84$", re.IGNORECASE)
_WIDEST_CITY = 5.0  # degrees; x and y that spread further are more likely a drawing's


def positions(nodes: Table, crs: str | None = None) -> Positions:
    """NaN throughout for a map with no coordinates. `crs` says what x and y are."""
    ids = nodes.filled("id")
    if not ids:
        raise InputError(f"{nodes.source}: no intersections")
    if len(set(ids)) > MAX_INTERSECTIONS:
        raise InputError(f"{nodes.source}: more than the limit of {MAX_INTERSECTIONS:,} intersections")
    located = any(map(nodes.has, COORDINATES))
    places = map(tuple, _lat_lon(nodes, crs or "").tolist()) if located else [_NOWHERE] * len(ids)
    found: Positions = {}
    for row, (name, place) in enumerate(zip(ids, places, strict=True)):
        if not _USABLE_ID.fullmatch(name):
            raise nodes.error(
                row, f'the id {name!r} must be one word, without , ; | or " and not starting with = + - @'
            )
        if found.setdefault(name, place) != place:
            raise nodes.error(row, f"intersection {name!r} is listed again at another position")
    return found


def _lat_lon(nodes: Table, crs: str) -> Float[np.ndarray, "nodes 2"]:
    if nodes.has("lat") or nodes.has("lon"):
        try:
            return _degrees(nodes, "lat", "lon")
        except InputError:
            if not (crs and nodes.has("x")):  # OSMnx gives the intersections that it merges only x and y
                raise
    if crs and _IN_DEGREES.search(crs):
        return _degrees(nodes, "y", "x")
    for column in ("x", "y"):
        nodes.filled(column)
    x_y = np.stack([nodes.numbers("x"), nodes.numbers("y")], axis=1)
    if not crs:
        lat_lon = x_y[:, ::-1]
    elif crs.lower() in ("metres", "meters"):
        lat_lon = on_equator(x_y - x_y.min(axis=0))
    else:
        lat_lon = _unprojected(x_y, crs, nodes)
    on_earth = (np.abs(lat_lon) <= (90, 180)).all(axis=1)
    if not crs and not (on_earth.all() and np.ptp(wrapped(lat_lon, lat_lon[0]), axis=0).max() <= _WIDEST_CITY):
        raise InputError(
            f"{nodes.source}: x and y are not a city's degrees, and nothing says what they are; "
            "give their system, as in --crs epsg:32618, or --crs metres for a plane"
        )
    if not on_earth.all():
        raise nodes.error(on_earth.argmin(), f"x and y are nowhere on Earth in the system {crs[:60]!r}")
    return lat_lon


def _degrees(nodes: Table, north: str, east: str) -> Float[np.ndarray, "nodes 2"]:
    return np.stack([nodes.degrees(north, 90), nodes.degrees(east, 180)], axis=1)


def _unprojected(x_y: Float[np.ndarray, "nodes 2"], crs: str, nodes: Table) -> Float[np.ndarray, "nodes 2"]:
    """A projection's north is not true north, so its metres cannot be used as they are."""
    try:
        import pyproj
    except ImportError:
        raise InputError(
            f"{nodes.source}: has no lat and lon, and x and y are in the system {crs[:60]!r}; "
            "pip install pyproj, or save the map unprojected"
        ) from None
    try:
        system = ast.literal_eval(crs) if crs.startswith("{") else crs  # early OSMnx saved a dict
        lon, lat = pyproj.Transformer.from_crs(system, "epsg:4326", always_xy=True).transform(*x_y.T.tolist())
    except (pyproj.exceptions.ProjError, ValueError, SyntaxError, TypeError):
        raise InputError(f"{nodes.source}: unknown coordinate system {crs[:60]!r}; name it with --crs") from None
    return np.stack([lat, lon], axis=1)
