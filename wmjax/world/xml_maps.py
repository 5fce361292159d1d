"""Maps in XML: GraphML, which networkx reads, and OpenStreetMap's own format, which OSMnx reads."""

__lazy_modules__ = ["networkx"]

import bz2
import contextlib
import gc
import gzip
import io
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import networkx as nx

from wmjax.errors import InputError
from wmjax.files import require_file
from wmjax.world.conversion import Conversion
from wmjax.world.networks import cause_of, convert_graph
from wmjax.world.osm import read_osm_xml

MAX_XML_BYTES = 1024**3
_GRAPHML_SPELLINGS = {  # networkx would pass over the first of each, and with it a street's direction
    b' directed="0"': b' directed="false"',
    b' directed="1"': b' directed="true"',
    b' for="all"': b' for="edge"',  # it looks at this only to place a key's default
}
_UNPACKERS: dict[str, Callable[[Path, str], Any]] = {".gz": gzip.open, ".bz2": bz2.open}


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
def convert_xml(path: Path, two_way: bool, crs: str | None) -> Conversion:
    require_file(path)
    fault = "not a whole GraphML file, nor OSM XML"
    with _UNPACKERS.get(path.suffix.lower(), open)(path, "rb") as file:
        try:
            content = _content(path, file)
            kind = next(ElementTree.iterparse(io.BytesIO(content), ["start"]))[1].tag.rpartition("}")[2]
            with warnings.catch_warnings(action="ignore"):  # of ports and untyped keys, which a map does not need
                if kind == "osm":
                    fault = "is OSM XML that OSMnx cannot read"
                    graph = read_osm_xml(path)
                elif kind == "graphml":
                    fault = "not a whole GraphML file, or one that networkx cannot read"
                    graph = _read_graphml(content)
                else:
                    raise InputError(f"{path}: is XML that starts with <{kind[:40]}>, not GraphML or OSM XML")
        except InputError:
            raise
        except Exception as error:  # the parsers pass on whatever a wrong key, type or encoding raises
            raise InputError(f"{path}: {fault} ({cause_of(error)})") from None
    return convert_graph(graph, path, two_way, crs)


def _read_graphml(content: bytes) -> nx.Graph:

    for written, known in _GRAPHML_SPELLINGS.items():
        content = content.replace(written, known)
    # Edges get new keys, since parallel ones with one id would be merged.
    return nx.read_graphml(io.BytesIO(content), str, lambda _: None, force_multigraph=True)


def _content(path: Path, file: IO[bytes]) -> bytes:
    if path.stat().st_size > MAX_XML_BYTES or len(content := file.read(MAX_XML_BYTES + 1)) > MAX_XML_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_XML_BYTES // 1024**3} GiB for a map in XML")
    return content.lstrip()
