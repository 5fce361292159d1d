"""Where to draw the intersections of a world, with or without coordinates."""

__lazy_modules__ = ["networkx"]

import functools

import networkx as nx
import numpy as np
from jaxtyping import Float
from scipy.sparse import csgraph

from wmjax.draws import generator_for
from wmjax.world.graph import World

_STREET = 300.0  # the length of a typical one, as if in metres
_JITTER = 12.0  # or symmetry would put some intersections on top of each other
_PIVOTS = 32
_MOST_RELAXED = 500  # intersections; springs between all pairs take seconds from there


def drawn_at(world: World) -> Float[np.ndarray, "nodes 2"]:
    """Its `metres`, or else a layout in which nearness stands for few moves."""
    return world.metres if world.has_coordinates else _layout(world)


@functools.lru_cache(4)  # a figure asks once for each of its parts
def _layout(world: World) -> Float[np.ndarray, "nodes 2"]:
    """Scaling of the distances to a few pivots (Brandes and Pich, 2006), which springs then relax."""
    rng, graph = generator_for(0, "layout"), world.adjacency()
    pivots = rng.permutation(world.n_nodes)[:_PIVOTS]
    apart = csgraph.dijkstra(graph, directed=False, indices=pivots, unweighted=True).T
    squares = np.square(np.nan_to_num(apart, posinf=apart[np.isfinite(apart)].max() + 1))
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    places = centred @ np.resize(np.linalg.svd(centred, full_matrices=False)[2], (2, len(pivots))).T
    places = _to_scale(world, places) + _JITTER * rng.normal(size=places.shape)
    if 2 < world.n_nodes <= _MOST_RELAXED:
        relaxed = nx.kamada_kawai_layout(nx.Graph(graph), pos=dict(enumerate(places / _STREET)), weight=None)
        places = _to_scale(world, np.array([relaxed[node] for node in range(world.n_nodes)]))
    return places


def _to_scale(world: World, places: Float[np.ndarray, "nodes 2"]) -> Float[np.ndarray, "nodes 2"]:
    source, _, target = world.streets()
    lengths = np.linalg.norm(places[source] - places[target], axis=1)
    return (places - places.mean(axis=0)) * _STREET / (lengths.sum() / max(1, (source != target).sum()) or 1)
