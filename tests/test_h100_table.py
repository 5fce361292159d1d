"""Every job of TaxiGPT's table at the paper's sizes, sized and compiled for one H100.

The measurements run on a narrow stand-in, with made-up results, or their own linear algebra would take an hour.
Each job that they ask for is widened to TaxiGPT's shape and planned by the real runner.

Deep models compile slowly, so a sixth of the layers get a sixth of the memory. That is the harder
case: what a job keeps for each layer shrinks with the memory, and the rest does not. `test_h100` compiles all 48.
"""

import dataclasses
import importlib

import jax
import numpy as np
import pytest

import wmjax as wm
from wmjax.features import linear
from wmjax.measures import teleport
from wmjax.rides import ideal
from wmjax.run import job, program
from wmjax.run.batches import Crew

from .h100 import USABLE, gpt2, on_h100

pytest.importorskip("jax_plugins.xla_cuda13", reason="the H100's compiler is not installed; .ci/run shows how")
drive, sweep, rollout = map(importlib.import_module, ("wmjax.run.drive", "wmjax.run.sweep", "wmjax.engine.rollout"))

NARROW, WIDE = 175, 1600  # no other axis of the table has the first size
LAYERS, MEMORY = 48 // 6, USABLE / 6
RNG = np.random.default_rng(0)


class Planned(Exception):
    pass


def widened(tree):
    def widen(x):
        shape = tuple(WIDE if size == NARROW else size for size in np.shape(x))
        return x if shape == np.shape(x) else np.broadcast_to(np.zeros((), x.dtype), shape)

    return jax.tree.map(widen, tree)


def made_up(like, *rows):
    """`like` is a shape, whose first axes give way to `rows`."""
    shape = *rows, *(NARROW if size == WIDE else size for size in like.shape[len(rows) :])
    if not np.issubdtype(like.dtype, np.floating):
        return RNG.integers(like.dtype != bool, 2, size=shape, dtype=np.int8).astype(like.dtype)
    return RNG.standard_normal(shape, np.float32) + (100 * np.eye(NARROW) if shape[-2:] == (NARROW, NARROW) else 0)


def made_up_result(result, rides):
    def part(shapes):
        if not job.is_totals(shapes):
            return made_up(shapes.update(shape=shapes.shape[1:]), len(rides))
        totals = jax.tree.map(lambda x: made_up(x, 1)[0], shapes)
        return totals.replace(count=totals.count * 0 + (totals.count.ndim > 0))

    made = jax.tree.map(part, result, is_leaf=job.is_totals)
    if not isinstance(made, wm.Driven):
        return made
    width = rides.tokens.shape[1]
    moved = rides.followed_by(RNG.integers(wm.END, size=rides.tokens.shape), (width - 1 - rides.length).clip(0, 30))
    return made.replace(rides=moved.resized(width), broken=made.broken & False)


@pytest.mark.slow
def test_the_whole_table_fits_in_both_precisions(real_data, monkeypatch):
    world, plans = wm.load_world(real_data / "manhattan"), []
    taxi_gpts = [gpt2(world, LAYERS, WIDE, 25, precision) for precision in ("float32", "bfloat16")]
    over_rides, run_parts = job.over_rides, sweep._run_parts

    def only_plan(plan, most, lanes, **how):
        def sized(most):
            rows, programs, _ = plan(most)
            return rows, programs, (rows, programs)

        raise Planned(*program.fitted(sized, most, lanes, **how))

    def programs_of(work):
        for taxi_gpt in taxi_gpts:
            with pytest.raises(Planned) as stop:
                work(taxi_gpt)
            plans.append(stop.value.args)
        return stop.value.args[1]

    def job_on_paper(title, function, taxi, rides, settings, **sizes):
        (planned,) = programs_of(lambda wide: over_rides(title, function, wide, rides, widened(settings), **sizes))
        return made_up_result(planned.traced.result, rides)

    def sweep_on_paper(bound, *place):
        shared = widened(bound.shared)
        programs = programs_of(
            lambda wide: next(run_parts(dataclasses.replace(bound, taxi=wide, shared=shared), *place))
        )
        shapes, _ = programs[-1].traced.result
        values = {
            name: made_up(x.update(shape=x.shape[1:]), bound.n_cells, bound.n_items) for name, x in shapes.items()
        }
        yield np.arange(bound.n_cells), slice(None), values

    crew = Crew(devices=1, lanes=1, width=WIDE, small_model=False)
    monkeypatch.setattr(Crew, "of", lambda taxi: crew)
    monkeypatch.setattr(job, "fitted", only_plan)
    monkeypatch.setattr(sweep, "fitted", only_plan)
    monkeypatch.setattr(drive, "over_rides", job_on_paper)
    monkeypatch.setattr(sweep, "_run_parts", sweep_on_paper)
    monkeypatch.setattr(linear, "_HELD_BYTES", linear._HELD_BYTES * NARROW // WIDE)
    monkeypatch.setattr(
        linear, "_fit_softmax", lambda x, y, *_, **steps: wm.features.ridge(x[:9], np.eye(9, world.n_nodes))
    )
    # Stages multiply the compilation by seven and leave the memory as it is, which `test_h100` checks.
    monkeypatch.setattr(rollout, "_stages", lambda n_tokens, usual: [(n_tokens, 16)])
    # These only spare the host: every teleport scene is kept without a plan, and held-out rides are quickly found.
    monkeypatch.setattr(ideal, "ride_log_probs", lambda world, rides, longest: np.zeros((*rides.tokens.shape, 9)))
    monkeypatch.setattr(teleport, "_TIE", -1)
    narrow = gpt2(world, LAYERS, NARROW, 25).replace(held_out_percent=50)
    with on_h100(memory=MEMORY):
        table = wm.indicators(wm.Study(narrow, wm.Protocol(budget=4)))
        taken = [(rows, each.bytes_taken) for rows, programs in plans for each in programs]
    # Made-up results may well match their controls, which is found only once every job has run.
    cut_short = table[table.value.isna() & table.control.isna()]
    assert cut_short.empty, cut_short.note
    assert [(rows, used) for rows, used in taken if used > MEMORY or rows < 64] == []
