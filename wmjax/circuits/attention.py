"""Where each head looks."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from wmjax.circuits.parts import Parts
from wmjax.engine import At, readout
from wmjax.engine.sites import PATTERN
from wmjax.errors import InputError, require_between
from wmjax.model import Taxi
from wmjax.report import Finding, figures
from wmjax.rides import Rides
from wmjax.run import Grid, replay_last
from wmjax.run.store import model_notes
from wmjax.run.sweep import units_of


def attention(taxi: Taxi, rides: Rides, *, back: int = 8) -> Finding:
    """From each ride's last state: each head's weight on the origin, the goal, and the moves up to `back` before.

    `more_tables["reach"]` has how many moves back a head looks on average, in so far as it looks at moves.
    """
    require_between("back", back, 0, 4096)
    parts, targets = Parts.of(taxi, rides, PATTERN, "head"), np.arange(back + 1)
    if not np.all(rides.n_moves):
        raise InputError("attention is read after a move, and some of these rides have none")
    (found,) = replay_last(taxi, rides, [_looks(targets=targets).at(parts.layers, PATTERN)])
    weights, reach = (np.moveaxis(found[name], 0, -1) for name in ("weights", "reach"))
    names = np.array(["origin", "goal", "itself", *(f"{k} back" for k in targets[1:]), "earlier"])
    about = model_notes(taxi.precision, taxi.edit_records()), units_of(rides)
    table = Grid(parts.axes | {"target": names}, {"weight": weights}, *about).summary()
    reaches = Grid(parts.axes, {"moves back": reach}, *about).summary()
    return Finding(table, _drawn(table, len(names)), {"reach": reaches})


@readout
def _looks(pattern: Float[Array, "heads positions"], at: At, *, targets: Array) -> dict[str, Array]:
    on_moves, behind = pattern[:, 2:], at.state.position - jnp.arange(2, pattern.shape[1])
    chosen = jnp.column_stack([behind[:, None] == targets, behind > targets[-1]])
    reach = on_moves @ behind / on_moves.sum(axis=1).clip(1e-30)
    return {"weights": jnp.hstack([pattern[:, :2], on_moves @ chosen]), "reach": reach}


def _drawn(table: pd.DataFrame, n_targets: int) -> figures.Figure:
    named = table.assign(head=[f"{layer}.{head}" for layer, head in zip(table.layer, table["head"], strict=True)])
    with figures.style():
        size = min(12, 2.2 + 0.45 * n_targets), min(14, 1.3 + 0.2 * len(table) / n_targets)
        figure, (ax,) = figures.panels(1, size=size)
        figures.heatmap(ax, named, "head", "target", (0, 1), bar="mean weight")
        ax.set(title="Attention from the last state", xlabel="token attended to", ylabel="layer.head")
    return figure
