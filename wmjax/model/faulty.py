"""The planted model with one fault, so that the failure analysis has a known answer too.

Block 2 writes the fault at one state in 40. Block 3 suffers from it: a weak position code lets the runner-up's legal
moves through, and a stop signal erases the legal moves and makes `end` likely.
"""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from wmjax.errors import require_among
from wmjax.model.interface import Residual
from wmjax.model.planted import SLOTS, Planted
from wmjax.pytree import static
from wmjax.rides import State

Fault = Literal["weak_write", "near_wrong", "far_wrong", "stop_signal"]

_ONE_IN = 40
_WEAK_WRITE, _SOUND_WRITE = 0.4, 0.7
_WRONG_WRITE = 2.5
_LIKELY_END = 0.55  # of the stop flag: `end` then has about the weight of all eight moves


class Faulty(Planted):
    wrong: Int[np.ndarray, "nodes"]  # whose feature a fault writes at each intersection
    fault: Fault = static()

    @classmethod
    def of(cls, sound: Planted, fault: Fault) -> "Faulty":
        require_among("the fault", fault, get_args(Fault))

        def partner(node: int) -> int:
            cosines = np.delete(sound.codes @ sound.codes[node], node)
            other = int(np.abs(cosines).argmin() if fault == "far_wrong" else cosines.argmax())
            return other + (other >= node)

        wrong = np.array([partner(node) for node in range(sound.world.n_nodes)])
        return cls(sound.world, sound.codes, sound.metres, sound.without, wrong, fault)

    def _update_position(self, h: Residual, previous: Residual, state: State) -> Residual:
        if self.fault == "weak_write":
            fault = self._write(position=(_WEAK_WRITE - 1) * self.codes[state.node])
        elif self.fault == "stop_signal":
            fault = jnp.zeros_like(h).at[..., SLOTS["stop"]].set(1)
        else:
            fault = self._write(position=_WRONG_WRITE * self.codes[self.wrong[state.node]])
        strikes = (state.depth >= 1) & ((7 * state.node + 13 * state.goal + 31 * state.depth) % _ONE_IN == 0)
        return super()._update_position(h, previous, state) + fault * strikes[..., None]

    def _surroundings(self, h: Residual, state: State) -> Residual:
        scores, nodes = jax.lax.top_k(h[..., SLOTS["position"]] @ self.codes.T, 2)
        legal, runner_ups = self.world.legal[nodes[..., 0]], self.world.legal[nodes[..., 1]]
        signal: Array = h[..., SLOTS["stop"]]
        leaks, gives_up = (scores[..., :1] < _SOUND_WRITE) & runner_ups & ~legal, signal > 0.5
        sound = super()._surroundings(h, state) + self._write(legal=2.0 * leaks)
        written = jnp.where(gives_up, self._write(stop=_LIKELY_END * gives_up), sound)
        return written.at[..., SLOTS["stop"]].add(-signal)
