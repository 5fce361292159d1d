import collections
import dataclasses
import shutil
from typing import get_args
from unittest import mock

import chex
import filelock
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optax.contrib import MuonDimensionNumbers

import wmjax as wm
from wmjax.cli import run_guarded
from wmjax.measures import emergence
from wmjax.model.transformer import initial_params
from wmjax.pytree import checksum
from wmjax.rides import sample_rides
from wmjax.rides.walks import is_held_out
from wmjax.settings import Precision
from wmjax.training import held_out_kl, nextlat, run
from wmjax.training.muon import muon
from wmjax.training.objective import Student, loss
from wmjax.training.packing import Feed, pack, row_shape
from wmjax.training.recipe import settle
from wmjax.training.validation import Validation
from wmjax.training.walks import Walks, plan_every_goal

from .builders import LAYERS, WIDTH, random_taxi, rows

RECIPE = wm.Recipe(layers=2, width=32, batch=32, longest_walk=8, snapshots=4)


@pytest.fixture(scope="module")
def trained(town, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    return wm.train(town, folder, RECIPE, steps=1005), folder


def test_training_learns_and_reports_the_held_out_kl(trained):
    taxi, folder = trained
    rides, history = taxi.walks(512, split="held_out"), wm.load(folder).card.history
    assert history["steps"] == 1005 and history["held_out_kl"] == pytest.approx(held_out_kl(wm.load(folder), rides))
    assert history["held_out_kl"] < held_out_kl(taxi.untrained(), rides) / 5
    assert held_out_kl(wm.Taxi.ideal(taxi.world, 8), rides) == pytest.approx(0, abs=1e-6)


def unpacked(batch):
    """The rides that have targets, whole."""
    token, position, following, counts = (np.ravel(x) for x in jax.tree.leaves(batch.replace(ideal=None)))
    slots = [part for part in np.split(np.arange(len(token)), np.flatnonzero(position == 0)[1:]) if counts[part].any()]
    rides = [[*token[part], following[part[-1]]] for part in slots]
    return wm.Rides.of([np.pad(row, (0, 40 - len(row))) for row in rides], list(map(len, rides)))


@pytest.mark.usefixtures("short_work")
def test_a_batch_of_walks_has_no_padding_no_held_out_pair_and_no_leak_between_rides(either_taxi, town):
    keys = jax.random.split(jax.random.key(0), 300)
    walks = Walks.draw(town, keys, 9)
    batch, tabled = (walks.with_soft_targets(town, plans, 9) for plans in (None, plan_every_goal(town, 9)))
    np.testing.assert_allclose(np.exp(batch.ideal), np.exp(tabled.ideal), atol=1e-5)
    rides = unpacked(batch).resized(12)
    assert len(rides) == 600 and (rides.length - 1).sum() == batch.token.size
    assert not is_held_out(rides.origin, rides.goal).any() and (wm.outcomes(town, rides) == wm.Outcome.ARRIVED).all()

    alone = Validation(either_taxi.replace(world=town), rides)(either_taxi)
    for name, each in {"held_out_kl": batch, "held_out_loss": batch.replace(ideal=None)}.items():
        assert jax.jit(loss)(Student(either_taxi.model), each, None)[0] == pytest.approx(alone[name], rel=1e-4)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=40), st.integers(0, 8))
def test_packing_keeps_every_ride_once_with_little_padding(n_moves, room):
    rng = np.random.default_rng(0)
    tokens = np.column_stack([9 + np.arange(len(n_moves))] * 2 + [rng.integers(8, size=(len(n_moves), 31))])
    rides = wm.Rides.of(tokens, 3 + np.array(n_moves))
    assert sorted(rows(unpacked(pack(rides, max(n_moves) + 2 + room, rng)))) == sorted(rows(rides))
    _, width = row_shape(rides, max(n_moves), 128)
    assert pack(rides.repeated(400), width, rng).token.size * 0.9 < 400 * (rides.length - 1).sum()


def test_a_feed_goes_on_from_its_place(town):
    def block(index):
        return sample_rides(town, 5000, longest=8, data="shortest-paths", seed=index)

    whole, first = (Feed(block, (500, 16), 0, [0, 0]) for _ in range(2))
    expected = whole.take(9).token
    parts = [first.take(4).token, Feed(block, (500, 16), 0, first.place).take(5).token]
    assert whole.place[0] > 0 and np.array_equal(np.concatenate(parts), expected)


@pytest.mark.usefixtures("short_work")
def test_nextlat_equals_a_loop_over_single_rides(town):
    torch = pytest.importorskip("torch")
    taxi, functional = random_taxi(town, "rotary"), torch.nn.functional
    rides = sample_rides(town, 12, longest=12)
    batch = pack(rides, 20, np.random.default_rng(0))
    dynamics = jax.tree.map(lambda weight: 8 * weight, nextlat.initial_dynamics(WIDTH, 0))
    weights = jax.tree.map(lambda x: torch.tensor(np.array(x), requires_grad=True), (taxi.model.params, dynamics))
    (params, network), terms = weights, collections.defaultdict(list)
    (residuals,) = wm.replay(taxi, rides, [wm.activations().at(LAYERS)])
    for tokens, residual in zip(rows(rides), torch.tensor(residuals[:, :, 0]), strict=True):
        h = functional.rms_norm(residual[: len(tokens) - 1], (WIDTH,), params["head"]["norm"]["scale"], 1e-5)
        predicted = h
        for ahead in range(1, min(9, len(h))):
            x = torch.cat([params["embedding"]["tokens"][tokens[ahead:-1]], predicted[:-1]], dim=1)
            x = functional.rms_norm(x, (2 * WIDTH,), network["RMSNorm_0"]["scale"], 1e-5)
            x = functional.gelu(functional.gelu(x @ network["Dense_0"]["kernel"]) @ network["Dense_1"]["kernel"])
            predicted, true = predicted[:-1] + x @ network["Dense_2"]["kernel"], h[ahead:].detach()
            student, teacher = (
                (each @ params["head"]["tokens"].detach().T).log_softmax(1) for each in (predicted, true)
            )
            latent = functional.smooth_l1_loss(predicted, true, reduction="none").mean(1)
            terms[ahead].append(latent + 0.1 * (teacher.exp() * (teacher - student)).sum(1))
    expected = sum(torch.cat(each).mean() for each in terms.values()) / 8
    expected.backward()

    def extra(student):
        return jnp.subtract(*loss(student, batch, nextlat.starts_for(jnp.zeros(len(batch.token), int), 20, 1)))

    value, gradient = jax.jit(jax.value_and_grad(extra))(Student(taxi.model, dynamics))
    assert value == pytest.approx(expected.item(), rel=1e-4)
    np.testing.assert_allclose(gradient.model.params["head"]["tokens"], 0, atol=1e-6)
    ours = gradient.model.params["head"]["norm"], gradient.dynamics
    theirs = jax.tree.map(lambda x: x.grad.numpy(), (params["head"]["norm"], network))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, theirs)


@pytest.mark.usefixtures("short_work")
def test_bfloat16_is_near_float32_but_not_it(either_taxi, town):
    batch = Walks.draw(town, jax.random.split(jax.random.key(0), 50), 9).batch
    full, half = (
        jax.jit(loss)(Student(either_taxi.model.replace(precision=each)), batch, None)[0]
        for each in get_args(Precision)
    )
    assert half != full and half == pytest.approx(float(full), rel=0.02)


def test_presets_have_the_papers_shapes_and_plain_recipe(town):
    def size(recipe):
        arch = dataclasses.replace(settle(recipe, town).architecture(town), vocabulary=9 + 4579)
        return sum(leaf.size for leaf in jax.tree.leaves(initial_params.eval_shape(arch, 0)))

    sizes = [size(wm.Recipe(preset=name)) / 1e6 for name in ("12x768", "48x384", "48x1600", "manhattan")]
    assert sizes[:3] == pytest.approx([89, 88.5, 1483], rel=0.01) and sizes[3] <= 12
    plain = settle(wm.Recipe(preset="48x384", plain=True, objective="nextlat", batch=2), town)
    assert (plain.learning_rate, plain.batch, plain.latent_stride, plain.rate_multiplier(0, 0.99)) == (1e-4, 2, 1, 1)
    assert plain.method == "AdamW, sampled targets, NextLat, on random walks"
    with pytest.raises(wm.InputError, match="random walks only"):
        settle(wm.Recipe(data="shortest-paths", targets="soft"), town)


def test_a_rides_file_is_learnt_and_must_be_the_same_to_resume(town, tmp_path):
    routes = sample_rides(town, 40, longest=8, data="shortest-paths")
    wm.write_rides(file := tmp_path / "rides.txt", routes, town)
    recipe = wm.Recipe(layers=2, width=32, batch=32, optimizer="adamw", learning_rate=0.01)
    taxi = wm.train(town, tmp_path / "model", recipe, rides=file, steps=300)
    assert taxi.data is None and taxi.longest_walk == 8 and taxi.card.history["method"].endswith("a rides file")
    assert wm.drive(taxi, routes.cut(0), policy=wm.Sample(0.0)).arrived.mean() > 0.9
    file.write_text(file.read_text() * 2)
    for rides in (file, None):
        with pytest.raises(wm.InputError, match=r"rides\.txt, which it needs unchanged"):
            wm.train(town, tmp_path / "model", rides=rides, steps=400)


def test_snapshots_are_log_spaced_and_measured_at_fixed_layers_without_compiling_again(trained, compiled):
    taxi = wm.load(trained[1])
    assert taxi.card.history["snapshots"] == [3, 16, 127, 1005]
    study, names = wm.Study(taxi, wm.Protocol(budget=0.2)), ["decode", "causal", "legal", "compass", "stress"]
    wm.indicators(study, only=names)
    before = compiled("")
    table = emergence.through_training(study, only=names)
    assert compiled("") == before > 0
    assert table.groupby("indicator").layer.nunique().max() == 1 and list(table.step.unique()) == [3, 16, 127, 1005]
    stress = emergence.relative_to_the_end(table).query("indicator == 'stress'")
    assert stress.value.iloc[0] < 0.5 and stress.value.iloc[-1] == 1
    step_by = emergence.half_way(stress.assign(value=[0.6, 0.2, 0.7, 1.0])).iloc[0]
    assert (step_by.after_step, step_by.by_step) == (16, 127)


@pytest.mark.usefixtures("short_work")
def test_a_non_finite_loss_stops_with_the_checkpoint_kept(trained, town, tmp_path):
    taxi, source = trained
    folder = shutil.copytree(source, tmp_path / "model")
    broken = taxi.replace(model=jax.tree.map(lambda weight: weight * np.float32(1e30), taxi.model))
    run.save(broken, run.load_learning(taxi, folder, settle(RECIPE, town)), folder)
    with pytest.raises(wm.InputError, match="the loss is nan"):
        wm.train(town, folder, steps=2000)
    assert checksum(wm.load(folder).model) == checksum(broken.model)


def test_a_folder_in_use_for_something_else_is_left_alone(trained, town, tmp_path):
    _, folder = trained
    before = (folder / "model.json").read_text()
    with pytest.raises(wm.InputError, match="started with width=32, not 64"):
        wm.train(town, folder, dataclasses.replace(RECIPE, width=64), steps=2000)
    with pytest.raises(wm.InputError, match="not the map"):
        wm.train(wm.island(100, seed=4), folder, steps=2000)
    with filelock.FileLock(folder / ".lock"), pytest.raises(wm.InputError, match="another training run"):
        wm.train(town, folder, steps=2000)
    assert (folder / "model.json").read_text() == before
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(wm.InputError, match="not empty"):
        wm.train(town, tmp_path, RECIPE, steps=1)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.usefixtures("short_work")
@pytest.mark.slow
def test_a_step_that_cannot_fit_is_refused_and_a_smaller_batch_may_follow(town, tmp_path, monkeypatch):
    folder, recipe = tmp_path / "model", wm.Recipe(layers=1, width=16, longest_walk=8, batch=4096)
    with monkeypatch.context() as patch, pytest.raises(wm.InputError, match=r"4,096 rides needs .* smaller --batch"):
        patch.setattr(wm.runtime, "device_bytes", lambda: 10**7)
        wm.train(town, folder, recipe, steps=2)
    assert not list(tmp_path.iterdir())

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="ran out of memory"):
        patch.setattr(
            run.Trainer, "advance", mock.Mock(side_effect=jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: 9"))
        )
        run_guarded(lambda: wm.train(town, folder, recipe, steps=2))
    history = wm.train(town, folder, dataclasses.replace(recipe, batch=8)).card.history
    assert (history["steps"], history["recipe"]["batch"]) == (2, 8)
    with pytest.raises(wm.InputError, match="started with batch=8, not 4096"):
        wm.train(town, folder, recipe, steps=4)


def test_muon_on_stacked_blocks_is_muon_on_each(taxi):
    weights = taxi.model.params
    gradient, ours = jax.tree.map(np.sin, weights), muon(0.1, 0.2, 0.3)
    kernels = jax.tree.map_with_path(
        lambda path, _: MuonDimensionNumbers() if path[-1].key == "kernel" else None, weights
    )
    plain = optax.contrib.muon(
        0.1, weight_decay=0.2, adam_learning_rate=0.3, adam_b2=0.99, muon_weight_dimension_numbers=lambda _: kernels
    )
    found, expected = (jax.jit(each.update)(gradient, each.init(weights), weights) for each in (ours, plain))
    chex.assert_trees_all_close(found, expected, atol=1e-4)
