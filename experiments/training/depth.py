"""Does a finding rest on the seed, or on depth? Seeds of one recipe, and a shallow and a deep model of its size"""

import dataclasses
import math
from pathlib import Path
from typing import Annotated

import jax

import wmjax as wm
from experiments import street_variants
from wmjax.cli import run_script
from wmjax.cli.commands import Flat
from wmjax.errors import require_between
from wmjax.report.runner import run_experiment
from wmjax.training.recipe import settle


def n_parameters(recipe: wm.Recipe, world: wm.World) -> int:
    shapes = jax.eval_shape(lambda: wm.Transformer.random(settle(recipe, world).architecture(world)))
    return sum(weight.size for weight in jax.tree.leaves(shapes))


def at_depth(recipe: wm.Recipe, world: wm.World, layers: int) -> wm.Recipe:
    """With heads as wide as the recipe's, and as many parameters. The MLP's width makes up the difference."""
    require_between("a depth", layers, 1, 256)
    usual = settle(recipe, world)
    heads = max(1, round(usual.heads * math.sqrt(usual.layers / layers)))
    shape = dataclasses.replace(recipe, layers=layers, heads=heads, width=heads * usual.width // usual.heads)
    one, two = (n_parameters(dataclasses.replace(shape, mlp_width=units), world) for units in (1, 2))
    return dataclasses.replace(shape, mlp_width=max(1, 1 + round((n_parameters(recipe, world) - one) / (two - one))))


def depth(
    *,
    world: Path,
    out: Path,
    steps: int,
    seeds: int = 3,
    depths: tuple[int, ...] = (4, 24),
    recipe: Annotated[wm.Recipe, Flat] = wm.Recipe(),
    protocol: wm.Protocol = wm.Protocol(),
    overwrite: bool = False,
) -> None:
    """Train the models on equally many tokens. Measure the table, and each one's street tests in every variant.

    Args:
        world: A folder with nodes.csv and edges.csv.
        out: Folder for the models and the indicator table. The street tests go under streets/.
        steps: The budget of each model.
        seeds: How many runs of the recipe, counting on from its seed.
        depths: The layers of the other models.
        overwrite: Replace results that were made with other models or settings.
    """
    require_between("the number of seeds", seeds, 1, 100)
    wm.runtime.one_device_per_core()
    wm.runtime.set_up()
    city, first = wm.load_world(world), recipe.seed or 0
    recipes = {f"seed-{seed}": dataclasses.replace(recipe, seed=seed) for seed in range(first, first + seeds)}
    recipes |= {f"layers-{layers}": at_depth(recipe, city, layers) for layers in depths}
    studies = [wm.Study(wm.train(city, out / name, each, steps=steps), protocol) for name, each in recipes.items()]
    wm.report.print_indicators(wm.report.measure_into(out, studies, overwrite=overwrite))
    for name, study in zip(recipes, studies, strict=True):
        run_experiment(street_variants.run, study, out / "streets" / name, overwrite)


if __name__ == "__main__":
    run_script(depth)
