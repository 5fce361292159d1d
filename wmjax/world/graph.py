"""A world as a table: where each move leads from each intersection."""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from wmjax.errors import InputError, Undefined
from wmjax.pytree import Pytree, require_shape, static
from wmjax.world.moves import MOVES, Numbering, misnamed, moves_among

NO_STREET = -1
MAX_INTERSECTIONS, MAX_GENERATED = 1_000_000, 100_000
NO_COORDINATES = "the world has no coordinates; add them with 'wmjax world SOURCE --coordinates FILE'"
METRES_PER_DEGREE = 111_195.0


class World(Pytree, Numbering):
    """A street map, or any finite automaton. Intersections are numbered in the sorted order of their ids.

    Attributes:
        next_node: (intersections, moves) Where each move leads, or -1 where there is no street.
        lat_lon: (intersections, 2) Degrees, or NaN for a map that came without.
        ids: Each intersection's name.
        moves: Each move's name. A street map has the eight `MOVES`; an automaton has its own, in sorted order.

    >>> city = wm.grid_city(9)
    >>> city.n_nodes, city.legal.shape
    (9, (9, 8))
    """

    next_node: Int[Array | np.ndarray, "nodes moves"]
    lat_lon: Float[Array | np.ndarray, "nodes 2"]
    ids: tuple[str, ...] = static(repr=False)
    moves: tuple[str, ...] = static(default=MOVES, repr=False)

    @classmethod
    def build(
        cls, ids: Sequence[str], lat_lon: Float[np.ndarray, "nodes 2"], next_node: Int[np.ndarray, "nodes 8"]
    ) -> "World":
        """A street map from rows in any order."""
        require_shape("the table of streets", next_node, (len(ids), len(MOVES)))
        require_shape("the table of coordinates", lat_lon, (len(ids), 2))
        for target in next_node[(next_node < NO_STREET) | (next_node >= len(ids))][:1]:
            raise InputError(f"a street leads to intersection {target}, in a world of {len(ids)}")
        unsorted = cls(next_node.astype(np.int32), lat_lon.astype(np.float64), tuple(ids))
        return unsorted.subset(np.arange(len(ids)))

    @property
    def n_nodes(self) -> int:
        """The number of intersections."""
        return len(self.ids)

    @property
    def n_streets(self) -> int:
        return int(self.legal.sum())

    @property
    def legal(self) -> Bool[Array | np.ndarray, "nodes moves"]:
        """(intersections, moves) Which moves have a street."""
        return self.next_node != NO_STREET

    @property
    def has_coordinates(self) -> bool:
        return not np.isnan(np.asarray(self.lat_lon)).any()

    @property
    def has_bearings(self) -> bool:
        """Whether both its intersections and its moves lie on a plane."""
        return self.is_street_map and self.has_coordinates

    @property
    def metres(self) -> Float[np.ndarray, "nodes 2"]:
        """(intersections, 2) East and north of the map's centre."""
        if not self.has_coordinates:
            raise Undefined(NO_COORDINATES)
        lat_lon = np.asarray(self.lat_lon)
        return project(lat_lon, wrapped(lat_lon, lat_lon[0]).mean(axis=0))

    @property
    def long_axis(self) -> float:
        """The bearing along which the map stretches furthest, in radians from 0 to π."""
        return float(bearing(np.linalg.svd(self.metres, full_matrices=False)[2][0]) % np.pi)

    def streets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Source, move and target of every street."""
        source, move = np.nonzero(np.asarray(self.legal))
        return source, move, np.asarray(self.next_node)[source, move]

    def one_way(self) -> Bool[np.ndarray, "streets"]:
        """In the order of `streets`."""
        source, _, target = self.streets()
        return ~has_way_back(np.stack([source, target], axis=1))

    def adjacency(self) -> sparse.csr_array:
        source, _, target = self.streets()
        return sparse.csr_array((np.ones(len(source)), (source, target)), shape=(self.n_nodes,) * 2)

    def fingerprint(self) -> str:
        """Identifies ids, moves and streets. Coordinates are left out: a model never sees them."""
        streets = np.asarray(self.next_node, dtype="<i4").tobytes()
        words = self.ids if self.is_street_map else (*self.ids, "", *self.moves)
        return hashlib.sha256("\n".join(words).encode() + streets).hexdigest()

    def unfenced(self) -> "World":
        """Here a move with no street leaves the taxi in place and the ride goes on."""
        return self.replace(
            next_node=np.where(self.legal, self.next_node, np.arange(self.n_nodes)[:, None]).astype(np.int32)
        )

    def subset(self, nodes: Int[np.ndarray, "kept"]) -> "World":
        """These intersections and the streets among them."""
        kept = np.array(sorted(nodes, key=self.ids.__getitem__), dtype=np.int64)
        renumbered = np.full(self.n_nodes + 1, NO_STREET, np.int32)  # NO_STREET reads the spare last slot
        renumbered[kept] = np.arange(len(kept))
        next_node = renumbered[np.asarray(self.next_node)[kept]]
        # An automaton has only the moves that some street has, or it would read back as another once it is saved.
        uses = {name: n for name, n in zip(self.moves, (next_node != NO_STREET).sum(axis=0), strict=True) if n}
        if fault := misnamed(uses):
            raise InputError(f"in the part that is kept: {fault.cause}")
        moves, token_of = moves_among(uses)
        table = np.full((len(kept), len(moves)), NO_STREET, np.int32)
        table[:, [*token_of.values()]] = next_node[:, [*map(self.moves.index, token_of)]]
        return World(table, np.asarray(self.lat_lon)[kept], tuple(self.ids[node] for node in kept), moves)


def has_way_back(streets: Int[np.ndarray, "streets 2"]) -> Bool[np.ndarray, "streets"]:
    source, target = streets.T.astype(np.int64)
    return np.isin(target << 32 | source, source << 32 | target)


def wrapped(lat_lon: Float[np.ndarray, "... 2"], near: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 2"]:
    """The same places, within 180° of `near`: a city may straddle the antimeridian."""
    return lat_lon - 360 * np.round((lat_lon - near) / 360)


def project(lat_lon: Float[np.ndarray, "... 2"], centre: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 2"]:
    """Metres east and north of `centre`, on a plane: accurate at the scale of a city."""
    north, east = np.moveaxis(wrapped(lat_lon, centre) - centre, -1, 0) * METRES_PER_DEGREE
    return np.stack([east * np.cos(np.radians(centre[..., 0])), north], axis=-1)


def on_equator(metres: Float[np.ndarray, "nodes 2"]) -> Float[np.ndarray, "nodes 2"]:
    """Latitude and longitude for a plane's east and north, where degrees are square."""
    return metres[:, ::-1] / METRES_PER_DEGREE


def bearing(offset: Float[Array | np.ndarray, "*n 2"]) -> Float[Array | np.ndarray, "*n"]:
    """Radians clockwise from north, of an (east, north) offset."""
    return offset.__array_namespace__().atan2(offset[..., 0], offset[..., 1])


def heading(angle: Float[Array | np.ndarray, "*n"]) -> Float[Array | np.ndarray, "*n 2"]:
    """The unit (east, north) vector of a bearing."""
    xp = angle.__array_namespace__()
    return xp.stack([xp.sin(angle), xp.cos(angle)], axis=-1)


MOVE_BEARINGS = np.arange(len(MOVES)) * np.pi / 4


def nearest_move(offset: Float[np.ndarray, "*n 2"]) -> Int[np.ndarray, "*n"]:
    return np.round(bearing(offset) / (np.pi / 4)).astype(int) % len(MOVES)


def label_streets(
    n_nodes: int,
    streets: Int[np.ndarray, "streets 2"],
    offset: Float[np.ndarray, "streets 2"],
    length: Float[np.ndarray, "streets"] | None = None,
) -> Int[np.ndarray, "nodes 8"]:
    """Name each street by the compass point nearest to its offset. Of two with one name, the shorter stays."""
    source, target = streets.T
    move = nearest_move(offset)
    by_length = np.argsort(np.linalg.norm(offset, axis=1) if length is None else length, kind="stable")
    _, first = np.unique((source * len(MOVES) + move)[by_length], return_index=True)
    kept = by_length[first]
    next_node = np.full((n_nodes, len(MOVES)), NO_STREET, np.int32)
    next_node[source[kept], move[kept]] = target[kept]
    return next_node
