"""Legal moves, by probe and by logit lens (Table 6, Fig. 12)

F1 is pooled over (intersection, move) at its best threshold, on intersections that the probe was not fitted on.
The lens is the model's own head, applied to each intersection's centred feature.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import bootstrap
from wmjax.measures import legal
from wmjax.report import Finding, figures


def run(study: wm.Study) -> Finding:
    seen, truth = study.features.places.seen, np.asarray(study.taxi.world.legal)
    (indicator,) = legal.legal(study)
    rows, held_out = [], seen & study.for_choosing
    for suffix, whose in {"": study, ", untrained": study.untrained}.items():
        for layer in study.layers:
            for name, scores in {
                "probe": legal.probe_scores(whose, layer),
                "logit lens": legal.lens(whose)[layer],
            }.items():
                estimate = bootstrap(legal.best_f1, scores[held_out], truth[held_out])
                rows.append({"condition": name + suffix, "layer": layer, **estimate._asdict()})
    table = pd.DataFrame(rows)

    figure, (curve, spread) = figures.panels(2, size=(4, 3.7))
    figures.curves(curve, table, "layer", controls=["probe, untrained", "logit lens, untrained"])
    curve.set(title="(a) Legal moves by layer", ylabel="F1", ylim=(0, 1.02))
    logits = legal.lens(study)[indicator.layer, seen]
    bins = np.histogram_bin_edges(logits, 50)
    spread.hist(logits[truth[seen]], bins, color=figures.BLUE, alpha=0.75, label="legal")
    spread.hist(logits[~truth[seen]], bins, color=figures.VERMILION, alpha=0.75, label="illegal")
    spread.set(
        title=f"(b) Logit lens at layer {indicator.layer}",
        xlabel="logit of the move",
        ylabel="(intersection, move) pairs",
    )
    figures.legend(spread)
    return Finding(table, figure)


if __name__ == "__main__":
    main(run)
