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


def require_reachable(world: World, source: object) -> None:
    """An automaton has a state from which all others can be reached. A real street map seldom has."""
    if world.is_street_map:
        return
    n_parts, part = csgraph.connected_components(world.adjacency(), connection="strong")
    before, after = (part[each] for each in world.streets()[::2])
    unentered = np.setdiff1d(np.arange(n_parts), after[before != after])
    if len(unentered) > 1:
        small, large = unentered[np.argsort(np.bincount(part)[unentered], kind="stable")[[0, -1]]]
        goal, origin = (world.ids[np.argmax(part == each)] for each in (small, large))
        raise InputError(
            f"{source}: {goal!r} is an unreachable goal, since no moves lead there from {origin!r}, nor back; "
            "join them, or keep the largest part with 'wmjax world SOURCE --core'"
        )


def strongly_connected(world: World) -> World:
    """The world's core alone."""
    return world.subset(np.flatnonzero(in_core(world)))


def district(world: World, near: tuple[float, float], size: int) -> World:
    """The strongly connected part of the `size` intersections nearest to a (latitude, longitude)."""
    require_between("the district's size", size, 2, world.n_nodes)
    require_between("latitude", near[0], -90, 90)
    require_between("longitude", near[1], -180, 180)
    extent = np.ptp(world.metres, axis=0).max()
    away = np.linalg.norm(project(np.asarray(world.lat_lon), np.array(near)), axis=1)
    if away.min() > extent:
        raise InputError(
            f"{near[0]} {near[1]} is {away.min() / 1000:,.0f} km from the map; give latitude, then longitude"
        )
    part = strongly_connected(world.subset(np.argsort(away, kind="stable")[:size]))
    if part.n_nodes < 2:
        raise InputError(f"no two of the {size} nearest intersections can reach each other; ask for more")
    return part
