"""Vafa et al.'s map reconstruction: the streets that a set of rides implies."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.spatial import KDTree

from wmjax.errors import Undefined
from wmjax.intervals import Estimate, mean_interval
from wmjax.measures.behaviour import from_elsewhere, stress_pairs, stress_rides
from wmjax.measures.indicator import Indicator
from wmjax.measures.study import Study, once, require_some
from wmjax.rides import Rides, follow
from wmjax.run import drive
from wmjax.world import NO_STREET, World
from wmjax.world.graph import MOVE_BEARINGS, bearing

_REACH_IN_STREETS = 10  # of median length: on Manhattan, about Vafa et al.'s half a mile
_MOST_EXITS = 4


def reconstruct(world: World, rides: Rides) -> pd.DataFrame:
    """The streets used: `source`, `move`, `target`, `real`, `uses`, and the `first_ride` to use it, by row.

    Each ride is followed on the true map. Where it has no street, a false one is added, to the nearby
    intersection from which the rest can be followed furthest. Where there is no room for another exit, the
    false street has no target (`NO_STREET`), and the ride is left there.
    """
    rides.require_on(world)
    _require_street_map(world)
    ahead, metres, (source, _, target) = np.array(world.next_node), world.metres, world.streets()
    reach = _REACH_IN_STREETS * np.median(np.linalg.norm(metres[target] - metres[source], axis=1))
    most_exits = max(_MOST_EXITS, int(world.legal.sum(axis=1).max()))
    nearby, uses = KDTree(metres), np.zeros(ahead.shape, int)
    first_ride, ends = np.zeros(ahead.shape, int), zip(rides.origin.tolist(), rides.goal.tolist(), strict=True)
    for ride, ((node, goal), row) in enumerate(zip(ends, np.asarray(rides.tokens), strict=True)):
        moves = list(itertools.takewhile(lambda token: token < world.end, row[2:].tolist()))
        for depth, move in enumerate(moves):
            if not uses[node, move]:
                first_ride[node, move] = ride
            uses[node, move] += 1
            if ahead[node, move] == NO_STREET:
                options = np.setdiff1d(nearby.query_ball_point(metres[node], reach), node)
                if not len(options) or (ahead[node] != NO_STREET).sum() >= most_exits:
                    break
                offsets = metres[options] - metres[node]
                # Among equals, the nearest that lies in the move's direction.
                off_course = np.cos(bearing(offsets) - MOVE_BEARINGS[move]) < np.cos(np.pi / 8)
                followed = _steps_followed(ahead, options, moves[depth + 1 :], goal)
                ahead[node, move] = options[np.lexsort([np.hypot(*offsets.T), off_course, -followed])[0]]
            node = ahead[node, move]
    source, move = np.nonzero(uses)
    columns = {"target": ahead, "real": np.asarray(world.legal), "uses": uses, "first_ride": first_ride}
    return pd.DataFrame({"source": source, "move": move} | {name: x[source, move] for name, x in columns.items()})


def _require_street_map(world: World) -> None:
    if not world.is_street_map:
        raise Undefined("the world's moves are no compass points, so nothing says where a false street would lead")


def _steps_followed(
    ahead: np.ndarray, starts: Int[np.ndarray, "n"], moves: list[int], goal: int
) -> Int[np.ndarray, "n"]:
    """Ending at the goal counts as one step more."""
    node, steps = starts, np.zeros(len(starts), int)
    for move in moves:
        node = np.where(node == NO_STREET, NO_STREET, ahead[node, move])
        if (node == NO_STREET).all():
            break
        steps += node != NO_STREET
    return steps + (node == goal)


def first_error_rate(world: World, rides: Rides) -> float:
    """Illegal moves for each move made, counting a ride up to its first."""
    state = follow(world, rides)
    tried = np.asarray(state.live[:, :-1] & (state.token[:, 1:] < world.end))
    return float((tried & ~np.asarray(state.live[:, 1:])).sum() / max(1, tried.sum()))


def corrupted(rides: Rides, share: float, rng: np.random.Generator) -> Rides:
    """The control: each move is replaced, with this probability, by another."""
    tokens, end = np.asarray(rides.tokens), rides.end
    hit = (tokens < end) & (rng.random(tokens.shape) < share)
    return rides.replace(
        tokens=np.where(hit, (tokens + rng.integers(1, end, tokens.shape)) % end, tokens).astype(np.int32)
    )


@once
def _rides(study: Study) -> Rides:
    """Stress rides that go on past an illegal move, as the released ones do."""
    fenced = stress_rides(study)
    if fenced.on_graph.all():
        return fenced.rides
    lost = drive(study.taxi.unfenced(), stress_pairs(study)[~fenced.on_graph], seed=study.protocol.seed).rides
    return Rides.joined([fenced.rides[fenced.on_graph], lost])[np.argsort(np.argsort(~fenced.on_graph, stable=True))]


@once
def implied_maps(study: Study) -> tuple[pd.DataFrame, pd.DataFrame, float]:
    """From the model's stress rides; from true walks corrupted as often; and how often that is."""
    _require_street_map(study.taxi.world)
    world, seed, rides = study.taxi.world, study.protocol.seed, _rides(study)
    require_some(np.median(rides.n_moves), "moves in most of its rides")
    rate = first_error_rate(world, rides)
    control = corrupted(study.taxi.walks(len(rides), seed=seed), rate, study.rng("corruption"))
    return reconstruct(world, rides), reconstruct(world, control), rate


def _share_real(streets: pd.DataFrame) -> Estimate:
    """A ride that is lost adds several false streets, so they count as one draw."""
    return mean_interval(
        streets.real.to_numpy(), np.where(streets.real, -1 - np.arange(len(streets)), streets.first_ride)
    )


def reconstruction(study: Study) -> Iterator[Indicator]:
    streets, control, rate = implied_maps(study)
    found = streets.real.sum() / study.taxi.world.n_streets
    details = {"false_streets": int((~streets.real).sum()), "error_rate": rate, "streets_found": found}
    details["from_another_origin"] = reconstruct(study.taxi.world, from_elsewhere(study, _rides(study))).real.mean()
    estimate = _share_real(streets)
    row = Indicator(
        "reconstruction", estimate, "streets", None, "walks corrupted as often", control.real.mean(), details
    )
    yield row.above("the same moves from another origin", details["from_another_origin"])
