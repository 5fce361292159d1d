"""Worlds with moves of their own: from a transition table, a lattice, or a permutation group."""

__lazy_modules__ = ["pandas"]

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Int

from wmjax.errors import InputError, require_between
from wmjax.world.conversion import convert
from wmjax.world.district import require_reachable
from wmjax.world.graph import MAX_GENERATED, NO_STREET, World
from wmjax.world.intersections import id_of, positions
from wmjax.world.table import Table

Transitions = Mapping[Any, Mapping[Any, Any]]

_SOURCE = "the transition table"
_AXES = "xyzuvpqr"


def automaton(table: Transitions | Int[ArrayLike, "states moves"], moves: Sequence[str] | None = None) -> World:
    """A world from a transition table. Its states are its intersections, and it has no coordinates.

    Args:
        table: `{state: {move: next_state}}`, where an illegal move is left out, or leads to None. Or an array with a
            row for each state and a column for each move, which holds the next state's row, or -1 for an illegal move.
            Row n is intersection n.
        moves: The names of an array's columns. The world sorts them, so find a token with `world.moves.index`.

    >>> parity = wm.automaton({"even": {"0": "even", "1": "odd"}, "odd": {"0": "odd", "1": "even"}})
    >>> parity.moves, parity.end, parity.next_node.tolist()
    (('0', '1'), 2, [[0, 1], [1, 0]])
    """
    if isinstance(table, Mapping) and (moves is not None or not all(isinstance(x, Mapping) for x in table.values())):
        raise InputError(f"{_SOURCE}: a dict has the form {{state: {{move: next_state}}}}, and names its own moves")
    exits = table if isinstance(table, Mapping) else _by_name(table, moves)
    steps = [(state, move, target) for state, own in exits.items() for move, target in own.items()]
    steps = [step for step in steps if step[2] in exits or not (pd.isna(step[2]) or step[2] in ("", NO_STREET))]
    own = {state: state for state in [*(target for _, _, target in steps), *exits]}  # pandas turns 1 into 1.0
    states, steps = [*own.values()], [(state, move, own[target]) for state, move, target in steps]
    if len(set(ids := [*map(id_of, states)])) < len(ids):
        raise InputError(f"{_SOURCE}: two states have the same id once written as text, as 1 and '1' have")
    columns = {name: [id_of(step[place]) for step in steps] for place, name in enumerate(("source", "move", "target"))}
    nodes = Table(_SOURCE, {"id": ids}, lambda row: f"state {ids[row]!r}", (), "")
    edges = Table(_SOURCE, columns, lambda row: f"state {columns['source'][row]!r}", (), "")
    require_reachable(world := convert(positions(nodes), edges).world, _SOURCE)
    return world


def _numbered(prefix: str, n: int) -> list[str]:
    """Names that sort as their numbers do."""
    return [f"{prefix}{number:0{len(str(n - 1))}}" for number in range(n)]


def _by_name(table: Any, moves: Sequence[str] | None) -> Transitions:
    if hasattr(table, "columns"):
        raise InputError(f"{_SOURCE}: a DataFrame would lose its labels; pass its to_dict('index')")
    rows = np.asarray(table, object)
    if rows.ndim != 2 or not all(isinstance(cell, int | np.integer) for cell in rows.flat):
        raise InputError(f"{_SOURCE}: must be a dict, or whole numbers in rows of equal length")
    for target in rows[(rows < NO_STREET) | (rows >= len(rows))][:1]:
        raise InputError(f"{_SOURCE}: a move leads to row {target}, in a table of {len(rows)}")
    states, moves = _numbered("q", len(rows)), _numbered("m", rows.shape[1]) if moves is None else moves
    if not len(moves) == len(set(moves)) == rows.shape[1]:
        raise InputError(f"{_SOURCE}: has {rows.shape[1]} columns, and needs as many different names of moves")
    return {
        state: {move: states[target] for move, target in zip(moves, row, strict=True) if target != NO_STREET}
        for state, row in zip(states, rows, strict=True)
    }


def lattice(size: int = 100, *, dimensions: int = 2) -> World:
    """A box of about `size` states. Each move, such as `x+` or `y-`, is one step along an axis, and illegal at a wall.

    >>> line = wm.lattice(5, dimensions=1)
    >>> line.ids, line.moves
    (('x0', 'x1', 'x2', 'x3', 'x4'), ('x+', 'x-'))
    """
    require_between("the number of dimensions", dimensions, 1, len(_AXES))
    require_between("the size", size, 2**dimensions, MAX_GENERATED)
    side, axes = round(size ** (1 / dimensions)), _AXES[:dimensions]
    points = itertools.product(range(side), repeat=dimensions)
    names = itertools.product(*(_numbered(axis, side) for axis in axes))
    ids = dict(zip(points, map("".join, names), strict=True))

    def exits(point: tuple[int, ...]) -> dict[str, str]:
        ahead = {
            axis + sign: (*point[:place], point[place] + step, *point[place + 1 :])
            for place, axis in enumerate(axes)
            for sign, step in (("+", 1), ("-", -1))
        }
        return {move: ids[there] for move, there in ahead.items() if there in ids}

    return automaton({name: exits(point) for point, name in ids.items()})


def permutations(n: int) -> World:
    """The symmetric group Sₙ. A state is an order of `n` letters, and each move swaps two neighbours.

    >>> group = wm.permutations(3)
    >>> group.ids, group.moves
    (('abc', 'acb', 'bac', 'bca', 'cab', 'cba'), ('swap12', 'swap23'))
    """
    require_between("the number of letters", n, 2, 8)
    orders = map("".join, itertools.permutations("abcdefgh"[:n]))
    return automaton(
        {x: {f"swap{i + 1}{i + 2}": x[:i] + x[i + 1] + x[i] + x[i + 2 :] for i in range(n - 1)} for x in orders}
    )
