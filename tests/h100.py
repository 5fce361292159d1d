"""XLA's own GPU compiler, on a machine with no GPU. It gives the real fusions, copies and memory, and no time."""

import contextlib
import dataclasses
import math
import re
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import wmjax as wm
from experiments.benchmarks.unrun import without_running
from wmjax import runtime
from wmjax.run import program

MEMORY = 84_942_979_072
USABLE = 0.75 * MEMORY  # what JAX takes of it by default
_TARGET = f"""
platform_name: "CUDA"
device_description_str: "H100"
dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 }}
  device_memory_size: {MEMORY} memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}}"""


def gpt2(world, layers, width, heads, precision="float32"):
    """Its weights take no memory: each is one number, broadcast."""
    arch = wm.Architecture("gpt2", 9 + world.n_nodes, layers, width, heads, 4 * width, 1024, tied_head=True)
    shapes = jax.eval_shape(lambda: wm.Transformer.random(arch))
    model = jax.tree.map(lambda x: np.broadcast_to(np.float32(0.01), x.shape), shapes)
    return wm.Taxi(model, world, 99).with_precision(precision)


@contextlib.contextmanager
def accelerator_path(backend="gpu"):
    """wmjax takes the accelerator's branches, on whatever device there is."""
    jax.clear_caches()
    try:
        with mock.patch.object(jax, "default_backend", lambda: backend):
            yield
    finally:
        jax.clear_caches()


@contextlib.contextmanager
def on_h100(n_devices=1, memory=USABLE):
    """Jobs and training steps are sized and compiled for H100s, and not run. Yields the jobs' executables."""
    found = topologies.get_topology_desc(platform="cuda", target_config=_TARGET, topology=f"1x1x{n_devices}").devices
    with (
        accelerator_path(),
        without_running() as called,
        mock.patch.object(program, "mesh", lambda: jax.sharding.Mesh(np.array(found), ("devices",))),
        mock.patch.object(jax, "devices", lambda: found),
        mock.patch.object(runtime, "device_bytes", lambda: memory),
        mock.patch.object(runtime, "compiler_options", lambda training=False: runtime.GPU_OPTIONS),
    ):
        yield called


@dataclasses.dataclass
class Hlo:
    """An optimised program, by computation."""

    bodies: dict[str, str]

    @classmethod
    def of(cls, compiled):
        return cls(dict(re.findall(r"^(?:ENTRY )?(%[\w.-]+) [^\n]*\{\n(.*?)^\}", compiled.as_text(), re.M | re.S)))

    def lines(self, operation, body=None):
        text = "".join(self.bodies.values()) if body is None else self.bodies[body]
        return re.findall(rf"^.* {operation}\(.*$", text, re.M)

    def inside(self, body):
        """It, and all that it calls."""
        called = re.findall(r"(?:calls|body|condition|to_apply)=(%[\w.-]+)", self.bodies[body])
        return [body, *(each for name in called for each in self.inside(name))]

    def stages(self):
        """For each loop that waits for the host, in order: the tokens of one turn, and the body that reads one."""
        asking = [line for line in self.lines("while") if "known_trip_count" not in line]
        blocks = [self.lines("while", _body(line)) for line in asking]
        return [(int(re.search(r'known_trip_count":\{"n":"(\d+)', block)[1]), _body(block)) for (block,) in blocks]


def _body(line):
    return re.search(r"body=(%[\w.-]+)", line)[1]


def shape(line):
    """Of an instruction's first result."""
    return tuple(map(int, filter(None, re.search(r"\w\[([\d,]*)\]", line)[1].split(","))))


def size(line):
    return math.prod(shape(line))
