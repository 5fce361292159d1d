"""Does position stay decodable and causal as the world gets harder? A city, a lattice, and the groups S3 to S5

In a lattice or a group, a driver need not know where it is, only how its goal lies from there. So that is decoded too.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import Partial
from jaxtyping import Array, Int

import wmjax as wm
from wmjax.cli import run_script
from wmjax.cli.commands import Flat
from wmjax.files import write_text
from wmjax.intervals import ratio_interval
from wmjax.report.provenance import claimed, provenance, write_result

INDICATORS = "decode", "probe", "causal", "stress"
RELATIVE = "relative_goal"
SIZE = 120  # that of S5
LONGEST_WALK = 12  # the default for S5


def worlds() -> dict[str, wm.World]:
    """A lattice's moves commute. Those of S3 and S4 do not, and S5 is the first that is not solvable."""
    return {"city": wm.island(SIZE), "lattice": wm.lattice(SIZE)} | {f"S{n}": wm.permutations(n) for n in (3, 4, 5)}


def offset(here: str, goal: str) -> tuple[int, ...]:
    return tuple(int(b) - int(a) for a, b in zip(re.findall(r"\d+", here), re.findall(r"\d+", goal), strict=True))


def reordering(here: str, goal: str) -> tuple[int, ...]:
    return tuple(map(here.index, goal))


def relative_goal(table: Int[Array, "nodes nodes"], state: wm.State) -> Int[Array, "*shape"]:
    return jnp.where(state.depth >= 1, table[state.node, state.goal], -1)


def decoded(study: wm.Study, relation: Callable[[str, str], tuple[int, ...]]) -> dict[str, Any]:
    """The share of held-out states at which a softmax probe at the last layer names the goal's relation to the taxi."""
    taxi, rides, ids = study.taxi, study.report_rides, study.taxi.world.ids
    kinds, table = np.unique([relation(here, goal) for here in ids for goal in ids], axis=0, return_inverse=True)
    label = Partial(relative_goal, table.reshape(len(ids), -1))
    probe = wm.features.softmax_probe(taxi, study.fit_rides, [taxi.n_layers], label, len(kinds), study.protocol.seed)
    (hits,) = wm.replay(taxi, rides, [probe.decodes()])
    accuracy = ratio_interval(hits.sum(axis=(1, 2)), np.asarray(rides.n_moves), rides.pair, share=True)
    return {"model": taxi.card.name, "classes": len(kinds)} | accuracy._asdict()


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
        out: Folder for the five models, their indicator table and relative_goal.csv.
        steps: The budget of each model.
        overwrite: Replace results that were made with other models or settings.
    """
    wm.runtime.one_device_per_core()
    wm.runtime.set_up()
    taxis = [wm.train(world, out / name, recipe, steps=steps) for name, world in worlds().items()]
    studies = [wm.Study(each, protocol) for taxi in taxis for each in (taxi, taxi.untrained(protocol.seed))]
    wm.report.print_indicators(wm.report.measure_into(out, studies, only=INDICATORS, overwrite=overwrite))

    automatic = [study for study in studies if not study.taxi.world.is_street_map]
    with claimed(out, RELATIVE, record := provenance(automatic), overwrite):
        table = pd.DataFrame(decoded(x, reordering if x.taxi.world.legal.all() else offset) for x in automatic)
        with write_result(out, RELATIVE, record, overwrite) as scratch:
            write_text(scratch / f"{RELATIVE}.csv", wm.report.as_csv(table))
    print(table.to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    run_script(automata)
