"""Kinds of failure, judged at the state from which the illegal move is made. (Table 10; Figs. 5, 29, 33)"""

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from wmjax.errors import Undefined
from wmjax.measures.failure import meanings, traces
from wmjax.measures.failure.code import give_up_threshold, position_code
from wmjax.measures.failure.collect import Test, Traced, collected, defined_tests
from wmjax.measures.slips import recoveries
from wmjax.measures.study import Study, once
from wmjax.rides import Outcome
from wmjax.run import replay_last

CLASSES = tuple(meanings.CLASSES)
REFERENCES = "clean", "recovering slip"
_PAPER_SUPPLIERS = 12  # its top 13 include the true intersection


def near_cosine(study: Study) -> float:
    """Twice the root-mean-square cosine of two features. At the paper's participation ratio of 101 that is its 0.2."""
    return 2 * position_code(study).rms_cosine if study.protocol.near_cosine is None else study.protocol.near_cosine


def n_suppliers(study: Study) -> int:
    """How many of the strongest wrong intersections may supply the move of a silent slip."""
    return min(study.protocol.suppliers or _PAPER_SUPPLIERS, study.taxi.world.n_nodes - 1)


def classified(study: Study, failed: Traced) -> pd.DataFrame:
    """The last state of each ride, with its `kind`: the first class that matches.

    `silent_by_chance` is its chance of being a silent slip, were its rivals drawn at random.
    """
    last, code = failed.states.drop_duplicates("ride", keep="last"), position_code(study)
    if last.empty:
        return last.assign(kind="", silent_by_chance=0.0)
    n_others, n_rivals = study.taxi.world.n_nodes - 1, n_suppliers(study)
    (rivals,) = replay_last(study.taxi, traces.prefixes(failed.rides, last), [code.rivals(n_rivals)])
    likeliest = np.where(code.legal[last.node], -1, last[traces.model_columns(study.taxi.world)[:-1]]).argmax(axis=1)
    supplied = code.legal[rivals[:, 0], likeliest[:, None]].any(axis=1)
    conditions = [
        last.p_illegal < study.protocol.low_mass,
        last.give_up >= give_up_threshold(study),
        ~last.slip & supplied,
        last.slip & (last.cosine > near_cosine(study)),
        last.slip,
    ]
    kind, eligible = np.select(conditions, CLASSES[:-1], CLASSES[-1]), ~(conditions[0] | conditions[1] | last.slip)
    at_random = hypergeom.sf(0, n_others, np.sum(code.legal, axis=0)[likeliest], n_rivals)
    return last.assign(kind=kind, silent_by_chance=eligible * at_random).reset_index(drop=True)


@once
def failures(study: Study, test: Test) -> pd.DataFrame:
    """One row for each failed ride of a test: its last state, with its class as `kind`."""
    return classified(study, collected(study, test).failed)


def failing_tests(study: Study) -> list[Test]:
    """The tests that have failures to analyse."""
    if tests := [test for test in defined_tests(study) if len(failures(study, test))]:
        return tests
    driven = ", ".join(f"{collected(study, test).off_graph.n:,} {test} rides" for test in defined_tests(study))
    raise Undefined(f"there are no failures to analyse: no illegal move after the first, in {driven}")


@once
def references(study: Study, test: Test) -> pd.DataFrame:
    """States to compare failures with: clean ones as deep, and the first slip that each sound ride recovers from."""
    states = collected(study, test).sample.states.query("depth > 0")
    states = states[states.outcome != Outcome.ILLEGAL]
    clean = traces.depth_matched(states[~states.slip], failures(study, test).depth, study.rng("clean states"))
    recovered = states[recoveries(states)[0]].drop_duplicates("ride")
    parts = clean.drop_duplicates("ride"), recovered
    return pd.concat([part.assign(kind=kind) for kind, part in zip(REFERENCES, parts, strict=True)], ignore_index=True)


def around(states: pd.DataFrame, events: pd.DataFrame, before: int, after: int) -> pd.DataFrame:
    """The states near each event, with its `kind` and their `offset` from it in moves."""
    near = states.merge(events[["ride", "depth", "kind"]].rename(columns={"depth": "event"}), on="ride")
    near = near.assign(offset=near.depth - near.event)
    return near[near.offset.between(-before, after) & (near.depth > 0)]
