"""The planted model with one fault, so that the failure analysis has a known answer too.

Block 1 writes the fault at one state in 40, or the stop signal wherever the goal is hardly in reach. Block 2 does
nothing. In block 3, a weak position code lets the runners-up's legal moves through, and a stop signal erases the
legal moves and makes `end` likely.
"""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wmjax.errors import require_among
from wmjax.model.interface import Attend, Residual, Tap
from wmjax.model.planted import Planted
from wmjax.pytree import static
from wmjax.rides import State
from wmjax.rides.walks import is_hardly_in_reach
from wmjax.world import GoalDistances, goal_distances

Fault = Literal["weak_write", "near_wrong", "far_wrong", "stop_signal"]

_ONE_IN = 40
# What each fault adds of the true feature, of the wrong one, and of the stop signal.
_GAINS = {"weak_write": (-0.6, 0, 0), "near_wrong": (0, 2.5, 0), "far_wrong": (0, 2.5, 0), "stop_signal": (0, 0, 1)}
_SOUND_WRITE = 0.7
_LIKELY_END = 0.55  # of the stop flag: `end` then has about the weight of all eight moves


class Faulty(Planted):
    wrong: Int[np.ndarray, "nodes"]  # whose feature a fault writes at each intersection
    gains: Float[np.ndarray, "3"]
    distances: GoalDistances
    longest_walk: int = static()

    @classmethod
    def of(cls, sound: Planted, fault: Fault, longest_walk: int) -> "Faulty":
        require_among("the fault", fault, _GAINS)

        def partner(node: int) -> int:
            cosines = np.delete(sound.codes @ sound.codes[node], node)
            other = int(np.abs(cosines).argmin() if fault == "far_wrong" else cosines.argmax())
            return other + (other >= node)

        wrong = np.array([partner(node) for node in range(sound.world.n_nodes)])
        return cls(
            sound.world,
            sound.codes,
            sound.compass,
            sound.without | {"look_back"},
            wrong,
            np.array(_GAINS[fault], np.float32),
            goal_distances(sound.world, np.arange(sound.world.n_nodes)),
            longest_walk,
        )

    def block(self, layer: int, h: Residual, state: State, attend: Attend, tap: Tap) -> Residual:
        if layer == 1:
            own, wrong, signal = self.gains
            fault = self._write(position=own * self.codes[state.node] + wrong * self.codes[self.wrong[state.node]])
            strikes = (7 * state.node + 13 * state.goal + 31 * state.depth) % _ONE_IN == 0
            lost = is_hardly_in_reach(self.distances(state.node, state.goal), self.longest_walk - state.depth)
            written = (fault * strikes[..., None]).at[..., self.slots["stop"]].set(signal * lost[..., None])
            h += written * (state.depth >= 1)[..., None]
        return super().block(layer, h, state, attend, tap)

    def _surroundings(self, h: Residual, state: State) -> Residual:
        scores, nodes = jax.lax.top_k(h[..., self.slots["position"]] @ self.codes.T, 3)
        legal, runner_ups = self.world.legal[nodes[..., 0]], self.world.legal[nodes[..., 1:]].any(axis=-2)
        signal: Array = h[..., self.slots["stop"]]
        leaks, gives_up = (scores[..., :1] < _SOUND_WRITE) & runner_ups & ~legal, signal > 0.5
        sound = super()._surroundings(h, state) + self._write(legal=2.0 * leaks)
        written = jnp.where(gives_up, self._write(stop=_LIKELY_END * gives_up), sound)
        return written.at[..., self.slots["stop"]].add(-signal)
