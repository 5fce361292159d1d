"""Every command, script and kind of function from a cold start, on a small input and on a large one."""

import os
import shlex
import tempfile
from pathlib import Path

import pandas as pd

from experiments.benchmarks.processes import measured
from wmjax.cli import run_script
from wmjax.files import write_text

_ROOT = Path(__file__).parents[2]
_PYTHON = "import numpy as np, wmjax as wm; taxi = wm.load(); "
_SWEEP = """
def trial(taxi, prefix, layer, strength):
    push = wm.add(vector=np.ones(96, 'f4'), strength=strength).at(layer)
    return {{'stops': wm.branch(taxi, prefix, [wm.top_token().at_logits()], edits=[push])[0] == wm.END}}
wm.sweep(trial, taxi, taxi.walks(64), prepare=wm.fork, layer=range(1, 9), strength=np.linspace(0, 2, {})).summary()
"""
_RANDOM_MODEL = (
    "world = wm.load_world('large'); shape = wm.Architecture('rotary', 9 + world.n_nodes, 2, 32, 2, 64, 256); "
    "wm.save(wm.Taxi(wm.Transformer.random(shape), world, 99), 'random'); "
    "wm.write_rides('million.txt', wm.load('random').walks(10**6), world)"
)
_DEEP_MODEL = "wm.Transformer.random(wm.Architecture('gpt2', 430, 48, 384, 6, 1536, 256))"


def _command(words: str) -> list[str]:
    return ["-m", "wmjax", *shlex.split(words)]


def _code(code: str) -> list[str]:
    return ["-c", _PYTHON + "pass\n" + code]


# In order: later steps read what earlier ones wrote. `{}` in a path keeps the second run's output apart.
_STEPS = {
    "--help": _command("--help"),
    "world, 400 intersections": _command("world island --out small{}"),
    "world, 45,000": _command("world island --size 45000 --out large{}"),
    "writing a million walks on it": _code(_RANDOM_MODEL.replace("'random'", "'random{}'")),
    "score, a million rides on 45,000": _command("score million.txt --world large"),
    "drive, 100 rides": _command("drive --rides 100 --out few.txt"),
    "drive, 10,000": _command("drive --rides 10000 --out many.txt"),
    "drive, 10,000 on 45,000 (2×32, untrained)": _command("drive random --rides 10000 --out lost.txt"),
    "score, 10,000 rides": _command("score many.txt --world small"),
    "reconstruct, 10,000 rides": _command("reconstruct many.txt --world small --out implied{}"),
    "train, 20 steps": _command("train --world small --steps 20 --out taxi{}"),
    "train, 20 steps on 45,000 (2×32)": _command("train --world large --steps 20 --layers 2 --width 32 --out big{}"),
    "indicators": _command("indicators --out table{}"),
    "explore": _command("explore --out rides.html"),
    "experiments.all": ["-m", "experiments.all", "--out", "experiments{}"],
    "diff_means, 20,000 walks": _code("wm.features.diff_means(taxi, taxi.walks(20_000))"),
    "probe, 2,000 walks": _code("wm.features.probe(taxi, taxi.walks(2000), lambda s: s.depth, kind='number')"),
    "check_model": _code("wm.check_model(taxi)"),
    "sweep, 1,000 cells × 64": _code(_SWEEP.format(125)),
    "sweep, 10,000 cells × 64": _code(_SWEEP.format(1250)),
    "drive, one ride at 48×384": _code(f"wm.drive(taxi.replace(model={_DEEP_MODEL}), taxi.stress_pairs(1))"),
}


def cold_start(*, out: Path, leave_out: tuple[str, ...] = ()) -> None:
    """Time each step in a new process: with an empty compilation cache, and again with the cache that it left.

    Args:
        out: Folder for cold_start.csv.
        leave_out: Skip the steps whose names start with these words.
    """
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, arguments) in enumerate(_STEPS.items()):
            if name.startswith(leave_out):
                continue
            variables = os.environ | {"XDG_CACHE_HOME": f"{scratch}/cache{number}", "PYTHONPATH": str(_ROOT)}
            cold, warm = (
                measured([each.replace("{}", suffix) for each in arguments], cwd=scratch, env=variables)
                for suffix in ("", "-again")
            )
            rows.append({"step": name, **cold, "seconds_with_cache": warm["seconds"]})
            print(*rows[-1].values(), sep="\t", flush=True)
            write_text(out / "cold_start.csv", pd.DataFrame(rows).to_csv(index=False))


if __name__ == "__main__":
    run_script(cold_start)
