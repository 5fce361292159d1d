"""Driving without the compass (Table 8, Fig. 17)

The compass plane is removed at every state, at its own layer or at all layers. Distances are grouped by the
quartiles of the stress pairs. The map shows the first four rides that arrive intact, and miss the goal on legal
moves after ablation at the one layer.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import mean_interval, ratio_interval
from wmjax.measures.behaviour import stress_pairs
from wmjax.measures.navigation import compass_layer
from wmjax.report import Finding, figures, maps


def run(study: wm.Study) -> Finding:
    world, compass, layer, pairs = (study.taxi.world, study.features.compass, compass_layer(study), stress_pairs(study))
    everywhere, one_layer = (list(study.layers), [layer] * len(study.layers))  # of equal length, so one compilation
    plane, own = study.random_plane, f"ablated at layer {layer}"
    controls = [f"random plane at layer {layer}", "random plane at all layers"]
    conditions = {
        "intact": compass.ablate(0.0).at(everywhere),
        own: compass.ablate().at(one_layer),
        "ablated at all layers": compass.ablate().at(everywhere),
        controls[0]: plane.ablate().at(one_layer),
        controls[1]: plane.ablate().at(everywhere),
    }
    driven = {
        name: wm.drive(study.taxi, pairs, edits=[edit], seed=study.protocol.seed) for name, edit in conditions.items()
    }
    distance = pd.Series(np.asarray(wm.goal_distances(world, pairs.goal)(pairs.origin, pairs.goal)))
    rows = []
    for _, band in distance.groupby(np.digitize(distance, distance.quantile([0.25, 0.5, 0.75]), right=True)):
        for name, result in driven.items():
            moves, units = np.asarray(result.rides.n_moves)[band.index], pairs.pair[band.index]
            legal_moves = (moves - ~np.asarray(result.on_graph)[band.index]).clip(0)
            estimates = {
                "arrives": mean_interval(np.asarray(result.arrived)[band.index], units),
                "legal moves": ratio_interval(legal_moves, moves, units, share=True),
            }
            where = {"condition": name, "nearest": band.min(), "farthest": band.max(), "distance": band.mean()}
            rows += [where | {"measure": measure} | estimate._asdict() for measure, estimate in estimates.items()]
    table = pd.DataFrame(rows)

    figure, (arrives, legal, city) = figures.panels(3, size=(3.7, 4.6))
    for ax, measure in ((arrives, "arrives"), (legal, "legal moves")):
        figures.curves(ax, table[table.measure == measure], "distance", controls=controls)
        ax.set(xlabel="mean start distance (moves)", ylim=(0, 1.02))
    arrives.set(title="(a) Reaching the goal", ylabel="share of rides")
    legal.set(title="(b) Keeping to the streets", ylabel="share of moves that are legal")
    ablated = driven[own]
    maps.draw_map(city, world)
    for row, colour in zip(
        np.flatnonzero(driven["intact"].arrived & ablated.on_graph & ~ablated.arrived)[:4],
        figures.COLOURS,
        strict=False,
    ):
        maps.draw_rides(city, world, ablated.rides[[row]], colour)
    city.set_title("(c) Ablated rides (○ origin, ★ goal)")
    return Finding(table, figure)


if __name__ == "__main__":
    main(run)
