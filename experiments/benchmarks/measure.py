"""All the cases of one side on one shape, which is loaded once."""

import gc
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments.benchmarks import machine
from experiments.benchmarks.cases import SIDES, Case
from experiments.benchmarks.processes import here
from experiments.benchmarks.results import Results
from experiments.benchmarks.timing import Side, timed
from experiments.benchmarks.workloads import Answer, Shape, Workload

_VALUE_BYTES = {"float32": 4, "bfloat16": 2}


def _workload(case: Case, folder: Path) -> Workload:
    return Workload.load(folder / f"{case.workload}.npz")[: case.size]


def _measured(side: Side, case: Case, folder: Path, seconds: float) -> tuple[dict[str, Any], Answer]:
    workload = _workload(case, folder)
    plan = side.plan(workload, case.precision, seconds)
    machine.reset_peak()
    timing = timed(side, plan, workload, seconds)
    work = timing.items.work(timing.answer, Shape.load(folder))
    row = {
        "setting": plan.setting,
        "items_timed": len(timing.items),
        "median_seconds": timing.seconds,
        "seconds_for_all": timing.seconds * len(workload) / len(timing.items),
        "unit": workload.unit,
        "per_second": work.units / timing.seconds,
        "compile_seconds": timing.compile_seconds,
        "peak_megabytes": machine.peak_megabytes(),
        "device_megabytes": side.device_megabytes(),
        "flops": work.flops,
        "cache_bytes": work.cache_values * _VALUE_BYTES[case.precision],
    }
    check = workload.without_chance()
    return row, timing.answer if check is None else plan.run(check)


_ready: dict[str, Side] = {}


def get_ready(name: str, cases: Sequence[Case], folder: Path) -> None:
    """Load and compile for this process's next `measure`. It needs little of the accelerator, so many can at once."""
    side = _ready[name] = here(*SIDES[name][:2], cases[0].shape, folder)
    for case in reversed(cases):  # so that the first one's weights stay loaded
        side.get_ready(_workload(case, folder), case.precision)


def measure(name: str, cases: Sequence[Case], folder: Path, seconds: float, results: Results) -> None:
    side = _ready.pop(name, None) or here(*SIDES[name][:2], cases[0].shape, folder)
    gc.freeze()  # or each collection would walk all that the libraries imported, on the clock
    for case in cases:
        try:
            row, answer = _measured(side, case, folder, seconds)
        except Exception as error:  # one failure must not cost the other rows
            results.record_failure(case, name, error)
        else:
            results.record(case, name, row, answer)
    gc.unfreeze()
