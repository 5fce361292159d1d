"""`wmjax world`: a map from any source becomes a world folder, with a picture and an account of what was dropped."""

__lazy_modules__ = [
    "wmjax",
    "wmjax.world.conversion",
    "wmjax.world.district",
    "wmjax.world.folder",
    "wmjax.world.osm",
    "wmjax.world.sources",
    "wmjax.world.upstream",
]

from pathlib import Path
from typing import Any

from tyro.conf import Positional

import wmjax as wm
from wmjax import progress
from wmjax.cli.printing import print_facts
from wmjax.errors import InputError
from wmjax.files import atomically, require_vacant
from wmjax.world.conversion import Conversion
from wmjax.world.district import in_core, require_reachable, strongly_connected
from wmjax.world.folder import read_nodes
from wmjax.world.osm import convert_place
from wmjax.world.sources import convert_map
from wmjax.world.upstream import located

_PLACE = "osm:"
_CITIES = {"island": "island", "grid": "grid_city", "maze": "maze"}
_GROUPS = {f"S{n}": n for n in range(2, 9)}
_GENERATORS = [*_CITIES, "lattice", *_GROUPS]


def world(
    source: Positional[str],
    *,
    out: Path,
    near: tuple[float, float] | None = None,
    size: int | None = None,
    core: bool = False,
    two_way: bool = False,
    crs: str | None = None,
    coordinates: Path | None = None,
    seed: int | None = None,
    json: bool = False,
) -> None:
    """Convert a map, cut a district from it, or generate one.

    Args:
        source: A GraphML or OSM XML file; a folder with nodes.csv and edges.csv; Vafa et al.'s map pickle or
            tokenizer.pt; 'osm:PLACE' to download a place with OSMnx; 'island', 'grid' or 'maze' to generate a city;
            or 'lattice', or a permutation group from 'S2' to 'S8', to generate an automaton.
        out: A new folder, for nodes.csv, edges.csv and map.png.
        near: Latitude and longitude of a district's centre.
        size: With --near, keep the strongly connected part of this many nearest intersections.
            For a generated world, about how many it has.
        core: Keep only the largest part in which every intersection can reach every other.
        two_way: Make every street go both ways. Without it, a table's row leads from source to target only,
            unless a column such as 'oneway' or 'directed' says otherwise.
        crs: What x and y are, if the map does not say: a system such as epsg:32618, or 'metres' for a plane.
        coordinates: A table of id, lat and lon, for a map that has moves but no coordinates.
        seed: Which generated world. By default 0.
        json: Print the counts as JSON.
    """

    require_vacant(out)
    own_size = size if near is None else None
    # A saved world may be in a folder called 'maze', but only a generated one takes a seed or a size of its own.
    generated = source in _GENERATORS and (seed is not None or own_size is not None or not any(Path(source).glob("*")))
    if (near is None) != (size is None) and not (generated and near is None):
        raise InputError("a district needs both --near LAT LON and --size N")
    if generated:
        if two_way:
            raise InputError("--two-way is for reading a map, not for generating one")
        read = Conversion(_generated(source, own_size, seed))
    else:
        read = _read(source, two_way, crs)
    whole = read.world
    notes: dict[str, Any] = {} if whole.has_coordinates else {"coordinates": "none"}
    if coordinates is not None:
        whole, n_placed = located(whole, read_nodes(coordinates, crs), coordinates)
        notes = {"placed_between_neighbours": n_placed}
    if read.dropped:
        notes["moves"] = "from bearings"
    if read.warning:
        progress.console.print(read.warning)

    kept, dropped = whole, dict(read.dropped)
    if near is not None and size is not None:
        kept = wm.district(whole, near, size)
        dropped["outside_district"] = whole.n_streets - kept.n_streets
    elif core:
        if (kept := strongly_connected(whole)).n_nodes < 2:
            raise InputError(f"{source}: no two intersections can reach each other, so it has no core")
        dropped["outside_core"] = whole.n_streets - kept.n_streets
    require_reachable(kept, source)
    if not kept.is_street_map:
        notes["moves"] = " ".join(kept.moves)
    with atomically(out) as draft:
        wm.save_world(kept, draft)
        wm.report.city_map(kept).savefig(draft / "map.png", dpi=160)
    print_facts(_counts(whole, kept, dropped) | notes, json)


def _generated(name: str, size: int | None, seed: int | None) -> wm.World:
    sized = [] if size is None else [size]
    if name in _CITIES:
        return getattr(wm, _CITIES[name])(*sized, seed=seed or 0)
    if seed is not None or (sized and name in _GROUPS):
        raise InputError(f"{name} takes no {'--size' if seed is None else '--seed'}")
    return wm.permutations(_GROUPS[name]) if name in _GROUPS else wm.lattice(*sized)


def _read(source: str, two_way: bool, crs: str | None) -> Conversion:

    if source.startswith(_PLACE):
        return convert_place(source.removeprefix(_PLACE), two_way)
    if not Path(source).exists():
        raise InputError(
            f"{source}: no such file or folder; '{_PLACE}PLACE' downloads a place, "
            f"and {', '.join(_GENERATORS)} are generated"
        )
    return convert_map(Path(source), two_way, crs)


def _counts(whole: wm.World, kept: wm.World, dropped: dict[str, int]) -> dict[str, int]:

    return {
        "intersections": kept.n_nodes,
        "streets": kept.n_streets,
        "dropped": sum(dropped.values()),
        **{f"dropped_{reason}": n_streets for reason, n_streets in dropped.items()},
        "dropped_intersections": whole.n_nodes - kept.n_nodes,
        "one_way_streets": int(kept.one_way().sum()),
        "dead_ends": int((~kept.legal.any(axis=1)).sum()),
        "core_intersections": int(in_core(kept).sum()),
    }
