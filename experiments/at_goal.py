"""The at-goal feature (Fig. 18, Table 9)

One state is contrasted with its goal set to the current intersection or to a distant one. The direction is then
read on held-out rides, injected away from the goal, and read at the last state of the taxi's own stress rides.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import estimates_table, mean_interval
from wmjax.measures import stopping
from wmjax.measures.behaviour import stress_pairs
from wmjax.report import Finding, figures


def run(study: wm.Study) -> Finding:
    n = study.protocol.sample(1000)
    feature = stopping.contrast(study, *stopping.at_and_away(study, study.fit_rides[:n]))
    directions = {"at-goal feature": feature, "random direction": feature.random(study.protocol.seed)}

    def accuracy(direction: wm.features.Contrast, rides: wm.Rides) -> np.ndarray:
        at, away = (
            wm.replay_last(study.taxi, each, [direction.score().at(study.layers)])[0]
            for each in stopping.at_and_away(study, rides)
        )
        return 0.5 * (at > 0) + 0.5 * (away <= 0)

    rides = study.report_rides[:n]
    layer = study.best_layer(accuracy(feature, study.choice_rides[:n]).mean(axis=0))
    here, away = stopping.at_and_away(study, rides)
    scores = {name: accuracy(direction, rides) for name, direction in directions.items()}
    reading = estimates_table(
        {
            (name, at): mean_interval(each[:, at - 1], here.pair, share=True)
            for name, each in scores.items()
            for at in study.layers
        },
        "condition",
        "layer",
    )

    own, control = (
        stopping.pushed(study, each, away, layer=[layer], strength=np.linspace(0, 3, 7)).replace(units=here.pair)
        for each in directions.values()
    )
    lines = {
        "end is the top token": own.summary("stops"),
        "mean P(end)": own.summary("p_end"),
        "random direction, top token": control.summary("stops"),
    }
    injection = pd.concat(each.assign(condition=name) for name, each in lines.items())

    driven = wm.drive(study.taxi, stress_pairs(study), seed=study.protocol.seed)
    stops = stopping.stopping(end=study.taxi.world.end).at_logits()
    score, last = wm.replay_last(study.taxi, driven.rides, [feature.score().at(layer), stops])
    endings = {"stops at the goal": driven.arrived, "wrong stop or cap": driven.on_graph & ~driven.arrived}
    measures = {"feature fires": score[:, 0] > 0, "P(end)": last["p_end"]}
    final = estimates_table(
        {
            (ending, name): mean_interval(values[rows], driven.rides.pair[rows], share=True)
            for ending, rows in endings.items()
            for name, values in measures.items()
        },
        "outcome",
        "measure",
    )

    figure, (left, right) = figures.panels(2, size=(4, 3.7))
    figures.curves(left, reading, "layer", controls=["random direction"])
    left.set(title="(a) Detecting arrival", ylabel="held-out accuracy", ylim=(0, 1.02))
    figures.curves(right, injection, "strength", controls=["random direction, top token"])
    right.set(
        title=f"(b) Injected away from the goal, layer {layer}",
        xlabel="strength (differences of means)",
        ylabel="share or probability",
        ylim=(0, 1.02),
    )
    return Finding(reading, figure, {"injection": injection, "final_states": final})


if __name__ == "__main__":
    main(run)
