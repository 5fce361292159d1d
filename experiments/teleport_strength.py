"""Teleport success over α × β × layer

α scales the target's feature that is written, and β the true intersection's that is removed. The lower row
writes a random intersection instead. For a deep model the figure shows six layers; the table has all.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.measures import teleport
from wmjax.report import Finding, figures

STRENGTHS = [0.0, 0.5, 1.0, 1.5, 2.0]


def run(study: wm.Study) -> Finding:
    scenes, places = teleport.scenes(study), study.features.places
    parts = []
    for name, batch in {"teleport": scenes, "random target": teleport.misdirected(study, scenes)}.items():
        grid = teleport.teleport_grid(study.taxi, places, batch, layer=study.layers, alpha=STRENGTHS, beta=STRENGTHS)
        parts.append(grid.summary("success").assign(condition=name, dose=np.median(grid["dose"], axis=-1).ravel()))
    table = pd.concat(parts)

    shown = np.unique(np.linspace(1, study.taxi.n_layers, 6).round())
    figure, axes = figures.panels(len(shown), 2, size=(2.1, 2.1), sharex=True, sharey=True)
    for ax, ((condition, layer), cells) in zip(
        axes, table[table.layer.isin(shown)].groupby(["condition", "layer"], sort=False), strict=True
    ):
        image = figures.heatmap(ax, cells, "alpha", "beta", (0, 1), bar=False)
        ax.set(title=f"{condition}, layer {layer}", xlabel="β (remove)", ylabel="α (write)")
        ax.label_outer()
    figure.colorbar(image, ax=axes, label="share of scenes with the target's move", pad=0.01)
    return Finding(table, figure)


if __name__ == "__main__":
    main(run)
