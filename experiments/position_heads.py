"""Which heads carry the position?

A set of heads destroys the position if, with their outputs set to their means, `decode` and `stress` both fall to a
tenth of their intact values or less. Features are fitted anew under the edit. Heads are added greedily, by the
probability that they leave on legal moves, until that holds on the rides for choosing. So a set of one head is the
smallest, and a larger one need not be. The indicators are then measured on the other rides. A head is `layer.head`.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.measures.heads import Search
from wmjax.report import Finding, figures

RANDOM_SETS, BACK = 3, 5
INDICATORS = ["decode", "stress"]


def run(study: wm.Study) -> Finding:
    assert study.layers
    taxi, rng = study.taxi, study.rng("random heads")
    to_the_mean = wm.circuits.ablate(taxi, "z", study.fit_rides[: study.protocol.sample(500)])
    search = Search(study, to_the_mean, wm.circuits.legal_probability(taxi))
    chosen, steps = search.greedily()
    spare = [head for head in search.heads if head not in chosen]
    sets = {"intact": [], "chosen": chosen}
    sets |= {
        f"random {k + 1}": sorted(rng.choice(spare, len(chosen), replace=False), key=spare.index)
        for k in range(RANDOM_SETS)
    }
    table = pd.concat(
        wm.indicators(search.without(*heads), only=INDICATORS).assign(condition=name, heads=" ".join(heads))
        for name, heads in sets.items()
    )
    table["share_of_states"] = [each.get("share_of_states", np.nan) for each in table.details]
    table = table[["condition", "heads", "indicator", "value", "low", "high", "n", "layer", "share_of_states", "note"]]

    depth = taxi.longest_walk // 2
    rides = study.report_rides[study.report_rides.n_moves >= depth][: study.protocol.sample(500)].cut(depth)
    looks = wm.circuits.attention(taxi, rides, back=BACK)
    weights, reach = (
        each.assign(name=each.layer.astype(str) + "." + each["head"].astype(str))
        for each in (looks.table, looks.more_tables["reach"])
    )

    figure, (alone, together, back) = figures.panels(3, size=(4, 3.6))
    singles = steps[steps.step == 1]
    figures.heatmap(alone, singles, "layer", "head", (singles.value.min(), 1), bar="probability of a legal token")
    alone.set_title("(a) One head ablated")
    labelled = table.assign(label=(table.condition + "\n" + table.heads).str.strip())
    figures.dots(together, labelled, "label", "indicator", list(labelled.label.unique()))
    together.set(title="(b) A set ablated", xlabel="share of intersections, or of rides", xlim=(-0.02, 1.02))
    figures.legend(together, ncols=2)
    figures.heatmap(back, weights[weights.name.isin(chosen)], "name", "target", (0, 1), bar="mean weight")
    back.set(title=f"(c) The chosen heads, after {depth} moves", xlabel="token attended to", ylabel="layer.head")
    return Finding(table, figure, {"search": steps, "attention": weights, "reach": reach})


if __name__ == "__main__":
    main(run)
