"""A model that is built, not trained, so that every measurement on it has a known answer.

Block 1 writes a code for the true intersection. Block 2 ignores that code: it reads the previous token's,
applies the move, and writes the result in its place. Block 3 reads the code and writes the legal moves,
the codes of the neighbours, the way to the goal and the at-goal flag. The head is linear.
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
from wmjax.rides import State, vocabulary_size
from wmjax.world import MOVES, NO_STREET, GoalDistances, World, goal_distances
from wmjax.world.graph import MOVE_BEARINGS, bearing, heading

Part = Literal["position", "look_back", "neighbours", "legal", "compass", "stop"]

RANK = 16
AMPLITUDES = {"position": 1.0, "neighbours": 0.15, "legal": 0.25, "compass": 0.1, "stop": 0.1, "move": 0.05}
_LOGITS = {"legal": 15.0, "compass": 2.0, "stop": 60.0}  # what a write of full amplitude adds
_SIGNPOST = 4.0  # more than a bearing's 1, as up to 64 moves compete


def slots_for(rank: int = RANK, moves: int = len(MOVES), compass: int = 2) -> dict[str, slice]:
    """Where each part lies in the residual."""
    sizes = {"position": rank, "neighbours": moves * rank, "legal": moves, "compass": compass, "stop": 1, "move": moves}
    ends = itertools.accumulate(sizes.values())
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


class Bearings(Pytree):
    """The compass on a street map: a unit vector towards the goal."""

    metres: Float[np.ndarray, "nodes 2"]

    def headings(self, world: World) -> Float[Array | np.ndarray, "moves 2"]:
        return heading(MOVE_BEARINGS)

    def towards(self, world: World, node: Array, goal: Array) -> Float[Array | np.ndarray, "*shape 2"]:
        return heading(bearing(self.metres[goal] - self.metres[node]))


class Signposts(Pytree):
    """The compass where moves have no bearings: a flag for each move that leads nearer to the goal."""

    distances: GoalDistances

    def headings(self, world: World) -> Float[Array | np.ndarray, "moves moves"]:
        return _SIGNPOST * np.eye(world.end)

    def towards(self, world: World, node: Array, goal: Array) -> Float[Array | np.ndarray, "*shape moves"]:
        nearer = self.distances(world.next_node[node], goal[..., None]) < self.distances(node, goal)[..., None]
        return 1.0 * (nearer & world.legal[node])


class Planted(Pytree):
    world: World
    codes: Float[np.ndarray, "nodes code"]
    compass: Bearings | Signposts
    without: frozenset[Part] = static()

    n_layers = 3
    headings = property(lambda self: self.compass.headings(self.world))
    slots = property(lambda self: slots_for(self.codes.shape[1], *self.headings.shape))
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
        compass = (
            Bearings(world.metres.astype(np.float32))
            if world.has_bearings
            else Signposts(goal_distances(world, np.arange(world.n_nodes)))
        )
        return cls(world, codes.astype(np.float32), compass, without)

    @property
    def vocabulary(self) -> int:
        return vocabulary_size(self.world)

    def prepare(self, goals: Int[ArrayLike, "rides"]) -> Self:
        return jax.tree.map(jnp.asarray, self)

    def embed(self, state: State) -> Residual:
        return self._write(move=jax.nn.one_hot(state.token, self.world.end))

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
        moves, end = legal + compass @ self.headings.T, stop - 2 * _LOGITS["legal"]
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
        ahead = self.world.next_node[before, jnp.minimum(state.token, self.world.end - 1)]
        code = self.codes[jnp.where(ahead == NO_STREET, before, ahead)]
        return self._write(position=(code - h[..., self.slots["position"]]) * (state.depth >= 1)[..., None])

    def _surroundings(self, h: Residual, state: State) -> Residual:
        node, goal = self._decode(h, state), state.goal
        legal, arrived = self.world.legal[node], (node == goal)[..., None]
        return self._write(
            neighbours=(self.codes[self.world.next_node[node]] * legal[..., None]).reshape(*node.shape, -1),
            legal=2.0 * legal - 1,
            compass=self.compass.towards(self.world, node, goal) * ~arrived,
            stop=1.0 * arrived,
        )
