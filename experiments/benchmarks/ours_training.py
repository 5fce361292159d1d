"""The wmjax side of the training benchmark, and the rides that both sides are given."""

import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import wmjax as wm
from experiments.benchmarks.workloads import TrainingTask
from wmjax.model.transformer import initial_params
from wmjax.rides import ideal
from wmjax.training.recipe import settle

_HELD_OUT_RIDES = 512  # the very ones that `wmjax.train` reports on
_PEER_RIDES_A_SECOND = 5000  # more than it can use, so that it sees none twice


def prepare(source: Path | None, folder: Path, seconds: float) -> TrainingTask:
    world = wm.island(260) if source is None else wm.load_world(source)
    wm.save_world(world, folder / "world")
    recipe = settle(wm.Recipe(), world)
    arch, longest = recipe.architecture(world), recipe.longest_walk
    walks = wm.Taxi.ideal(world, longest).walks
    rides, held_out = walks(round(_PEER_RIDES_A_SECOND * seconds)), walks(_HELD_OUT_RIDES, split="held_out")
    parameters = sum(leaf.size for leaf in jax.tree.leaves(initial_params.eval_shape(arch, 0)))
    arrays = [np.asarray(each) for batch in (rides, held_out) for each in (batch.tokens, batch.length)]
    arrays.append(ideal.ride_log_probs(world, held_out, longest))
    return TrainingTask(arch.vocabulary, arch.width, arch.n_heads, parameters, *arrays)


def curve(folder: Path, kl: float, most_seconds: float) -> pd.DataFrame:
    """Whole runs with the default recipe and ever larger budgets, until one ends at this KL or lower.

    The first run compiles into an empty cache, and its start-up time is added to each.
    """
    wm.runtime.one_device_per_core()
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    world, rows, start_up = wm.load_world(folder / "world"), [], 0.0
    for budget in most_seconds / np.array([32, 16, 12, 8, 6, 4, 2, 1]):
        began = time.perf_counter()
        history = wm.train(world, folder / f"{budget}", minutes=budget / 60).card.history
        start_up = start_up or time.perf_counter() - began - history["seconds"]
        times = {"seconds": history["seconds"], "with_start_up": history["seconds"] + start_up}
        rows.append({"setting": "wmjax", "kl": history["held_out_kl"]} | times)
        if history["held_out_kl"] <= kl:
            break
    return pd.DataFrame(rows)
