"""Downloading Manhattan: Vafa et al.'s maps and released rides, and OpenStreetMap's coordinates for them."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pooch

from wmjax import progress
from wmjax.errors import InputError
from wmjax.files import atomically, cache_folder, require_vacant, write_text
from wmjax.settings import OVERPASS_URL, UPSTREAM_URL
from wmjax.world.folder import save_world
from wmjax.world.graph import World, nearest_move
from wmjax.world.servers import ask_overpass, request
from wmjax.world.upstream import MAP_FILE, located, read_map_pickle

CHECKSUMS = {
    f"random/{MAP_FILE}": "3718bca93a0c4da09ef191adaf0ba7aaef6cc6e465bf9a9ef83e7f169be70320",
    "random/samples.txt": "e51b99d3939d0e96f493348e54449c1750c306044dd01ec728def0d4445e4570",
    f"shortest/{MAP_FILE}": "660ba10e503626de6d9357cd38d8149f864b803e18082e3a562796d3f4e597b1",
}
MAP_DATE = "2024-05-05T00:00:00Z"
RIDES_FILE, SHORTEST_PATHS_WORLD = "rides.txt", "shortest-paths"
_LEAST_AGREEMENT = 0.98
_SECONDS = 180
_CREDIT = """Streets and rides: Vafa et al., keyonvafa/world-model-evaluation (MIT licence).
Street data: © OpenStreetMap contributors, ODbL 1.0.
"""


def fetch_manhattan(
    folder: Path | str | None = None, *, upstream_url: str = UPSTREAM_URL, overpass_url: str = OVERPASS_URL
) -> Path:
    """A world folder that also holds the released rides, and the shortest-path model's slightly different map.

    By default it is in the user's cache. One that is already there is kept, and nothing is downloaded.
    """
    folder = cache_folder() / "manhattan" if folder is None else Path(folder)
    rides = folder / RIDES_FILE
    if rides.is_file() and pooch.file_hash(rides) == CHECKSUMS["random/samples.txt"]:
        return folder
    require_vacant(folder)
    walks_map, released, shortest_map = (_download(upstream_url, name) for name in CHECKSUMS)
    worlds = {"": read_map_pickle(walks_map), SHORTEST_PATHS_WORLD: read_map_pickle(shortest_map)}
    positions = _positions(overpass_url, {name for world in worlds.values() for name in world.ids})
    with atomically(folder) as draft:
        for name, world in worlds.items():
            save_world(_checked(located(world, positions, overpass_url)[0], overpass_url), draft / name)
        shutil.copyfile(released, draft / RIDES_FILE)
        write_text(draft / "CREDIT.txt", _CREDIT)
    return folder


def _download(base: str, name: str) -> Path:
    def save(url: str, draft: str, _: object) -> None:
        Path(draft).write_bytes(request("GET", url, timeout=_SECONDS).content)

    url, checksum = f"{base.rstrip('/')}/{name}", CHECKSUMS[name]
    pooch.get_logger().setLevel("WARNING")
    try:
        with progress.doing(f"Downloading {name}"):
            return Path(pooch.retrieve(url, checksum, checksum, cache_folder() / "downloads", downloader=save))
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{url}: its checksum is not the pinned one, so it was discarded") from None


def _positions(url: str, ids: Iterable[str]) -> dict[str, tuple[float, float]]:
    query = f'[out:json][timeout:{_SECONDS}][date:"{MAP_DATE}"];node(id:{",".join(sorted(ids))});out skel;'
    with progress.doing("Asking OpenStreetMap for coordinates"):
        answer = ask_overpass(
            url, lambda hooks: request("POST", url, data={"data": query}, hooks=hooks, timeout=2 * _SECONDS)
        )
    try:
        return {str(node["id"]): (float(node["lat"]), float(node["lon"])) for node in answer.json()["elements"]}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{url}: its answer is not Overpass's JSON") from None


def _checked(world: World, url: str) -> World:
    """An answer to a query has no checksum, but the streets' pinned labels must match its bearings."""
    source, move, target = world.streets()
    agreement = np.mean(nearest_move(world.metres[target] - world.metres[source]) == move)
    if not agreement >= _LEAST_AGREEMENT:
        raise InputError(f"{url}: its coordinates fit the labels of only {agreement:.0%} of the streets")
    return world
