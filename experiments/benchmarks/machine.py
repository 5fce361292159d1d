"""The hardware: its name, its memory, and the rates that make its roofline."""

import contextlib
import ctypes
import gc
import os
import platform
import re
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from experiments.benchmarks.timing import seconds_for
from wmjax.settings import Precision

_STREAMED_VALUES = 2**27, 2**30  # from half a gigabyte, which no cache holds, to what outlasts a GPU's launch
_LARGEST_MATRIX = 8192


def _linux_field(file: str, name: str) -> str | None:
    path = Path("/proc", file)
    found = re.search(rf"^{name}\s*:\s*(.+)$", path.read_text(), re.MULTILINE) if path.exists() else None
    return found[1] if found else None


def processor() -> str:
    return _linux_field("cpuinfo", "model name") or platform.processor() or platform.machine()


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def reset_peak() -> None:
    """Only Linux can. Elsewhere a peak includes the process's earlier work."""
    gc.collect()
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # or memory that earlier work freed would still count
        Path("/proc/self/clear_refs").write_text("5")


def peak_megabytes() -> float:
    if kilobytes := _linux_field("self/status", "VmHWM"):
        return int(kilobytes.split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def rates(
    product: Callable[[int, Precision], Callable[[], Any]], stream: Callable[[int], Callable[[], Any]], budget: float
) -> dict[str, float]:
    """The best FLOP/s in each precision and bytes/s, from a library's square product and its pass over an array."""

    def fastest(work: Callable[[], Any]) -> float:
        return min(seconds_for(work) for _ in range(5))

    def flops(precision: Precision) -> float:
        size, seconds, best = 128, 0.0, 0.0
        while seconds < budget / 50 and size < _LARGEST_MATRIX:
            size *= 2
            seconds = fastest(product(size, precision))
            best = max(best, 2 * size**3 / seconds)
        return best

    n_values, most = _STREAMED_VALUES
    while (seconds := fastest(stream(n_values))) < 0.002 and n_values < most:
        n_values *= 2
    return {precision: flops(precision) for precision in get_args(Precision)} | {"bytes": 4 * n_values / seconds}
