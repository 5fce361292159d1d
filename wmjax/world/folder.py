"""A world on disk: a folder with `nodes.csv` (id,lat,lon) and `edges.csv` (source,move,target)."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from wmjax.errors import InputError
from wmjax.files import atomically, require_vacant
from wmjax.world.conversion import OF_STREETS, convert
from wmjax.world.directions import with_compass_as_moves
from wmjax.world.district import require_reachable
from wmjax.world.graph import World
from wmjax.world.intersections import COORDINATES, Positions, positions
from wmjax.world.moves import are_compass_points
from wmjax.world.table import Table, read_table

NODES_FILE, EDGES_FILE = "nodes.csv", "edges.csv"
# A world's own name comes first. GMNS has node.csv and link.csv.
_NODES_FILES = [f"{stem}.{kind}" for kind in ("csv", "tsv", "txt") for stem in ("nodes", "node", "vertices")]
_EDGES_FILES = [f"{stem}.{kind}" for kind in ("csv", "tsv", "txt") for stem in ("edges", "edge", "links", "link")]
_ID = {"id": ("id", "osmid", "node", "node_id", "osm_id")}
# Where OSMnx writes both pairs, `from` and `to` have the direction of travel.
_ENDS = {
    column: [*(stem + suffix for suffix in ("", "_id", "_node", "_node_id") for stem in stems), *more]
    for column, stems, more in [
        (
            "source",
            ("source", "from", "u", "src", "start"),
            ("node_start", "a_node", "init_node", "f_node", "origin", "orig"),
        ),
        (
            "target",
            ("target", "to", "v", "dst", "end"),
            ("node_end", "b_node", "term_node", "t_node", "destination", "dest"),
        ),
    ]
}


def load_world(folder: Path | str) -> World:
    """The `World` in a folder with nodes.csv and edges.csv."""
    folder = Path(folder)
    if not folder.is_dir():
        found = "is a file; convert it with 'wmjax world'" if folder.exists() else "no such folder"
        raise InputError(f"{folder}: {found}; a world is a folder with {NODES_FILE} and {EDGES_FILE}")
    nodes, edges = read_tables(folder)
    if edges.has("source") and not edges.has("move"):
        remedy = f"'wmjax world {folder} --out DIR' adds one, if the intersections have coordinates"
        raise InputError(f"{edges.source}: has no 'move' column; {remedy}; {edges.seen}")
    read = convert(nodes, edges)
    require_reachable(read.world, edges.source)
    return read.told()


def read_tables(folder: Path, crs: str | None = None) -> tuple[Positions, Table]:
    nodes_file, edges_file = table_files(folder)
    table = read_table(nodes_file, _ID, COORDINATES)
    edges = with_compass_as_moves(read_table(edges_file, _ENDS, OF_STREETS))
    # Except in an automaton, other columns are likely to be coordinates under names that we do not know.
    if table.others and are_compass_points(filter(None, edges.columns.get("move", ()))):
        _require_coordinates(table)
    nodes = positions(table, crs)
    for name in nodes:
        if name.lower() in ("total", "sum") and not any(name in edges.columns[end] for end in _ENDS):
            raise InputError(f"{nodes_file}: {name!r} has no streets and looks like a row of sums; remove it")
    return nodes, edges


def table_files(folder: Path) -> tuple[Path, Path]:
    return _one_of(_NODES_FILES, folder), _one_of(_EDGES_FILES, folder)


def _one_of(names: Sequence[str], folder: Path) -> Path:
    if (own := folder / names[0]).exists():
        return own
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise InputError(f"{folder}: has both {found[0].name} and {found[1].name}; name the one to read {own.name}")
    return found[0] if found else own


def read_nodes(path: Path, crs: str | None = None) -> Positions:
    _require_coordinates(nodes := read_table(path, _ID, COORDINATES))
    return positions(nodes, crs)


def _require_coordinates(nodes: Table) -> None:
    """A map with no coordinates at all may leave both columns empty."""
    if not nodes.columns.keys() & COORDINATES:
        cause = "has no columns of coordinates: 'lat' and 'lon', or 'x' and 'y'"
        raise InputError(f"{nodes.source}: {cause}; {nodes.seen}")


def save_world(world: World, folder: Path | str) -> None:
    """Write a new world folder."""
    require_vacant(Path(folder))
    require_reachable(world, "the world")
    ids, moves = world.ids, world.moves
    places = np.asarray(world.lat_lon).tolist() if world.has_coordinates else [("", "")] * len(ids)
    nodes = ((name, *place) for name, place in zip(ids, places, strict=True))
    edges = ((ids[source], moves[move], ids[target]) for source, move, target in zip(*world.streets(), strict=True))
    with atomically(Path(folder)) as draft:
        draft.mkdir()
        _write_csv(draft / NODES_FILE, ("id", "lat", "lon"), nodes)
        _write_csv(draft / EDGES_FILE, ("source", "move", "target"), edges)


def _write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
