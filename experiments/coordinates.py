"""Coordinates read linearly from the intersection features (Table 4, Fig. 10)

R² is measured on the fifth of the intersections that the readout was not fitted on. The maps show all of them,
coloured by thirds of the city's long axis, at the layer that the fitted intersections prefer.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import bootstrap
from wmjax.measures.geometry import read_coordinates
from wmjax.report import Finding, figures, maps
from wmjax.world.graph import heading


def r_squared(truth: np.ndarray, guess: np.ndarray) -> float:
    return 1 - ((truth - guess) ** 2).mean() / truth.var().clip(1e-9)


def run(study: wm.Study) -> Finding:
    truth = study.taxi.world.metres[study.features.places.seen]
    rows, guesses = [], {}
    for model, whose in {"trained": study, "untrained": study.untrained}.items():
        for layer in study.layers:
            guesses[model, layer], held_out = read_coordinates(whose, layer)
            for axis, name in enumerate(("longitude", "latitude")):
                estimate = bootstrap(r_squared, truth[held_out, axis], guesses[model, layer][held_out, axis])
                rows.append({"condition": f"{name}, {model}", "layer": layer, **estimate._asdict()})
    table = pd.DataFrame(rows)
    layer = study.best_layer(
        np.array([-np.square(guesses["trained", each] - truth)[~held_out].mean() for each in study.layers])
    )

    figure, (curve, *panels) = figures.panels(4, size=(3.1, 4.2))
    figures.curves(curve, table, "layer", controls=["longitude, untrained", "latitude, untrained"])
    curve.set(title="(a) Held-out fit", ylabel="R²", ylim=(max(-1, min(0, table.low.min())), 1.02))
    along = truth @ heading(np.array(study.taxi.world.long_axis))
    band, limit = (np.digitize(along, np.quantile(along, [1 / 3, 2 / 3])), 1.25 * np.abs(truth).max(axis=0) / 1000)
    shown = {
        "(b) Actual": truth,
        f"(c) Trained, layer {layer}": guesses["trained", layer],
        f"(d) Untrained, layer {layer}": guesses["untrained", layer],
    }
    for ax, (title, metres) in zip(panels, shown.items(), strict=True):
        ax.scatter(*metres.T / 1000, s=5, c=np.array([figures.BLUE, figures.ORANGE, figures.PURPLE])[band])
        ax.set(title=title, xlim=(-limit[0], limit[0]), ylim=(-limit[1], limit[1]))
        maps.map_axes(ax)
    return Finding(table, figure)


if __name__ == "__main__":
    main(run)
