"""Street networks as networkx holds them: from Python, from GraphML, and from OpenStreetMap through OSMnx."""

import contextlib
import gc
import gzip
import io
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wmjax import progress
from wmjax.errors import InputError
from wmjax.files import cache_folder, require_file
from wmjax.world.conversion import Conversion, convert
from wmjax.world.graph import World
from wmjax.world.intersections import COORDINATES, positions
from wmjax.world.table import Columns, Table, name_columns, plain_name

if TYPE_CHECKING:
    import networkx as nx

MAX_GRAPHML_BYTES = 1024**3


def from_networkx(graph: "nx.Graph", *, two_way: bool = False, crs: str | None = None) -> World:
    """Nodes need `lat` and `lon`, or `x` and `y`. Edges may have a `length`, or each a `move`."""
    return convert_graph(graph, "the graph", two_way, crs).told()


def read_place(name: str, *, two_way: bool = False) -> World:
    """Download the drivable streets of a place, such as 'Piedmont, California', with OSMnx."""
    return convert_place(name, two_way).told()


def convert_graph(graph: "nx.Graph", source: Path | str, two_way: bool, crs: str | None) -> Conversion:
    ids = {node: _id(node) for node in graph}
    if len(set(ids.values())) < len(ids):
        raise InputError(f"{source}: two nodes have the same id once written as text, as 1 and '1' have")
    names = list(ids.values())
    columns = {"id": names, **_attributes(list(graph.nodes.values()), COORDINATES)}
    nodes = Table(source, columns, lambda row: f"intersection {names[row]!r}")

    edges = [(ids[here], ids[there], data) for here, there, data in graph.edges(data=True)]
    columns = _attributes([data for *_, data in edges], {"length": ("length",), "move": ("move",)})
    if not graph.is_directed():
        if "move" in columns:
            raise InputError(f"{source}: is undirected, so nothing says which way its moves lead")
        edges = [_oriented(*edge) for edge in edges]
        columns["oneway"] = [data["oneway"] for *_, data in edges]
    columns |= {"source": [edge[0] for edge in edges], "target": [edge[1] for edge in edges]}
    streets = Table(source, columns, lambda row: f"the street from {edges[row][0]!r} to {edges[row][1]!r}")
    return convert(positions(nodes, crs or str(graph.graph.get("crs") or "")), streets, two_way)


def _id(node: Hashable) -> str:
    return "_".join(map(_id, node)) if isinstance(node, tuple) else str(node)


def _attributes(items: Sequence[Mapping[Any, Any]], columns: Columns) -> dict[str, list[str]]:
    keys = {plain_name(str(key)): key for key in sorted(set().union(*items), key=str)}
    found = name_columns(list(keys), columns)
    return {column: [_cell(item.get(keys[name])) for item in items] for column, name in found.items()}


def _cell(value: Any) -> str:
    text = str(value).strip()
    return "" if text in ("None", "nan") else text


def _oriented(here: str, there: str, data: Mapping[str, Any]) -> tuple[str, str, Mapping[str, Any]]:
    """An undirected street goes both ways, unless OSMnx noted that it is one-way, and which way."""
    start, end = _id(data.get("from")), _id(data.get("to"))
    if str(data.get("oneway")) == "True" and {start, end} == {here, there}:
        return start, end, {"oneway": "true"}
    return here, there, {"oneway": "false"}


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A large city is millions of live objects, and scanning them for garbage triples the time to read it."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def convert_graphml(path: Path, two_way: bool, crs: str | None) -> Conversion:
    import networkx as nx

    require_file(path)
    too_large = InputError(f"{path}: larger than the limit of {MAX_GRAPHML_BYTES // 1024**3} GiB for GraphML")
    if path.stat().st_size > MAX_GRAPHML_BYTES:
        raise too_large
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        try:
            if len(content := file.read(MAX_GRAPHML_BYTES + 1)) > MAX_GRAPHML_BYTES:
                raise too_large
            with warnings.catch_warnings(action="ignore"):  # of ports and untyped keys, which a map does not need
                # Edges get new keys, since parallel ones with one id would be merged.
                graph = nx.read_graphml(io.BytesIO(content.lstrip()), str, lambda _: None, force_multigraph=True)
        except InputError:
            raise
        except Exception as error:  # the parser passes on whatever a wrong key, type or encoding raises
            raise InputError(f"{path}: not a whole GraphML file ({_cause(error)})") from None
    return convert_graph(graph, path, two_way, crs)


def convert_place(name: str, two_way: bool) -> Conversion:
    if not name.strip():
        raise InputError("name a place, as in 'Piedmont, California'")
    try:
        import osmnx
    except ImportError:
        raise InputError("reading a place needs OSMnx: pip install osmnx, or the 'osm' extra") from None
    own_cache = osmnx.settings.cache_folder
    if own_cache == "./cache":  # its default, which would litter the working folder
        osmnx.settings.cache_folder = cache_folder() / "osmnx"
    try:
        with progress.doing(f"Asking OpenStreetMap for {name}"):
            graph = osmnx.graph_from_place(name, network_type="drive")
    except OSError as error:
        raise InputError(f"{name}: the download failed ({type(error).__name__}); check the connection") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: OpenStreetMap gave no streets for this place ({_cause(error)})") from None
    finally:
        osmnx.settings.cache_folder = own_cache
    return convert_graph(graph, name, two_way, None)


def _cause(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}"[:160].split())
