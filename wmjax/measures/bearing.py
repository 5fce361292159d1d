"""Where the compass gets its bearing: edits of a ride's last state, judged by a matched ride that is at the target."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from wmjax.engine import At, Edit, Prefix, Readout, activations, add, branch, fork, per_ride, readout, top_token
from wmjax.engine.edits import Vector
from wmjax.errors import Undefined
from wmjax.features import ClassMeans, Compass
from wmjax.features.means import unit
from wmjax.intervals import Estimate, mean_interval, ratio_interval
from wmjax.measures import teleport
from wmjax.measures.causal import causal
from wmjax.measures.navigation import compass_layer
from wmjax.measures.study import Study, once, require_some
from wmjax.model import Taxi
from wmjax.pytree import Pytree, take
from wmjax.rides import Rides, State
from wmjax.rides.pairs import walks_into
from wmjax.rides.state import where_to
from wmjax.run import Grid, sweep
from wmjax.settings import Protocol
from wmjax.world import NO_STREET, GoalDistances, goal_distances
from wmjax.world.graph import bearing

Path = tuple[float, float, float]
"""How much of a vector is seen by the heads and by the MLPs on the way to the compass, and how much is left there."""
NO_PATH: Path = 0.0, 0.0, 0.0
EVERY_PATH: Path = 1.0, 1.0, 1.0
PATHS: dict[str, Path] = {"heads": (1.0, 0.0, 0.0), "MLPs": (0.0, 1.0, 0.0), "residual": (0.0, 0.0, 1.0)}

Tokens = tuple[bool, bool, bool]
"""Which earlier tokens the later heads find as they are in the other ride."""
TOKENS: dict[str, Tokens] = {
    "origin token": (True, False, False),
    "goal token": (False, True, False),
    "earlier moves": (False, False, True),
}


class Matched(Pytree):
    """Rides that end at a source, their twins that end at a target, and those targets."""

    at_source: Rides
    at_target: Rides
    target: Int[np.ndarray, "scenes"]


class Change(Pytree):
    """Edits that take the state at the source towards that at the target. All are data, so they share a program."""

    teleport: bool = False
    sooner: int = 0  # the teleport comes so many blocks before the other edits
    compass: bool = False  # steered to the bearing from the target, at the compass's layer
    whole_residual: bool = False
    place: Path = NO_PATH  # a teleport by the intersections' features net of the last move
    move: Path = NO_PATH  # the feature of the last move
    wrong_move: bool = False  # the control: a move that neither ride made
    tokens: Tokens = False, False, False


@once
def layers(study: Study) -> tuple[int, int]:
    """Those of the indicators `causal` and `compass`."""
    require_some(study.taxi.world.end > 2, "three moves, of which the control needs one that neither ride made")
    early, late = next(causal(study)).layer, compass_layer(study)
    if early is None or early >= late:
        raise Undefined(f"its compass, at layer {late}, comes no later than its teleports, at layer {early}")
    return early, late


def forks_in_the_road(study: Study, lead_in: int) -> Matched:
    """The scenes of `causal`, each after so many moves that lead to its origin. Only their last moves differ."""
    scenes, world = teleport.scenes(study), study.taxi.world
    start, one_each = scenes.start, np.ones(len(scenes.target), int)
    assert isinstance(start, Rides)
    moves = start.tokens[:, 2], (world.next_node[start.origin] == scenes.target[:, None]).argmax(axis=1)
    before, sound = walks_into(world, start.cut(0), lead_in * one_each, study.rng("lead-in"))
    at_source, at_target = (before.followed_by(np.asarray(move)[:, None], one_each) for move in moves)
    return take(Matched(at_source, at_target, scenes.target), sound & study.taxi.has_word[before.origin])


def joined(parts: list[Matched]) -> Matched:
    """Each ride's `index` is its row."""
    sources, targets = Rides.joined([x.at_source for x in parts]), Rides.joined([x.at_target for x in parts])
    return Matched(sources.renumbered(), targets.renumbered(), np.hstack([x.target for x in parts]))


def change_grid(study: Study, scenes: Matched, changes: Mapping[str, Change]) -> Grid:
    """`goalward` and `legal` judge the top move at the target. The rest is read at the compass's layer.

    `compass` is the change in its plane, and `position` that along the line between the two intersections' features.
    `whole_compass` and `whole_position` are how the ride that is at the target differs there.
    """
    features, (early, late) = study.features, layers(study)
    shared = {"places": features.places, "compass": features.compass, "metres": study.taxi.world.metres}
    shared |= {"net": features.places_net_of_move(early), "moves": features.moves.offsets[early]}
    shared |= {"distances": goal_distances(study.taxi.world, scenes.at_source.goal)}
    trial = functools.partial(_trial, study.protocol, early, late)
    grid = sweep(trial, study.taxi, scenes, prepare=_forked, shared=shared, condition=dict(changes))
    return grid.replace(units=scenes.target)


def estimates(grid: Grid, cell: int, rows: np.ndarray) -> dict[str, Estimate]:
    """For one condition and some scenes, over their targets. A target counts if most of its scenes do."""
    targets, found = np.asarray(grid.units)[rows], {}
    for name in ("compass", "position"):
        change, whole = grid[name][cell, rows], grid[f"whole_{name}"][cell, rows]
        found[name] = ratio_interval((change * whole).sum(axis=1), (whole**2).sum(axis=1), targets, share=False)
    for name in ("goalward", "legal"):
        found[f"{name} scenes"] = mean_interval(hits := grid[name][cell, rows], targets)
        found[f"{name} targets"] = mean_interval(pd.Series(hits).groupby(targets).mean().to_numpy() > 0.5)
    return found


def compass_turned(study: Study, grid: Grid, rows: np.ndarray) -> Readout:
    """The measure `compass`, as a metric for patching these scenes' rides at the source."""
    whole = grid["whole_compass"][0]
    weights = whole / np.square(whole[rows]).sum(axis=1).mean()
    return _compass_turned(compass=study.features.compass, weights=weights).at(layers(study)[1])


@readout
def _compass_turned(h: Vector, at: At, *, compass: Compass, weights: Float[Array, "scenes 2"]) -> Float[Array, ""]:
    return compass.coordinates(at.layer, h) @ weights[at.state.ride_seed]


def _forked(taxi: Taxi, batch: Matched) -> tuple[Prefix, Prefix]:
    return fork(taxi, batch.at_source), fork(taxi, batch.at_target)


def _along(path: Path, vectors: Float[Array, "scenes width"], early: int, late: int) -> list[Edit]:
    """The vector is put into the residual before each part that is to see it, and taken out after."""
    (heads, mlps, left), blocks = path, np.arange(early + 1, late + 1)
    added = functools.partial(add, vector=per_ride(vectors))
    return [
        added(strength=heads).at(blocks - 1),
        added(strength=mlps - heads).at(blocks, "attn_out"),
        added(strength=-mlps).at(blocks, "mlp_out"),
        added(strength=left).at(late),
    ]


def _with_tokens_of(donor: Prefix, prefix: Prefix, tokens: Tokens, layer: int) -> Prefix:
    """Their keys and values, in the blocks after this layer."""
    position = prefix.state.position[:, None] + jnp.arange(-prefix.cursor, 0)
    taken = jnp.array(tokens)[position.clip(0, len(tokens) - 1)][:, None, :, None]
    later = jax.tree.map(functools.partial(jnp.where, taken), donor.cache[layer:], prefix.cache[layer:])
    return prefix.replace(cache=prefix.cache[:layer] + later)


def _third_move(n_moves: int, one: State, other: State) -> Int[Array, "scenes"]:
    taken = (jnp.arange(n_moves) == one.token[:, None]) | (jnp.arange(n_moves) == other.token[:, None])
    return jnp.argsort(taken)[jnp.arange(len(taken)), one.ride_seed % (n_moves - 2)]


def _trial(
    protocol: Protocol,
    early: int,
    late: int,
    taxi: Taxi,
    forked: tuple[Prefix, Prefix],
    places: ClassMeans,
    compass: Compass,
    metres: Float[Array, "nodes 2"],
    distances: GoalDistances,
    net: Float[Array, "nodes width"],
    moves: Float[Array, "moves width"],
    condition: Change,
) -> dict[str, Array]:
    (source, target), alpha, beta = forked, protocol.teleport_alpha, protocol.teleport_beta
    here, there, jumps, steers = source.state, target.state, condition.teleport, condition.compass
    last_move = jnp.where(condition.wrong_move, _third_move(len(moves), here, there), there.token)
    difference, angle = target.residuals - source.residuals, bearing(metres[there.goal] - metres[there.node])
    jump = places.teleport(per_ride(here.node), per_ride(there.node), jumps * alpha, jumps * beta)
    edits = [
        jump.at(early - condition.sooner),
        add(vector=per_ride(condition.whole_residual * difference[early])).at(early),
        *_along(condition.place, alpha * net[there.node] - beta * net[here.node], early, late),
        *_along(condition.move, moves[last_move] - moves[here.token], early, late),
        compass.steer(per_ride(angle), steers * protocol.compass_alpha, steers * protocol.compass_beta).at(late),
    ]
    source = _with_tokens_of(target, source, condition.tokens, early)
    move, h = branch(taxi, source, [top_token().at_logits(actions_only=True), activations().at(late)], edits=edits)
    line = unit(places.offsets[late, there.node] - places.offsets[late, here.node])
    change, ahead = h[:, 0] - source.residuals[late], where_to(taxi.world, there.node, move)
    legal = ahead != NO_STREET
    return {
        "goalward": legal & (distances(ahead, there.goal) < distances(there.node, there.goal)),
        "legal": legal,
        "compass": change @ compass.duals[late].T,
        "whole_compass": difference[late] @ compass.duals[late].T,
        "position": (change * line).sum(axis=1, keepdims=True),
        "whole_position": (difference[late] * line).sum(axis=1, keepdims=True),
    }
