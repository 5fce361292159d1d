"""The names of a world's moves, and the numbering of tokens that follows from them."""

import collections
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

MOVES = ("N", "NE", "E", "SE", "S", "SW", "W", "NW")
MAX_MOVES = 64
# One word of a rides file, which does not turn into a formula when a spreadsheet opens edges.csv.
_USABLE_NAME = re.compile(r'[+-]\d*|[^\s,;|"=+@-][^\s,;|"]*')
_TAKEN = "end", "illegal", "<other>", "<pad>"  # in rides files, and in the columns of traces


class Numbering:
    """The moves come first, then `end`, then the intersections. Any higher token has no meaning on the map."""

    moves: tuple[str, ...]

    @property
    def end(self) -> int:
        """The token of `end`, which is also the number of moves. On a street map it is 8."""
        return len(self.moves)

    @property
    def actions(self) -> tuple[str, ...]:
        """The words of the first tokens: the moves and `end`."""
        return *self.moves, "end"

    @property
    def first_node(self) -> int:
        """The token of intersection 0, which is also the number of actions."""
        return len(self.actions)

    n_actions = first_node

    @property
    def is_street_map(self) -> bool:
        """Whether its moves are the compass points."""
        return self.moves == MOVES


class Misnamed(NamedTuple):
    word: str
    cause: str


def are_compass_points(words: Iterable[str]) -> bool:
    return all(word.upper() in MOVES for word in words)


def moves_among(words: Iterable[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The moves of a world whose streets have these words, and the token of each word. Their order does not count."""
    distinct = tuple(sorted(set(words)))
    if are_compass_points(distinct):
        return MOVES, {word: MOVES.index(word.upper()) for word in distinct}
    return distinct, {word: token for token, word in enumerate(distinct)}


def misnamed(uses: Mapping[str, int]) -> Misnamed | None:
    """The first word that cannot be a move, of words that name so many streets each."""
    others = [word for word in uses if not are_compass_points([word])]
    n_strays, n_streets = sum(map(uses.__getitem__, others)), sum(uses.values())
    if not others:
        return None
    if 3 * n_strays < n_streets or n_strays <= 2 < n_streets - n_strays:
        cause = f"unknown move {others[0]!r} among compass points, which are {' '.join(MOVES)}"
        return Misnamed(others[0], f"{cause}; for an automaton, give those other names too")
    if len(uses) > MAX_MOVES:
        return Misnamed([*uses][MAX_MOVES], f"there are {len(uses):,} different moves, over the limit of {MAX_MOVES}")
    spellings = collections.defaultdict[str, list[str]](list)
    for word in uses:
        if word.lower() in _TAKEN:
            return Misnamed(word, f"a move cannot be called {word!r}, which has another meaning in a ride")
        if not (_USABLE_NAME.fullmatch(word) and word.isprintable()):
            return Misnamed(word, f'the move {word!r} must be one word, without , ; | or " and not like a formula')
        if (alike := spellings[word.lower()]) and sum(map(str.isalpha, word)) > 1:  # `A` often undoes `a`
            return Misnamed(word, f"{alike[0]!r} and {word!r} may be one move or two; spell them alike, or rename one")
        alike.append(word)
    return None
