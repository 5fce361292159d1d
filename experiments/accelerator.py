"""One command for a GPU: its answers against the CPU's, and its speed beside PyTorch."""

import os
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from experiments.benchmarks import compare, summary
from experiments.benchmarks.cases import OURS, SIDES, Case, PeerName, ShapeName
from experiments.benchmarks.processes import alone, here, measured, worker
from experiments.benchmarks.results import Results
from wmjax.cli import run_script
from wmjax.errors import require_between
from wmjax.files import require_vacant, write_text

_RIDES = {"48x1600": 1024, "tiny": 64}  # a few seconds of work
_USUAL_RIDES, _SCENES = 4096, 1024


class _Turn(NamedTuple):
    """A process that gets ready beside the others, and is then timed alone."""

    side: str
    cases: list[Case]
    process: Executor

    def call(self, module: str, function: str, *arguments: Any) -> Any:
        return self.process.submit(here, module, function, *arguments).result()


def _cases(shape: str) -> list[Case]:
    rides = _RIDES.get(shape, _USUAL_RIDES)
    sizes = {"rides": rides, "edited-rides": rides, "teleports": min(rides, _SCENES)}
    return [*(Case(name, shape, n, "float32") for name, n in sizes.items()), Case("rides", shape, rides, "bfloat16")]


def _get_ready(shape: str, peers: Sequence[str], folder: Path) -> list[_Turn]:
    """Compiling 48 layers takes far longer than running them, so each of our cases has a process."""
    cases = _cases(shape)
    alone("inputs", "prepare", shape, {case.workload: case.size for case in cases}, folder)
    turns = [_Turn(peer, [x for x in cases if x.workload in SIDES[peer].workloads], worker()) for peer in peers]
    turns += [_Turn(OURS, [case], worker()) for case in cases]
    # A side that fails here fails again in its turn, where that is recorded.
    for future in [each.process.submit(here, "measure", "get_ready", each.side, each.cases, folder) for each in turns]:
        future.exception()
    return turns


def _table(folder: Path, flags: list[str], **variables: str) -> float:
    command = ["-m", "wmjax", "indicators", *flags, "--overwrite", "--out", str(folder)]
    return measured(command, env=os.environ | variables)["seconds"]


def _check(out: Path, flags: list[str]) -> tuple[pd.DataFrame, float]:
    """Also gives the seconds that the table took from a cold start."""
    from experiments.benchmarks import checks

    with ThreadPoolExecutor(5) as pool:
        runs = ("cpu", False), (None, False), (None, True)
        answers = [pool.submit(alone, "checks", "answers", *each) for each in runs]
        on_cpu = pool.submit(_table, out / "table-on-cpu", flags, JAX_PLATFORMS="cpu")
        cold = pool.submit(_table, out / "table", flags)
        table = checks.compared(*(each.result() for each in answers))
        write_text(out / "checks.csv", table.to_csv(index=False))
        on_cpu.result(), cold.result()
    table = pd.concat([table, checks.tables_compared(out / "table-on-cpu", out / "table")])
    write_text(out / "checks.csv", table.to_csv(index=False))
    return table, cold.result()


def _time(turns: list[_Turn], sides: list[str], scratch: Path, seconds: float, results: Results) -> None:
    modules = {"ours": turns[-1], "peer": turns[0]}
    compare.begin(results, sides, seconds, lambda module, *call: modules[module].call(module, *call))
    for turn in turns:
        with turn.process:  # it gives its memory back as it ends
            try:
                turn.call("measure", "measure", turn.side, turn.cases, scratch / turn.cases[0].shape, seconds, results)
            except Exception as error:
                for case in (case for case in turn.cases if (case, turn.side) not in results.rows()):
                    results.record_failure(case, turn.side, error)
        write_text(results.folder / "speed.md", summary.as_markdown(results))


def accelerator(
    *,
    out: Path,
    shapes: tuple[ShapeName, ...] = ("48x384", "48x1600"),
    peers: tuple[PeerName, ...] = ("compiled", "transformers"),
    seconds: float = 2.0,
    budget: float = 1.0,
    only: tuple[str, ...] = (),
) -> None:
    """Check and time one GPU. Needs the 'peers' extra, about 16 cores and 100 GB of memory, and an idle machine.

    Args:
        out: A new folder. Each result is written as it comes.
        shapes: Layers x width, with random weights.
        peers: Those that are not installed are skipped.
        seconds: The budget of one measurement. Three runs of a whole batch are timed even if they take longer.
        budget: Of the demo's indicator table.
        only: Its indicators. By default, all.
    """
    require_between("seconds", seconds, 0.001, 3600)
    require_vacant(out)
    flags = ["--budget", str(budget), "--only", *only]
    began, results, found = time.perf_counter(), Results(out), list(filter(compare.installed, peers))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1 + len(shapes)) as pool:
        # The processes inherit these: they share the GPU, every model is local, and nothing is compiled beforehand.
        os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", HF_HUB_OFFLINE="1", XDG_CACHE_HOME=scratch)
        checking = pool.submit(_check, out, flags)
        ready = [pool.submit(_get_ready, shape, found, Path(scratch, shape)) for shape in shapes]
        # The peers come first, since their weights wait on the device.
        turns = sorted((turn for each in ready for turn in each.result()), key=lambda turn: turn.side == OURS)
        checking.exception()
        times = {"checks and compilation": time.perf_counter() - began}
        _time(turns, [OURS, *found], Path(scratch), seconds, results)
        checks, times["the demo's table, cold, beside the compilations"] = checking.result()
        times["the demo's table, warm"] = _table(out / "table", flags)
    times["the whole command"] = time.perf_counter() - began
    write_text(out / "seconds.csv", pd.Series(times, name="seconds").round(1).to_csv(index_label="part"))
    print(summary.as_markdown(results), checks.to_string(index=False), sep="\n")
    n_errors, n_failed = sum(bool(row["error"]) for row in results.rows().values()), (~checks.passes).sum()
    if n_errors or n_failed:
        sys.exit(f"Rows of speed.csv with an error: {n_errors}. Checks that failed: {n_failed}.")


if __name__ == "__main__":
    run_script(accelerator)
