"""Failed rides, step by step (Figs. 4, 23, 30)

For each test and class, the ride whose last state is nearest the class's medians. A circle marks the origin, a star
the goal and a cross the illegal move. Green is the true intersection's write and red the strongest wrong one's.
"""

import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.measures import failure
from wmjax.measures.failure.classes import failing_tests
from wmjax.measures.failure.code import in_typical_units
from wmjax.report import Finding, figures, maps

KINDS = "silent slip", "fatal slip", "full corruption", "give-up"


def run(study: wm.Study) -> Finding:
    world, tests, parts = study.taxi.world, failing_tests(study), []
    figure, axes = figures.panels(2 * len(KINDS), len(tests), size=(2.0, 2.6), width_ratios=[1, 1.3] * len(KINDS))
    for city, chart, (test, kind) in zip(axes[::2], axes[1::2], [(t, k) for t in tests for k in KINDS], strict=True):
        city.set_axis_off()
        last, failed = failure.failures(study, test).query(f"kind == '{kind}'"), failure.collected(study, test).failed
        chart.set_title(f"{test}: {kind}" + (", none" if last.empty else ""))
        if last.empty:
            chart.set_axis_off()
            continue
        ranks = last[["write", "wrong_score", "cosine", "depth"]].rank(pct=True)
        chosen = last.iloc[((ranks - 0.5) ** 2).sum(axis=1).argmin()]
        states = in_typical_units(study, failed.states[failed.states.ride == chosen.ride])
        maps.draw_map(city, world)
        maps.draw_rides(city, world, failed.rides[failed.rides.index == chosen.ride], figures.BLUE)
        city.plot(*maps.km(world)[chosen.node], "X", color=figures.VERMILION, markersize=8, zorder=4)
        chart.plot(states.depth, states.write, color=figures.GREEN)
        chart.plot(states.depth, states.wrong_score, color=figures.VERMILION)
        chart.set(xlabel="moves", ylabel="share of the typical write")
        parts.append(states.assign(test=test, kind=kind))
    if not parts:
        raise wm.Undefined("every failure is an unlucky draw or unclassified")
    return Finding(pd.concat(parts), figure)


if __name__ == "__main__":
    main(run)
