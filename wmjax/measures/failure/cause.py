"""Causing failures in sound states: a weaker write with more noise, and a wrong feature by its angle. (Fig. 3)"""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from wmjax.engine import Prefix, add, branch, fork, per_ride
from wmjax.features import PositionCode
from wmjax.measures.failure import traces
from wmjax.measures.failure.code import deep, position_code
from wmjax.measures.failure.collect import collected
from wmjax.measures.study import Study, once, require_some
from wmjax.model import Taxi
from wmjax.rides import Rides
from wmjax.run import Grid, sweep

INTACT = 1e6  # a limit on the write that no state reaches
_RANKS = 24


@once
def sound_states(study: Study) -> Rides:
    """Stress rides cut at one deep state each, which decodes rightly and whose top token is a legal move."""
    sample = collected(study, "stress").sample
    states = deep(study, sample.states).query(f"not slip and not top_illegal and top < {study.taxi.world.end}")
    require_some(len(states), "deep stress states that decode rightly and favour a legal move")
    chosen = states.sample(frac=1, random_state=study.rng("sound states")).drop_duplicates("ride")
    return traces.prefixes(sample.rides, chosen[: study.protocol.sample(700)])


def _harmed(
    taxi: Taxi, prefix: Prefix, code: PositionCode, seed: int, write: Array, noise: Array, inside: Array
) -> dict[str, Array]:
    (odds,) = branch(taxi, prefix, [traces.chances(code.legal)], edits=[code.harm(write, noise, inside, seed)])
    return {"illegal": odds["top_illegal"], "p_illegal": odds["p_illegal"]}


def harm_grid(study: Study, *, write: Iterable[float], noise: Iterable[float]) -> Grid:
    """Whether the top token turns `illegal`, with the noise `inside` the position subspace and outside it."""
    shared = {"code": position_code(study), "seed": study.protocol.seed}
    states = sound_states(study)
    return sweep(
        _harmed, study.taxi, states, prepare=fork, shared=shared, write=write, noise=noise, inside=[True, False]
    )


def _swapped(taxi: Taxi, prefix: Prefix, code: PositionCode, rank: Array) -> dict[str, Array]:
    node, directions = prefix.state.node, jnp.asarray(code.directions)
    own = directions[node]
    cosines = jnp.where(jnp.arange(len(directions)) == node[:, None], -2, own @ directions.T)
    wrong = jnp.argsort(-jnp.where(directions.any(axis=1), cosines, -2), axis=1)[:, rank]
    write = jnp.sum((prefix.residuals[code.layer] - code.centre) * own, axis=1, keepdims=True)
    swap = add(vector=per_ride(write * (directions[wrong] - own))).at(code.layer)
    (odds,) = branch(taxi, prefix, [traces.chances(code.legal)], edits=[swap])
    angle = jnp.degrees(jnp.arccos(jnp.sum(own * directions[wrong], axis=1).clip(-1, 1)))
    return {"angle": angle, "shared_moves": code.shared_moves(node, wrong), "illegal": odds["top_illegal"]}


def swapped_features(study: Study) -> pd.DataFrame:
    """One row for each sound state and wrong feature that takes over its write, from the nearest to the farthest."""
    code = position_code(study)
    ranks = np.unique(np.geomspace(1, code.directions.any(axis=1).sum() - 1, _RANKS).round().astype(int)) - 1
    grid = sweep(_swapped, study.taxi, sound_states(study), prepare=fork, shared={"code": code}, rank=ranks)
    ride = np.indices(grid["angle"].shape)[1].ravel()
    columns = {name: values.ravel() for name, values in grid.values.items()}
    return pd.DataFrame(columns | {"ride": ride, "pair": sound_states(study).pair[ride]})
