"""Does position stay decodable and causal as the world gets harder? A city, a lattice, and the groups S3 to S5"""

from pathlib import Path
from typing import Annotated

import wmjax as wm
from wmjax.cli import run_script
from wmjax.cli.commands import Flat

INDICATORS = "decode", "probe", "causal", "tracking", "tracking_ablated", "stress"
SIZE = 120  # that of S5
LONGEST_WALK = 12  # the default for S5


def worlds() -> dict[str, wm.World]:
    """A lattice's moves commute. Those of S3 and S4 do not, and S5 is the first that is not solvable."""
    return {"city": wm.island(SIZE), "lattice": wm.lattice(SIZE)} | {f"S{n}": wm.permutations(n) for n in (3, 4, 5)}


def automata(
    *,
    out: Path,
    steps: int,
    recipe: Annotated[wm.Recipe, Flat] = wm.Recipe(longest_walk=LONGEST_WALK),
    protocol: wm.Protocol = wm.Protocol(),
    overwrite: bool = False,
) -> None:
    """Train one recipe in each world, on equally many tokens, and measure each model beside its untrained twin.

    Args:
        out: Folder for the five models and their indicator table.
        steps: The budget of each model.
        overwrite: Replace a table that was made with other models or settings.
    """
    wm.runtime.one_device_per_core()
    wm.runtime.set_up()
    taxis = [wm.train(world, out / name, recipe, steps=steps) for name, world in worlds().items()]
    studies = [wm.Study(each, protocol) for taxi in taxis for each in (taxi, taxi.untrained(protocol.seed))]
    wm.report.print_indicators(wm.report.measure_into(out, studies, only=INDICATORS, overwrite=overwrite))


if __name__ == "__main__":
    run_script(automata)
