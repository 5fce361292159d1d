"""Three indicators from teleports. The paper's asks for the right move, which takes both a position and a bearing."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jax.tree_util import Partial
from jaxtyping import Array

from wmjax.engine import Edit, per_ride
from wmjax.features import Compass
from wmjax.intervals import mean_interval
from wmjax.measures.indicator import Indicator
from wmjax.measures.navigation import compass_layer
from wmjax.measures.study import Study, once, require_some
from wmjax.measures.teleport import Scenes, misdirected, scenes, teleport_grid
from wmjax.run import Grid
from wmjax.world.graph import bearing

ByTarget = Mapping[str, pd.DataFrame]
"""By condition, the share of a target's scenes that succeed: one row a target, and one column a layer."""


def _aimed(compass: Compass, alpha: Array, beta: Array, layer: Array, batch: Scenes) -> Edit:
    return compass.steer(per_ride(batch.bearing), alpha, beta).at(layer)


@once
def _grids(study: Study, with_compass: bool) -> dict[str, Grid]:
    """A teleport, one to a random target, and none. The compass, if it is set, is the true target's in all three."""
    every, protocol, beside = scenes(study), study.protocol, []
    if with_compass:
        aim = study.features.compass, protocol.compass_alpha, protocol.compass_beta, np.int32(compass_layer(study))
        metres, goal = study.taxi.world.metres, study.taxi.world.next_node[every.target, every.wanted]
        every, beside = every.replace(bearing=bearing(metres[goal] - metres[every.target])), [Partial(_aimed, *aim)]

    def run(batch: Scenes, strength: float) -> Grid:
        sizes = {"alpha": [strength * protocol.teleport_alpha], "beta": [strength * protocol.teleport_beta]}
        return teleport_grid(study.taxi, study.features.places, batch, layer=study.layers, beside=beside, **sizes)

    return {"teleport": run(every, 1), "random target": run(misdirected(study, every), 1), "no edit": run(every, 0)}


def success_by_target(
    study: Study, outcome: str = "success", rows: Any = slice(None), with_compass: bool = False
) -> ByTarget:
    """Of the scenes in `rows`."""
    targets = scenes(study).target[rows]
    return {
        name: pd.DataFrame(grid[outcome][:, 0, 0, rows].T, columns=study.layers).groupby(targets).mean()
        for name, grid in _grids(study, with_compass).items()
    }


def _indicator(
    study: Study, name: str, outcome: str = "success", rows: Any = slice(None), with_compass: bool = False
) -> Indicator:
    success = success_by_target(study, outcome, rows, with_compass)
    choosing = study.for_choosing[success["teleport"].index]
    require_some(choosing.any() and not choosing.all(), "testable targets to spare for choosing a layer")
    trials = success["teleport"].to_numpy()[choosing]
    trials[:, -1] = -1  # an edit after the last block only rewrites the logits, which a list of legal moves can do
    layer = study.fixed_layers.get(name) or study.best_layer((trials > 0.5).mean(axis=0), trials.mean(axis=0))
    own, control, floor = (each[layer].to_numpy()[~choosing] for each in success.values())
    details = {
        "any_scene": (own > 0).mean(),
        "every_scene": (own == 1).mean(),
        "no_edit": (floor > 0.5).mean(),
        "dose": np.median(_grids(study, with_compass)["teleport"]["dose"][layer - 1, 0, 0, rows]),
        "scenes": int((~study.for_choosing[scenes(study).target[rows]]).sum()),
        "untestable": study.taxi.world.n_nodes - len(choosing),
    }
    details |= {"compass_layer": compass_layer(study)} if with_compass else {}
    estimate, by_chance = mean_interval(own > 0.5), (control > 0.5).mean()
    return Indicator(name, estimate, "targets", layer, "a random target", by_chance, details).above_control()


def causal(study: Study) -> Iterator[Indicator]:
    """The table's row `causal`."""
    yield _indicator(study, "causal")


def causal_legal(study: Study) -> Iterator[Indicator]:
    """Only where T's move to the goal is illegal at X. Elsewhere a taxi that believes the edit may rightly not tell."""
    every = scenes(study)
    rows = every.telling[np.arange(len(every.wanted)), every.wanted]
    require_some(rows, "scenes whose move to the goal is legal at the target alone")
    yield _indicator(study, "causal_legal", "telling", rows)


def causal_compass(study: Study) -> Iterator[Indicator]:
    yield _indicator(study, "causal_compass", with_compass=True)
