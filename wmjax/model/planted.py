"""A model that is built, not trained, so that every measurement on it has a known answer.

Block 1 writes a code for the true intersection. Block 2 ignores that code: it reads the previous token's,
applies the move, and writes the result in its place. Block 3 reads the code and writes the legal moves,
the codes of the neighbours, the bearing to the goal and the at-goal flag. The head is linear.
"""

import itertools
from typing import Literal, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from wmjax.draws import Seed, generator_for
from wmjax.errors import InputError, require_between
from wmjax.model.interface import Attend, Residual, Tap
from wmjax.model.oracle import with_impossible_words
from wmjax.pytree import Pytree, static
from wmjax.reductions import argmax
from wmjax.rides import END, State, vocabulary_size
from wmjax.world import NO_STREET, World
from wmjax.world.graph import MOVE_BEARINGS, bearing, heading

Part = Literal["position", "look_back", "neighbours", "legal", "compass", "stop"]

RANK = 16
AMPLITUDES = {"position": 1.0, "neighbours": 0.15, "legal": 0.25, "compass": 0.1, "stop": 0.1, "move": 0.05}
_LOGITS = {"legal": 15.0, "compass": 2.0, "stop": 60.0}  # what a write of full amplitude adds


def slots_for(rank: int = RANK) -> dict[str, slice]:
    """Where each part lies in the residual."""
    sizes = {"position": rank, "neighbours": END * rank, "legal": END, "compass": 2, "stop": 1, "move": END}
    ends = itertools.accumulate(sizes.values())
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


class Planted(Pytree):
    world: World
    codes: Float[np.ndarray, "nodes code"]
    metres: Float[np.ndarray, "nodes 2"]
    without: frozenset[Part] = static()

    n_layers = 3
    slots = property(lambda self: slots_for(self.codes.shape[1]))
    width = property(lambda self: self.slots["move"].stop)
    n_heads = 1
    context = 256

    @classmethod
    def build(cls, world: World, without: frozenset[Part], rank: int, seed: Seed) -> "Planted":
        if unknown := without - set(get_args(Part)):
            raise InputError(f"the planted model has no {min(unknown)!r}; its parts are {', '.join(get_args(Part))}")
        require_between("the rank", rank, 2, 1024)
        codes = generator_for(seed, "planted codes").normal(size=(world.n_nodes, rank))
        codes /= np.linalg.norm(codes, axis=1, keepdims=True)
        return cls(world, codes.astype(np.float32), world.metres.astype(np.float32), without)

    @property
    def vocabulary(self) -> int:
        return vocabulary_size(self.world)

    def prepare(self, goals: Int[ArrayLike, "rides"]) -> Self:
        return jax.tree.map(jnp.asarray, self)

    def embed(self, state: State) -> Residual:
        return self._write(move=jax.nn.one_hot(state.token, END))

    def block(self, layer: int, h: Residual, state: State, attend: Attend, tap: Tap) -> Residual:
        previous = self._previous_token(h, state, attend)
        nothing = jnp.zeros_like(h)
        if layer == 1:
            return h + tap("attn_out", self._write(position=self.codes[state.node])) + tap("mlp_out", nothing)
        if layer == 2:
            h += tap("attn_out", self._update_position(h, previous, state))
            return h + tap("mlp_out", nothing)
        h += tap("attn_out", nothing)
        return h + tap("mlp_out", self._surroundings(h, state))

    def unembed(self, h: Float[Array, "*shape width"], first: int | None = None) -> Float[Array, "*shape words"]:
        legal, compass, stop = (h[..., self.slots[name]] * gain / AMPLITUDES[name] for name, gain in _LOGITS.items())
        moves, end = legal + compass @ heading(MOVE_BEARINGS).T, stop - 2 * _LOGITS["legal"]
        return with_impossible_words(jnp.concatenate([moves, end], axis=-1), self.world)[..., :first]

    def _write(self, **contents: Array) -> Residual:
        h = jnp.zeros((*next(iter(contents.values())).shape[:-1], self.width))
        removed = self.without | ({"neighbours"} if "position" in self.without else set())  # they give it away
        for name in sorted(contents.keys() - removed):
            h = h.at[..., self.slots[name]].set(AMPLITUDES[name] * contents[name])
        return h

    def _previous_token(self, h: Residual, state: State, attend: Attend) -> Residual:
        """The score (p − 1)·p′ − p′²/2 peaks at p′ = p − 1."""
        position = state.position.astype(h.dtype)
        query = jnp.zeros_like(h).at[..., 0].set(position - 1).at[..., 1].set(1) * 64 * self.width**0.5
        key = jnp.zeros_like(h).at[..., 0].set(position).at[..., 1].set(-(position**2) / 2)
        return attend(query[:, :, None], key[:, :, None], h[:, :, None])[:, :, 0]

    def _decode(self, h: Residual, state: State) -> Int[Array, "rides tokens"]:
        return state.node if "position" in self.without else argmax(h[..., self.slots["position"]] @ self.codes.T)

    def _update_position(self, h: Residual, previous: Residual, state: State) -> Residual:
        if self.without & {"position", "look_back"}:
            return jnp.zeros_like(h)
        before = self._decode(previous, state)
        ahead = self.world.next_node[before, jnp.minimum(state.token, END - 1)]
        code = self.codes[jnp.where(ahead == NO_STREET, before, ahead)]
        return self._write(position=(code - h[..., self.slots["position"]]) * (state.depth >= 1)[..., None])

    def _surroundings(self, h: Residual, state: State) -> Residual:
        node, goal = self._decode(h, state), state.goal
        legal, arrived = self.world.legal[node], (node == goal)[..., None]
        return self._write(
            neighbours=(self.codes[self.world.next_node[node]] * legal[..., None]).reshape(*node.shape, -1),
            legal=2.0 * legal - 1,
            compass=heading(bearing(self.metres[goal] - self.metres[node])) * ~arrived,
            stop=1.0 * arrived,
        )
