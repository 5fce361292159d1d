"""Choosing the compass edit's strength (Table 7)

Mean cosine between the imposed bearing and the net displacement, for the two ways along the city's long axis.
α adds the bearing, in typical compass amplitudes; β removes the present component. The grid is one sweep.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import estimates_table, mean_interval
from wmjax.measures import navigation
from wmjax.report import Finding, figures

ALPHAS, BETAS = [0.25, 0.5, 1.0, 1.5, 2.0], [0.0, 0.5, 1.0, 1.5, 2.0]


def run(study: wm.Study) -> Finding:
    layer, pairs = navigation.compass_layer(study), navigation.steering_pairs(study)[1]
    long_axis = study.taxi.world.long_axis
    planes = {"compass": study.features.compass, "random plane": study.random_plane}
    figure, axes = figures.panels(2, size=(3.6, 3))
    parts = []
    for ax, (name, plane) in zip(axes, planes.items(), strict=True):
        grid = navigation.steering_grid(
            study, plane, pairs, layer=[layer], alpha=ALPHAS, beta=BETAS, angle=[long_axis, long_axis + np.pi]
        )
        by_pair = grid["alignment"][0].mean(axis=2)
        cells = {
            (alpha, beta): mean_interval(by_pair[row, column], pairs.pair)
            for row, alpha in enumerate(ALPHAS)
            for column, beta in enumerate(BETAS)
        }
        parts.append(estimates_table(cells, "alpha", "beta").assign(condition=name, layer=layer))
        image = figures.heatmap(ax, parts[-1], "alpha", "beta", (0, 1), bar=False)
        ax.set(title=f"{name}, layer {layer}", xlabel="β (remove)", ylabel="α (write)")
    figure.colorbar(image, ax=axes, label="mean cosine to the imposed bearing")
    return Finding(pd.concat(parts), figure)


if __name__ == "__main__":
    main(run)
