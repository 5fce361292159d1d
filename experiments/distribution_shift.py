"""How each test leaves the training distribution (Figs. 22, 27, 28c, 32)

Above: the states that each kind of ride visits. Below: how far its goals are, how often it goes off the graph, and
the course of a detour ride.
"""

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import median_interval, quartiles
from wmjax.measures import failure
from wmjax.measures.failure import shift
from wmjax.measures.failure.collect import defined_tests
from wmjax.measures.failure.drivers import reference_name, states_by_source
from wmjax.report import Finding, figures


def run(study: wm.Study) -> Finding:
    taxi, states, reference = study.taxi, states_by_source(study), reference_name(study)
    rides = {reference: study.report_rides} | {
        test: failure.collected(study, test).sample.rides for test in defined_tests(study)
    }
    table = pd.concat(
        shift.illegal_by_distance(taxi.world, each, taxi.longest_walk).assign(source=name)
        for name, each in rides.items()
    )
    summary = []
    for name, each in states.items():
        last = each.drop_duplicates("ride", keep="last").dropna(subset="surprise")
        surprise = median_interval(last.surprise.to_numpy(), last.pair)
        summary.append(
            {"source": name, "measure": f"states beyond {reference}"} | shift.beyond_training(each, states[reference])
        )
        summary.append({"source": name, "measure": "median route surprise"} | surprise._asdict())
    detour = states["detour"]
    course, hazard = quartiles(detour.distance, detour.depth), shift.hazard(detour, max(1, taxi.scaled(5)))
    visits = pd.concat(shift.occupancy(each).reset_index().assign(source=name) for name, each in states.items())

    figure, axes = figures.panels(4, 2, size=(3.2, 3.3))
    for ax, (source, cells) in zip(axes, visits.groupby("source", sort=False), strict=False):
        edges = np.arange(visits.depth.max() + 2) - 0.5, np.arange(taxi.scaled(80) + 2) - 0.5
        far = cells.distance.clip(upper=taxi.scaled(80))
        *_, image = ax.hist2d(
            cells.depth, far, edges, weights=cells.proportion, norm=LogNorm(1e-5, 1e-2), rasterized=True
        )
        ax.set(title=source, xlabel="moves made", ylabel="distance to the goal")
    figures.log_ticks(figure.colorbar(image, ax=axes[3], label="share of states").ax.yaxis)
    pairs, off_graph, away, when = axes[4:]
    banded = table.assign(band=table.groupby("source").cumcount())
    figures.curves(
        pairs, banded.assign(value=banded.share, low=np.nan, high=np.nan), "band", by="source", legend_columns=2
    )
    figures.curves(off_graph, banded[banded.n >= 10], "band", by="source", legend_columns=2)
    for ax, label in ((pairs, "share of rides"), (off_graph, "share off the graph")):
        names = banded[banded.source == "stress"]
        ax.set(xlabel="distance from origin to goal", ylabel=label)
        ax.set_xticks(names.band, names.distance, fontsize=6.5)
    figures.band(away, course, "depth", color=figures.BLUE)
    figures.band(when, hazard[hazard.n >= 10], "depth", color=figures.VERMILION)
    away.set(title="detour", xlabel="moves made", ylabel="distance to the goal")
    when.set(title="detour", xlabel="moves made", ylabel="ongoing rides that go off the graph")
    more = {"summary": pd.DataFrame(summary), "occupancy": visits, "detour_course": course, "detour_hazard": hazard}
    return Finding(table, figure, more)


if __name__ == "__main__":
    main(run)
