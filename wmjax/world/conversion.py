"""A table of streets becomes a world: with the moves that it gives, or with moves from the streets' bearings."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Int

from wmjax import progress
from wmjax.errors import InputError
from wmjax.world.graph import MOVES, NO_STREET, World, has_way_back, label_streets, project
from wmjax.world.intersections import Positions
from wmjax.world.table import Table

MOVES_ARE_GIVEN = "its moves are taken as given, so its streets cannot be made two-way"
_FORWARDS, _BOTH_WAYS, _BACKWARDS = 1, 0, -1
_ONEWAY = {
    **dict.fromkeys(["true", "yes", "t", "y", "1", "1.0", "[false, true]", "[true, false]"], _FORWARDS),
    **dict.fromkeys(["false", "no", "f", "n", "0", "0.0"], _BOTH_WAYS),
    **dict.fromkeys(["-1", "-1.0", "reverse"], _BACKWARDS),
}


@dataclasses.dataclass(frozen=True)
class Conversion:
    """A world, and what it took to make one of its source. A two-way street counts as two."""

    world: World
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)  # streets by reason; empty for given moves
    warning: str | None = None

    def told(self) -> World:
        """The world, once standard error has been told what it lacks."""
        if reasons := [f"{reason.replace('_', ' ')}: {n:,}" for reason, n in self.dropped.items() if n]:
            progress.console.print(f"Dropped streets ({', '.join(reasons)})")
        if self.warning:
            progress.console.print(self.warning)
        return self.world


def convert(nodes: Positions, edges: Table, two_way: bool = False) -> Conversion:
    """A street leads from source to target, and back too where `two_way` or its `oneway` cell says so."""
    ids = sorted(nodes)
    bare = World.build(ids, np.array([nodes[name] for name in ids]), np.full((len(ids), len(MOVES)), NO_STREET))
    streets = _ends(edges, ids)
    if not edges.has("move"):
        return _by_bearing(bare, edges, streets, two_way)
    if two_way:
        raise InputError(f"{edges.source}: {MOVES_ARE_GIVEN}")
    return Conversion(_as_given(bare, edges, streets))


def _ends(edges: Table, ids: list[str]) -> Int[np.ndarray, "streets 2"]:
    node_of, columns = {name: node for node, name in enumerate(ids)}, ("source", "target")
    ends = np.array([[node_of.get(name, -1) for name in edges.filled(column)] for column in columns]).T
    if not len(ends):
        raise InputError(f"{edges.source}: no streets")
    for row, end in np.argwhere(ends < 0)[:1]:
        raise edges.error(row, f"unknown intersection {edges.columns[columns[end]][row]!r} (not in nodes.csv)")
    return ends


def _as_given(bare: World, edges: Table, streets: Int[np.ndarray, "streets 2"]) -> World:
    next_node = np.array(bare.next_node)
    for row, (move, (source, target)) in enumerate(zip(edges.filled("move"), streets.tolist(), strict=True)):
        if move.upper() not in MOVES:
            raise edges.error(row, f"unknown move {move!r}; the moves are {' '.join(MOVES)}")
        slot = source, MOVES.index(move.upper())
        if (taken := int(next_node[slot])) not in (NO_STREET, target):
            raise edges.error(row, f"move {move} from {bare.ids[source]!r} already leads to {bare.ids[taken]!r}")
        next_node[slot] = target
    return bare.replace(next_node=next_node)


def _by_bearing(bare: World, edges: Table, listed: Int[np.ndarray, "rows 2"], two_way: bool) -> Conversion:
    if not bare.has_coordinates:
        raise InputError(
            f"{edges.source}: the intersections have no coordinates (lat and lon, or x and y), "
            "so the streets have no bearings to name their moves by"
        )
    streets, row = _directed(listed, _directions(edges, len(listed), two_way))
    lat_lon = np.asarray(bare.lat_lon)
    offset = project(lat_lon[streets[:, 1]], lat_lon[streets[:, 0]])
    length = straight = np.linalg.norm(offset, axis=1)
    if edges.has("length"):
        own = edges.numbers("length")[row]
        length = np.where(np.isnan(own), straight, own)
    usable = np.flatnonzero(straight > 0)
    if not usable.size:
        raise InputError(f"{edges.source}: no street joins two different places")
    usable = usable[np.argsort(streets[usable, 1], kind="stable")]  # a tie goes by id, not by the file's order
    world = bare.replace(next_node=label_streets(bare.n_nodes, streets[usable], offset[usable], length[usable]))

    n_loops = int(np.equal(*streets.T).sum())
    dropped = {"loops": n_loops, "no_bearing": len(streets) - len(usable) - n_loops}
    in_doubt = not edges.has("oneway") and not has_way_back(streets[usable]).any()
    warning = f"{edges.source}: no street is listed both ways, so all are one-way; if they are not, pass --two-way"
    return Conversion(world, dropped | {"same_move": len(usable) - world.n_streets}, warning if in_doubt else None)


def _directions(edges: Table, n_rows: int, two_way: bool) -> Int[np.ndarray, "rows"]:
    if two_way or not edges.has("oneway"):
        return np.full(n_rows, _BOTH_WAYS if two_way else _FORWARDS)
    cells = [cell.lower() for cell in edges.filled("oneway")]
    edges.require("oneway", [cell in _ONEWAY for cell in cells], "true, false or -1")
    return np.array([_ONEWAY[cell] for cell in cells])


def _directed(
    listed: Int[np.ndarray, "rows 2"], direction: Int[np.ndarray, "rows"]
) -> tuple[Int[np.ndarray, "streets 2"], Int[np.ndarray, "streets"]]:
    """Each way that can be driven, and its row. A way back that has a row of its own is not added again."""
    ahead = np.where((direction == _BACKWARDS)[:, None], listed[:, ::-1], listed)
    back = np.flatnonzero((direction == _BOTH_WAYS) & ~has_way_back(ahead))
    return np.concatenate([ahead, ahead[back, ::-1]]), np.concatenate([np.arange(len(ahead)), back])
