"""A function of one batch, compiled once for all of this host's devices, and fitted to their memory."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from wmjax import hosts, runtime
from wmjax.engine.traced import Code, Traced, data_of, shape_of, trace, with_data
from wmjax.errors import InputError
from wmjax.pytree import n_bytes, take

_EVERYWHERE, _DEALT = PartitionSpec(), PartitionSpec("devices")
_BESIDE_THE_LARGEST = 1.15  # what a rollout takes in all, over its cache


def mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("devices",))


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """Each device runs a whole batch, and stops when its own rides end: they would otherwise meet at every token."""

    traced: Traced
    n_shared: int  # of its inputs, the first so many are the same on every device

    @classmethod
    def of(cls, function: Callable[[Any, Any], Any], shared: Any, batches: Any) -> "Program":
        """`function(shared, batch)`. The arrays of `batches` and of the result have a row for each device."""

        def on_one_device(data: list[Any], batch: Any) -> Any:
            return jax.tree.map(lambda x: x[None], function(with_data(shared, data), take(batch, 0)))

        specs: Any = {"in_specs": (_EVERYWHERE, _DEALT), "out_specs": _DEALT}
        on_each = jax.shard_map(on_one_device, mesh=mesh(), **specs, check_vma=False)
        traced = trace(on_each if mesh().size > 1 else on_one_device, data := data_of(shared), batches)
        return cls(traced, len(traced.constants) + len(data))

    def __call__(self, shared: list[jax.Array], batches: Any) -> Any:
        """`shared` comes from `placed`."""
        return self.traced.code.structure.unflatten(self.compiled(*self._constants, *shared, *data_of(batches)))

    @property
    def compiled(self) -> Any:
        return compile_once(self.traced.code, self.n_shared, mesh())[0]

    @property
    def bytes_taken(self) -> int:
        return compile_once(self.traced.code, self.n_shared, mesh())[1]

    @property
    def estimate(self) -> float:
        """Of `bytes_taken`, without compiling. It is close for a rollout, and low for a pass over whole rides."""
        return self.shared_bytes + _BESIDE_THE_LARGEST * self.traced.code.facts.largest_step

    @functools.cached_property
    def _constants(self) -> list[jax.Array]:
        return placed([self.traced.constants])[0]

    @property
    def shared_bytes(self) -> int:
        return n_bytes(_inputs(self.traced.code)[: self.n_shared])


def _inputs(code: Code) -> list[Any]:
    return [each.aval for each in (*code.jaxpr.constvars, *code.jaxpr.invars)]


@functools.lru_cache(256)
def compile_once(code: Code, n_shared: int, devices: Mesh) -> tuple[Any, int]:
    """The executable, and the bytes that it takes on each device. The hash in `code` is the only key."""

    def wmjax_program(*inputs: Any) -> list[Any]:
        n_constants = len(code.jaxpr.constvars)
        return jax.core.eval_jaxpr(code.jaxpr, inputs[:n_constants], *inputs[n_constants:])

    shapes = [
        shape_of(each, sharding=NamedSharding(devices, _EVERYWHERE if place < n_shared else _DEALT))
        for place, each in enumerate(_inputs(code))
    ]
    options: Any = {"out_shardings": NamedSharding(devices, _DEALT), "compiler_options": runtime.compiler_options()}
    compiled = jax.jit(wmjax_program, **options).lower(*shapes).compile()
    return compiled, runtime.bytes_taken(compiled)


def fitted[Plan](
    plan: Callable[[int], tuple[int, Sequence[Program], Plan]],
    most: int,
    lanes: int,
    *,
    asked: bool,
    held: int = 0,
) -> Plan:
    """The largest plan that leaves room to spare, unless its size was `asked` for; or else a refusal.

    `plan(most)` gives its number of rows, its programs and itself. The traced program rules out most sizes that
    are too large, and the compiler's own analysis has the last word. `held` is what stays on the device, if
    that is more than one program reads.
    """
    memory = hosts.agreed(float(runtime.device_bytes()))
    while True:
        rows, programs, result = plan(most)
        shared = max(each.shared_bytes for each in programs)
        room = (memory - max(shared, held)) / lanes * (1 if asked or rows == 1 else runtime.memory_share())
        needed = max(each.estimate for each in programs) - shared
        if needed <= room:
            needed = hosts.agreed(float(max(each.bytes_taken for each in programs) - shared))
        if needed <= room:
            return result
        if asked or rows == 1 or room <= 0:
            raise InputError(
                f"the job needs about {max(shared, held) / 1e9:,.1f} GB for the model and settings and "
                f"{needed / 1e9:,.1f} GB for each batch of {rows:,}; the device has {memory / 1e9:,.1f} GB"
            )
        most = max(1, int(0.95 * rows * room / needed))


def distinct_data(tree: Any) -> dict[int, Any]:
    """By `id`: several edits and readouts often hold one array."""
    return {id(x): x for x in data_of(tree)}


_replicas: dict[int, jax.Array] = {}  # by the `id` of an array that is still alive


def placed(trees: Sequence[Any]) -> list[list[jax.Array]]:
    """The data of each tree, on every device. A JAX array, which cannot change, is copied once in its life."""
    everywhere, arrays = NamedSharding(mesh(), _EVERYWHERE), distinct_data(trees)
    new = jax.device_put({key: x for key, x in arrays.items() if key not in _replicas}, everywhere, may_alias=True)
    for key, replica in new.items():
        if isinstance(arrays[key], jax.Array) and replica is not arrays[key]:
            _replicas[key] = replica
            weakref.finalize(arrays[key], _replicas.pop, key, None)
    return [[new[id(x)] if id(x) in new else _replicas[id(x)] for x in data_of(tree)] for tree in trees]
