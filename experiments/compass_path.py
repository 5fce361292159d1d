"""Is the compass computed from the position feature?

Two rides differ in their last move, or in their origin. The first one's last state is edited at the layer of `causal`,
and the compass is read at its own layer: 0 is where it was, and 1 where the second ride has it. A teleport is split
into the place, net of the last move, and that move. Paths are traced on the targets for choosing, in (c) to (f), and
whole edits are tried on the others, in (a) and (b). The table `layers` has the teleport at every earlier layer.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import estimates_table
from wmjax.measures import bearing
from wmjax.measures.bearing import EVERY_PATH, PATHS, TOKENS, Change
from wmjax.measures.study import require_some
from wmjax.report import Finding, figures

LEAD_IN = 6
FIRST, LATER, ORIGIN = "another first move", "another seventh move", "another origin"
EDITS = {
    "none": Change(),
    "really driven": Change(whole_residual=True, tokens=(True, True, True)),
    "teleport": Change(teleport=True),
    "compass": Change(compass=True),
    "teleport + compass": Change(teleport=True, compass=True),
    "teleport + move": Change(teleport=True, move=EVERY_PATH),
    "place": Change(place=EVERY_PATH),
    "move": Change(move=EVERY_PATH),
    "place + move": Change(place=EVERY_PATH, move=EVERY_PATH),
    "place + wrong move": Change(place=EVERY_PATH, move=EVERY_PATH, wrong_move=True),
}
EDITS |= {f"place + move by {name}": Change(place=EVERY_PATH, move=path) for name, path in PATHS.items()}
EDITS |= {f"teleport + {name}": Change(teleport=True, tokens=tokens) for name, tokens in TOKENS.items()}
TRACES = {f"place by {name}": Change(place=path) for name, path in PATHS.items()}
TRACES |= {f"move by {name}": Change(move=path) for name, path in PATHS.items()}
TRACES |= {name: Change(tokens=tokens) for name, tokens in TOKENS.items()}


def other_origins(study: wm.Study) -> bearing.Matched:
    rides = study.taxi.rides(study.protocol.sample(2000), seed=study.seed_for("other origins"))
    require_some(long_enough := rides.n_moves > LEAD_IN, f"rides of more than {LEAD_IN} moves")
    rides = rides[long_enough].cut(LEAD_IN + 1)
    there, here = wm.circuits.counterfactuals(study.taxi, rides, "origin", seed=study.protocol.seed)
    return bearing.Matched(here, there, np.asarray(wm.follow(study.taxi.world, there).node[:, -1]))


def run(study: wm.Study) -> Finding:
    early, late = bearing.layers(study)
    sooner = {f"teleport at {layer}": Change(teleport=True, sooner=early - layer) for layer in range(1, early + 1)}
    changes = EDITS | TRACES | sooner
    kinds = {FIRST: bearing.forks_in_the_road(study, 0), LATER: bearing.forks_in_the_road(study, LEAD_IN)}
    kinds[ORIGIN] = other_origins(study)
    scenes, kind = bearing.joined(list(kinds.values())), np.repeat(list(kinds), [len(x.target) for x in kinds.values()])
    grid, choosing = bearing.change_grid(study, scenes, changes), study.for_choosing[scenes.target]
    matched = {name: np.flatnonzero(choosing & (kind == name)) for name in (LATER, ORIGIN)}
    n = min(study.protocol.sample(128), *map(len, matched.values()))  # as many of each, so one compilation
    require_some(n, "matched rides among the targets for choosing")

    found = {
        (name, condition, measure): estimate
        for name in kinds
        for cell, condition in enumerate(changes)
        for measure, estimate in bearing.estimates(
            grid, cell, (kind == name) & (choosing == (condition in TRACES))
        ).items()
    }
    every = estimates_table(found, "rides", "condition", "measure").assign(layer=early, compass_layer=late)
    heads, mlps = [], []
    for name, among in matched.items():
        rows = study.rng("patched scenes").choice(among, n, replace=False)
        given = study.taxi, scenes.at_source[rows], scenes.at_target[rows], bearing.compass_turned(study, grid, rows)
        heads.append(wm.circuits.path_patching(*given).table.assign(rides=name).query(f"layer <= {late}"))
        mlps.append(wm.circuits.patching(*given, site="mlp_out", by="layer").table.assign(rides=name).head(late))
    table, paths, layers = (every[every.condition.isin(x)].reset_index(drop=True) for x in (EDITS, TRACES, sooner))
    layers["layer"] -= [sooner[name].sooner for name in layers.condition]
    tables = {"paths": paths, "heads": pd.concat(heads), "mlps": pd.concat(mlps)}
    return Finding(table, drawn(table, **tables), tables | {"layers": layers})


def drawn(table: pd.DataFrame, paths: pd.DataFrame, heads: pd.DataFrame, mlps: pd.DataFrame) -> figures.Figure:
    figure, (move, compass, path, mlp, *maps) = figures.panels(3, 2, size=(4.4, 4.6))
    turned, unsteered = "share of the compass's turn", [name for name, each in EDITS.items() if not each.compass]
    figures.dots(move, table[table.measure == "goalward scenes"], "condition", "rides", list(EDITS))
    move.set(title=f"(a) Edits at layer {table.layer[0]}", xlabel="share of goalward moves", xlim=(-0.02, 1.02))
    figures.dots(compass, table[table.measure == "compass"], "condition", "rides", unsteered)
    compass.set(title=f"(b) The compass, at layer {table.compass_layer[0]}", xlabel=turned)
    figures.legend(compass)
    figures.dots(path, paths[paths.measure == "compass"], "condition", "rides", list(TRACES))
    path.set(title="(c) One path alone", xlabel=turned)
    figures.curves(mlp, mlps, "layer", "rides")
    mlp.set(title="(d) Patching one MLP", ylabel=turned)
    largest = heads.value.abs().max()
    for ax, letter, (name, rows) in zip(maps, "ef", heads.groupby("rides", sort=False), strict=True):
        image = figures.heatmap(ax, rows, "layer", "head", (-largest, largest), diverging=True, bar=False)
        ax.set_title(f"({letter}) Path patching, {name}")
    figure.colorbar(image, ax=maps[-1], label=turned)
    return figure


if __name__ == "__main__":
    main(run)
