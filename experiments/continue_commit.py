"""The continue/commit direction (Figs. 19 to 21)

At-goal states that drive on are contrasted with those that stop. Positive strengths say continue; negative ones
say commit. The layer is the one where the direction moves the chance of stopping most. The maps show the pair
with the median change in length, among those that arrive both ways.
"""

import functools

import numpy as np
import pandas as pd
from jaxtyping import Array

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import estimates_table, mean_interval
from wmjax.measures import stopping
from wmjax.report import Finding, figures, maps

STRENGTHS = [-4.0, -2.0, -1.0, 0.0, 1.0, 2.0, 4.0]
PAPER_CAP = 200


def trial(
    taxi: wm.Taxi,
    pairs: wm.Rides,
    direction: wm.features.Contrast,
    layer: Array,
    strength: Array,
    seed: Array,
    cap: int,
) -> dict:
    driven = wm.rollout(taxi, pairs, edits=[direction.push(strength).at(layer)], max_moves=cap, seed=seed)
    return {"arrived": driven.arrived, "tokens": driven.rides.tokens, "length": driven.rides.length}


def run(study: wm.Study) -> Finding:
    taxi, n, seed = study.taxi, study.protocol.sample(1000), study.protocol.seed
    onward = stopping.contrast(study, *stopping.passing_and_stopping(study, study.fit_rides[: 2 * n]))
    choosing, terminal = (rides[:n].cut(rides[:n].n_moves) for rides in (study.choice_rides, study.report_rides))
    commit, go_on = (
        stopping.pushed(study, onward, choosing, layer=study.layers, strength=[-1.0, 1.0])["p_end"].mean(axis=2).T
    )
    layer = study.best_layer(commit - go_on)

    pairs = taxi.stress_pairs(study.protocol.sample(256), seed=seed)
    shortest = np.asarray(wm.goal_distances(taxi.world, pairs.goal)(pairs.origin, pairs.goal))
    capped = functools.partial(trial, cap=min(taxi.scaled(PAPER_CAP), taxi.model.context - 2))
    parts, grids = [], {}
    for name, direction in {"continue direction": onward, "random direction": onward.random(seed)}.items():
        chance = stopping.pushed(study, direction, terminal, layer=[layer], strength=STRENGTHS).summary("p_end")
        grids[name] = grid = wm.sweep(
            capped, taxi, pairs, shared={"direction": direction, "layer": layer, "seed": seed}, strength=STRENGTHS
        )
        stretch = {
            (at,): mean_interval(((length - 3) / shortest)[arrived], pairs.pair[arrived])
            for at, length, arrived in zip(STRENGTHS, grid["length"], grid["arrived"], strict=True)
        }
        measures = {
            "P(end)": chance,
            "path length": estimates_table(stretch, "strength"),
            "arrives": grid.summary("arrived"),
        }
        parts += [each.assign(condition=name, measure=measure, layer=layer) for measure, each in measures.items()]
    table = pd.concat(parts)

    driven = wm.drive(taxi, pairs, readouts=[onward.score().at(layer)], seed=seed)
    live = np.asarray(wm.follow(taxi.world, driven.rides).live)[:, 1:]
    commitment = pd.DataFrame(np.where(live, -driven.readouts[0][:, 1:, 0], np.nan)).loc[
        :, live.sum(axis=0) >= min(10, len(pairs))
    ]
    by_depth = commitment.quantile([0.5, 0.25, 0.75]).T.set_axis(["value", "low", "high"], axis=1)
    by_depth = by_depth.assign(depth=by_depth.index, n=commitment.count(), condition="median and quartiles")

    figure, (*dose, short, long, depth) = figures.panels(3, 2, size=(3.6, 3.7))
    titles = {
        "P(end)": ("(a) Stopping at the goal", "P(end)"),
        "path length": ("(b) Meandering", "moves ÷ shortest path, of arrivals"),
        "arrives": ("(c) Arriving", "share of rides"),
    }
    for ax, (measure, (title, ylabel)) in zip(dose, titles.items(), strict=True):
        figures.curves(ax, table[table.measure == measure], "strength", controls=["random direction"])
        ax.set(title=title, xlabel=f"strength at layer {layer} (differences of means)", ylabel=ylabel, ylim=(0, None))
    own = grids["continue direction"]
    by_change = np.argsort(own["length"][-2] - own["length"][1], kind="stable")
    arriving = by_change[(own["arrived"][1] & own["arrived"][-2])[by_change]]
    row = arriving[len(arriving) // 2] if len(arriving) else 0
    for ax, letter, cell, colour in ((short, "d", 1, figures.BLUE), (long, "e", -2, figures.VERMILION)):
        ride = wm.Rides.of(own["tokens"][cell, [row]], own["length"][cell, [row]], world=taxi.world)
        maps.draw_map(ax, taxi.world)
        maps.draw_rides(ax, taxi.world, ride, colour)
        ax.set_title(f"({letter}) Strength {STRENGTHS[cell]:+g}: {ride.n_moves[0]} moves")
    figures.curves(depth, by_depth, "depth")
    depth.set(title="(f) Unedited stress rides", xlabel="depth (moves)", ylabel="commit score (differences of means)")
    return Finding(table, figure, {"by_depth": by_depth})


if __name__ == "__main__":
    main(run)
