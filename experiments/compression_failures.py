"""Which compression trials fail (Tables 11, 12)

Scores by the distance to the goal: for routes drawn as in the indicator, and for the same short routes with only the
goal changed. A second table compares the routes' last states in trials that pass and fail.
"""

import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import mean_interval, median_interval, ratio_interval
from wmjax.measures.failure import compression
from wmjax.report import Finding, figures


def run(study: wm.Study) -> Finding:
    designs = {"sampled routes": compression.sampled_routes(study), "fixed routes": compression.fixed_routes(study)}
    rows = []
    for name, trials in designs.items():
        for band, each in trials.groupby("band", observed=True):
            where = {"condition": name, "band": band, "distance": each.distance.mean()}
            where |= {"median_route": each.route.median(), "median_continuation": each.continuation.median()}
            estimates = {
                "score": mean_interval(each.passes.to_numpy()),
                "both routes decode": mean_interval(each.decoded.to_numpy()),
                "illegal in 1,000 moves": ratio_interval(
                    1000 * each.illegal.to_numpy(), each.checked.to_numpy(), share=False
                ),
            }
            rows += [where | {"measure": measure} | estimate._asdict() for measure, estimate in estimates.items()]
    table = pd.DataFrame(rows)
    last_states = [
        {"passes": passes, "measure": name} | median_interval(values.dropna().to_numpy())._asdict()
        for passes, each in designs["sampled routes"].groupby("passes")
        for name, values in each.filter(regex="^(distance|route|weaker|stronger)").items()
    ]
    figure, axes = figures.panels(3, size=(3.4, 3.5))
    for ax, (measure, lines) in zip(axes, table.groupby("measure", sort=False), strict=True):
        figures.curves(ax, lines, "distance")
        ax.set(xlabel="mean distance to the goal (moves)", ylabel=measure, ylim=(0, None))
    return Finding(table, figure, {"last_states": pd.DataFrame(last_states)})


if __name__ == "__main__":
    main(run)
