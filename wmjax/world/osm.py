"""OpenStreetMap's drivable streets through OSMnx: of a place by its name, and of a file."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wmjax import progress
from wmjax.errors import InputError
from wmjax.files import cache_folder
from wmjax.world.conversion import Conversion
from wmjax.world.graph import World
from wmjax.world.networks import cause_of, convert_graph

if TYPE_CHECKING:
    import networkx as nx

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
_CLOSED = {"area": ("yes",), **dict.fromkeys(["access", "motor_vehicle", "motorcar"], ("no", "private"))}


def read_place(name: str, *, two_way: bool = False) -> World:
    """Download the drivable streets of a place, such as 'Piedmont, California', with OSMnx."""
    return convert_place(name, two_way).told()


def convert_place(name: str, two_way: bool) -> Conversion:
    from wmjax.world.servers import ask_overpass

    if not name.strip():
        raise InputError("name a place, as in 'Piedmont, California'")
    osmnx = _osmnx("reading a place")
    cache = osmnx.settings.cache_folder
    if cache == "./cache":  # its default, which would litter the working folder
        cache = cache_folder() / "osmnx"

    def download(hooks: dict[str, Any]) -> "nx.Graph":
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


def read_osm_xml(path: Path) -> "nx.Graph":
    """A file also holds footpaths, rivers and buildings. An intersection is where streets meet or one of them ends."""
    osmnx = _osmnx(f"{path}: is OpenStreetMap's OSM XML, and reading it")
    with _set(osmnx.settings, useful_tags_way=["highway", "oneway", "junction", *_CLOSED], all_oneway=False):
        graph = osmnx.graph_from_xml(path, simplify=False, retain_all=True)
    streets = [edge for edge, tags in graph.edges.items() if _is_for_cars(tags)]
    if not streets:
        raise InputError(f"{path}: is OSM XML with no streets for cars")
    return osmnx.simplify_graph(graph.edge_subgraph(streets).copy(), edge_attrs_differ=["osmid"], remove_rings=False)


def _is_for_cars(tags: Mapping[str, Any]) -> bool:
    is_road = tags.get("highway", "").removesuffix("_link") in _FOR_CARS
    return is_road and not any(tags.get(tag) in values for tag, values in _CLOSED.items())


def _osmnx(purpose: str) -> Any:
    try:
        import osmnx
    except ImportError:
        raise InputError(f"{purpose} needs OSMnx: pip install osmnx, or the 'osm' extra") from None
    return osmnx


@contextlib.contextmanager
def _set(settings: object, **values: Any) -> Iterator[None]:
    """OSMnx's settings are global, and the user's own."""
    before = {name: getattr(settings, name) for name in values}
    vars(settings).update(values)
    try:
        yield
    finally:
        vars(settings).update(before)
