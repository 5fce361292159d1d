"""Reading and steering the position, layer by layer (Fig. 8, Table 3)

Decoding is scored on held-out rides. A teleport rewrites the position at one token and one layer.
"""

import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import means_table
from wmjax.measures import decode, teleport
from wmjax.report import Finding, figures


def run(study: wm.Study) -> Finding:
    probe = wm.features.softmax_probe(study.taxi, study.fit_rides, study.layers, seed=study.protocol.seed)
    readers = {
        "difference of means": (study, decode.by_means(study)),
        "softmax probe": (study, probe.decodes()),
        "untrained model": (study.untrained, decode.by_means(study.untrained)),
    }
    accuracy = {
        name: decode.accuracy(whose, study.report_rides, reader)[0] for name, (whose, reader) in readers.items()
    }
    reading = means_table(
        {(name, layer): each[:, layer - 1] for name, each in accuracy.items() for layer in study.layers},
        "condition",
        "layer",
    )

    scenes = teleport.scenes(study)
    grids = {
        "teleport": teleport.teleport_by_layer(study, scenes),
        "random target": teleport.teleport_by_layer(study, teleport.misdirected(study, scenes)),
        "no edit": teleport.teleport_by_layer(study, scenes, strength=0.0),
    }
    steering = pd.concat(grid.summary("success").assign(condition=name) for name, grid in grids.items())[
        reading.columns
    ]

    (read,), (steered,) = decode.decode(study), teleport.causal(study)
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
    right.set(title="(b) Steering", ylabel="share of scenes with the target's move", ylim=(0, 1.02))
    for ax, chosen in ((left, read), (right, steered)):
        ax.axvline(chosen.layer, color="#dddddd", zorder=0)
    table = pd.concat([reading.assign(measure="decode accuracy"), steering.assign(measure="teleport success")])
    return Finding(table, figure, {"criteria": criteria})


if __name__ == "__main__":
    main(run)
