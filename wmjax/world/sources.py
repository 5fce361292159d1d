"""Reading a map from any of the kinds of file that hold one."""

from pathlib import Path

from wmjax.errors import InputError
from wmjax.world.conversion import MOVES_ARE_GIVEN, Conversion, convert
from wmjax.world.folder import EDGES_FILE, NODES_FILE, read_tables, table_files
from wmjax.world.graph import World
from wmjax.world.upstream import MAP_FILE, read_map_pickle
from wmjax.world.xml_maps import convert_xml

_TABLES = ".csv", ".tsv", ".txt"


def read_map(source: Path | str, *, two_way: bool = False, crs: str | None = None) -> World:
    """From GraphML, OSM XML, a folder of two tables, or Vafa et al.'s map. It never uses the network.

    `two_way` makes every street go both ways. `crs` says what x and y are: a system such as 'epsg:32618', or 'metres'.
    """
    return convert_map(Path(source), two_way, crs).told()


def convert_map(source: Path, two_way: bool, crs: str | None) -> Conversion:
    if not source.exists():
        raise InputError(f"{source}: no such file or folder")
    if source.suffix.lower() in _TABLES and source in table_files(source.parent):
        source = source.parent
    pickled = (source / MAP_FILE).is_file() and not (source / EDGES_FILE).exists()
    if pickled or source.suffix.lower() in (".pkl", ".pt"):
        if two_way:
            raise InputError(f"{source}: {MOVES_ARE_GIVEN}")
        return Conversion(read_map_pickle(source))
    if source.is_dir():
        return convert(*read_tables(source, crs), two_way)
    if source.suffix.lower() in _TABLES:
        raise InputError(f"{source}: a map takes two tables; put them in one folder, as {NODES_FILE} and {EDGES_FILE}")
    if source.suffix.lower() == ".pbf":
        raise InputError(f"{source}: is OpenStreetMap's binary format; save it as OSM XML, as 'osmium cat' does")
    return convert_xml(source, two_way, crs)
