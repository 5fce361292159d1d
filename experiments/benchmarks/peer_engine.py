"""CTranslate2, an inference engine. It drives plain rides, and can neither edit nor read an activation."""

import functools
import os
import tempfile
import types
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np

from experiments.benchmarks.peer import DEVICE, best_batch
from experiments.benchmarks.timing import Plan, Side
from experiments.benchmarks.workloads import END, N_ACTIONS, NOTHING, Answer, Driving, Shape, Workload
from wmjax.settings import Precision

_CORES = os.process_cpu_count() or 1


class Engine(Side):
    def __init__(self, name: str, folder: Path) -> None:
        self.folder, self.words = folder, {str(token): token for token in range(Shape.load(folder).vocabulary)}

    def _generator(self, precision: Precision, lanes: int) -> Any:
        converter = ctranslate2.converters.TransformersConverter(str(self.folder))
        special = dict.fromkeys(("bos_token", "eos_token", "unk_token"), str(END))
        converter.load_tokenizer = lambda *_, **options: types.SimpleNamespace(get_vocab=self.words.copy, **special)
        threads = {"inter_threads": lanes, "intra_threads": _CORES // lanes}
        with tempfile.TemporaryDirectory() as scratch:
            return ctranslate2.Generator(converter.convert(f"{scratch}/m"), DEVICE, compute_type=precision, **threads)

    def plan(self, workload: Workload, precision: Precision, seconds: float) -> Plan:
        """Either the cores share a batch, or each has its own."""
        assert isinstance(workload, Driving)

        def best(lanes: int) -> tuple[float, int, int, Any]:
            generator = self._generator(precision, lanes)

            def probe(n: int) -> Any:
                return functools.partial(_drive, generator, lanes, n, workload[:n].replace(max_moves=8))

            sizes = sorted({min(len(workload), 64 << doublings) for doublings in range(7)})
            return *best_batch(probe, sizes, seconds, {}), lanes, generator

        _, n, lanes, generator = min(map(best, {1, _CORES if DEVICE == "cpu" else 1}))
        return Plan(f"{lanes} batches of {-(-n // lanes)}", n, functools.partial(_drive, generator, lanes, n))


def _drive(generator: Any, lanes: int, at_once: int, rides: Driving) -> Answer:
    """The world runs in the engine's callback, so that it drops a ride as soon as that ends."""
    actions, streets = np.full((len(rides), rides.max_moves + 1), NOTHING), rides.next_node.tolist()
    node, depth, batch = (rides.tokens[:, 0] - N_ACTIONS).tolist(), [0] * len(rides), -(-at_once // lanes)
    stops = [np.inf] * len(rides) if rides.stops is None else rides.stops.tolist()

    def has_ended(first: int, step: Any) -> bool:
        ride = first + step.batch_id
        action = END if depth[ride] >= stops[ride] else step.token_id
        if depth[ride] < rides.max_moves or action >= END:
            actions[ride, depth[ride]] = action
        node[ride], depth[ride] = streets[node[ride]][action] if action < END else NOTHING, depth[ride] + 1
        return node[ride] == NOTHING or depth[ride] > rides.max_moves

    started = [
        generator.generate_batch(
            rides.tokens[first : first + batch].astype(str).tolist(),
            asynchronous=True,
            include_prompt_in_result=False,
            max_length=rides.max_moves + 3,
            sampling_topk=0 if rides.temperature else 1,
            sampling_temperature=rides.temperature or 1,
            callback=functools.partial(has_ended, first),
        )
        for first in range(0, len(rides), batch)
    ]
    for ride in (ride for each in started for ride in each):
        ride.result()
    return Answer(actions)
