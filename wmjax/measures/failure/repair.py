"""Repairs at the failing step, each beside a random edit of its size. (Figs. 5c, 26c, 29, 33)"""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from wmjax.engine import Prefix, branch, fork, per_ride
from wmjax.features import PositionCode
from wmjax.features.position import REPAIRS
from wmjax.intervals import Estimate, ratio_interval
from wmjax.measures.failure import traces
from wmjax.measures.failure.classes import CLASSES, failures
from wmjax.measures.failure.code import position_code
from wmjax.measures.failure.collect import Test, Traced, collected, traced
from wmjax.measures.study import Study, once
from wmjax.model import Taxi
from wmjax.rides import Rides
from wmjax.run import drive, sweep


def _trial(taxi: Taxi, prefix: Prefix, code: PositionCode, seed: int, which: Array, random: Array) -> dict[str, Array]:
    (odds,) = branch(taxi, prefix, [traces.chances(code.legal)], edits=[code.repair(which, random, seed)])
    return {"p_illegal": odds["p_illegal"]}


def illegal_mass_after(study: Study, rides: Rides) -> Float[np.ndarray, "repairs 2 rides"]:
    """At each ride's last state, after each repair and after its control."""
    shared = {"code": position_code(study), "seed": study.protocol.seed}
    grid = sweep(
        _trial, study.taxi, rides, prepare=fork, shared=shared, which=range(len(REPAIRS)), random=[False, True]
    )
    return grid["p_illegal"]


def _removed(last: pd.DataFrame, after: Float[np.ndarray, "failures"]) -> Estimate:
    before = last.p_illegal.to_numpy()
    return ratio_interval(before - after, before, last.pair, share=False)


@once
def repairs(study: Study, test: Test) -> pd.DataFrame:
    """The share of illegal probability removed, pooled over the failures of each class and over `all`."""
    last = failures(study, test)
    after = illegal_mass_after(study, traces.prefixes(collected(study, test).failed.rides, last))
    groups = {"all": np.ones(len(last), bool)} | {kind: (last.kind == kind).to_numpy() for kind in CLASSES}
    rows = [
        {"test": test, "kind": kind, "repair": repair, "condition": condition}
        | _removed(last[members], mass[members])._asdict()
        for kind, members in groups.items()
        if members.any()
        for repair, both in zip(REPAIRS, after, strict=True)
        for condition, mass in zip(("repair", "random edit"), both, strict=True)
    ]
    return pd.DataFrame(rows)


def driven_on(study: Study, rides: Rides, last: pd.DataFrame, **options: Any) -> tuple[Traced, list[str]]:
    """Failed rides driven on from their failing step, with the same draws, under the repair that helps most there."""
    code, start = position_code(study), traces.prefixes(rides, last)
    which = illegal_mass_after(study, start)[:, 0].argmin(axis=0)
    repair = code.repair(per_ride(which)).where(
        per_ride(np.arange(rides.tokens.shape[1]) > last.depth.to_numpy()[:, None])
    )
    driven = drive(study.taxi, start, edits=[repair], readouts=traces.readouts(code), **options)
    return dataclasses.replace(traced(study, driven), edits=[repair]), [REPAIRS[each] for each in which]
