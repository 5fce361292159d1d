"""Process-wide JAX settings for commands and scripts. Importing wmjax changes none of them."""

import contextlib
import functools
import os
import warnings
from typing import Any

import jax

from wmjax import hosts
from wmjax.files import cache_folder

_MOST_CPU_DEVICES = 8
_CPU_TUNING: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# Rides compile about a third sooner, and all jobs run as fast. Training runs for too long to gain by it.
_CPU_JOBS = {"xla_backend_optimization_level": 1}
# Training's small reductions are slower in the library kernels than fused by XLA itself. Large ones are not.
_CPU_TRAINING = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
# The autotuner picks kernels by the clock, so that two processes could round differently.
GPU_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def device_bytes() -> int:
    """The memory of one device. A CPU's devices share the machine's."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        return device.memory_stats()["bytes_limit"]
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**33
    return total // jax.local_device_count()


def memory_share() -> float:
    """Of the free memory, for a job's batches. A CPU's memory also holds the results and whatever else the user has."""
    return 0.5 if jax.default_backend() == "cpu" else 0.8


def bytes_taken(compiled: Any) -> int:
    """On each device, by the compiler's analysis."""
    each = compiled.memory_analysis()
    return each.argument_size_in_bytes + each.output_size_in_bytes - each.alias_size_in_bytes + each.temp_size_in_bytes


def one_device_per_core() -> None:
    """Lets training split each batch between cores, which XLA does poorly within one CPU device."""
    chosen = "device_count" in os.environ.get("XLA_FLAGS", "") or "JAX_NUM_CPU_DEVICES" in os.environ
    if not chosen:
        with contextlib.suppress(RuntimeError):  # JAX is already running, and keeps its devices
            jax.config.update("jax_num_cpu_devices", 2 ** (min(cores(), _MOST_CPU_DEVICES).bit_length() - 1))


def compiler_options(training: bool = False) -> dict[str, Any]:
    """For an outermost `jit`. The options are experimental, so an XLA that lacks them gets none."""
    for_jobs = {} if jax.config.read("jax_disable_most_optimizations") else _CPU_JOBS  # JAX's own level is lower
    on_cpu = _CPU_TUNING | (_CPU_TRAINING if training else for_jobs)
    options = {"cpu": on_cpu, "gpu": GPU_OPTIONS}.get(jax.default_backend(), {})
    return options if _are_known(**options) else {}


@functools.cache
def _are_known(**options: Any) -> bool:
    try:
        jax.jit(abs, compiler_options=options).lower(0).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def set_up() -> None:
    """What every command does before it uses JAX."""
    hosts.join()
    cache_compilations()


def cache_compilations() -> None:
    """Keep compiled programs between runs, in the user's cache folder, unless JAX was given another."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = cache_folder() / "compiled"
        with contextlib.suppress(OSError):  # a read-only home only costs time
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")  # and so does a full disk
