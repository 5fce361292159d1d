"""Teleports: does rewriting the position change the next move? (Fig. 8b, Table 3)

A scene has an origin with two neighbours, X and T, and a goal one move from T. The taxi drives to X, the
edit says that it is at T, and the move from T to the goal must win among the actions.
"""

from collections.abc import Callable, Iterable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import Edit, Prefix, branch, fork, per_ride, top_token
from wmjax.features import ClassMeans
from wmjax.measures.study import Study, once, require_some
from wmjax.model import Taxi
from wmjax.pytree import Pytree, take
from wmjax.rides import Rides, ideal
from wmjax.run import Grid, sweep

_MOST_SCENES = 20_000
_MOST_EXITS = 8  # of one intersection that are tried: the scenes grow with their cube


class Scenes(Pytree):
    start: Rides | Prefix  # origin, goal, and the move to X
    source: Int[np.ndarray, "scenes"]
    target: Int[np.ndarray, "scenes"]
    wanted: Int[np.ndarray, "scenes"]
    telling: Bool[np.ndarray, "scenes actions"]  # the moves that are legal at T and not at X
    bearing: Float[np.ndarray, "scenes"] | None = None  # from T to the goal, where the compass is set too


Beside = Callable[[Scenes], Edit]
"""Gives another edit, to make with the teleport."""


@once
def scenes(study: Study) -> Scenes:
    """Every scene in which the ideal driver makes the wanted move at T and not at X, up to the budget."""
    taxi, ahead, legal = (study.taxi, np.asarray(study.taxi.world.next_node), np.asarray(study.taxi.world.legal))
    tried = np.sort(np.argsort(study.rng("teleport exits").random(legal.shape) - legal)[:, :_MOST_EXITS])
    leads, is_open = (np.take_along_axis(each, tried, axis=1) for each in (ahead, legal))
    two_ways = is_open[:, :, None] & is_open[:, None, :] & (leads[:, :, None] != leads[:, None, :])
    origin, *slots = np.nonzero(two_ways[..., None] & is_open[leads][:, None])
    to_source, to_target = tried[origin, slots[0]], tried[origin, slots[1]]
    wanted = tried[ahead[origin, to_target], slots[2]]
    source, target = ahead[origin, to_source], ahead[origin, to_target]
    goal = ahead[target, wanted]
    require_some(len(origin), "intersections with two exits")

    prompt = np.stack([origin, goal], axis=1) + taxi.world.first_node
    to_x, to_t = (Rides.of(np.column_stack([prompt, move]), world=taxi.world) for move in (to_source, to_target))
    turn, most = (
        study.rng("teleport targets").permutation(taxi.world.n_nodes)[target],
        study.protocol.sample(_MOST_SCENES),
    )
    kept = np.zeros(len(origin), bool)
    # Each goal takes a plan over the whole map, so targets are tried in turn, and only until there are enough.
    for group in np.unique(groups := turn // (most // 2)):
        rows = np.flatnonzero((groups == group) & taxi.has_word[origin] & taxi.has_word[goal])
        if len(rows) and kept.sum() < most:
            both = ideal.ride_log_probs(taxi.world, Rides.joined([to_x[rows], to_t[rows]]), taxi.longest_walk)
            at_source, at_target = both[:, 2].reshape(2, -1, taxi.world.n_actions)
            kept[rows] = _clearly_best(at_target, wanted[rows]) & _clearly_beaten(at_source, wanted[rows])
    require_some(kept, "scenes in which a teleport changes the best move")
    kept &= turn <= np.sort(turn[kept])[:most][-1]  # a target keeps all or none
    telling = np.pad(legal[target] & ~legal[source], ((0, 0), (0, 1)))
    return take(Scenes(to_x, source, target, wanted, telling), kept)


_TIE = 1e-4  # symmetric streets give the ideal driver exact ties, which rounding must not decide


def _margin(
    log_probs: Float[np.ndarray, "scenes actions"], move: Int[np.ndarray, "scenes"]
) -> Float[np.ndarray, "scenes"]:
    chosen = np.arange(log_probs.shape[1]) == move[:, None]
    return log_probs[chosen] - np.where(chosen, -np.inf, log_probs).max(axis=1)


def _clearly_best(log_probs: np.ndarray, move: np.ndarray) -> Bool[np.ndarray, "scenes"]:
    return _margin(log_probs, move) > _TIE


def _clearly_beaten(log_probs: np.ndarray, move: np.ndarray) -> Bool[np.ndarray, "scenes"]:
    return _margin(log_probs, move) < -_TIE


def _read_prompts(taxi: Taxi, batch: Scenes) -> Scenes:
    assert isinstance(batch.start, Rides)
    return batch.replace(start=fork(taxi, batch.start))


def _trial(
    taxi: Taxi, batch: Scenes, places: ClassMeans, beside: list[Beside], layer: Array, alpha: Array, beta: Array
) -> dict[str, Array]:
    assert isinstance(batch.start, Prefix)
    jump = places.teleport(per_ride(batch.source), per_ride(batch.target), alpha, beta).at(layer)
    edits = [jump, *(edit_for(batch) for edit_for in beside)]
    (move,) = branch(taxi, batch.start, [top_token().at_logits(actions_only=True)], edits=edits)
    h, state = take((batch.start.residuals[layer], batch.start.state), np.s_[:, None])
    change, size = (
        jnp.linalg.norm(x[:, 0], axis=-1) for x in (jump.bound_for(taxi.model, 0).apply(layer, h, state) - h, h)
    )
    telling = (batch.telling & (jnp.arange(taxi.world.n_actions) == move[:, None])).any(axis=1)
    return {"success": move == batch.wanted, "telling": telling, "dose": change / size}


def teleport_grid(
    taxi: Taxi,
    places: ClassMeans,
    batch: Scenes,
    *,
    layer: Iterable[int],
    alpha: Iterable[float],
    beta: Iterable[float],
    beside: Iterable[Beside] = (),
) -> Grid:
    """By scene and cell: `success`, whether the move is `telling`, and `dose`, the edit's norm over the residual's."""
    shared = {"places": places, "beside": list(beside)}
    grid = sweep(_trial, taxi, batch, prepare=_read_prompts, shared=shared, layer=layer, alpha=alpha, beta=beta)
    return grid.replace(units=batch.target)


def misdirected(study: Study, batch: Scenes) -> Scenes:
    """The control: write a random intersection, and still ask for T's move."""
    return batch.replace(target=study.others(batch.target, "teleport control"))
