"""What the two mechanisms write into the logits (Fig. 2b)

At states of held-out rides, the intersection's feature or the compass component is removed. Its effect on a move
is the logit that the move loses, less the mean over the eight moves.
"""

import numpy as np
import pandas as pd
from jaxtyping import Array, Float

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.features.compass import degrees_apart
from wmjax.intervals import mean_interval
from wmjax.measures.navigation import compass_layer
from wmjax.measures.position_code import decode_layer
from wmjax.measures.tracking import rides_cut_between
from wmjax.report import Finding, figures
from wmjax.world.graph import MOVE_BEARINGS, bearing


@wm.readout
def move_logits(logits: Float[Array, "9"], at: wm.At) -> Float[Array, "8"]:
    return logits[:-1] - logits[:-1].mean()


def run(study: wm.Study) -> Finding:
    world, places, compass = study.taxi.world, study.features.places, study.features.compass
    if not world.has_bearings:
        raise wm.Undefined("the world's moves are no compass points")
    rides = rides_cut_between(study, 1, study.taxi.longest_walk // 2, study.protocol.sample(1500))
    node = np.asarray(wm.follow(world, rides).node)[:, -1]
    rides, node = rides[node != rides.goal], node[node != rides.goal]
    wrong = study.others(node, "wrong feature")
    removals = {
        "intersection feature": places.teleport(wm.per_ride(node), 0, alpha=0.0, beta=1.0).at(decode_layer(study)),
        "compass": compass.ablate().at(compass_layer(study)),
        "another intersection's": places.teleport(wm.per_ride(wrong), 0, alpha=0.0, beta=1.0).at(decode_layer(study)),
        "random plane": study.random_plane.ablate().at(compass_layer(study)),
    }
    logits = [move_logits().at_logits(actions_only=True)]
    (intact,) = wm.replay_last(study.taxi, rides, logits)
    legal = np.asarray(world.legal)[node]
    off_goal = 45 * np.round(
        degrees_apart(MOVE_BEARINGS, bearing(world.metres[rides.goal] - world.metres[node])[:, None]) / 45
    )

    rows = []
    for name, removal in removals.items():
        effect = (
            intact - wm.replay_last(study.taxi, rides, [move_logits().at_logits(actions_only=True)], edits=[removal])[0]
        )
        for kind, chosen in {"legal": legal, "illegal": ~legal}.items():
            for degrees in range(0, 181, 45):
                counted = chosen & (off_goal == degrees)
                rows_counted = counted.any(axis=1)
                by_ride = np.mean(effect[rows_counted], axis=1, where=counted[rows_counted])
                estimate = mean_interval(by_ride, rides.pair[rows_counted])
                rows.append({"condition": name, "moves": kind, "off_goal": degrees, **estimate._asdict()})
    table = pd.DataFrame(rows)

    figure, axes = figures.panels(2, size=(4, 3.7))
    for ax, title, real, control in zip(
        axes, ("(a) Legal-move mechanism", "(b) Compass mechanism"), list(removals)[:2], list(removals)[2:], strict=True
    ):
        shown = table[table.condition.isin([real, control])]
        shown = shown.assign(condition=shown.condition + ", " + shown.moves + " moves")
        figures.curves(ax, shown, "off_goal", controls=[f"{control}, legal moves", f"{control}, illegal moves"])
        ax.set(
            title=title,
            xlabel="angle between move and goal (degrees)",
            ylabel="effect on the move's logit",
            xticks=range(0, 181, 45),
        )
    return Finding(table, figure)


if __name__ == "__main__":
    main(run)
