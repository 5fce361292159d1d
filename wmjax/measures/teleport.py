"""Causal: does rewriting the position change the next move? (Fig. 8b, Table 3)

A scene has an origin with two neighbours, X and T, and a goal one move from T. The taxi drives to X, the
edit says that it is at T, and the move from T to the goal must win among the nine actions.
"""

from collections.abc import Iterable, Iterator

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import Prefix, branch, fork, per_ride, top_token
from wmjax.features import ClassMeans
from wmjax.intervals import mean_interval
from wmjax.measures.indicator import Indicator
from wmjax.measures.study import Study, once, require_some
from wmjax.model import Taxi
from wmjax.pytree import Pytree, take
from wmjax.rides import FIRST_NODE, N_ACTIONS, Rides, ideal
from wmjax.run import Grid, sweep

_MOST_SCENES = 20_000


class Scenes(Pytree):
    start: Rides | Prefix  # origin, goal, and the move to X
    source: Int[np.ndarray, "scenes"]
    target: Int[np.ndarray, "scenes"]
    wanted: Int[np.ndarray, "scenes"]


@once
def scenes(study: Study) -> Scenes:
    """Every scene in which the ideal driver makes the wanted move at T and not at X, up to the budget."""
    taxi, ahead, legal = (study.taxi, np.asarray(study.taxi.world.next_node), np.asarray(study.taxi.world.legal))
    two_ways = legal[:, :, None] & legal[:, None, :] & (ahead[:, :, None] != ahead[:, None, :])
    origin, to_source, to_target, wanted = np.nonzero(two_ways[..., None] & legal[ahead][:, None])
    source, target = ahead[origin, to_source], ahead[origin, to_target]
    goal = ahead[target, wanted]
    require_some(len(origin), "intersections with two exits")

    prompt = np.stack([origin, goal], axis=1) + FIRST_NODE
    to_x, to_t = (Rides.of(np.column_stack([prompt, move])) for move in (to_source, to_target))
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
            at_source, at_target = both[:, 2].reshape(2, -1, N_ACTIONS)
            kept[rows] = _clearly_best(at_target, wanted[rows]) & _clearly_beaten(at_source, wanted[rows])
    require_some(kept, "scenes in which a teleport changes the best move")
    kept &= turn <= np.sort(turn[kept])[:most][-1]  # a target keeps all or none
    return take(Scenes(to_x, source, target, wanted), kept)


_TIE = 1e-4  # symmetric streets give the ideal driver exact ties, which rounding must not decide


def _margin(log_probs: Float[np.ndarray, "scenes 9"], move: Int[np.ndarray, "scenes"]) -> Float[np.ndarray, "scenes"]:
    chosen = np.arange(N_ACTIONS) == move[:, None]
    return log_probs[chosen] - np.where(chosen, -np.inf, log_probs).max(axis=1)


def _clearly_best(log_probs: np.ndarray, move: np.ndarray) -> Bool[np.ndarray, "scenes"]:
    return _margin(log_probs, move) > _TIE


def _clearly_beaten(log_probs: np.ndarray, move: np.ndarray) -> Bool[np.ndarray, "scenes"]:
    return _margin(log_probs, move) < -_TIE


def _read_prompts(taxi: Taxi, batch: Scenes) -> Scenes:
    assert isinstance(batch.start, Rides)
    return batch.replace(start=fork(taxi, batch.start))


def _trial(taxi: Taxi, batch: Scenes, places: ClassMeans, layer: Array, alpha: Array, beta: Array) -> dict[str, Array]:
    assert isinstance(batch.start, Prefix)
    jump = places.teleport(per_ride(batch.source), per_ride(batch.target), alpha, beta).at(layer)
    (move,) = branch(taxi, batch.start, [top_token().at_logits(actions_only=True)], edits=[jump])
    h, state = take((batch.start.residuals[layer], batch.start.state), np.s_[:, None])
    change, size = (
        jnp.linalg.norm(x[:, 0], axis=-1) for x in (jump.bound_for(taxi.model, 0).apply(layer, h, state) - h, h)
    )
    return {"success": move == batch.wanted, "dose": change / size}


def teleport_grid(
    taxi: Taxi,
    places: ClassMeans,
    batch: Scenes,
    *,
    layer: Iterable[int],
    alpha: Iterable[float],
    beta: Iterable[float],
) -> Grid:
    """`success` and `dose` (the edit's norm over the residual's) for each scene in each cell."""
    grid = sweep(
        _trial, taxi, batch, prepare=_read_prompts, shared={"places": places}, layer=layer, alpha=alpha, beta=beta
    )
    return grid.replace(units=batch.target)


def misdirected(study: Study, batch: Scenes) -> Scenes:
    """The control: write a random intersection, and still ask for T's move."""
    return batch.replace(target=study.others(batch.target, "teleport control"))


@once
def success_by_target(
    study: Study,
) -> tuple[dict[str, Float[np.ndarray, "targets layers"]], Float[np.ndarray, "layers"]]:
    """The share of each testable target's scenes that succeed, by condition; and the median dose."""
    places, every, protocol = study.features.places, scenes(study), study.protocol

    def run(batch: Scenes, strength: float) -> Grid:
        alpha, beta = [strength * protocol.teleport_alpha], [strength * protocol.teleport_beta]
        return teleport_grid(study.taxi, places, batch, layer=study.layers, alpha=alpha, beta=beta)

    def by_target(grid: Grid) -> Float[np.ndarray, "targets layers"]:
        return pd.DataFrame(grid["success"][:, 0, 0].T).groupby(every.target).mean().to_numpy()

    grids = {"teleport": run(every, 1), "random target": run(misdirected(study, every), 1), "no edit": run(every, 0)}
    return {name: by_target(grid) for name, grid in grids.items()}, np.median(
        grids["teleport"]["dose"][:, 0, 0], axis=1
    )


def causal(study: Study) -> Iterator[Indicator]:
    (success, dose), targets = success_by_target(study), scenes(study).target
    choosing = study.for_choosing[np.unique(targets)]
    require_some(choosing.any() and not choosing.all(), "testable targets to spare for choosing a layer")
    trials = success["teleport"][choosing]
    trials[:, -1] = -1  # an edit after the last block only rewrites the logits, which a list of legal moves can do
    layer = study.fixed_layers.get("causal") or study.best_layer((trials > 0.5).mean(axis=0), trials.mean(axis=0))
    own, control, floor = (each[~choosing, layer - 1] for each in success.values())
    details = {
        "any_scene": (own > 0).mean(),
        "every_scene": (own == 1).mean(),
        "no_edit": (floor > 0.5).mean(),
        "dose": dose[layer - 1],
        "scenes": int((~study.for_choosing[targets]).sum()),
        "untestable": study.taxi.world.n_nodes - len(choosing),
    }
    estimate = mean_interval(own > 0.5)
    row = Indicator("causal", estimate, "targets", layer, "a random target", (control > 0.5).mean(), details)
    yield row.above_control()
