"""What sets apart the compression trials that fail. (Tables 11, 12)"""

import functools

import numpy as np
import pandas as pd

from wmjax.measures import equivalence
from wmjax.measures.failure import traces
from wmjax.measures.failure.code import position_code
from wmjax.measures.failure.shift import bands
from wmjax.measures.study import Study, require_some
from wmjax.pytree import take
from wmjax.rides import Outcome, Rides, follow
from wmjax.world import goal_distances

_PAPER_BAND_ENDS = 20, 40, 60
_PAPER_FIXED_ROUTE = 12
_CANDIDATE_GOALS = 256
_LEAST_OFFERED = 0.5


def trials(study: Study, one: Rides, other: Rides) -> pd.DataFrame:
    """One row a trial. Of its two routes, the one that ends with the lower write is the `weaker`."""
    taxi, one, other = study.taxi, one.renumbered(), other.renumbered()
    first, second = (
        traces.trace(taxi, position_code(study), each).drop_duplicates("ride", keep="last").reset_index()
        for each in (one, other)
    )
    suffixes = equivalence.continuations(study, repeated := one.repeated(equivalence.COMPRESSION_SAMPLES))
    state = follow(taxi.world, repeated.followed_by(*suffixes))
    checked = np.asarray(state.live.sum(axis=1) - repeated.length + 1).reshape(len(one), -1)
    illegal = np.asarray(state.outcome[:, -1] == Outcome.ILLEGAL).reshape(len(one), -1)
    table = pd.DataFrame(
        {
            "passes": equivalence.all_accepted(study, [other], functools.partial(take, suffixes))[0],
            "band": bands(first.distance.to_numpy(), taxi.longest_walk, _PAPER_BAND_ENDS),
            "distance": first.distance,
            "route": first.depth,
            "continuation": np.median(checked, axis=1),
            "illegal": illegal.sum(axis=1),
            "checked": checked.sum(axis=1),
            "decoded": ~first.slip & ~second.slip,
        }
    )
    for name in ("write", "noise", "surprise"):
        table[f"weaker_{name}"] = first[name].where(first.write <= second.write, second[name])
        table[f"stronger_{name}"] = second[name].where(first.write <= second.write, first[name])
    return table


def sampled_routes(study: Study) -> pd.DataFrame:
    """Trials drawn as for the indicator."""
    return trials(study, *equivalence.route_pairs(study, study.protocol.sample(300), "compression")[:2])


def fixed_routes(study: Study) -> pd.DataFrame:
    """The same pairs of short routes in every band of distance: only the goal changes."""
    taxi, rng, n_moves = study.taxi, study.rng("fixed routes"), max(2, study.taxi.scaled(_PAPER_FIXED_ROUTE))
    wanted, usable = study.protocol.sample(60), np.flatnonzero(taxi.has_word)
    meeting, goals = rng.choice(usable, 16 * wanted), rng.permutation(usable)[:_CANDIDATE_GOALS]
    distance = np.asarray(goal_distances(taxi.world, goals)(meeting[:, None], goals))
    band = bands(distance.ravel(), taxi.longest_walk, _PAPER_BAND_ENDS).codes.reshape(distance.shape)
    in_reach = (distance > 0) & (distance + n_moves <= taxi.scaled(study.protocol.compression_moves))
    offers = np.array([in_reach & (band == each) for each in range(band.max() + 1)])
    offers = offers[offers.any(axis=2).mean(axis=1) >= _LEAST_OFFERED]  # a rare band would rule out most routes

    pairs, lengths = Rides.between(meeting, meeting, world=taxi.world), np.full(len(meeting), n_moves)
    one, other, sound = equivalence.two_routes_into(study, pairs, lengths, rng)
    kept = np.flatnonzero(sound & offers.any(axis=2).all(axis=0))[:wanted]
    require_some(len(kept) * len(offers), "routes with a goal in every band of distance")
    goal = goals[(offers[:, kept] * rng.random(offers[:, kept].shape)).argmax(axis=2)].ravel()

    def with_each_goal(routes: Rides) -> Rides:
        tokens = np.tile(routes.tokens[kept], (len(offers), 1))
        tokens[:, 1] = routes.first_node + goal
        return Rides.of(tokens, world=taxi.world)

    return trials(study, with_each_goal(one), with_each_goal(other))
