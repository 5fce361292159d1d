"""How large a batch is, and how batches are dealt to cores and hosts."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from wmjax import hosts, runtime
from wmjax.model import Taxi
from wmjax.pytree import n_bytes
from wmjax.run import program

MAX_RESULT_BYTES = 8 * 1024**3
_MOST_CPU_LANES = 4
_SMALL_MODEL_BYTES, _LARGE_MODEL_BYTES = 2**25, 2**31
_ACCELERATOR_VALUES = 2**24  # in the residuals of a call; more makes its products no faster


class Crew(NamedTuple):
    """Who works on a job. A call runs on all of a host's devices, and each lane has one call in flight."""

    devices: int
    lanes: int
    width: int
    small_model: bool

    @classmethod
    def of(cls, taxi: Taxi) -> "Crew":
        """XLA spreads one small step poorly over cores, so a CPU runs several. A very large model needs the memory."""
        devices, size = program.mesh().size, n_bytes(taxi)
        several = devices == 1 and jax.default_backend() == "cpu" and size < _LARGE_MODEL_BYTES
        lanes = hosts.agreed(min(runtime.cores(), _MOST_CPU_LANES)) if several else 1
        return cls(devices, lanes, taxi.model.width, size < _SMALL_MODEL_BYTES)

    @property
    def calls_at_once(self) -> int:
        return self.lanes * jax.process_count()

    def enough_rows(self, on_cpu: int) -> int:
        """For full-speed matrix products. On a CPU, more only spills the caches."""
        return on_cpu if jax.default_backend() == "cpu" else _ACCELERATOR_VALUES // max(self.width, 256)

    def batch_size(self, n: int, most: int) -> int:
        """One that gives everyone work, from few enough sizes that similar jobs share a compilation."""
        fewest = 32 if self.small_model else 8  # there, filler costs less than compiling
        share = max(fewest, -(-n // (self.calls_at_once * self.devices)))
        if jax.default_backend() == "cpu":
            return min(1 << (share - 1).bit_length(), 1 << (most.bit_length() - 1))
        grain = 1 << max(0, min(share, most).bit_length() - 4)  # batches are large there, and so would filler be
        grains = -(-share // grain)
        return grain * -(-grains // -(-grains // (most // grain)))

    def in_parallel[Task, Result](self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """`work(task)` for each, in order. Tasks are dealt to the hosts, and every host gets every result."""
        tasks, n_hosts = iter(tasks), jax.process_count()
        waiting: collections.deque[tuple[int, Future[Result]]] = collections.deque()

        def finished(n_real: int, future: Future[Result]) -> list[Result]:
            return hosts.from_each(future.result())[:n_real]

        with ThreadPoolExecutor(self.lanes) as pool:
            while turn := list(itertools.islice(tasks, n_hosts)):
                waiting.append((len(turn), pool.submit(work, turn[jax.process_index() % len(turn)])))
                if len(waiting) > self.lanes:
                    yield from finished(*waiting.popleft())
            while waiting:
                yield from finished(*waiting.popleft())


def shapes_of_rows(tree: Any, *rows: int) -> Any:
    """Of `take(tree, index)`, for an index of this shape."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*rows, *np.shape(x)[1:]), jax.typeof(x).dtype), tree)
