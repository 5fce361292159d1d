"""The paper's four training regimes on one world, side by side (Table 1, and Table 15's models)"""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import wmjax as wm
from wmjax.cli import run_script
from wmjax.cli.commands import Flat

REGIMES: dict[str, dict[str, Any]] = {
    "SP": {"data": "shortest-paths"},
    "NSP": {"data": "noisy-shortest-paths"},
    "RW": {"data": "random-walks", "snapshots": 12},
    "RW-NextLat": {"data": "random-walks", "objective": "nextlat"},
}


def regimes(
    *,
    world: Path,
    out: Path,
    steps: int,
    recipe: Annotated[wm.Recipe, Flat] = wm.Recipe(),
    protocol: wm.Protocol = wm.Protocol(),
    overwrite: bool = False,
) -> None:
    """Train SP, NSP, RW and RW-NextLat with equal budgets and sampled targets, and measure them.

    Args:
        world: A folder with nodes.csv and edges.csv.
        out: Folder for the four models and the indicator table. RW keeps twelve snapshots.
        steps: The budget of each model.
        overwrite: Replace a table that was made with other models or settings.
    """
    wm.runtime.one_device_per_core()
    wm.runtime.set_up()
    city = wm.load_world(world)
    taxis = {
        name: wm.train(city, out / name, dataclasses.replace(recipe, targets="sampled", **regime), steps=steps)
        for name, regime in REGIMES.items()
    }
    studies = [wm.Study(taxi, protocol) for taxi in (*taxis.values(), *taxis["RW"].baselines(protocol.seed))]
    wm.report.print_indicators(wm.report.measure_into(out, studies, overwrite=overwrite))


if __name__ == "__main__":
    run_script(regimes)
