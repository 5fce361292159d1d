"""A street network as networkx holds it becomes two tables."""

__lazy_modules__ = ["networkx"]

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from wmjax.errors import InputError
from wmjax.world.conversion import NO_BEARINGS, OF_STREETS, Conversion, convert
from wmjax.world.directions import BOTH_WAYS, FORWARDS, Listing, with_compass_as_moves
from wmjax.world.graph import World
from wmjax.world.intersections import COORDINATES, id_of, one_word, positions
from wmjax.world.table import Columns, Table, find_columns, quoted


def from_networkx(graph: nx.Graph, *, two_way: bool = False, crs: str | None = None) -> World:
    """Nodes need `lat` and `lon`, or `x` and `y`. Edges may have a `length` and a `oneway`, or each a `move`."""
    return convert_graph(graph, "the graph", two_way, crs).told()


def convert_graph(graph: nx.Graph, source: Path | str, two_way: bool, crs: str | None) -> Conversion:
    ids = {node: id_of(node) for node in graph}
    if len(set(ids.values())) < len(ids):
        raise InputError(f"{source}: two nodes have the same id once written as text, as 1 and '1' have")
    names = list(ids.values())
    attributes = _attributes(graph.nodes.values(), graph.graph.get("node_default"))
    nodes = _table(source, {"id": names}, attributes, COORDINATES, lambda row: f"intersection {names[row]!r}")

    ends = [(ids[here], ids[there]) for here, there in graph.edges()]
    attributes = _attributes((data for *_, data in graph.edges(data=True)), graph.graph.get("edge_default"))
    listing = Listing(FORWARDS)
    if not graph.is_directed():
        ends, listing = _oriented(ends, attributes)
    columns = {"source": [here for here, _ in ends], "target": [there for _, there in ends]}
    edges = _table(
        source, columns, attributes, OF_STREETS, lambda row: "the street from {!r} to {!r}".format(*ends[row])
    )
    edges = with_compass_as_moves(edges)
    if edges.has("move") and not graph.is_directed():
        raise InputError(f"{source}: is undirected, so nothing says which way its moves lead; {edges.seen}")
    if not edges.has("move") and ends and not any(map(nodes.has, COORDINATES)):
        raise InputError(f"{source}: {NO_BEARINGS}; {nodes.seen}")
    return convert(positions(nodes, crs or str(graph.graph.get("crs") or "")), edges, two_way, listing)


def _attributes(items: Iterable[Mapping[Any, Any]], defaults: Mapping[Any, Any] | None) -> dict[str, list[str]]:
    """networkx keeps GraphML's default values apart."""
    items, defaults = list(items), defaults or {}
    keys = sorted(set(defaults).union(*items), key=str)
    return {str(key): [_cell(item.get(key, defaults.get(key))) for item in items] for key in keys if key != "geometry"}


def _cell(value: Any) -> str:
    text = id_of(value) if isinstance(value, tuple) else str(value).strip()
    return "" if text in ("None", "nan") else text


def _table(
    source: Path | str,
    given: Mapping[str, list[str]],
    attributes: Mapping[str, list[str]],
    wanted: Columns,
    name_row: Callable[[int], str],
) -> Table:
    names = list(attributes)
    found = {column: names[places[-1]] for column, places in find_columns(names, wanted).items()}
    columns = {**given, **{column: attributes[name] for column, name in found.items()}}
    others = [(name, cells) for name, cells in attributes.items() if name not in found.values()]
    return Table(source, columns, name_row, others, f"the attributes are {quoted(', '.join(names))}")


def _oriented(
    ends: list[tuple[str, str]], attributes: Mapping[str, list[str]]
) -> tuple[list[tuple[str, str]], Listing]:
    """An undirected graph forgets the order of a street's ends, but OSMnx notes it in `from` and `to`."""
    starts, stops = (map(one_word, attributes.get(name, [""] * len(ends))) for name in ("from", "to"))
    noted = list(zip(starts, stops, strict=True))
    known = [set(note) == set(pair) for note, pair in zip(noted, ends, strict=True)]
    ordered = [note if is_known else pair for note, pair, is_known in zip(noted, ends, known, strict=True)]
    return ordered, Listing(BOTH_WAYS, np.array(known, bool))


def cause_of(error: Exception) -> str:
    """What a library raised, on one line."""
    return " ".join(f"{type(error).__name__}: {error}"[:160].split())
