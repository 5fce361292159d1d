"""A greedy search for heads without which the taxi loses its position."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool

from wmjax.engine import Edit, Readout, read
from wmjax.errors import Undefined
from wmjax.measures.behaviour import more_stress_pairs, stress_pairs
from wmjax.measures.position_code import accuracy, decodes
from wmjax.measures.study import Study
from wmjax.model import Taxi
from wmjax.rides import Rides, follow
from wmjax.run import drive, replay, sweep

DESTROYED = 0.1  # of the intact value
_MOST_HEADS = 12


@dataclasses.dataclass(frozen=True, eq=False)
class Search:
    """It sees only the rides for fitting and for choosing."""

    study: Study
    ablation: Edit  # of all heads
    metric: Readout  # at the logits; the head that lowers it most comes next
    _studies: dict[tuple[str, ...], Study] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def heads(self) -> list[str]:
        return [f"{layer}.{head}" for layer in self.study.layers for head in range(self.study.taxi.model.n_heads)]

    def _marked(self, *heads: str) -> Bool[np.ndarray, "layers heads"]:
        return np.isin(self.heads, heads).reshape(len(self.study.layers), -1)

    def without(self, *heads: str) -> Study:
        """With no heads it has the edit too, so that all sets share their programs."""
        if heads not in self._studies:
            taxi = self.study.taxi.with_edits([self.ablation.heads(self._marked(*heads))])
            self._studies[heads] = dataclasses.replace(self.study, taxi=taxi)
        return self._studies[heads]

    def greedily(self) -> tuple[list[str], pd.DataFrame]:
        """The heads in the order found, and the metric at each step with each head added."""
        rides, chosen, steps = self.study.choice_rides[: self.study.protocol.sample(64)], list[str](), []
        axes: dict[str, Any] = {"layer": self.study.layers, "head": range(self.study.taxi.model.n_heads)}
        intact_stress, intact_decode = self._stress(), self._decode()
        if not min(intact_stress, intact_decode):
            raise Undefined("its decode or its stress is zero with no head ablated")
        while len(chosen) < min(_MOST_HEADS, len(self.heads) // 2):
            shared = {"ablation": self.ablation, "metric": self.metric, "chosen": self._marked(*chosen)}
            left = sweep(_with_one_more, self.study.taxi, rides, shared=shared, **axes).summary()
            chosen.append(self.heads[left.value.where(~self._marked(*chosen).ravel()).argmin()])
            steps.append(left.assign(step=len(chosen), taken=self._marked(chosen[-1]).ravel()))
            if (
                self._stress(*chosen) <= DESTROYED * intact_stress
                and self._decode(*chosen) <= DESTROYED * intact_decode
            ):
                return chosen, pd.concat(steps)
        raise Undefined(f"the search took {len(chosen)} heads, and they do not destroy both decode and stress")

    @functools.cached_property
    def _pairs(self) -> Rides:
        return more_stress_pairs(self.study, len(stress_pairs(self.study)), "choosing heads")

    def _stress(self, *heads: str) -> float:
        return float(drive(self.without(*heads).taxi, self._pairs, seed=self.study.protocol.seed).on_graph.mean())

    @functools.cached_property
    def _rides(self) -> Rides:
        """Never fewer than by default: after a few visits, many intersections would count as decoded by luck."""
        protocol = dataclasses.replace(self.study.protocol, budget=max(1.0, self.study.protocol.budget))
        return dataclasses.replace(self.study, protocol=protocol).choice_rides

    def _decode(self, *heads: str) -> float:
        study = self.without(*heads)
        each, _ = accuracy(*replay(study.taxi, self._rides, [decodes(study)]))
        return float((each >= study.protocol.decode_accuracy).mean(axis=0).max())


def _with_one_more(
    taxi: Taxi, rides: Rides, ablation: Edit, metric: Readout, chosen: Array, layer: Array, head: Array
) -> dict[str, Array]:
    (values,) = read(taxi, rides, [metric], edits=[ablation.heads(chosen.at[layer - 1, head].set(True))])
    state = follow(taxi.world, rides)
    return {"left": jnp.mean(values, axis=1, where=state.live & (state.depth >= 1))}
