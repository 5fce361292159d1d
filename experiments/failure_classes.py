"""Kinds of failure (Table 10; Figs. 5a, 5b, 29, 33)

Each test is driven until enough rides have gone off the graph. Above: the true intersection's write (broken) and the
strongest wrong one's (solid) on the way to the event. Below: medians at the event, and the mean of shared moves.
Writes, noise and norm are shares of their typical value; bands are quartiles, and bars 95% intervals.
In the table, `by_chance` is the share of silent slips that random rivals would give.
"""

import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.intervals import Estimate, estimates_table, mean_interval, median_interval, pooled_mean, quartiles
from wmjax.measures import failure
from wmjax.measures.failure import classes
from wmjax.measures.failure.code import give_up_threshold, in_typical_units
from wmjax.measures.failure.collect import defined_tests
from wmjax.report import Finding, figures

MEASURES = {"write": "write", "noise": "noise", "cosine": "cosine to the wrong feature", "shared_moves": "shared moves"}
KINDS = [*classes.REFERENCES, "silent slip", "fatal slip", "full corruption", "give-up"]


def typical(states: pd.DataFrame, name: str) -> Estimate:
    return (mean_interval if name == "shared_moves" else median_interval)(states[name].to_numpy(), states.pair)


def run(study: wm.Study) -> Finding:
    tests = classes.failing_tests(study)
    last = {test: failure.failures(study, test) for test in tests}
    kinds = {(test, kind): pooled_mean(x.kind == kind, x) for test, x in last.items() for kind in failure.CLASSES}
    shares, medians, courses = estimates_table(kinds, "test", "kind"), [], []
    by_chance = {test: x.silent_by_chance.mean() for test, x in last.items()}
    shares["by_chance"] = shares.test.map(by_chance).where(shares.kind == "silent slip")
    for test in tests:
        rides = failure.collected(study, test)
        for traced, events in ((rides.sample, classes.references), (rides.failed, failure.failures)):
            near = in_typical_units(study, classes.around(traced.states, events(study, test), before=8, after=3))
            for name in ("write", "wrong_score"):
                courses.append(quartiles(near[name], near.kind, near.offset).assign(test=test, measure=name))
            medians += [
                {"test": test, "kind": kind, "measure": name} | typical(at.dropna(subset=name), name)._asdict()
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
    runs = {test: failure.collected(study, test) for test in defined_tests(study)}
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
