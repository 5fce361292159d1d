"""A layer × head grid beside TransformerLens: `python -m experiments.benchmarks.circuits --out DIR`."""

import sys
import tempfile
from pathlib import Path
from typing import Literal

import pandas as pd

from experiments.benchmarks.cases import OURS, Case
from experiments.benchmarks.compare import begin, installed
from experiments.benchmarks.processes import alone, here, set_environment
from experiments.benchmarks.results import Results
from wmjax.cli import run_script
from wmjax.errors import require_between

_SHOWN = [
    *("workload", "size", "side", "setting", "runs", "median_seconds", "compile_seconds", "roofline_share"),
    *("agreement", "wmjax_ratio", "target"),
]


def circuits(
    *,
    out: Path,
    workloads: tuple[Literal["patching", "attribution"], ...] = ("patching", "attribution"),
    shape: Literal["12x384", "12x768", "48x384", "tiny"] = "12x384",
    rides: int = 64,
    tokens: int = 32,
    seconds: float = 180.0,
    one_process: bool = False,
) -> None:
    """Time the patching of each head, exactly and to first order, in float32. Needs the 'benchmarks' extra.

    Args:
        out: Folder for speed.csv and each side's answers. Take another for other tokens or another benchmark.
        workloads: In the order in which they run.
        shape: Layers x width, with random weights.
        rides: Each has a counterfactual with another goal.
        tokens: The length of every ride, with its origin and goal.
        seconds: The budget of one measurement, which is up to three whole grids, and at least one.
        one_process: Quicker to start, for a trial run. The sides then disturb each other's times and memory.
    """
    require_between("the number of rides", rides, 2, 100_000)
    require_between("the number of tokens", tokens, 3, 64)
    require_between("seconds", seconds, 0.001, 3600)
    results, call = Results(out), here if one_process else alone
    sides = [OURS, *filter(installed, ["transformer-lens"])]
    begin(results, sides, min(seconds, 5), call)
    cases = [Case(workload, shape, rides, "float32") for workload in workloads]
    with tempfile.TemporaryDirectory() as scratch:
        call("inputs", "prepare_patching", shape, rides, tokens, folder := Path(scratch, shape))
        for side in sides:
            call("measure", "measure", side, cases, folder, seconds, results)
    rows = pd.DataFrame(results.rows().values())
    print(rows[_SHOWN].to_string(index=False))
    if n_errors := rows.error.count():
        sys.exit(f"Rows of {out / 'speed.csv'} with an error: {n_errors}")


if __name__ == "__main__":
    set_environment()
    run_script(circuits)
