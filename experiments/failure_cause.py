"""Causing failures (Fig. 3b, c)

Deep stress states that decode rightly get a weaker write and noise, both in multiples of their typical value. The
control puts as much noise outside the position subspace. Then the true feature is swapped for ever more distant ones.
"""

import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import pooled_mean
from wmjax.measures.failure import cause
from wmjax.report import Finding, figures

# The paper's grid over its typical write of 360 and noise of 51, with one step more of each.
WRITES = {cause.INTACT: "write intact", 0.67: "write 0.67", 0.42: "write 0.42", 0.2: "write 0.2"}
NOISES = 0.0, 0.6, 1.3, 2.35, 4.0
CONTROL = "write intact, noise outside the subspace"


def run(study: wm.Study) -> Finding:
    grid = cause.harm_grid(study, write=list(WRITES), noise=NOISES)
    table = grid.summary("illegal").assign(p_illegal=grid["p_illegal"].mean(axis=-1).ravel())
    table = table.assign(write=table.write.map(WRITES))
    shown = table[table.inside | (table.write == "write intact")]

    swapped, rows = cause.swapped_features(study), []
    for _, near in swapped.groupby(swapped.angle // 15):
        for name, label in {"illegal": "top move is illegal", "shared_moves": "legal moves shared"}.items():
            estimate = pooled_mean(near[name], near)
            rows.append({"condition": label, "angle": near.angle.mean()} | estimate._asdict())
    by_angle = pd.DataFrame(rows)

    figure, (left, right) = figures.panels(2, size=(4, 4.2))
    figures.curves(left, shown.assign(condition=shown.write.where(shown.inside, CONTROL)), "noise", controls=[CONTROL])
    left.set(title="(a) A weak write and noise", xlabel="noise added (× typical)", ylabel="top token is illegal")
    figures.curves(right, by_angle, "angle")
    right.set(title="(b) A wrong feature", xlabel="angle to the true feature (°)", ylabel="share", ylim=(0, 1.02))
    return Finding(table, figure, {"by_angle": by_angle})


if __name__ == "__main__":
    main(run)
