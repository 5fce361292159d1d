"""A table of streets becomes a world: with the moves that it gives, or with moves from the streets' bearings."""

import collections
import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Int

from wmjax import progress
from wmjax.errors import InputError
from wmjax.world.directions import TABLE, Listing, Streets, drivable
from wmjax.world.graph import NO_STREET, World, has_way_back, label_streets, project
from wmjax.world.intersections import UNKNOWN, Positions, composed, numbering, one_word
from wmjax.world.moves import MOVES, misnamed, moves_among
from wmjax.world.table import Table

MOVES_ARE_GIVEN = "its moves are taken as given, so its streets cannot be made two-way"
NO_BEARINGS = (
    "the intersections have no coordinates (lat and lon, or x and y), "
    "so the streets have no bearings to name their moves by"
)
OF_STREETS = {"move": ("move", "moves"), "length": ("length", "length_m")}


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


def convert(nodes: Positions, edges: Table, two_way: bool = False, listing: Listing = TABLE) -> Conversion:
    """A street leads from source to target, unless `two_way` or a column of `edges` says otherwise."""
    nodes = _spelled(nodes, edges)
    ids = sorted(nodes)
    bare = World.build(ids, np.array([nodes[name] for name in ids]), np.full((len(ids), len(MOVES)), NO_STREET))
    if two_way and edges.has("move"):
        raise InputError(f"{edges.source}: {MOVES_ARE_GIVEN}")
    listed = _ends(edges, ids)
    if not (edges.has("move") or bare.has_coordinates):
        raise InputError(f"{edges.source}: has no 'move' column, and {NO_BEARINGS}; {edges.seen}")
    streets = drivable(edges, listed, two_way, listing)
    return _as_given(bare, edges, listed) if edges.has("move") else _by_bearing(bare, edges, streets)


def _spelled(nodes: Positions, edges: Table) -> Positions:
    """Accents join their letters, except in a saved world: its ids decide its numbering and its fingerprint."""
    is_saved = edges.has("move") and nodes.keys() >= {*edges.columns["source"], *edges.columns["target"]}
    respelled = {composed(name): place for name, place in nodes.items()}
    return nodes if is_saved or len(respelled) < len(nodes) else respelled


def _ends(edges: Table, ids: list[str]) -> Int[np.ndarray, "streets 2"]:
    node_of, columns = numbering(ids), ("source", "target")
    ends = np.array([[node_of(one_word(name)) for name in edges.filled(column)] for column in columns]).T
    if not len(ends):
        raise InputError(f"{edges.source}: no streets")
    for row, end in np.argwhere(ends == UNKNOWN)[:1]:
        name = edges.columns[columns[end]][row]
        raise edges.error(row, f"unknown intersection {name!r} (not among the nodes); {edges.seen}")
    return ends


def _as_given(bare: World, edges: Table, streets: Int[np.ndarray, "streets 2"]) -> Conversion:
    words = list(map(composed, edges.filled("move")))
    # A row that is listed twice counts once, as it will once the world is saved.
    uses = collections.Counter(word for word, _ in dict.fromkeys(zip(words, streets[:, 0].tolist(), strict=True)))
    if fault := misnamed(uses):
        raise edges.error(words.index(fault.word), fault.cause)
    moves, token_of = moves_among(uses)
    next_node = np.full((bare.n_nodes, len(moves)), NO_STREET, np.int32)
    for row, (move, (source, target)) in enumerate(zip(words, streets.tolist(), strict=True)):
        slot = source, token_of[move]
        if (taken := int(next_node[slot])) not in (NO_STREET, target):
            raise edges.error(row, f"move {move} from {bare.ids[source]!r} already leads to {bare.ids[taken]!r}")
        next_node[slot] = target
    world = bare.replace(next_node=next_node, moves=moves)
    if world.is_street_map or not len(unentered := np.setdiff1d(np.arange(world.n_nodes), streets[:, 1])):
        return Conversion(world)
    cause = f"no move leads to {world.ids[unentered[0]]!r}, so it is unreachable as a goal; rides can only start there"
    return Conversion(world, warning=f"{edges.source}: {cause}")


def _by_bearing(bare: World, edges: Table, ways: Streets) -> Conversion:
    streets, lat_lon = ways.ends, np.asarray(bare.lat_lon)
    offset = project(lat_lon[streets[:, 1]], lat_lon[streets[:, 0]])
    length = straight = np.linalg.norm(offset, axis=1)
    if edges.has("length"):
        own = edges.numbers("length")[ways.row]
        length = np.where(np.isnan(own), straight, own)
    usable = np.flatnonzero(straight > 0)
    if not usable.size:
        raise InputError(f"{edges.source}: no street joins two different places")
    usable = usable[np.argsort(streets[usable, 1], kind="stable")]  # a tie goes by id, not by the file's order
    world = bare.replace(next_node=label_streets(bare.n_nodes, streets[usable], offset[usable], length[usable]))

    n_loops = int(np.equal(*streets.T).sum())
    dropped = {"closed": ways.n_closed} if ways.n_closed else {}
    dropped |= {"loops": n_loops, "no_bearing": len(streets) - len(usable) - n_loops}
    in_doubt = not ways.are_marked and not has_way_back(streets[usable]).any()
    warning = f"{edges.source}: no street is listed both ways, so all are one-way; if they are not, pass --two-way"
    return Conversion(world, dropped | {"same_move": len(usable) - world.n_streets}, warning if in_doubt else None)
