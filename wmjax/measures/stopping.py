"""What makes the taxi stop: the at-goal feature and the continue direction. (Figs. 18 to 21, Table 9)"""

from collections.abc import Iterable

import jax
import numpy as np
from jaxtyping import Array, Float

from wmjax.engine import At, Prefix, activations, branch, fork, readout
from wmjax.features import Contrast
from wmjax.features.means import every_layer
from wmjax.measures.study import Study, require_some
from wmjax.model import Taxi
from wmjax.reductions import argmax
from wmjax.rides import Rides, follow
from wmjax.rides.walks import SHORTEST_WALK
from wmjax.run import Grid, replay_last, sweep
from wmjax.world import goal_distances

_CANDIDATE_GOALS = 16
_NEAREST_DISTANT_GOAL = 3


def at_and_away(study: Study, rides: Rides) -> tuple[Rides, Rides]:
    """The same moves twice: with the goal set to where they end, and to a distant intersection.

    Distant is the farthest of some random ones that half the remaining moves can reach. With a goal out of
    reach the taxi gives up, and the contrast would find that instead.
    """
    world = study.taxi.world
    drawn = study.rng("distant goals").choice(np.flatnonzero(study.taxi.has_word), (len(rides), _CANDIDATE_GOALS))
    distance = np.asarray(goal_distances(world, drawn.ravel())(rides.goal[:, None], drawn))
    distance = np.where(2 * distance <= study.taxi.longest_walk - np.asarray(rides.n_moves)[:, None], distance, 0)
    usable = distance.max(axis=1) >= _NEAREST_DISTANT_GOAL
    require_some(usable, "rides with a distant goal still in reach")
    here = rides.cut(rides.n_moves)
    tokens = np.array(here.tokens)
    tokens[:, 1] = world.first_node + drawn[np.arange(len(rides)), distance.argmax(axis=1)]
    return here[usable], here.replace(tokens=tokens)[usable]


def passing_and_stopping(study: Study, rides: Rides) -> tuple[Rides, Rides]:
    """Rides cut at each state where they pass their goal and drive on; and cut where they stop."""
    state = jax.device_get(follow(study.taxi.world, rides))
    early = (state.depth >= SHORTEST_WALK) & (state.depth < np.asarray(rides.n_moves)[:, None])
    row, position = np.nonzero(state.live & (state.node == state.goal) & early)
    require_some(len(row), "rides that pass their goal early")
    return rides[row].cut(position - 1), rides.cut(rides.n_moves)


def contrast(study: Study, positive: Rides, negative: Rides) -> Contrast:
    """Between the last states of two sets of rides."""
    assert study.layers
    states = activations().at(every_layer(study.taxi))
    high, low = (replay_last(study.taxi, rides, [states])[0] for rides in (positive, negative))
    return Contrast.of(high, low, study.taxi)


@readout
def stopping(logits: Float[Array, "vocabulary"], at: At, *, end: int) -> dict[str, Array]:
    """A readout of whether `end` is the top token (`stops`), and of its probability (`p_end`)."""
    return {"stops": argmax(logits) == end, "p_end": jax.nn.softmax(logits)[end]}


def _trial(taxi: Taxi, prefix: Prefix, direction: Contrast, layer: Array, strength: Array) -> dict[str, Array]:
    push = direction.push(strength).at(layer)
    return branch(taxi, prefix, [stopping(end=taxi.world.end).at_logits()], edits=[push])[0]


def pushed(study: Study, direction: Contrast, rides: Rides, *, layer: Iterable[int], strength: Iterable[float]) -> Grid:
    """Whether `end` is the top token (`stops`), and its probability (`p_end`), after a push at the last state."""
    return sweep(
        _trial, study.taxi, rides, prepare=fork, shared={"direction": direction}, layer=layer, strength=strength
    )
