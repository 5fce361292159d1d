"""Repairing failures (Figs. 5c, 26c, 29, 33)

Each failed ride is forked at its failing step, and one edit is applied there. Grey marks are random edits of the
same norm. Bars are 95% bootstrap intervals over rides; a value below −1 is drawn at the edge.
"""

import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.features.position import REPAIRS
from wmjax.measures import failure
from wmjax.measures.failure.classes import failing_tests
from wmjax.report import Finding, figures

KINDS = "all", "silent slip", "fatal slip", "full corruption", "give-up"


def run(study: wm.Study) -> Finding:
    tests = failing_tests(study)
    table = pd.concat(failure.repairs(study, test) for test in tests)
    shown = table.assign(**table[["value", "low", "high"]].clip(lower=-1))
    figure, axes = figures.panels(len(KINDS), len(tests), size=(2.4, 2.2), sharex=True, sharey=True)
    for ax, (test, kind) in zip(axes, [(test, kind) for test in tests for kind in KINDS], strict=True):
        rows = shown[(shown.test == test) & (shown.kind == kind)]
        ax.axvline(0, color="black", linewidth=0.5)
        figures.dots(ax, rows, "repair", "condition", REPAIRS, controls=["random edit"])
        ax.set(title=f"{test}: {kind}\nn = {max(rows.n, default=0):,}", xlim=(-1.05, 1.05))
    figure.supxlabel("share of the illegal probability removed", fontsize=9)
    return Finding(table, figure)


if __name__ == "__main__":
    main(run)
