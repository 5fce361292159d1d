"""Work in other processes, so that the caller imports neither JAX nor PyTorch."""

import importlib
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def set_environment() -> None:
    """Each side's process inherits it: every model is local, and every compilation is timed cold."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", WANDB_MODE="disabled", TQDM_DISABLE="1")
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"


def here(module: str, function: str, *arguments: Any) -> Any:
    return getattr(importlib.import_module(f"experiments.benchmarks.{module}"), function)(*arguments)


def worker() -> ProcessPoolExecutor:
    """A fresh process, so that the libraries share no threads or memory."""
    return ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))


def alone(module: str, function: str, *arguments: Any) -> Any:
    with worker() as pool:
        return pool.submit(here, module, function, *arguments).result()


def measured(arguments: list[str], **options: Any) -> dict[str, float]:
    """Wall-clock time and peak memory of Python with these arguments."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, **options)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"python {' '.join(arguments)} failed")
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return {"seconds": round(time.perf_counter() - began, 1), "peak_gigabytes": round(gigabytes, 1)}
