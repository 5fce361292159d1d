"""A model of under 12M parameters for the whole of Manhattan, beside TaxiGPT's row of the paper"""

import dataclasses
from pathlib import Path
from typing import Annotated

import pandas as pd

import wmjax as wm
from wmjax import hosts
from wmjax.cli import run_script
from wmjax.cli.commands import Flat
from wmjax.files import write_text
from wmjax.report.provenance import claimed, provenance, write_result
from wmjax.world.fetch import RIDES_FILE

BESIDE = "beside_the_paper"
INDICATORS = ["stress", "decode", "causal", "detour", "compression"]
PAPER = {name: wm.measures.MEANINGS[name].paper[-1] for name in INDICATORS} | {"arrived": 0.809}


def manhattan(
    *,
    world: Path,
    out: Path,
    minutes: float,
    pairs: Path | None = None,
    recipe: Annotated[wm.Recipe, Flat] = wm.Recipe(),
    protocol: wm.Protocol = wm.Protocol(),
) -> None:
    """Train the 'manhattan' preset, store it compactly, and measure that copy on the released stress pairs.

    Args:
        world: The folder from 'wmjax fetch manhattan'.
        out: Folder for the run, and for a compact model and its tables at each budget reached.
        minutes: The total budget for training, over all runs on this folder.
        pairs: The released rides. By default, those in the world's folder.
    """
    wm.runtime.one_device_per_core()
    wm.runtime.set_up()
    city = wm.load_world(world)
    released = wm.read_pairs(pairs or world / RIDES_FILE, city)
    trained = wm.train(city, out / "run", dataclasses.replace(recipe, preset="manhattan"), minutes=minutes)
    folder = out / f"step-{trained.card.history['steps']}"
    if not hosts.agreed((folder / "manhattan").exists()):
        wm.save(trained, folder / "manhattan", compact=True)

    study = wm.Study(wm.load(folder / "manhattan", world=city), protocol, released)
    table = wm.report.measure_into(folder, [study], only=INDICATORS)
    ours = table.set_index("indicator")
    measured = {**ours.value, "arrived": ours.details["stress"]["arrived"]}
    beside = pd.DataFrame(
        [(name, measured[name], paper, measured[name] > paper) for name, paper in PAPER.items()],
        columns=["indicator", "ours", "TaxiGPT (paper)", "ours is higher"],
    )
    with claimed(folder, BESIDE, record := provenance([study])), write_result(folder, BESIDE, record) as scratch:
        write_text(scratch / f"{BESIDE}.csv", wm.report.as_csv(beside))
    wm.report.print_indicators(table)
    print(beside.to_string(index=False))


if __name__ == "__main__":
    run_script(manhattan)
