"""The command: each side on each shape in a process of its own, the most important rows first."""

import importlib.metadata
import importlib.util
import itertools
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from experiments.benchmarks import summary
from experiments.benchmarks.cases import (
    OURS,
    SIDES,
    Case,
    PeerName,
    ShapeName,
    WorkloadName,
    cases_of,
)
from experiments.benchmarks.processes import alone, here
from experiments.benchmarks.results import FORMAT, Results
from wmjax.errors import InputError, require_between
from wmjax.files import write_text
from wmjax.settings import Precision

_MOST_RIDES = 1_000_000
Call = Callable[..., Any]


def installed(side: str) -> bool:
    for package in ("torch", SIDES[side].package):
        if importlib.util.find_spec(package) is None:
            print(f"{side} is skipped: {package} is not installed")
            return False
    return True


def begin(results: Results, sides: Sequence[str], seconds: float, call: Call) -> None:
    """Measure the machine, or make sure that it is the one of the rows already there."""
    packages = {"torch" for side in sides if side != OURS} | {SIDES[side].package for side in sides}
    versions = {package: importlib.metadata.version(package) for package in sorted(packages)}
    hardware = call("ours", "describe")
    now = {"format": FORMAT, "hardware": hardware, "versions": versions}
    if "torch" in packages and call("peer", "is_accelerated") != bool(hardware["accelerator"]):
        raise InputError("only one of JAX and PyTorch sees an accelerator; install the other's build for it")
    before = results.about or now | {"rates": {}}
    shared = {name: before.get("versions", {}).get(name, version) for name, version in versions.items()}
    for name, earlier in (before | {"versions": shared}).items():
        if now.get(name, earlier) != earlier:
            raise InputError(f"{results.folder}: holds a run with other {name}, {earlier}; choose another folder")
    about = now | {"versions": before["versions"] | versions, "rates": before["rates"]}
    for package, module in {"jax": "ours", "torch": "peer"}.items():
        if package in packages and package not in about["rates"]:
            about["rates"][package] = call(module, "rates", seconds)
    results.begin(about)


def _measure(call: Call, side: str, cases: list[Case], folder: Path, seconds: float, results: Results) -> None:
    """If the process dies, as for lack of memory, the case that it was on is an error and the rest go on."""
    while cases:
        before = results.rows()
        try:
            return call("measure", "measure", side, cases, folder, seconds, results)
        except Exception as error:
            after = results.rows()
            cases = [case for case in cases if after.get((case, side)) == before.get((case, side))]
            if not cases:
                raise
            results.record_failure(cases.pop(0), side, error)


def compare(
    *,
    out: Path,
    workloads: tuple[WorkloadName, ...] = get_args(WorkloadName),
    shapes: tuple[ShapeName, ...] = ("12x384", "demo"),
    precisions: tuple[Precision, ...] = ("float32",),
    peers: tuple[PeerName, ...] = get_args(PeerName),
    rides: tuple[int, ...] = (10_000, 64),
    seconds: float = 5.0,
    again: tuple[Literal["wmjax"] | PeerName, ...] = (),
    one_process: bool = False,
) -> None:
    """Benchmark wmjax beside its peers. Needs the 'benchmarks' extra, and a machine that is doing nothing else.

    Args:
        out: Folder for speed.csv and speed.md. A second run keeps the sound rows there, and adds the rest.
        workloads: In the order in which they run.
        shapes: Layers x width with random weights, or the bundled model. 48x1600 needs a GPU.
        precisions: bfloat16 applies to plain rides. Where PyTorch emulates it, that takes hours and flatters wmjax.
        peers: Those that are not installed are skipped.
        rides: The sizes of the workloads of rides.
        seconds: The budget of a measurement. Three runs of a whole batch are timed even if they take longer.
        again: Sides to measure anew, even where they have rows.
        one_process: Quicker to start, for a trial run. The sides then disturb each other's times and memory.
    """
    require_between("seconds", seconds, 0.001, 3600)
    for n in rides or [0]:
        require_between("the number of rides", n, 1, _MOST_RIDES)
    cases = {shape: list(cases_of(shape, workloads, precisions, rides)) for shape in shapes}
    if not any(cases.values()):
        raise InputError("these workloads, shapes and precisions leave nothing to measure")
    results, call = Results(out), here if one_process else alone
    sides = [OURS, *filter(installed, dict.fromkeys(peers))]
    begin(results, sides, seconds, call)
    done = {key for key, row in results.rows().items() if not row["error"] and key[1] not in again}
    with tempfile.TemporaryDirectory() as scratch:
        for shape, side in itertools.product(cases, sides):
            waiting = [x for x in cases[shape] if x.workload in SIDES[side].workloads and (x, side) not in done]
            folder = Path(scratch, shape)
            if waiting and not folder.exists():
                sizes = {case.workload: case.size for case in sorted(cases[shape], key=lambda case: case.size)}
                call("inputs", "prepare", shape, sizes, folder)
            _measure(call, side, waiting, folder, seconds, results)
            write_text(out / "speed.md", summary.as_markdown(results))
    print(summary.as_markdown(results))
    if n_errors := sum(bool(row["error"]) for row in results.rows().values()):
        sys.exit(f"Rows of {out / 'speed.csv'} with an error: {n_errors}")
