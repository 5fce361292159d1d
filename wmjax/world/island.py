"""A generated city that drives like Manhattan.

It is laid out upright, in metres, with the grid above y = 0 and the old town below, and then tilted.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

from wmjax.draws import generator_for
from wmjax.errors import require_between
from wmjax.world.district import strongly_connected
from wmjax.world.graph import METRES_PER_DEGREE, World, label_streets

Point = tuple[float, float]
Street = tuple[Point, Point]

AVENUE_GAP, STREET_GAP = 180.0, 110.0
TILT = np.radians(29)
MAX_SIZE = 100_000


def island(size: int = 400, seed: int = 0) -> World:
    """A long, narrow island of about `size` intersections, all of which can reach each other."""
    require_between("the island's size", size, 50, MAX_SIZE)
    rng = generator_for(seed, "island")
    n_avenues = round(np.sqrt(size / 4.4))
    n_streets = round(size / n_avenues)
    grid = list(_grid(n_avenues, n_streets, rng))
    waterfront = sorted({point for street in grid for point in street if point[1] == 0})
    streets = [*grid, *_old_town(waterfront, rng)]

    points, ends = np.unique(np.reshape(streets, (-1, 2)), axis=0, return_inverse=True)
    metres = points @ np.array([[np.cos(TILT), -np.sin(TILT)], [np.sin(TILT), np.cos(TILT)]])
    lat_lon = np.round(metres[:, ::-1] / METRES_PER_DEGREE, 7)  # on the equator, where degrees are square
    south_first = np.argsort(np.lexsort(points.T))
    ids = [str(10 ** len(str(len(points))) + rank) for rank in south_first]
    return strongly_connected(World.build(ids, lat_lon, label_streets(metres, ends.reshape(-1, 2))))


def _road(points: list[Point], direction: int) -> Iterator[Street]:
    """Streets along `points` (direction 1), against them (-1) or both ways (0)."""
    for here, there in pairwise(points):
        if direction >= 0:
            yield here, there
        if direction <= 0:
            yield there, here


def _grid(n_avenues: int, n_streets: int, rng: np.random.Generator) -> Iterator[Street]:
    """Avenues, cross streets and a diagonal, between two wavy shores and around a park."""
    along = np.linspace(0, 1, n_streets)
    half_width = n_avenues / 2 * np.interp(along, [0, 0.2, 0.7, 1], [0.85, 1.05, 1.0, 0.4])
    waves = 0.06 * n_avenues * np.sin(along * rng.uniform(7, 14, (2, 1)) + rng.uniform(0, 7, (2, 1)))
    west, east = np.round((n_avenues - 1) / 2 + waves + np.outer([-1, 1], half_width - 0.5)).astype(int)
    park_west, park_east = round(0.36 * n_avenues), round(0.36 * n_avenues) + max(2, n_avenues // 3)
    park_south, park_north = round(0.55 * n_streets), round(0.74 * n_streets)

    def in_park(street: Street) -> bool:
        x, y = np.mean(street, axis=0) / (AVENUE_GAP, STREET_GAP)
        return bool(park_west + 1e-6 < x < park_east - 1e-6 and park_south + 1e-6 < y < park_north - 1e-6)

    def at(avenue: float, row: int) -> Point:
        return avenue * AVENUE_GAP, row * STREET_GAP

    # The diagonal crosses one avenue every second street, and touches the park's south-west corner.
    crossing = {row: park_west + (park_south - row) / 2 for row in range(n_streets)}
    diagonal = {row: avenue for row, avenue in crossing.items() if west[row] <= avenue <= east[row]}
    roads = [([at(avenue, row) for row, avenue in diagonal.items()], 0)]
    for row in range(n_streets):
        avenues = {*range(west[row], east[row] + 1), diagonal.get(row, west[row])}
        two_way = row % 14 == 0 or row in (park_south, park_north, n_streets - 1)
        roads.append(([at(avenue, row) for avenue in sorted(avenues)], 0 if two_way else (-1) ** row))
    for row in range(n_streets - 1):
        first, last = west[row : row + 2].max(), east[row : row + 2].min()
        for avenue in range(first, last + 1):
            two_way = avenue in (first, last, park_east)
            roads.append(([at(avenue, row), at(avenue, row + 1)], 0 if two_way else (-1) ** avenue))
        for shore in (west, east):
            if shore[row] != shore[row + 1]:
                roads.append(([at(shore[row], row), at(shore[row + 1], row + 1)], 0))
    return (street for road in roads for street in _road(*road) if not in_park(street))


def _old_town(waterfront: list[Point], rng: np.random.Generator) -> Iterator[Street]:
    """Scattered corners on the southern tip, each joined to its neighbours by lanes of any bearing."""
    left, right = waterfront[0][0], waterfront[-1][0]
    width = right - left
    scatter = qmc.PoissonDisk(2, radius=1.15 * STREET_GAP / width, rng=rng).fill_space()
    across, down = scatter.T
    on_tip = (np.abs(across - 0.5) < 0.5 * (1 - down**2)) & (down * width > 0.7 * STREET_GAP)
    corners = np.round(np.stack([left + across * width, -down * width], axis=1)[on_tip])
    points = np.concatenate([waterfront, corners])
    tree = KDTree(points)
    for one, other in sorted(tree.query_pairs(2.2 * STREET_GAP)):
        # A lane needs the circle around it empty (the Gabriel graph), so that lanes never cross.
        radius = np.linalg.norm(points[one] - points[other]) / 2
        clear = not tree.query_ball_point((points[one] + points[other]) / 2, radius * 0.999)
        if clear and other >= len(waterfront) and rng.random() < 0.85:
            direction = rng.choice([-1, 0, 1], p=[0.35, 0.3, 0.35])
            yield from _road([tuple(points[one]), tuple(points[other])], direction)
