"""Time each workload on both sides, one process at a time, and check that their answers agree."""

import importlib
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from experiments.benchmarks.workloads import MOVES_PER_RIDE, SHAPES, STRENGTHS
from wmjax.files import write_text

_LEAST_AGREEMENT = 0.999  # rounding may turn a near-tie between two logits


def _call(side: str, function: str, *arguments: Any) -> Any:
    return getattr(importlib.import_module(f"experiments.benchmarks.{side}"), function)(*arguments)


def alone(side: str, function: str, *arguments: Any) -> Any:
    """In a fresh process, so that the two libraries share no threads or memory."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, side, function, *arguments).result()


def compare(
    *,
    out: Path,
    shapes: tuple[Literal["4x128", "12x384", "tiny"], ...] = ("4x128", "12x384"),
    repeats: int = 3,
    memory_rides: tuple[int, ...] = (2048, 16384),
) -> None:
    """Benchmark wmjax beside transformers. Needs the 'peers' extra, and a machine that is doing nothing else.

    Args:
        out: Folder for speed.csv and memory.csv.
        shapes: Layers x width.
        repeats: Timed runs; the median is reported.
        memory_rides: Peak memory is measured at these numbers of rides, on the first shape.
    """
    speed, memory = [], []
    for name in shapes:
        shape = SHAPES[name]
        counts = {"rides": shape.rides * MOVES_PER_RIDE, "teleports": shape.scenes * shape.layers * len(STRENGTHS) ** 2}
        with tempfile.TemporaryDirectory() as scratch:
            alone("peer", "save_random_model", shape, Path(scratch))
            for workload, count in counts.items():
                ours, peer = (alone(side, workload, Path(scratch), shape, repeats) for side in ("ours", "peer"))
                if (agreement := (ours.answer == peer.answer).mean()) < _LEAST_AGREEMENT:
                    raise RuntimeError(f"{workload} at {name}: only {agreement:.1%} of the answers agree")
                speed.append(
                    {
                        "workload": workload,
                        "shape": name,
                        "tokens_or_edits": count,
                        "wmjax_per_second": round(count / ours.seconds),
                        "transformers_per_second": round(count / peer.seconds),
                        "ratio": round(peer.seconds / ours.seconds, 1),
                        "wmjax_first_call_seconds": round(ours.first_seconds, 1),
                        "ratio_with_compilation": round(peer.seconds / ours.first_seconds, 1),
                        "transformers_best": peer.setting,
                        "agreement": agreement,
                    }
                )
            if name == shapes[0]:
                memory = [
                    {
                        "shape": name,
                        "rides": n,
                        "peak_megabytes": round(alone("ours", "peak_megabytes", Path(scratch), n)),
                    }
                    for n in memory_rides
                ]
    for file, rows in {"speed.csv": speed, "memory.csv": memory}.items():
        write_text(out / file, pd.DataFrame(rows).to_csv(index=False))
        print(pd.DataFrame(rows).to_string(index=False))
