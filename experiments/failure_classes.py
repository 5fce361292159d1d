"""Kinds of failure (Table 10; Figs. 5a, 5b, 29, 33)

Each test is driven until enough rides have gone off the graph. Above: the true intersection's write (broken) and the
strongest wrong one's (solid) on the way to the event. Below: medians at the event, and the mean of shared moves.
Writes, noise and norm are shares of their typical value; bands are quartiles, and bars 95% intervals.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import bootstrap, means_table, quartiles
from wmjax.measures import failure
from wmjax.measures.failure import classes
from wmjax.measures.failure.code import give_up_threshold, in_typical_units
from wmjax.report import Finding, figures

MEASURES = {"write": "write", "noise": "noise", "cosine": "cosine to the wrong feature", "shared_moves": "shared moves"}
KINDS = [*classes.REFERENCES, "silent slip", "fatal slip", "full corruption", "give-up"]


def run(study: wm.Study) -> Finding:
    tests = classes.failing_tests(study)
    kinds = {(test, kind): failure.failures(study, test).kind == kind for test in tests for kind in failure.CLASSES}
    shares, medians, courses = means_table(kinds, "test", "kind"), [], []
    for test in tests:
        rides = failure.collected(study, test)
        for traced, events in ((rides.sample, classes.references), (rides.failed, failure.failures)):
            near = in_typical_units(study, classes.around(traced.states, events(study, test), before=8, after=3))
            for name in ("write", "wrong_score"):
                courses.append(quartiles(near[name], near.kind, near.offset).assign(test=test, measure=name))
            medians += [
                {"test": test, "kind": kind, "measure": name}
                | bootstrap(np.mean if name == "shared_moves" else np.median, at[name].dropna().to_numpy())._asdict()
                for kind, at in near[near.offset == 0].groupby("kind")
                for name in (*MEASURES, "norm", "kl")
            ]
    course, at_event = pd.concat(courses), pd.DataFrame(medians)

    figure, axes = figures.panels(len(KINDS), len(tests) + 1, size=(2.4, 2.3))
    for ax, (test, kind) in zip(axes, [(test, kind) for test in tests for kind in KINDS], strict=False):
        lines = course[(course.test == test) & (course.kind == kind)]
        for name, colour, style in (("write", figures.GREEN, "--"), ("wrong_score", figures.VERMILION, "-")):
            figures.band(ax, lines[lines.measure == name], "offset", color=colour, linestyle=style)
        ax.set(
            title=f"{test}: {kind}\nn = {max(lines.n[lines.offset == 0], default=0):,}", xlabel="moves from the event"
        )
        ax.set(xlim=(-8, 3), ylim=(0, 1.1 * course.high.quantile(0.99)))
    figures.dots(axes[-6], shares, "kind", "test", failure.CLASSES)
    axes[-6].set_xlabel("share of failures")
    for ax, (name, label) in zip(axes[-5:], (MEASURES | {"norm": "residual norm"}).items(), strict=True):
        figures.dots(ax, at_event[at_event.measure == name], "kind", "test", KINDS)
        ax.set_xlabel(label)
        ax.tick_params(labelleft=ax is axes[-5])
    figures.legend(axes[-3], ncols=len(tests))
    more = {"at_the_event": at_event, "course": course, "rides": rides_table(study), "settings": settings(study)}
    return Finding(shares, figure, more)


def rides_table(study: wm.Study) -> pd.DataFrame:
    """The share of each test's rides that go off the graph, and how many of those were analysed."""
    runs = {test: failure.collected(study, test) for test in failure.TESTS}
    counts = {
        test: {"analysed": len(x.failed.rides), "at_the_first_move": x.at_the_first_move} for test, x in runs.items()
    }
    return pd.DataFrame([{"test": test} | x.off_graph._asdict() | counts[test] for test, x in runs.items()])


def settings(study: wm.Study) -> pd.DataFrame:
    """What the analysis derived from this model."""
    code = failure.position_code(study)
    derived = {f"typical_{name}": value for name, value in vars(code.typical).items()} | {"layer": code.layer}
    derived |= {"near_cosine": classes.near_cosine(study), "suppliers": classes.n_suppliers(study)}
    return pd.DataFrame([derived | {"give_up_threshold": give_up_threshold(study)}])


if __name__ == "__main__":
    main(run)
