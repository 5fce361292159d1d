"""A world on disk: a folder with `nodes.csv` (id,lat,lon) and `edges.csv` (source,move,target)."""

import csv
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from wmjax.errors import InputError
from wmjax.files import atomically, require_vacant
from wmjax.world.conversion import convert
from wmjax.world.graph import MOVES, World
from wmjax.world.intersections import COORDINATES, Positions, positions
from wmjax.world.table import Table, read_table

NODES_FILE, EDGES_FILE = "nodes.csv", "edges.csv"
_ID = {"id": ("id", "osmid", "node", "node_id", "nodeid", "osm_id")}
# Where OSMnx writes both pairs, `from` and `to` have the direction of travel.
_ENDS = {
    "source": ("source", "from", "u", "src", "start", "source_id", "from_id", "from_node", "from_node_id"),
    "target": ("target", "to", "v", "dst", "end", "target_id", "to_id", "to_node", "to_node_id"),
}
_OF_STREETS = {
    "move": ("move", "moves", "direction"),
    "length": ("length", "length_m"),
    "oneway": ("oneway", "one_way"),
}


def load_world(folder: Path | str) -> World:
    folder = Path(folder)
    if not folder.is_dir():
        found = "is a file; convert it with 'wmjax world'" if folder.exists() else "no such folder"
        raise InputError(f"{folder}: {found}; a world is a folder with {NODES_FILE} and {EDGES_FILE}")
    nodes, edges = read_tables(folder)
    if edges.has("source") and not edges.has("move"):
        raise InputError(f"{edges.source}: has no 'move' column; 'wmjax world {folder} --out DIR' adds one")
    return convert(nodes, edges).world


def read_tables(folder: Path, crs: str | None = None) -> tuple[Positions, Table]:
    nodes, edges = read_nodes(folder / NODES_FILE, crs), read_table(folder / EDGES_FILE, _ENDS, _OF_STREETS)
    for name in nodes:
        if name.lower() in ("total", "sum") and not any(name in edges.columns[end] for end in _ENDS):
            raise InputError(f"{folder / NODES_FILE}: {name!r} has no streets and looks like a row of sums; remove it")
    return nodes, edges


def read_nodes(path: Path, crs: str | None = None) -> Positions:
    """A map with no coordinates at all leaves both columns empty."""
    nodes = read_table(path, _ID, COORDINATES)
    if not nodes.columns.keys() & COORDINATES:
        raise InputError(f"{path}: has no columns of coordinates: 'lat' and 'lon', or 'x' and 'y'")
    return positions(nodes, crs)


def save_world(world: World, folder: Path | str) -> None:
    require_vacant(Path(folder))
    ids = world.ids
    places = np.asarray(world.lat_lon).tolist() if world.has_coordinates else [("", "")] * len(ids)
    nodes = ((name, *place) for name, place in zip(ids, places, strict=True))
    edges = ((ids[source], MOVES[move], ids[target]) for source, move, target in zip(*world.streets(), strict=True))
    with atomically(Path(folder)) as draft:
        draft.mkdir()
        _write_csv(draft / NODES_FILE, ("id", "lat", "lon"), nodes)
        _write_csv(draft / EDGES_FILE, ("source", "move", "target"), edges)


def _write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
