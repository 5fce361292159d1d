"""What a side offers, and how it is timed within a budget."""

import abc
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from experiments.benchmarks.workloads import Answer, Workload
from wmjax.settings import Precision

_RUNS = 3


class Plan(NamedTuple):
    setting: str
    step: int  # items are timed in multiples of this: whole batches
    run: Callable[[Any], Answer]  # returns NumPy arrays, so the device has finished
    warm_up: bool = False  # for a side that no probe has warmed


class Side(abc.ABC):
    @abc.abstractmethod
    def plan(self, workload: Workload, precision: Precision, seconds: float) -> Plan: ...

    def get_ready(self, workload: Workload, precision: Precision) -> None:  # noqa: B027
        """Compile ahead of `plan`."""

    def compile_seconds(self) -> float:
        """Spent compiling since the last call."""
        return 0.0

    def device_megabytes(self) -> float | None:
        """The peak on an accelerator."""
        return None


class Timing(NamedTuple):
    items: Workload
    answer: Answer
    seconds: float  # the median run
    compile_seconds: float


def seconds_for(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def timed(side: Side, plan: Plan, workload: Workload, budget: float) -> Timing:
    """Three runs on as many whole batches as fit the budget, and on one step at least.

    A run that compiled is not counted.
    """
    items, times = workload[: plan.step] if workload.divisible else workload, list[float]()
    side.compile_seconds()
    if plan.warm_up and (brief := items.brief()) is not None:
        plan.run(brief)
    compiling, sized, discarded = side.compile_seconds(), False, 0
    while len(times) < _RUNS:
        began = time.perf_counter()
        answer = plan.run(items)
        seconds, compiled = time.perf_counter() - began, side.compile_seconds()
        compiling = max(compiling, compiled)
        if compiled > 0.02 * seconds and discarded < _RUNS:  # what compiles on every call is charged
            discarded += 1
            continue
        steps = int(budget / _RUNS / seconds)
        if not sized and steps > 1 and len(items) < len(workload):
            items = workload[: steps * plan.step]
        else:
            times.append(seconds)
        sized = True
    return Timing(items, answer, statistics.median(times), compiling)
