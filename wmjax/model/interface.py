"""What the engine needs from a model."""

from collections.abc import Callable
from typing import Literal, Protocol, Self

from jaxtyping import Array, ArrayLike, Float, Int

from wmjax.rides import State

Site = Literal["resid_post", "q", "k", "v", "attn_pattern", "z", "attn_out", "resid_mid", "mlp_hidden", "mlp_out"]
Residual = Float[Array, "rides tokens width"]
Heads = Float[Array, "rides tokens heads head_width"]

Attend = Callable[[Heads, Heads, Heads], Heads]
"""Causal attention of (queries, keys, values). The engine supplies it, and with it the cache."""

Tap = Callable[[Site, Residual], Residual]
"""Called on an activation inside a block, so that the engine can edit and read it."""


class Model(Protocol):
    """A pytree. Tokens may exchange information only through `attend`, called once in each block.

    A block gets whole rides or one token of each, so it takes a token's place from `state.position`. The five
    sizes are Python integers, and `n_heads` divides `width`. `wmjax.check_model` tests all of this.
    """

    @property
    def n_layers(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def n_heads(self) -> int: ...

    @property
    def context(self) -> int:
        """The most tokens it can read."""

    @property
    def vocabulary(self) -> int:
        """At least the world's actions and one word for each intersection."""

    def prepare(self, goals: Int[ArrayLike, "rides"]) -> Self:
        """Work done once for a batch of rides, before any token is read. Most models return themselves."""

    def embed(self, state: State) -> Residual: ...

    def block(self, layer: int, h: Residual, state: State, attend: Attend, tap: Tap) -> Residual:
        """Blocks count from 1. Each adds what `tap` returns for "attn_out", then for "mlp_out".

        It may also tap "resid_mid" and "mlp_hidden". The engine finds the sites of the heads in `attend`.
        """

    def unembed(self, h: Float[Array, "*shape width"], first: int | None = None) -> Float[Array, "*shape words"]:
        """The logits of the `first` tokens, by default of all."""
