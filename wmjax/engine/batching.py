"""Running a compiled function over many rides in batches that fit memory, on every core, device and host."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from wmjax import hosts, runtime
from wmjax.errors import InputError
from wmjax.model import Model, Taxi

Result = TypeVar("Result")

MAX_RESULT_BYTES = 8 * 1024**3
_MEMORY_SHARE = 0.5
_MOST_CPU_LANES = 4
_SMALL_MODEL_BYTES, _LARGE_MODEL_BYTES = 2**25, 2**31


def lanes(model_bytes: int) -> list[Any]:
    """The device of each batch in flight. XLA spreads one small step poorly over cores, so a CPU runs several.

    A very large model keeps the cores busy by itself, and needs the memory.
    """
    devices = jax.local_devices()
    alone_on_cpu = len(devices) == 1 and devices[0].platform == "cpu"
    return (
        devices * min(runtime.cores(), _MOST_CPU_LANES)
        if alone_on_cpu and model_bytes < _LARGE_MODEL_BYTES
        else devices
    )


def n_lanes(model_bytes: int) -> int:
    """Over all hosts."""
    return hosts.agreed(len(lanes(model_bytes))) * jax.process_count()


def rows_that_fit(bytes_per_row: int, bytes_shared: int, enough_on_cpu: int, fewest: int = 1) -> int:
    """A CPU gains nothing from more than `enough_on_cpu` rows; an accelerator takes all that fit."""
    free = (runtime.device_bytes() - bytes_shared) * jax.local_device_count() / len(lanes(bytes_shared))
    most = enough_on_cpu * (1 if jax.default_backend() == "cpu" else 64)
    if fewest * bytes_per_row > free:
        raise InputError(
            f"the job needs about {bytes_shared / 1e9:,.1f} GB for the model and settings and "
            f"{fewest * bytes_per_row / 1e9:,.1f} GB for each batch of {fewest:,}; "
            f"the device has {runtime.device_bytes() / 1e9:,.1f} GB"
        )
    return hosts.agreed(int(np.clip(_MEMORY_SHARE * free // max(bytes_per_row, 1), 1, most)))


def batch_size_for(n: int, most: int, model_bytes: int) -> int:
    """Powers of two, so that similar jobs share a compilation, and small enough to give each lane a batch."""
    fewest = 32 if model_bytes < _SMALL_MODEL_BYTES else 8  # there, filler costs less than another compilation
    per_lane = max(fewest, -(-n // n_lanes(model_bytes)))
    return min(1 << (per_lane - 1).bit_length(), 1 << (most.bit_length() - 1))


def token_bytes(taxi: Taxi) -> int:
    """What a token takes apart from its cache: its residual at every layer, one block's work, and the logits."""
    return 4 * ((taxi.n_layers + 12) * taxi.model.width + 2 * taxi.model.vocabulary)


def prepared_bytes(taxi: Taxi) -> int:
    """What the model's `prepare` adds for each ride, such as the ideal driver's plan."""
    one, two = (n_bytes(_prepared.eval_shape(taxi.model, np.zeros(n, np.int32))) for n in (1, 2))
    return two - one


@jax.jit
def _prepared(model: Model, goals: np.ndarray) -> Model:
    return model.prepare(goals)


def n_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype"))


def in_parallel(work: Callable[[Any, Any], Result], shared: Any, jobs: Iterable[Any]) -> Iterator[Result]:
    """`work(shared, job)` for each job, in order. Jobs are dealt to the hosts, and every host gets every result."""
    jobs, n_hosts = list(jobs), jax.process_count()
    mine = (jobs + jobs[-1:] * (-len(jobs) % n_hosts))[jax.process_index() :: n_hosts]  # whole rounds
    rounds = map(hosts.from_each, _on_lanes(work, shared, mine))
    return itertools.islice(itertools.chain.from_iterable(rounds), len(jobs))


def _on_lanes(work: Callable[[Any, Any], Result], shared: Any, jobs: Iterable[Any]) -> Iterator[Result]:
    """No more results wait than there are lanes."""
    devices = lanes(n_bytes(shared))
    copies = {device: _placed(shared, device) for device in set(devices)}

    def run(device: Any, job: Any) -> Result:
        return jax.device_get(work(copies[device], job))

    waiting: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(len(devices)) as pool:
        for device, job in zip(itertools.cycle(devices), jobs):
            waiting.append(pool.submit(run, device, job))
            if len(waiting) > len(devices):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _placed(tree: Any, device: Any) -> Any:
    """An array that several edits or readouts hold is copied once."""
    placed = jax.device_put({id(leaf): leaf for leaf in jax.tree.leaves(tree)}, device)
    return jax.tree.map(lambda leaf: placed[id(leaf)], tree)
