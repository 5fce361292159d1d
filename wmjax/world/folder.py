"""A world on disk: a folder with `nodes.csv` (id,lat,lon) and `edges.csv` (source,move,target)."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from wmjax.errors import InputError
from wmjax.files import atomically, require_vacant
from wmjax.world.graph import MAX_INTERSECTIONS, MOVES, NO_STREET, World
from wmjax.world.table import read_table

NODE_COLUMNS, EDGE_COLUMNS = ("id", "lat", "lon"), ("source", "move", "target")
_NOWHERE = np.nan, np.nan
# An id is one word of a rides file, and must not turn into a formula when a spreadsheet opens nodes.csv.
_USABLE_ID = re.compile(r'-?\d+|[^\s,;|"=+@-][^\s,;|"]*')


def load_world(folder: Path | str) -> World:
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder; a world is a folder with nodes.csv and edges.csv")
    nodes = read_nodes(folder / "nodes.csv")
    next_node = _read_edges(folder / "edges.csv", list(nodes))
    for node, name in enumerate(nodes):
        if name.lower() in ("total", "sum") and (next_node[node] == NO_STREET).all() and node not in next_node:
            raise InputError(f"{folder / 'nodes.csv'}: {name!r} has no streets and looks like a row of sums; remove it")
    return World.build(list(nodes), np.array(list(nodes.values())), next_node)


def save_world(world: World, folder: Path | str) -> None:
    require_vacant(Path(folder))
    ids = world.ids
    places = np.asarray(world.lat_lon).tolist() if world.has_coordinates else [("", "")] * len(ids)
    nodes = ((name, *place) for name, place in zip(ids, places, strict=True))
    edges = ((ids[source], MOVES[move], ids[target]) for source, move, target in zip(*world.streets(), strict=True))
    with atomically(Path(folder)) as draft:
        draft.mkdir()
        _write_csv(draft / "nodes.csv", NODE_COLUMNS, nodes)
        _write_csv(draft / "edges.csv", EDGE_COLUMNS, edges)


def _write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def read_nodes(path: Path) -> dict[str, tuple[float, float]]:
    """A map with no coordinates at all leaves both columns empty."""
    nodes: dict[str, tuple[float, float]] = {}
    rows = list(read_table(path, NODE_COLUMNS, may_be_empty=("lat", "lon")))
    unlocated = not any(lat or lon for _, (_, lat, lon) in rows)
    for place, (name, lat, lon) in rows:
        if not _USABLE_ID.fullmatch(name):
            raise InputError(
                f'{place}: the id {name!r} must be one word, without , ; | or " and not starting with = + - @'
            )
        position = _NOWHERE if unlocated else (_degrees(place, "lat", lat, 90), _degrees(place, "lon", lon, 180))
        if nodes.setdefault(name, position) != position:
            raise InputError(f"{place}: intersection {name!r} is listed again at another position")
        if len(nodes) > MAX_INTERSECTIONS:
            raise InputError(f"{place}: more than the limit of {MAX_INTERSECTIONS:,} intersections")
    if not nodes:
        raise InputError(f"{path}: no intersections")
    return nodes


def _degrees(place: str, column: str, text: str, limit: int) -> float:
    if not text:
        raise InputError(f"{place}: no value for '{column}'")
    try:
        value = float(text.replace(",", ".").replace("−", "-"))  # degrees never have a thousands separator
    except ValueError:
        value = np.nan
    if not abs(value) <= limit:
        raise InputError(f"{place}: {column} is {text!r}, not a number of degrees from -{limit} to {limit}")
    return value


def _read_edges(path: Path, ids: list[str]) -> np.ndarray:
    node_of = {name: node for node, name in enumerate(ids)}
    next_node = np.full((len(ids), len(MOVES)), NO_STREET)
    for place, (source, move, target) in read_table(path, EDGE_COLUMNS):
        for name in (source, target):
            if name not in node_of:
                raise InputError(f"{place}: unknown intersection {name!r} (not in nodes.csv)")
        if move.upper() not in MOVES:
            raise InputError(f"{place}: unknown move {move!r}; the moves are {' '.join(MOVES)}")
        slot = node_of[source], MOVES.index(move.upper())
        if next_node[slot] not in (NO_STREET, node_of[target]):
            raise InputError(f"{place}: move {move} from {source!r} already leads to {ids[next_node[slot]]!r}")
        next_node[slot] = node_of[target]
    if (next_node == NO_STREET).all():
        raise InputError(f"{path}: no streets")
    return next_node
