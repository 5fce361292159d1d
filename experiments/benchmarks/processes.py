"""Calls into this package's modules by name, so that the caller imports neither JAX nor PyTorch."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def here(module: str, function: str, *arguments: Any) -> Any:
    return getattr(importlib.import_module(f"experiments.benchmarks.{module}"), function)(*arguments)


def alone(module: str, function: str, *arguments: Any) -> Any:
    """In a fresh process, so that the libraries share no threads or memory."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(here, module, function, *arguments).result()
