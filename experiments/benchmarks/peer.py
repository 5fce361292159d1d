"""The loops that every PyTorch peer shares, and the probes that choose its batch size.

They spare a peer all that a careful user would: finished rides are dropped, a draw takes one random number, and only
the logits that are needed are computed.
"""

import abc
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from experiments.benchmarks import machine
from experiments.benchmarks.timing import Plan, Side, seconds_for
from experiments.benchmarks.workloads import END, N_ACTIONS, NOTHING, Answer, Driving, Shape, Sweep, Workload
from wmjax.settings import Precision

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_DROP_BELOW = 15 / 16  # the share of a batch's rides still going
_REAL_GAIN = 0.97  # a larger batch must take less than this share of the time
_MEMORY_SHARE = 0.55 if DEVICE == "cuda" else 0.3  # about what wmjax gives its own batches
_REHEARSED = 8


class Change(NamedTuple):
    """Added to the residual of the last tokens, after block `layer`."""

    layer: int
    vectors: Float[Tensor, "rows last width"]

    def apply(self, h: Float[Tensor, "rows tokens width"]) -> None:
        h[:, -self.vectors.shape[1] :] += self.vectors


Pass = tuple[Float[Tensor, "rows width"], list[Float[Tensor, "rows tokens width"]]]


def on_device(array: Any, dtype: torch.dtype | None = None) -> Tensor:
    return torch.as_tensor(array, dtype=dtype, device=DEVICE)


def _to_the_end(work: Callable[[], Any]) -> None:
    work()
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def _draw(logits: Float[Tensor, "rows vocabulary"], temperature: float) -> Int[Tensor, "rows"]:
    """Exact, by the inverse distribution function. `torch.multinomial` draws a number for each word."""
    if not temperature:
        return logits.argmax(dim=1)
    below = (logits if temperature == 1 else logits / temperature).softmax(dim=1, dtype=torch.float32).cumsum_(dim=1)
    return torch.searchsorted(below, torch.rand(len(below), 1, device=DEVICE) * below[:, -1:])[:, 0]


def _drop_finished(cache: Any, live: Tensor) -> Tensor:
    """Move the last live rides into the finished ones' rows, which copies least. Gives the rows that remain."""
    n = int(live.sum())
    holes, movers = torch.where(~live[:n])[0], n + torch.where(live[n:])[0]
    for layer in cache.layers:
        layer.keys[holes], layer.values[holes] = layer.keys[movers], layer.values[movers]
        layer.keys, layer.values = layer.keys[:n], layer.values[:n]
    return torch.arange(n, device=DEVICE).index_put_((holes,), movers)


class Peer(Side):
    variants: tuple[str, ...]  # ways to decode, of which the probes choose one
    head: Float[Tensor, "vocabulary width"]

    def __init__(self, name: str, folder: Path) -> None:
        torch.set_float32_matmul_precision("highest")  # no TF32
        self.folder, self.shape = folder, Shape.load(folder)
        self.dtype: torch.dtype | None = None
        self._step_seconds: dict[tuple, dict[int, float]] = {}  # the probes, kept between workloads

    @abc.abstractmethod
    def load_model(self) -> None:
        """In `self.dtype`."""

    @abc.abstractmethod
    def new_cache(self, variant: str, rows: int, slots: int) -> Any:
        """With the `update` and `layers` of a transformers cache."""

    @abc.abstractmethod
    def forward(
        self, tokens: Tensor, cache: Any = None, change: Change | None = None, read: Sequence[int] = ()
    ) -> Pass:
        """The last token's state after the final norm, and the residuals at the rising layers in `read`."""

    def logits(self, state: Float[Tensor, "*rows width"]) -> Float[Tensor, "*rows vocabulary"]:
        return state @ self.head.T

    def edited_states(
        self, tokens: Int[Tensor, "items tokens"], changes: Iterator[Change]
    ) -> Iterator[Float[Tensor, "items cells width"]]:
        """The final state under each layer's changes, which have one vector an item and cell: a hooked forward."""
        for layer, vectors in changes:
            copies = tokens.repeat_interleave(vectors.shape[1], dim=0)
            yield self.forward(copies, change=Change(layer, vectors.flatten(0, 1)[:, None]))[0].view(vectors.shape)

    def release(self) -> None:
        """Free what is kept between batches."""
        if DEVICE == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def device_megabytes(self) -> float | None:
        return torch.cuda.max_memory_allocated() / 1e6 if DEVICE == "cuda" else None

    def use(self, precision: Precision) -> None:
        self.release()
        if self.dtype != getattr(torch, precision):
            self.dtype = getattr(torch, precision)
            self.load_model()

    @torch.inference_mode()
    def get_ready(self, workload: Workload, precision: Precision) -> None:
        self.use(precision)
        few = workload[:_REHEARSED]
        if isinstance(few, Driving):
            for variant in self.variants:
                self._drive(few.brief() or few, _REHEARSED, variant)
        elif isinstance(few, Sweep):
            self._sweep(few.brief(), _REHEARSED)
        self.release()

    @torch.inference_mode()
    def plan(self, workload: Workload, precision: Precision, seconds: float) -> Plan:
        self.use(precision)
        if isinstance(workload, Driving):
            return self._plan_rides(workload, seconds)
        assert isinstance(workload, Sweep)
        rows, brief = len(workload.weights) * workload.tokens.shape[1], workload.brief()
        sizes = self._batch_sizes(max(1, 128 // rows), len(workload), 16 * self.shape.width * rows)
        _, batch = best_batch(lambda n: functools.partial(self._sweep, brief[:n], n), sizes, seconds, {})
        self.release()
        return Plan(f"batch {batch}", batch, torch.inference_mode()(functools.partial(self._sweep, batch=batch)))

    def _plan_rides(self, rides: Driving, seconds: float) -> Plan:
        slots = rides.max_moves + 2
        sizes = self._batch_sizes(64, len(rides), self.shape.cache_values(slots))

        def best(variant: str) -> tuple[float, int]:
            known = self._step_seconds.setdefault((self.dtype, variant), {})
            return best_batch(functools.partial(self._probe_step, rides, variant), sizes, seconds, known)

        (_, batch), variant = min((best(variant), variant) for variant in self.variants)
        self.release()
        self.new_cache(variant, batch, slots)  # a peer that keeps its cache allocates it off the clock
        run = functools.partial(self._drive, batch=batch, variant=variant)
        return Plan(f"{variant}, batch {batch}", batch, torch.inference_mode()(run))

    def _batch_sizes(self, smallest: int, n_items: int, values_an_item: float) -> list[int]:
        """Doubling, up to all the items or to what memory holds."""
        memory = torch.cuda.mem_get_info()[1] if DEVICE == "cuda" else machine.memory_bytes()
        most = int(np.clip(_MEMORY_SHARE * memory / values_an_item / self.head.element_size(), 1, n_items))
        return sorted({min(smallest << doublings, most) for doublings in range(most.bit_length() + 1)})

    def _probe_step(self, rides: Driving, variant: str, batch: int) -> Callable[[], Any]:
        """One step, on a cache as full as a ride's is on average."""
        shape, cache = self.shape, self.new_cache(variant, batch, rides.max_moves + 2)
        slots = batch, shape.heads, rides.max_moves // 3, shape.width // shape.heads
        filler, token = (
            torch.ones(slots, dtype=self.dtype, device=DEVICE),
            on_device(rides.tokens[:batch, :1], torch.long),
        )
        for layer in range(shape.layers):
            cache.update(filler, filler, layer)
        return lambda: _draw(self.logits(self.forward(token, cache)[0]), 1.0)

    def _drive(self, rides: Driving, batch: int, variant: str) -> Answer:
        actions = torch.full((len(rides), rides.max_moves + 1), NOTHING, device=DEVICE)
        edited, readings = rides.added is not None, torch.zeros(actions.shape, device=DEVICE)
        if edited:
            added, projected = on_device(rides.added, self.dtype), on_device(rides.projected, self.dtype)
        # One more column, for `end` and every other word.
        streets = on_device(np.pad(rides.next_node, ((0, 0), (0, 1)), constant_values=NOTHING), torch.long)
        pairs, stops = on_device(rides.tokens, torch.long), None if rides.stops is None else on_device(rides.stops)
        for ride in torch.arange(len(rides), device=DEVICE).split(batch):
            cache, tokens = self.new_cache(variant, len(ride), rides.max_moves + 2), pairs[ride]
            node, live = tokens[:, 0] - N_ACTIONS, torch.ones_like(ride, dtype=torch.bool)
            for depth in range(rides.max_moves + 1):
                if edited:
                    change = Change(rides.edit_layer, added[node, None].expand(-1, tokens.shape[1], -1))
                    state, (h,) = self.forward(tokens, cache, change, [rides.read_layer])
                    readings[ride, depth] = (h[:, -1] * projected[node]).sum(dim=1).float() * live
                else:
                    state, _ = self.forward(tokens, cache)
                action = _draw(self.logits(state), rides.temperature)
                if stops is not None:
                    action = action.masked_fill(stops[ride] <= depth, END)
                said = live if depth < rides.max_moves else live & (action >= END)
                actions[ride, depth] = action.masked_fill(~said, NOTHING)
                ahead = streets[node, action.clamp(max=END)]
                live = live & (ahead != NOTHING)
                node, tokens, going = torch.where(live, ahead, node), action[:, None], int(live.sum())
                if not going:
                    break
                if going < _DROP_BELOW * len(ride):
                    kept = _drop_finished(cache, live)
                    ride, node, tokens, live = ride[kept], node[kept], tokens[kept], live[kept]
        return Answer(actions.cpu().numpy(), *([readings.cpu().numpy()] if edited else []))

    def _sweep(self, sweep: Sweep, batch: int) -> Answer:
        features, weights = on_device(sweep.features, self.dtype), on_device(sweep.weights, self.dtype)

        def value(state: Float[Tensor, "items cells width"], legal: Tensor | None) -> Float[Tensor, "items cells"]:
            if legal is None:
                return (state @ self.head[:N_ACTIONS].T).argmax(dim=2)
            chances = self.logits(state).softmax(dim=2)
            return (chances[..., :N_ACTIONS] * ~legal[:, None]).sum(dim=2) + chances[..., N_ACTIONS:].sum(dim=2)

        def one_batch(part: Sweep) -> Tensor:
            nodes, legal = on_device(part.nodes), None if part.legal is None else on_device(part.legal)
            changes = (Change(at, weights @ features[part.row_of_layer[at], nodes]) for at in part.layers.tolist())
            states = self.edited_states(on_device(part.tokens, torch.long), changes)
            return torch.stack([value(state, legal) for state in states], dim=1)

        parts = [one_batch(sweep[first : first + batch]) for first in range(0, len(sweep), batch)]
        return Answer(values=torch.cat(parts).cpu().numpy())


def fastest(work: Callable[[], Any], budget: float) -> float:
    """Of two to eight tries. The first may have to warm up."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 8 and sum(times) < budget):
        times.append(seconds_for(lambda: _to_the_end(work)))
    return min(times)


def best_batch(
    probe: Callable[[int], Callable[[], Any]], sizes: Sequence[int], budget: float, known: dict[int, float]
) -> tuple[float, int]:
    """Seconds an item, and the size. It grows while that pays; while probes are short, a poor one does not stop it."""
    best = math.inf, 0
    for batch in sizes:
        if batch not in known:
            known[batch] = fastest(probe(batch), budget / 20)
        if known[batch] / batch < _REAL_GAIN * best[0]:
            best = known[batch] / batch, batch
        elif known[batch] > budget / 50:
            break
    return best


def is_accelerated() -> bool:
    return DEVICE != "cpu"


def rates(budget: float) -> dict[str, float]:
    torch.set_float32_matmul_precision("highest")

    def product(size: int, precision: Precision) -> Callable[[], Any]:
        matrix = torch.rand(size, size, dtype=getattr(torch, precision), device=DEVICE)
        return lambda: _to_the_end(lambda: matrix @ matrix)

    def stream(n: int) -> Callable[[], Any]:
        values = torch.ones(n, device=DEVICE)
        return lambda: values.sum().item()

    return machine.rates(product, stream, budget)
