"""The give-up direction (Fig. 26a)

It contrasts deep states whose goal is out of reach, or nearly so, with equally deep ones whose goal is easy. Here it is
added halfway along rides that arrive. Norms by class are in failure_classes, and its removal in failure_repair.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.measures import failure, stopping
from wmjax.measures.failure.code import give_up
from wmjax.measures.failure.traces import prefixes
from wmjax.report import Finding, figures


def run(study: wm.Study) -> Finding:
    found, layer, sample = give_up(study), failure.position_code(study).layer, failure.collected(study, "stress").sample
    arriving = sample.states[sample.states.outcome == wm.Outcome.ARRIVED]
    halfway = arriving[
        (arriving.depth == arriving.groupby("ride").depth.transform("max") // 2) & (arriving.distance > 0)
    ]
    if found is None or halfway.empty:
        raise wm.Undefined("too few of its rides lose their goal" if found is None else "no stress ride arrives")
    rides = prefixes(sample.rides, halfway[: study.protocol.sample(1000)])
    directions = {"give-up direction": found.contrast, "random direction": found.contrast.random(study.protocol.seed)}
    table = pd.concat(
        stopping.pushed(study, each, rides, layer=[layer], strength=np.linspace(0, 6, 7))
        .summary("stops")
        .assign(condition=name)
        for name, each in directions.items()
    )
    figure, (ax,) = figures.panels(1, size=(4, 3.7))
    figures.curves(ax, table, "strength", controls=["random direction"])
    ax.set(title=f"Added at layer {layer}", xlabel="strength (differences of means)", ylabel="end is the top token")
    return Finding(
        table,
        figure,
        {"held_out": pd.DataFrame([found.hits, found.false_alarms]).assign(measure=["hits", "false alarms"])},
    )


if __name__ == "__main__":
    main(run)
