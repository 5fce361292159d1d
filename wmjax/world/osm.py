"""OpenStreetMap's drivable streets through OSMnx: of a place by its name, and of a file."""

__lazy_modules__ = ["networkx", "wmjax.world.servers"]

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import networkx as nx

from wmjax import progress
from wmjax.errors import InputError, from_extra
from wmjax.files import cache_folder
from wmjax.world.conversion import Conversion
from wmjax.world.graph import World
from wmjax.world.networks import cause_of, convert_graph
from wmjax.world.servers import ask_overpass

_FOR_CARS = {
    "motorway",
    "trunk",
    "primary",
    "secondary",
    "tertiary",
    "unclassified",
    "residential",
    "living_street",
    "road",
}
_ACCESS = "motorcar", "motor_vehicle", "vehicle", "access"  # the narrowest tag that a way has decides
_ONE_WAY = *(f"oneway:{tag}" for tag in _ACCESS[:-1]), "oneway"
_ONE_SIDE = {f"{tag}:{side}": oneway for tag in _ACCESS for side, oneway in [("backward", "yes"), ("forward", "-1")]}


def read_place(name: str, *, two_way: bool = False) -> World:
    """Download the drivable streets of a place, such as 'Piedmont, California', with OSMnx."""
    return convert_place(name, two_way).told()


def convert_place(name: str, two_way: bool) -> Conversion:

    if not name.strip():
        raise InputError("name a place, as in 'Piedmont, California'")
    osmnx = from_extra("osm", "osmnx", "reading a place")
    cache = osmnx.settings.cache_folder
    if cache == "./cache":  # its default, which would litter the working folder
        cache = cache_folder() / "osmnx"

    def download(hooks: dict[str, Any]) -> nx.Graph:
        options = osmnx.settings.requests_kwargs | {"hooks": hooks}
        try:
            with _set(osmnx.settings, cache_folder=cache, requests_kwargs=options):
                return osmnx.graph_from_place(name, network_type="drive")
        except OSError as error:
            raise InputError(f"{name}: the download failed ({type(error).__name__}); check the connection") from None
        except (ValueError, TypeError) as error:
            raise InputError(f"{name}: OpenStreetMap gave no streets for this place ({cause_of(error)})") from None

    with progress.doing(f"Asking OpenStreetMap for {name}"):
        graph = ask_overpass(name, download)
    return convert_graph(graph, name, two_way, None)


def read_osm_xml(path: Path) -> nx.Graph:
    """A file also holds footpaths, rivers and buildings. An intersection is where streets meet or one of them ends."""
    osmnx = from_extra("osm", "osmnx", f"{path}: is OpenStreetMap's OSM XML, and reading it")
    tags = ["highway", "junction", "area", *_ACCESS, *_ONE_WAY, *_ONE_SIDE]
    with _set(osmnx.settings, useful_tags_way=tags, all_oneway=True):  # each way once, with its tags as they are
        ways = osmnx.graph_from_xml(path, simplify=False, retain_all=True)
    graph = type(ways)(**ways.graph)
    graph.add_edges_from(street for way in ways.edges(data=True) if _is_for_cars(way[2]) for street in _streets(*way))
    if not graph:
        raise InputError(f"{path}: is OSM XML with no streets for cars")
    graph.add_nodes_from([(node, ways.nodes[node]) for node in graph])
    return osmnx.simplify_graph(graph, edge_attrs_differ=["osmid"], remove_rings=False)


def _is_for_cars(tags: Mapping[str, Any]) -> bool:
    access = next(filter(None, map(tags.get, _ACCESS)), "yes")
    is_road = tags.get("highway", "").removesuffix("_link") in _FOR_CARS
    return is_road and tags.get("area") != "yes" and access not in ("no", "private")


def _streets(start: int, stop: int, tags: dict[str, Any]) -> list[tuple[int, int, dict[str, Any]]]:
    """OSMnx alone would heed only `oneway` and roundabouts. An unknown value is passed on, and refused."""
    if tags.get("oneway") in ("-1", "reverse", "T"):  # OSMnx has turned these round
        start, stop, tags = stop, start, tags | {"oneway": "-1"}
    is_implied = tags.get("junction") in ("roundabout", "circular") or tags["highway"] == "motorway"
    said = [oneway for tag, oneway in _ONE_SIDE.items() if tags.get(tag) == "no"] + list(map(tags.get, _ONE_WAY))
    oneway = next(filter(None, said), "yes" if is_implied else "no")
    kept = {"osmid": tags["osmid"], "length": tags["length"], "oneway": "no"}
    if oneway.lower() in ("no", "false", "0", "alternating", "reversible"):
        return [(start, stop, kept), (stop, start, kept)]
    return [(start, stop, kept | {"oneway": oneway})]


@contextlib.contextmanager
def _set(settings: object, **values: Any) -> Iterator[None]:
    """OSMnx's settings are global, and the user's own."""
    before = {name: getattr(settings, name) for name in values}
    vars(settings).update(values)
    try:
        yield
    finally:
        vars(settings).update(before)
