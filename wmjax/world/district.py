"""Cutting a drivable part out of a larger map."""

import numpy as np
from jaxtyping import Bool
from scipy.sparse import csgraph

from wmjax.errors import InputError, require_between
from wmjax.world.graph import World, project


def in_core(world: World) -> Bool[np.ndarray, "nodes"]:
    """The core is the largest part in which every intersection can reach every other."""
    _, component = csgraph.connected_components(world.adjacency(), connection="strong")
    return component == np.bincount(component).argmax()


def strongly_connected(world: World) -> World:
    """The world's core alone."""
    return world.subset(np.flatnonzero(in_core(world)))


def district(world: World, near: tuple[float, float], size: int) -> World:
    """The strongly connected part of the `size` intersections nearest to a (latitude, longitude)."""
    require_between("the district's size", size, 2, world.n_nodes)
    require_between("latitude", near[0], -90, 90)
    require_between("longitude", near[1], -180, 180)
    away = np.linalg.norm(project(np.asarray(world.lat_lon), np.array(near)), axis=1)
    if away.min() > np.ptp(world.metres, axis=0).max():
        raise InputError(
            f"{near[0]} {near[1]} is {away.min() / 1000:,.0f} km from the map; give latitude, then longitude"
        )
    part = strongly_connected(world.subset(np.argsort(away, kind="stable")[:size]))
    if part.n_nodes < 2:
        raise InputError(f"no two of the {size} nearest intersections can reach each other; ask for more")
    return part
