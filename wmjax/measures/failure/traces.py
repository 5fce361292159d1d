"""Traces: a tidy table with one row for each state of each ride. (Figs. 4, 23, 30)"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float

from wmjax.engine import At, Readout, readout
from wmjax.features import PositionCode
from wmjax.model import Taxi
from wmjax.reductions import argmax
from wmjax.rides import Rides, follow, ideal
from wmjax.run import replay
from wmjax.world import World, goal_distances

NO_TOKEN = -1


def model_columns(world: World) -> list[str]:
    return [f"p_{word}" for word in world.actions]


def ideal_columns(world: World) -> list[str]:
    return [f"ideal_{word}" for word in world.actions]


@readout
def _chances(logits: Float[Array, "vocabulary"], at: At, *, legal: Bool[Array, "nodes moves"]) -> dict[str, Array]:
    log_probs, end = jax.nn.log_softmax(logits), legal.shape[1]
    allowed = jnp.zeros(len(logits), bool).at[:end].set(legal[at.state.node]).at[end].set(True)
    top = argmax(logits)
    return {
        "actions": log_probs[: end + 1],
        "p_illegal": jnp.sum(jnp.exp(log_probs), where=~allowed),  # not 1 − the rest, which would round to zero
        "top": top,
        "top_illegal": ~allowed[top],
    }


def chances(legal: Bool[Array | np.ndarray, "nodes moves"]) -> Readout:
    return _chances(legal=legal).at_logits()


def readouts(code: PositionCode) -> list[Readout]:
    """What `tabulate` needs, taken while driving or replaying."""
    return [code.vitals(), chances(code.legal)]


def trace(taxi: Taxi, code: PositionCode, rides: Rides) -> pd.DataFrame:
    """One row for each state of the given rides, with its write, its noise and the chances of its next token."""
    return tabulate(taxi, rides, replay(taxi, rides, readouts(code)))


def tabulate(taxi: Taxi, rides: Rides, readings: Sequence[Any], *, with_ideal: bool = True) -> pd.DataFrame:
    """Rows are in order of ride, then depth. The position code is NaN at depth 0, which is the goal token.

    `kl` and the ideal driver's columns need a plan for every goal, and come only `with_ideal`.
    """
    (vitals, odds), state = readings, jax.device_get(follow(taxi.world, rides))
    kept = state.live & (state.depth >= 0)
    row, position = np.nonzero(kept)
    depth, node, log_probs = position - 1, state.node[kept], odds["actions"][kept]
    following = np.asarray(rides.resized(kept.shape[1] + 1).tokens)[row, position + 1]
    following = np.where(position + 1 < rides.length[row], following, NO_TOKEN)
    spent = pd.Series(-log_probs[np.arange(len(row)), following.clip(0, rides.end)])
    code = {name: np.where(depth > 0, values[kept][:, 0], np.nan) for name, values in vitals.items()}
    columns = {
        "ride": rides.index[row],
        "pair": rides.pair[row],
        "depth": depth,
        "node": node,
        "distance": np.asarray(goal_distances(taxi.world, rides.goal)(node, state.goal[kept])),
        "next_token": following,
        "outcome": state.outcome[row, -1],
        **code,
        "slip": code["wrong_score"] > code["write"],
        **{name: odds[name][kept] for name in ("p_illegal", "top", "top_illegal")},
        "surprise": (spent.groupby(row).cumsum() - spent) / np.where(depth > 0, depth, np.nan),
    }
    own = dict(zip(model_columns(taxi.world), np.exp(log_probs).T, strict=True))
    if not with_ideal:
        return pd.DataFrame(columns | own)
    best = ideal.ride_log_probs(taxi.world, rides, taxi.longest_walk)[kept]
    # With the goal out of reach, the ideal driver's `end` is a convention and not a probability.
    best[(best[:, rides.end] == 0) & (node != state.goal[kept])] = np.nan
    columns["kl"] = ideal.divergence(best, log_probs)
    return pd.DataFrame(columns | own | dict(zip(ideal_columns(taxi.world), np.exp(best).T, strict=True)))


def prefixes(rides: Rides, states: pd.DataFrame) -> Rides:
    """Each state's ride, cut there."""
    rows = pd.Index(np.asarray(rides.index)).get_indexer(pd.Index(states.ride))
    return rides[rows].cut(states.depth.to_numpy()).resized(rides.tokens.shape[1] - 1)


def depth_matched(states: pd.DataFrame, depths: pd.Series, rng: np.random.Generator) -> pd.DataFrame:
    """For each of `depths`, another random state that deep, as far as they last."""
    shuffled = states.sample(frac=1, random_state=rng)
    return shuffled[shuffled.groupby("depth").cumcount() < shuffled.depth.map(depths.value_counts()).fillna(0)]
