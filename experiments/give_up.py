"""The give-up direction (Fig. 26a)

It contrasts deep states whose goal is out of reach, or nearly so, with equally deep ones whose goal is easy. Here it is
added halfway along rides that arrive. A quarter of them choose the layer, and the rest are shown. Norms by class are
in failure_classes, and its removal in failure_repair. `dose` is the edit's norm over that of a typical centred state.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import estimates_table
from wmjax.measures import failure, stopping
from wmjax.measures.failure.code import give_up
from wmjax.measures.failure.traces import prefixes
from wmjax.report import Finding, figures

STRENGTHS = 0.0, 2.0, 4.0, 6.0, 8.0, 12.0, 16.0


def run(study: wm.Study) -> Finding:
    found, sample = give_up(study), failure.collected(study, "stress").sample
    arriving = sample.states[sample.states.outcome == wm.Outcome.ARRIVED]
    halfway = arriving[
        (arriving.depth == arriving.groupby("ride").depth.transform("max") // 2) & (arriving.distance > 0)
    ]
    if found is None or len(halfway) < 4:
        raise wm.Undefined(f"too few of its rides {'lose their goal' if found is None else 'arrive'}")
    rides = prefixes(sample.rides, halfway[: study.protocol.sample(1000)])
    choosing, reported = rides[: len(rides) // 4], rides[len(rides) // 4 :]
    # After the last block, a push would only rewrite the logits.
    tried = stopping.pushed(study, found.contrast, choosing, layer=study.layers[:-1] or [1], strength=STRENGTHS)
    layer = study.best_layer(tried["p_end"].mean(axis=(1, 2)))
    directions = {"give-up direction": found.contrast, "random direction": found.contrast.random(study.protocol.seed)}
    table = pd.concat(
        stopping.pushed(study, each, reported, layer=[layer], strength=STRENGTHS)
        .summary("stops")
        .assign(condition=name)
        for name, each in directions.items()
    )
    typical_norm = np.sqrt(np.trace(study.features.covariance[layer]))
    table["dose"] = table.strength * np.linalg.norm(found.contrast.vector[layer]) / typical_norm
    figure, (ax,) = figures.panels(1, size=(4, 3.7))
    figures.curves(ax, table, "strength", controls=["random direction"])
    ax.set(title=f"Added at layer {layer}", xlabel="strength (differences of means)", ylabel="end is the top token")
    measures = {"hits": found.hits, "false alarms": found.false_alarms}
    measures |= dict(zip(("P(end), goal hardly in reach", "P(end), goal easy"), found.p_end, strict=True))
    return Finding(table, figure, {"held_out": estimates_table({(k,): x for k, x in measures.items()}, "measure")})


if __name__ == "__main__":
    main(run)
