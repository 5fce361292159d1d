"""A table of intersections becomes ids with latitudes and longitudes."""

__lazy_modules__ = ["pyproj"]

import ast
import contextlib
import re
import unicodedata
import warnings
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal

import numpy as np
import pyproj
from jaxtyping import Float

from wmjax.errors import InputError
from wmjax.world.graph import MAX_INTERSECTIONS, on_equator, wrapped
from wmjax.world.table import Table

Positions = dict[str, tuple[float, float]]
COORDINATES = {
    "lat": ("lat", "latitude"),
    "lon": ("lon", "longitude", "lng", "long"),
    "x": ("x", "x_coord", "x_coordinate", "easting"),
    "y": ("y", "y_coord", "y_coordinate", "northing"),
}
UNKNOWN = -1
_NOWHERE = np.nan, np.nan
# An id is one word of a rides file, and must not turn into a formula when a spreadsheet opens nodes.csv.
_USABLE_ID = re.compile(r'-\d+|-[\d.e-]+(_[\d.e-]+)+|[^\s,;|"=+@-][^\s,;|"]*')
_FLOAT = re.compile(r"\d{1,15}\.(0|00|0{4,20})|\d(\.\d{1,20})?[eE]\+?\d{1,2}")  # 1.000 may be a thousand
_WIDEST_CITY = 5.0  # degrees; x and y that spread further are more likely a drawing's


def one_word(name: str) -> str:
    """A tuple that was saved as text, as in '(500.0, 700.0)', is 500.0_700.0."""
    if name.startswith("(") and name.endswith(")") and "," in name:
        return re.sub(r"np\.\w+|[()' ]", "", name).replace(",", "_")
    return name


def id_of(node: Hashable) -> str:
    """For a Python object."""
    return "_".join(map(id_of, node)) if isinstance(node, tuple) else one_word(str(node))


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def usual_spelling(name: str) -> str:
    """Accents join their letters, and a whole number that was saved as a float, as in 12.0 or 1.2e+01, is 12."""
    if _FLOAT.fullmatch(name) and (number := Decimal(name)) == int(number) and int(number.as_tuple().exponent) <= 0:
        return str(int(number))  # but not 1.2e+07, which has lost digits
    return composed(name)


def numbering(ids: Sequence[str]) -> Callable[[str], int]:
    """From an id, as it is or in its usual spelling, to its place in `ids` or else `UNKNOWN`."""
    node_of = {spell(name): node for spell in (composed, str) for node, name in enumerate(ids)}
    return lambda name: node_of[name] if name in node_of else node_of.get(usual_spelling(name), UNKNOWN)


def positions(nodes: Table, crs: str | None = None) -> Positions:
    """NaN throughout for a map with no coordinates. `crs` says what x and y are."""
    ids = list(map(one_word, nodes.filled("id")))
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
    if not crs:
        lat_lon = _x_y(nodes)[:, ::-1]
    elif crs.lower() in ("metres", "meters", "metre", "meter", "m"):
        x_y = _x_y(nodes)
        lat_lon = on_equator(x_y - x_y.min(axis=0))
    else:
        lat_lon = _unprojected(nodes, crs)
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


def _x_y(nodes: Table) -> Float[np.ndarray, "nodes 2"]:
    for column in ("x", "y"):
        nodes.filled(column)
    return np.stack([nodes.numbers("x"), nodes.numbers("y")], axis=1)


def _unprojected(nodes: Table, crs: str) -> Float[np.ndarray, "nodes 2"]:
    """A projection's north is not true north, so its metres cannot be used as they are."""

    given = crs
    with contextlib.suppress(ValueError, SyntaxError):
        given = ast.literal_eval(crs)  # early OSMnx saved a dict
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of 'init', in that dict
            system = pyproj.CRS(given)
            to_degrees = pyproj.Transformer.from_crs(system, "epsg:4326", always_xy=True)
    except (pyproj.exceptions.ProjError, ValueError, TypeError):
        raise InputError(
            f"{nodes.source}: unknown coordinate system {crs[:60]!r}; name it with --crs, as in epsg:32618 or metres"
        ) from None
    x_y = _degrees(nodes, "y", "x")[:, ::-1] if system.is_geographic else _x_y(nodes)
    lon, lat = to_degrees.transform(*x_y.T.tolist())
    return np.stack([lat, lon], axis=1)
