"""Vafa et al.'s map files. They list streets and hold no coordinates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wmjax import pickles
from wmjax.errors import InputError, require_between
from wmjax.world.graph import MAX_INTERSECTIONS, NO_STREET, World, wrapped
from wmjax.world.intersections import numbering
from wmjax.world.moves import MOVES

STREETS = "node_and_direction_to_neighbor"
MAP_FILE = f"{STREETS}.pkl"
_MOST_UNPLACED = 0.01


def read_map_pickle(path: Path | str) -> World:
    """From their street pickle, the folder that holds it, or a `tokenizer.pt`."""
    path = Path(path) / MAP_FILE if Path(path).is_dir() else Path(path)
    with pickles.opened(path) as content:
        return world_of(content.get(STREETS, content) if isinstance(content, dict) else content, path)


def world_of(streets: Any, path: Path) -> World:
    """`streets` maps (intersection, move) to an intersection."""

    def is_street(key: Any, target: Any) -> bool:
        pair = isinstance(key, tuple) and len(key) == 2 and key[1] in MOVES
        return pair and all(isinstance(node, int | str) and str(node).isdigit() for node in (key[0], target))

    if not isinstance(streets, dict) or not streets or not all(is_street(*street) for street in streets.items()):
        raise InputError(f"{path}: not a map of streets; that is the file {MAP_FILE}")
    ids = sorted({str(node) for (source, _), target in streets.items() for node in (source, target)})
    require_between(f"{path}: the number of intersections", len(ids), 1, MAX_INTERSECTIONS)
    node_of, next_node = {name: node for node, name in enumerate(ids)}, np.full((len(ids), len(MOVES)), NO_STREET)
    for (source, move), target in streets.items():
        next_node[node_of[str(source)], MOVES.index(move)] = node_of[str(target)]
    return World.build(ids, np.full((len(ids), 2), np.nan), next_node)


def located(world: World, positions: Mapping[str, tuple[float, float]], source: object) -> tuple[World, int]:
    """With these latitudes and longitudes. Up to 1% may be missing: those go midway between their neighbours."""
    row_of = numbering(list(positions))
    lat_lon = np.array([*positions.values(), (np.nan, np.nan)])[list(map(row_of, world.ids))]  # UNKNOWN reads the last
    missing = np.isnan(lat_lon[:, 0])
    joined = (world.adjacency() + world.adjacency().T > 0)[missing][:, ~missing].astype(float)
    if missing.mean() > _MOST_UNPLACED or not joined.sum(axis=1).all():
        example = world.ids[missing.argmax()]
        raise InputError(f"{source}: has no position for {missing.sum():,} intersections, such as {example!r}")
    known = lat_lon[~missing]
    lat_lon[missing] = wrapped(joined @ wrapped(known, known[0]) / joined.sum(axis=1)[:, None], np.zeros(2))
    return world.replace(lat_lon=lat_lon), int(missing.sum())
