"""One pass of some tokens through the layers, with edits applied and activations collected."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from wmjax.engine.edits import Edit
from wmjax.engine.hooks import PATTERN
from wmjax.engine.unbatched import anywhere
from wmjax.model import Model, Site
from wmjax.model.attention import Pattern, attend_causally
from wmjax.model.interface import Heads, Residual
from wmjax.pytree import Pytree
from wmjax.rides import State

Attention = Callable[[int, Heads, Heads, Heads], tuple[Heads, Pattern | None, Any]]
"""(layer, queries, keys, values) to the attention's output, its pattern if that is wanted, and whatever it keeps."""


class Pass(Pytree):
    """XLA drops whatever the caller does not use."""

    activations: dict[str, list[Residual]]  # by site, then layer; layer 0 has zeros for the sites inside a block
    kept: list[Any]

    @property
    def last(self) -> Residual:
        return self.activations["resid_post"][-1]


def within_rides(state: State, patterns: bool = False) -> Attention:
    def attention(layer: int, q: Heads, k: Heads, v: Heads) -> tuple[Heads, Pattern | None, None]:
        mixed, pattern = attend_causally(q, k, v, state.position)
        return mixed, pattern if patterns else None, None

    return attention


def forward(
    model: Model,
    state: State,
    attention: Attention,
    edits: Sequence[Edit] = (),
    needed: Bool[Array | np.ndarray, "layers+1"] | None = None,
    known: Float[Array, "layers+1 rides tokens width"] | None = None,
    editable: Bool[Array, "rides tokens"] | None = None,
) -> Pass:
    """A block that is not `needed` is skipped, and its output taken from `known` if there is one."""

    def edited(layer: int, site: Site, h: Residual) -> Residual:
        for edit in edits:
            if edit.site == site:
                new = edit.apply(layer, h, state)
                h = new if editable is None else jnp.where(editable[..., None], new, h)
        return h

    def run_block(layer: int, h: Residual) -> tuple[Residual, dict[str, Array], Any]:
        writes: dict[str, Array] = {}
        kept = None

        def attend(q: Heads, k: Heads, v: Heads) -> Heads:
            nonlocal kept
            mixed, pattern, kept = attention(layer, q, k, v)
            if pattern is not None:
                writes[PATTERN] = pattern
            return mixed

        def tap(site: Site, write: Residual) -> Residual:
            writes[site] = edited(layer, site, write)
            return writes[site]

        with jax.named_scope(f"block_{layer}"):
            return model.block(layer, h, state, attend, tap), writes, kept

    def maybe_run_block(layer: int, h: Residual) -> tuple[Residual, dict[str, Array], Any]:
        if needed is None:
            return run_block(layer, h)

        def skip() -> Any:
            no_writes = dict.fromkeys(("attn_out", "mlp_out"), jnp.zeros_like(h))
            return h if known is None else checked(known[layer]), no_writes, None

        if isinstance(needed, np.ndarray):
            return run_block(layer, h) if needed[layer] else skip()
        return jax.lax.cond(anywhere(needed[layer]), lambda: run_block(layer, h), skip)

    def checked(h: Residual) -> Residual:
        """A traced layer that is out of range cannot raise, and must not silently do nothing."""
        for edit in edits:
            h = jnp.where(jnp.any(edit.out_of_range(model.n_layers)), jnp.nan, h)
        return h

    h = edited(0, "resid_post", checked(model.embed(state) if known is None else known[0]))
    result = Pass({"resid_post": [h]}, [])
    for layer in range(1, model.n_layers + 1):
        h, writes, kept = maybe_run_block(layer, h)
        h = edited(layer, "resid_post", h)
        for site, activation in (writes | {"resid_post": h}).items():
            result.activations.setdefault(site, [jnp.zeros_like(activation)]).append(activation)
        result.kept.append(kept)
    return result
