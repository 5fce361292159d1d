"""A generated city that drives like Manhattan.

It is laid out upright, with the grid above y = 0 and the old town below, and then tilted.
"""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from wmjax.draws import generator_for
from wmjax.errors import require_between
from wmjax.world.district import strongly_connected
from wmjax.world.graph import MAX_GENERATED, World, label_streets, on_equator

Point = tuple[float, float]
Street = tuple[Point, Point]

AVENUE_GAP, STREET_GAP = 180.0, 110.0
TILT = np.radians(29)
_TURNS = 20
# Shares of blocks that are built over, and that a lane cuts each way. They make moves differ in length: on a
# perfect grid a model gets by on adding up its moves, and forms only faint features for intersections.
_CLOSED_STREETS, _CLOSED_AVENUES, _LANES = 0.15, 0.04, 0.12


def island(size: int = 400, seed: int = 0) -> World:
    """A long, narrow island of about `size` intersections, all of which can reach each other."""
    require_between("the island's size", size, 100, MAX_GENERATED)
    rng = generator_for(seed, "island")
    n_avenues = round(np.sqrt(size / 5.5))
    n_streets = round(0.77 * size / n_avenues)
    while (world := _draw(n_avenues, n_streets, rng)).n_nodes < 0.85 * size:  # one-way streets cut some parts off
        n_streets += 1
    return world


def _draw(n_avenues: int, n_streets: int, rng: np.random.Generator) -> World:
    blocks = sorted(_through_streets_joined(_grid(n_avenues, n_streets, rng)))
    grid = [tuple((avenue * AVENUE_GAP, row * STREET_GAP) for avenue, row in street) for street in blocks]
    waterfront = sorted({point for street in grid for point in street if point[1] == 0})
    streets = [*grid, *_old_town(waterfront, rng)]

    points, ends = np.unique(np.reshape(streets, (-1, 2)), axis=0, return_inverse=True)
    metres = points @ np.array([[np.cos(TILT), -np.sin(TILT)], [np.sin(TILT), np.cos(TILT)]])
    ends = ends.reshape(-1, 2)
    next_node = label_streets(len(points), ends, metres[ends[:, 1]] - metres[ends[:, 0]])
    south_first = np.argsort(np.lexsort(points.T))
    ids = [str(10 ** len(str(len(points))) + rank) for rank in south_first]
    return strongly_connected(World.build(ids, np.round(on_equator(metres), 7), next_node))


def _block(here: Point, there: Point, direction: int) -> Iterator[Street]:
    """One way (direction 1), the other way (-1) or both (0)."""
    if direction >= 0:
        yield here, there
    if direction <= 0:
        yield there, here


def _grid(n_avenues: int, n_streets: int, rng: np.random.Generator) -> Iterator[Street]:
    """Avenues, cross streets and a diagonal, between two wavy shores and around a park, as (avenue, row)."""
    along = np.linspace(0, 1, n_streets)
    half_width = n_avenues / 2 * np.interp(along, [0, 0.2, 0.7, 1], [0.85, 1.05, 1.0, 0.4])
    waves = 0.06 * n_avenues * np.sin(along * rng.uniform(7, 14, (2, 1)) + rng.uniform(0, 7, (2, 1)))
    west, east = np.round((n_avenues - 1) / 2 + waves + np.outer([-1, 1], half_width - 0.5)).astype(int)
    park_west, park_east = round(0.36 * n_avenues), round(0.36 * n_avenues) + max(2, n_avenues // 3)
    park_south, park_north = round(0.55 * n_streets), round(0.74 * n_streets)

    def in_park(avenue: float, row: float) -> bool:
        return park_west < avenue < park_east and park_south < row < park_north

    def inside(avenue: float, row: float) -> bool:
        rows = [math.floor(row), math.ceil(row)]
        return rows[1] < n_streets and west[rows].max() <= avenue <= east[rows].min()

    def road(corners: list[Point], direction: int, closed: float = 0.0) -> Iterator[Street]:
        """Through the middle of each block too, where a lane may join."""
        for here, there in itertools.pairwise(corners):
            middle = (here[0] + there[0]) / 2, (here[1] + there[1]) / 2
            if rng.random() >= closed and inside(*here) and inside(*there) and not in_park(*middle):
                yield from (*_block(here, middle, direction), *_block(middle, there, direction))

    for row in range(n_streets):
        two_way = row in (0, n_streets - 1)
        corners: list[Point] = [(avenue, row) for avenue in range(west[row], east[row] + 1)]
        yield from road(corners, 0 if two_way else (-1) ** row, 0 if two_way else _CLOSED_STREETS)
    for avenue in range(west.min(), east.max() + 1):
        corners = [(avenue, row) for row in range(n_streets)]
        two_way_from = park_south if avenue in (park_west, park_east) else n_streets
        yield from road(corners[: two_way_from + 1], (-1) ** abs(avenue), _CLOSED_AVENUES)
        yield from road(corners[two_way_from:], 0)
    for avenue, row in itertools.product(range(west.min(), east.max()), range(n_streets - 1)):
        lane, direction = rng.random(), 1 if rng.random() < 0.5 else -1
        if lane < _LANES:
            yield from road([(avenue + 0.5, row), (avenue + 0.5, row + 1)], direction)
        elif lane < 2 * _LANES:
            yield from road([(avenue, row + 0.5), (avenue + 1, row + 0.5)], direction)
    for row in range(n_streets - 1):
        for shore, direction in ((west, -1), (east, 1)):
            if shore[row] != shore[row + 1]:
                yield from _block((shore[row], row), (shore[row + 1], row + 1), direction)
    # The diagonal crosses one avenue every second street, and touches the park's south-west corner.
    yield from road([(park_west + (park_south - row) / 2, row) for row in range(n_streets)], -1)


def _through_streets_joined(streets: Iterable[Street]) -> set[Street]:
    """A point where one street merely goes straight on is no intersection."""
    joined = set(streets)
    neighbours = collections.defaultdict(set)
    for here, there in joined:
        neighbours[here].add(there)
        neighbours[there].add(here)
    for point in sorted(neighbours):
        if len(neighbours[point]) == 2:
            one, other = neighbours[point]
            if (one[0] - point[0]) * (other[1] - point[1]) == (one[1] - point[1]) * (other[0] - point[0]):
                for start, end in ((one, other), (other, one)):
                    if {(start, point), (point, end)} <= joined:
                        joined.add((start, end))
                    joined -= {(start, point), (point, end)}
                    neighbours[start] = neighbours[start] - {point} | {end}
    return joined


def _old_town(waterfront: list[Point], rng: np.random.Generator) -> Iterator[Street]:
    """Scattered corners on the southern tip, each joined to its neighbours by lanes of any bearing."""
    left, right = waterfront[0][0], waterfront[-1][0]
    width = right - left
    cells = round(width / (1.5 * STREET_GAP))
    across, down = (np.indices((cells, cells)).reshape(2, -1) + 0.15 + 0.7 * rng.random((2, cells**2))) / cells
    on_tip = (np.abs(across - 0.5) < 0.5 * (1 - down**2)) & (down * width > 0.5 * STREET_GAP)
    corners = np.round(np.stack([left + across * width, -down * width], axis=1)[on_tip])
    points = np.concatenate([waterfront, corners])
    tree, found = KDTree(points), []
    for one, other in sorted(tree.query_pairs(2.5 * STREET_GAP)):
        # A lane needs no third corner near its middle (a thinned Gabriel graph), so that lanes never cross.
        radius = 0.56 * np.linalg.norm(points[one] - points[other])
        if other >= len(waterfront) and len(tree.query_ball_point((points[one] + points[other]) / 2, radius)) == 2:
            found.append((one, other))

    # Lanes are one-way. Those that strand a taxi are turned at random, and in the end made two-way.
    lanes, strands = np.array(found, int).reshape(-1, 2), np.ones(len(found), bool)
    for _ in range(_TURNS):
        lanes = np.where((strands & (rng.random(len(lanes)) < 0.5))[:, None], lanes[:, ::-1], lanes)
        ends = np.maximum(lanes, len(waterfront) - 1).T  # the waterfront counts as one place
        graph = sparse.csr_array((np.ones(len(lanes)), tuple(ends)), shape=(len(points),) * 2)
        strands = np.not_equal(*csgraph.connected_components(graph, connection="strong")[1][ends])
    for (one, other), two_way in zip(lanes, strands, strict=True):
        yield from _block(tuple(points[one]), tuple(points[other]), 0 if two_way else 1)
