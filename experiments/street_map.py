"""The map recovered by street steering (Figs. 1a, 13, 14)

An intersection's feature is injected into an averaged prompt, and one legal move is fed. Each street is drawn
from its source to its midpoint, coloured by the rank of its true end among the features that grow.
"""

import numpy as np
from matplotlib.colors import BoundaryNorm
from matplotlib.patches import Rectangle

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import estimates_table
from wmjax.measures.street_steer import Variant, recovered, street_ranks
from wmjax.report import Finding, figures, maps, named

BANDS = {"1": 1, "2–5": 2, "6–20": 6, "21–100": 21, "over 100": 101}


def run(study: wm.Study) -> Finding:
    world, ranks = study.taxi.world, street_ranks(study, Variant())
    figure, (whole, close, curve) = figures.panels(3, size=(4, 4.6))
    edges = [*BANDS.values(), 102]
    look = {"array": ranks["rank"].clip(upper=101), "norm": BoundaryNorm(edges, 256), "cmap": "viridis"}
    for ax, width in ((whole, 1.2), (close, 3.0)):
        maps.draw_map(ax, world)
        lines = maps.draw_streets(ax, world, ranks.source, ranks.target, reach=0.48, linewidth=width, **look)
    bar = figure.colorbar(lines, ax=close, label="rank of the true next intersection", shrink=0.6)
    bar.set_ticks(list((np.array(edges[:-1]) + edges[1:]) / 2), labels=list(BANDS))
    bar.minorticks_off()
    half = np.quantile(np.abs(maps.km(world)).max(axis=1), min(0.25, 60 / world.n_nodes))
    whole.add_patch(Rectangle((-half, -half), 2 * half, 2 * half, fill=False, zorder=3))
    whole.set_title(f"(a) Injected at layer {ranks.layer[0]}, read at {ranks.read_layer[0]}")
    close.set(title="(b) The boxed area", xlim=(-half, half), ylim=(-half, half))

    reported = ranks[~ranks.chose_layer]
    conditions = {"true source": "rank", "random source": "control_rank"}
    tops = estimates_table(
        {
            (name, top): recovered(reported, column, top)
            for name, column in conditions.items()
            for top in (1, 2, 5, 10, 20, 50)
        },
        "condition",
        "top",
    )
    figures.curves(curve, tops, "top", controls=["random source"])
    curve.set(
        title="(c) Streets recovered", xlabel="rank, at most", ylabel="share of streets", ylim=(0, 1.02), box_aspect=1
    )
    return Finding(named(ranks, world), figure, {"summary": tops})


if __name__ == "__main__":
    main(run)
