"""Reading and steering the position, layer by layer (Fig. 8, Table 3)

Decoding is scored on held-out rides. A teleport rewrites the position at one token and one layer.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.features import intersection
from wmjax.intervals import estimates_table, mean_interval
from wmjax.measures import causal, decode
from wmjax.measures.position_code import accuracy, position_probe
from wmjax.report import Finding, figures


def by_layer(study: wm.Study, shares: dict[str, np.ndarray]) -> pd.DataFrame:
    samples = {
        (name, layer): mean_interval(each[:, layer - 1], share=True)
        for name, each in shares.items()
        for layer in study.layers
    }
    return estimates_table(samples, "condition", "layer")


def run(study: wm.Study) -> Finding:
    def by_intersection(whose: wm.Study, decodes: wm.Readout) -> np.ndarray:
        totals = decodes.at(study.layers).total_by(intersection, study.taxi.world.n_nodes)
        return accuracy(*wm.replay(whose.taxi, study.report_rides, [totals]))[0]

    readers = {
        "difference of means": by_intersection(study, study.features.places.decodes(intersection)),
        "softmax probe": by_intersection(study, position_probe(study).decodes()),
        "untrained model": by_intersection(study.untrained, study.untrained.features.places.decodes(intersection)),
    }
    teleports = {name: shares.to_numpy() for name, shares in causal.success_by_target(study).items()}
    reading, steering = by_layer(study, readers), by_layer(study, teleports)

    (read,), (steered,) = decode.decode(study), causal.causal(study)
    criteria = pd.DataFrame(
        [
            ("teleport succeeds on any scene", steered.layer, steered.details["any_scene"], steered.estimate.n),
            ("teleport succeeds on over half", steered.layer, steered.estimate.value, steered.estimate.n),
            ("teleport succeeds on every scene", steered.layer, steered.details["every_scene"], steered.estimate.n),
            (f"decode accuracy ≥ {study.protocol.decode_accuracy}", read.layer, read.estimate.value, read.estimate.n),
            ("decode accuracy = 1", read.layer, read.details["perfect"], read.estimate.n),
        ],
        columns=["criterion", "layer", "share", "n"],
    )

    figure, (left, right) = figures.panels(2, size=(4, 3.7))
    figures.curves(left, reading, "layer", controls=["untrained model"])
    figures.curves(right, steering, "layer", controls=["random target", "no edit"])
    left.set(title="(a) Reading", ylabel="accuracy, mean over intersections", ylim=(0, 1.02))
    right.set(title="(b) Steering", ylabel="success, mean over targets", ylim=(0, 1.02))
    for ax, chosen in ((left, read), (right, steered)):
        ax.axvline(chosen.layer, color="#dddddd", zorder=0)
    table = pd.concat([reading.assign(measure="decode accuracy"), steering.assign(measure="teleport success")])
    return Finding(table, figure, {"criteria": criteria})


if __name__ == "__main__":
    main(run)
