"""The look-back window (Figs. 2a, 15)

A subspace is erased from past tokens at every layer, sparing the origin, the goal and the last few moves. The
current intersection is then decoded at the last token.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import estimates_table, mean_interval
from wmjax.measures import tracking
from wmjax.report import Finding, figures

ERASED: dict[tracking.Erased, str] = {
    "positions": "past positions erased",
    "moves": "past moves erased",
    "random": "random subspace erased",
}


def run(study: wm.Study) -> Finding:
    rides = tracking.tracking_rides(study)
    windows = np.unique(np.geomspace(1, rides.n_moves.max(), 9).round().astype(int))
    by_window = pd.concat(
        tracking.erase_past(study, rides, erased, windows).summary("decoded").assign(condition=name)
        for erased, name in ERASED.items()
    )

    longest = max(2, round(0.75 * study.taxi.longest_walk))
    mixed = tracking.rides_cut_between(study, 1, longest, study.protocol.sample(2000))
    band_width = -(-longest // 8)
    band = -(-np.asarray(mixed.n_moves) // band_width) * band_width
    decoded = {
        name: tracking.erase_past(study, mixed, erased, [1, longest])["decoded"] for erased, name in ERASED.items()
    }
    conditions = {name: both[0] for name, both in decoded.items()} | {"nothing erased": decoded[ERASED["moves"]][1]}
    by_length = estimates_table(
        {
            (name, moves): mean_interval(each[band == moves], mixed.pair[band == moves])
            for name, each in conditions.items()
            for moves in np.unique(band)
        },
        "condition",
        "moves",
    )

    figure, (left, right) = figures.panels(2, size=(4, 3.7), sharey=True)
    figures.curves(left, by_window, "window", controls=[ERASED["random"]])
    title = f"(a) Rides of {rides.n_moves.min()} to {rides.n_moves.max()} moves"
    left.set(title=title, xlabel="last moves spared", ylabel="share decoded", ylim=(0, 1.02))
    figures.curves(right, by_length, "moves", controls=[ERASED["random"], "nothing erased"])
    right.set(title="(b) Only the last move spared", xlabel=f"ride length (moves, upper end of a band of {band_width})")
    return Finding(by_window, figure, {"by_length": by_length})


if __name__ == "__main__":
    main(run)
