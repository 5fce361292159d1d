"""More devices, more processes and `kill -9` change no result."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import wmjax as wm
from wmjax.pytree import checksum

from .builders import ROOT, python

pytestmark = pytest.mark.slow

# A fed dataset with NextLat, and walks drawn on the device with a batch that 4 devices do not divide.
FED = {"data": "noisy-shortest-paths", "objective": "nextlat", "batch": 16}
DRAWN = {"batch": 10}
SHAPE = {"layers": 1, "width": 16, "longest_walk": 8}


def job(folder, out):
    """Trains, drives and sweeps. Every process of a layout runs this."""
    town = wm.load_world(f"{folder}/world")
    results = {}
    for name, options in {"fed": FED, "drawn": DRAWN}.items():
        taxi = wm.train(town, f"{out}-{name}", wm.Recipe(**SHAPE, **options), steps=12)
        results[name] = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(taxi.model)])
    taxi = wm.load(f"{folder}/driver")
    pairs, by_depth = taxi.stress_pairs(70), wm.activations().at(1).total_by(depth, 5)
    driven = wm.drive(taxi, pairs, readouts=[by_depth], batch_size=8)
    grid = wm.sweep(trial, taxi, pairs, rows=16, strength=[0.0, 3.0])
    results |= {"tokens": driven.rides.tokens, "sums": driven.readouts[0].sum, "ends": grid["node"]}
    np.savez(f"{out}-{jax.process_index()}.npz", **results)


def depth(state):
    return state.depth


def trial(taxi, pairs, strength):
    push = wm.add(vector=np.arange(taxi.model.width, dtype=np.float32), strength=strength).at(1)
    return {"node": wm.rollout(taxi, pairs, edits=[push]).node}


def start(*arguments, **variables):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], cwd=ROOT, env=os.environ | variables, stderr=subprocess.PIPE, text=True
    )


@pytest.fixture(scope="module")
def folder(town, taxi, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scale")
    wm.save_world(town, folder / "world")
    wm.save(taxi, folder / "driver")
    job(folder, folder / "one")
    return folder


@pytest.mark.parametrize(("processes", "devices"), [(1, 4), (2, 1)])
def test_devices_and_processes_give_one_devices_results(folder, processes, devices):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    out = folder / f"{processes}x{devices}"
    script = f"""
import jax, wmjax
wmjax.runtime.set_up()
assert (jax.process_count(), jax.local_device_count()) == ({processes}, {devices})
from tests.test_scale import job
job({str(folder)!r}, {str(out)!r})
"""
    hosts = [f"127.0.0.1:{port},{processes},{index}" if processes > 1 else "" for index in range(processes)]
    loopback = {"JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}", "JAX_NUM_CPU_DEVICES": str(devices)}
    running = [start("-c", script, WMJAX_HOSTS=each, **loopback) for each in hosts]
    try:
        for process in running:
            errors = process.communicate(timeout=300)[1]
            assert process.returncode == 0, errors
    finally:
        for process in running:
            process.kill()
    expected = np.load(folder / "one-0.npz")
    assert (expected["ends"][0] != expected["ends"][1]).any()
    for index in range(processes):
        for name, values in np.load(f"{out}-{index}.npz").items():
            np.testing.assert_allclose(values, expected[name], atol=2e-4, rtol=1e-4, err_msg=name)
    assert wm.load(f"{out}-fed").card.history["steps"] == 12


def eight_devices(folder):
    names = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, _, **about: names.append((event, about)))
    taxi, puts, put = wm.load(f"{folder}/driver"), [], jax.device_put
    pairs, weights = taxi.stress_pairs(200), jax.tree.leaves(taxi.model)
    jax.device_put = lambda tree, *where, **how: puts.extend(jax.tree.leaves(tree)) or put(tree, *where, **how)
    for seed in (0, 1):
        wm.drive(taxi, pairs, batch_size=8, seed=seed)
    assert sum("backend_compile" in event and "wmjax_program" in about["fun_name"] for event, about in names) == 1
    assert sum(each is weights[0] for each in puts) == 1
    alike = (x for x in jax.live_arrays() if x.shape == taxi.model.params["head"]["tokens"].shape)
    held = {(shard.device.id, shard.data.unsafe_buffer_pointer()) for x in alike for shard in x.addressable_shards}
    assert sorted(device for device, _ in held) == sorted([*range(8)] * 2)  # the embedding and the head


def test_eight_devices_compile_once_and_hold_the_weights_once_each(folder):
    python("-c", f"from tests.test_scale import eight_devices; eight_devices({str(folder)!r})", devices=8)


def test_a_slurm_task_that_has_its_node_alone_takes_all_of_its_gpus(monkeypatch):
    asked = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda local_device_ids: asked.append(local_device_ids))
    for name, value in {"WMJAX_HOSTS": "auto", "SLURM_STEP_NUM_NODES": "2", "SLURM_GPUS_ON_NODE": "4"}.items():
        monkeypatch.setenv(name, value)
    for tasks in ("2", "8"):
        monkeypatch.setenv("SLURM_NTASKS", tasks)
        wm.hosts.join()
    assert asked == [[0, 1, 2, 3], None]


def test_a_run_killed_while_it_writes_resumes_to_the_same_weights(folder, town):
    recipe, out = {**SHAPE, **FED, "snapshots": 3}, folder / "killed"
    flags = [word for name, value in recipe.items() for word in (f"--{name.replace('_', '-')}", value)]
    command = ["-m", "wmjax", "train", "--world", folder / "world", "--out", out, "--steps", 400, *flags]
    process = start(*command, "--checkpoint-seconds", 0, JAX_NUM_CPU_DEVICES="1")

    def steps():
        return json.loads((out / "model.json").read_text())["history"]["steps"] if out.exists() else 0

    while not (steps() > 30 and len(list(out.glob("weights-*"))) > 1):  # a second one is being written
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.002)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert 30 < wm.load(out).card.history["steps"] < 400

    resumed, unbroken = wm.train(town, out), wm.train(town, folder / "unbroken", wm.Recipe(**recipe), steps=400)
    assert checksum(resumed.model) == checksum(unbroken.model)
    assert resumed.card.history["snapshots"] == unbroken.card.history["snapshots"] == [1, 20, 400]
    assert len(list(out.glob("weights-*"))) == 1
