"""Which way each street may be driven. A column that speaks of this is followed or refused, and never passed over."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from wmjax.world.graph import has_way_back
from wmjax.world.moves import MOVES
from wmjax.world.table import Table, bare_name

CLOSED, FORWARDS, BACKWARDS, BOTH_WAYS = range(4)  # one bit for each way
Code = Mapping[str, int]  # what each value of a column means

_YES, _NO = ["true", "yes", "t", "y", "1"], ["false", "no", "f", "n", "0"]
_MERGED = ["[false,true]", "[true,false]"]  # OSMnx's, for a street made of several
_TELLING = {  # in a column of any name, such as Gephi's 'Type'
    **dict.fromkeys(["oneway", "1way", "directed", "unidirectional", "forward", "forwards", "->"], FORWARDS),
    **dict.fromkeys(["backward", "backwards", "reverse", "reversed"], BACKWARDS),
    **dict.fromkeys(["twoway", "2way", "undirected", "bidirectional", "bothways", "bothdirections", "<->"], BOTH_WAYS),
}
_WORDS = _TELLING | {"both": BOTH_WAYS, "ab": FORWARDS, "ba": BACKWARDS, "<-": BACKWARDS}
_ESRI = {"ft": FORWARDS, "tf": BACKWARDS, "b": BOTH_WAYS, "both": BOTH_WAYS}  # its N is closed, not "no"
_GEOFABRIK = {"f": FORWARDS, "t": BACKWARDS, "b": BOTH_WAYS}
_SIGNS = {"1": FORWARDS, "0": BOTH_WAYS, "-1": BACKWARDS}
_IS_ONE_WAY = _WORDS | _SIGNS | dict.fromkeys(_YES + _MERGED, FORWARDS) | dict.fromkeys(_NO, BOTH_WAYS)
_IS_TWO_WAY = _WORDS | dict.fromkeys(_YES, BOTH_WAYS) | dict.fromkeys(_NO, FORWARDS)
_ROADS = ["residential", "tertiary", "secondary", "primary", "trunk", "motorway", *"123456"]  # osm4routing's
_IS_OPEN = dict.fromkeys([*_YES, "allowed", *_ROADS], 1) | dict.fromkeys([*_NO, "forbidden"], 0)
_IS_REVERSED = dict.fromkeys(_YES, 1) | dict.fromkeys(_NO + _MERGED, 0)


class _Kind(NamedTuple):
    names: str  # a pattern for names without spaces and marks
    codes: Sequence[Code]  # the first that knows every value of a column is its code
    expected: str


_ONE_COLUMN = [
    _Kind("(is)?(oneway|directed|unidirectional)", [_IS_ONE_WAY, _GEOFABRIK, _ESRI], "true, false or -1"),
    _Kind("(is)?(twoway|bothways|bidirectional|bidir?|undirected)", [_IS_TWO_WAY], "true or false"),
    _Kind("dir|direction|dirflag", [_WORDS | _SIGNS, _ESRI], "forward, backward or both (1, -1 or 0)"),
]
_AHEAD, _BACK = (_Kind(f"(car)?{way}", [_IS_OPEN], "true or false") for way in ("(forward|fwd)", "(backward|bwd)"))
_REVERSED = _Kind("(is)?(reversed?|flipped)", [_IS_REVERSED], "true or false")
_ANY_OTHER = _Kind(  # its pattern is searched for in the name as written
    r"(one|two|both|bi|[12]).?way|direct(ion|ed)|forward|backward|revers|contraflow|einbahn|richt[ui]?ng|sentido"
    r"|dir(?![a-z])|(?<![a-z])(dir(of|trav)|(fwd?|bwd|rev|rcost|ba|tf|ow|senso?|against|mutual|symmetric)(?![a-z]))",
    [_WORDS, _ESRI],
    "forward, backward or both",
)
_PACKED = re.compile(r"""oneway["']\s*[:=]""")  # in a cell of several tags, as GDAL and networkx write one
_MOST_CATEGORIES = 8  # a column with more values holds names, and a street may be called Forward
_REMEDY = "give the streets' directions in a 'oneway' column alone, or pass --two-way"


@dataclasses.dataclass(frozen=True)
class Listing:
    """What a source says by the way in which it lists its streets."""

    unmarked: int | None = None  # how a graph's street leads without an attribute; a table must fill every cell
    in_order: Bool[np.ndarray, "rows"] | bool = True  # whether it kept which end is the source


TABLE = Listing()


@dataclasses.dataclass(frozen=True)
class Streets:
    """Each way that can be driven."""

    ends: Int[np.ndarray, "streets 2"]
    row: Int[np.ndarray, "streets"]
    n_closed: int
    are_marked: bool  # by a column


class _Reading(NamedTuple):
    name: str
    ways: Int[np.ndarray, "rows"]


def with_compass_as_moves(edges: Table) -> Table:
    """A column `direction` of compass points holds the moves."""
    for column in _named("direction", edges):
        moves = edges.columns["move"] if edges.has("move") else column[1]
        points = list(map(str.upper, column[1]))
        if set(points) & set(MOVES) and points == list(map(str.upper, moves)):
            others = [other for other in edges.others if other != column]
            return dataclasses.replace(edges, columns={**edges.columns, "move": moves}, others=others)
    return edges


def drivable(edges: Table, listed: Int[np.ndarray, "rows 2"], two_way: bool, listing: Listing) -> Streets:
    if two_way:
        ways = np.full(len(listed), BOTH_WAYS)
        for reading in _access(edges, BOTH_WAYS):
            ways[reading.ways == CLOSED] = CLOSED
        return _streets(listed, ways, True)

    blank = FORWARDS if edges.has("move") else listing.unmarked
    if listing.unmarked == FORWARDS and not (edges.has("move") or _is_paired(listed).any()):
        blank = None  # a graph that lists no street both ways may mean, as OpenStreetMap does, that a blank is two-way
    readings = _readings(edges, blank)
    ways = readings[0].ways if readings else np.full(len(listed), listing.unmarked or FORWARDS)
    streets = _streets(listed, ways, bool(readings))
    for reading in readings:
        _require_fit(edges, listed, listing, reading)
    for other in readings[1:]:
        cause = f"{readings[0].name} and {other.name} give it different directions; {_REMEDY}"
        _refuse(edges, _differs(streets, _streets(listed, other.ways, True), len(listed)), cause)
    # To OSMnx, `reversed` is the second edge of a two-way street. To others, the street leads from target to source.
    one_way = np.isin(np.arange(len(listed)), streets.row[~has_way_back(streets.ends)])
    for name, cells in _named(_REVERSED.names, edges):
        cause = f"{name!r} marks a one-way street, whose ends may or may not be swapped already; {_REMEDY}"
        _refuse(edges, one_way & (_decoded(edges, name, cells, _REVERSED, 0) == 1), cause)
    return streets


def _is_paired(listed: Int[np.ndarray, "rows 2"]) -> Bool[np.ndarray, "rows"]:
    return has_way_back(listed) & np.not_equal(*listed.T)


def _require_fit(edges: Table, listed: Int[np.ndarray, "rows 2"], listing: Listing, reading: _Reading) -> None:
    """Between a column and the way in which the streets are listed."""
    name, ways = reading
    lost = np.isin(ways, (FORWARDS, BACKWARDS)) & np.not_equal(*listed.T) & np.logical_not(listing.in_order)
    cause = f"{name} marks it one-way, but an undirected graph has lost which way"
    _refuse(edges, lost, f"{cause}; save a directed one, or pass --two-way")
    lone = (ways == BOTH_WAYS) & ~has_way_back(listed)
    if edges.has("move"):
        cause = f"{name} says that it does not lead just as its move does; give each way a row, and remove {name}"
        _refuse(edges, lone | (ways & FORWARDS == 0), cause)
    elif listing.unmarked == FORWARDS and (_is_paired(listed) & (ways == BOTH_WAYS)).any():
        cause = f"{name} marks it two-way, but unlike other such streets it has no edge back"
        _refuse(edges, lone, f"{cause}; add that edge, or mark it one-way")


def _readings(edges: Table, blank: int | None) -> list[_Reading]:
    """Beside a well-known column, another counts only if it gives each street's direction; `lanes:forward` does not."""
    known = [(column, kind) for kind in _ONE_COLUMN for column in _named(kind.names, edges)]
    taken = [column for column, _ in known] + _named(_REVERSED.names, edges)
    others = [column for column in edges.others if column not in taken and _may_direct(*column)]
    readings = list(_access(edges, blank))
    if known or readings:
        others = [(name, cells) for name, cells in others if all(cells) and _code(cells, _ANY_OTHER)]
    known += [(column, _ANY_OTHER) for column in others]
    return readings + [_Reading(repr(name), _decoded(edges, name, cells, kind, blank)) for (name, cells), kind in known]


def _access(edges: Table, blank: int | None) -> Iterator[_Reading]:
    """From a column for each way."""
    for ahead, back in zip(_named(_AHEAD.names, edges), _named(_BACK.names, edges), strict=False):
        forwards = _decoded(edges, *ahead, _AHEAD, blank and 1)
        backwards = _decoded(edges, *back, _BACK, blank and int(blank == BOTH_WAYS))
        yield _Reading(f"{ahead[0]!r} with {back[0]!r}", forwards * FORWARDS + backwards * BACKWARDS)


def _named(pattern: str, edges: Table) -> list[tuple[str, list[str]]]:
    return [(name, cells) for name, cells in edges.others if re.fullmatch(pattern, bare_name(name)) and any(cells)]


def _may_direct(name: str, cells: list[str]) -> bool:
    words, values = re.sub("(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z])", " ", name).lower(), set(cells) - {""}
    if values and (re.search(_ANY_OTHER.names, words) or any(map(_PACKED.search, values))):
        return True
    codes = set(map(_value, values)) if len(values) <= _MOST_CATEGORIES else set()
    return bool(codes & {*_TELLING, "tf"} or (len(codes) > 1 and _code(cells, _ANY_OTHER)))


def _value(cell: str) -> str:
    """'One-way' is oneway, and '+1.0' is 1."""
    return re.sub(r"[\s_+]|(?<=\w)-|[.,]0+$", "", cell.lower().replace("−", "-"))


def _code(cells: list[str], kind: _Kind) -> Code | None:
    values = set(map(_value, set(cells) - {""}))
    return next((code for code in kind.codes if code.keys() >= values), None)


def _decoded(edges: Table, name: str, cells: list[str], kind: _Kind, blank: int | None) -> Int[np.ndarray, "rows"]:
    code = _code(cells, kind) or kind.codes[0]
    meaning = {cell: code.get(_value(cell)) for cell in set(cells)} | {"": blank}
    if None in (decoded := [meaning[cell] for cell in cells]):
        cell = cells[row := decoded.index(None)]
        found = f"{name} is {cell[:60]!r}, not {kind.expected}" if cell else f"no value for {name!r}"
        raise edges.error(row, f"{found}, so its direction is unknown; {_REMEDY}; {edges.seen}")
    return np.array(decoded)


def _streets(listed: Int[np.ndarray, "rows 2"], ways: Int[np.ndarray, "rows"], are_marked: bool) -> Streets:
    """A way back that has a row of its own is not added again."""
    row = np.flatnonzero(ways != CLOSED)
    ahead = np.where((ways == BACKWARDS)[:, None], listed[:, ::-1], listed)[row]
    back = (ways[row] == BOTH_WAYS) & ~has_way_back(ahead)
    ends = np.concatenate([ahead, ahead[back, ::-1]])
    return Streets(ends, np.concatenate([row, row[back]]), len(listed) - len(row), are_marked)


def _differs(one: Streets, other: Streets, n_rows: int) -> Bool[np.ndarray, "rows"]:
    these, those = (dict(zip(map(tuple, each.ends.tolist()), each.row, strict=True)) for each in (one, other))
    rows = these | those
    return np.isin(np.arange(n_rows), [rows[ends] for ends in these.keys() ^ those.keys()])


def _refuse(edges: Table, unsound: Bool[np.ndarray, "rows"], cause: str) -> None:
    if unsound.any():
        raise edges.error(unsound.argmax(), f"{cause}; {edges.seen}")
