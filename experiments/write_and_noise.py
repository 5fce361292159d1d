"""What the write and the noise depend on (Figs. 6, 28, 32c)

Medians and quartiles, as shares of the typical value, without the states that are giving up. The lowest row shows the
write by distance within bands of depth. The table has the slopes with all four factors in one fit.
"""

import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import quartiles
from wmjax.measures.failure import drivers
from wmjax.measures.failure.shift import bands
from wmjax.report import Finding, figures

LABELS = {"distance": "distance to the goal", "depth": "moves made", "surprise": "route surprise (nats a move)"}
FEWEST_STATES = 20


def run(study: wm.Study) -> Finding:
    states = drivers.graded_states(study)

    def binned(factor: str) -> pd.Series:
        edges = pd.qcut(states[factor], 12, duplicates="drop") if states[factor].nunique() > 12 else states[factor]
        return states[factor].astype(float).groupby(edges, observed=True).transform("mean").rename("x")

    medians = pd.concat(
        quartiles(states[measure], states.source, binned(factor)).assign(measure=measure, factor=factor)
        for measure in drivers.MEASURES
        for factor in drivers.FACTORS
    )
    depth = pd.Series(
        bands(states.depth.to_numpy(), study.taxi.longest_walk, (20, 40, 60, 80)), states.index, name="moves"
    )
    joint = quartiles(states.write, states.source, depth, states.distance.astype(float))

    figure, axes = figures.panels(4, 3, size=(3.1, 3.1), sharey="row")
    for ax, ((measure, factor), rows) in zip(axes, medians.groupby(["measure", "factor"], sort=False), strict=False):
        figures.curves(ax, rows[rows.n >= FEWEST_STATES], "x", by="source", legend_columns=2)
        ax.set(xlabel=LABELS.get(str(factor), factor), ylabel=measure)
    for ax, (source, rows) in zip(axes[8:], joint.groupby("source"), strict=False):
        figures.curves(ax, rows[rows.n >= FEWEST_STATES], "distance", by="moves", legend_columns=3)
        ax.set(title=f"{source}, by moves made", xlabel=LABELS["distance"], ylabel="write")
    more = {"medians": medians, "by_depth_and_distance": joint, "imposed_moves": drivers.change_by_chooser(study)}
    return Finding(drivers.effects(study), figure, more)


if __name__ == "__main__":
    main(run)
