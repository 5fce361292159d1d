"""One pass of some tokens through the layers, with edits applied and activations collected."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from wmjax.engine.edits import Edit
from wmjax.engine.hooks import Hook, any_at
from wmjax.engine.sites import LOGITS, PATTERN
from wmjax.engine.unbatched import anywhere
from wmjax.model import Taxi
from wmjax.model.attention import Reweigh, attend_causally
from wmjax.model.interface import Heads, Residual
from wmjax.pytree import Pytree
from wmjax.rides import State

Attention = Callable[[int, Heads, Heads, Heads, Reweigh], tuple[Heads, Any]]
"""(layer, queries, keys, values, reweigh) to the attention's output, and whatever it keeps."""


class Pass(Pytree):
    """XLA drops whatever the caller does not use."""

    activations: dict[str, list[Array]]  # by site, then layer; layer 0 has zeros for the sites inside a block
    kept: list[Any]

    @property
    def last(self) -> Residual:
        return self.activations["resid_post"][-1]


def within_rides(state: State) -> Attention:
    return lambda layer, q, k, v, reweigh: (attend_causally(q, k, v, state.position, reweigh), None)


def forward(
    taxi: Taxi,
    state: State,
    attention: Attention,
    edits: Sequence[Edit] = (),
    readouts: Sequence[Hook] = (),
    needed: Bool[Array | np.ndarray, "layers+1"] | None = None,
    known: Float[Array, "layers+1 rides tokens width"] | None = None,
    editable: Bool[Array, "rides tokens"] | None = None,
) -> Pass:
    """With the model prepared and all hooks bound. It keeps the residuals, and the sites that `readouts` are at.

    A block that is not `needed` is skipped, and its output taken from `known` if there is one. The taxi's own edits
    are part of its blocks: they come first, they reach every token, and `known` has had them.
    """
    model, shapes = taxi.model, {each.site: each.shape for each in readouts if each.site not in ("resid_post", LOGITS)}

    def edited(layer: int, site: str, h: Array, some: Sequence[Edit], only: Array | None = None) -> Array:
        for edit in some:
            if edit.site == site:
                new = edit.apply(layer, h, state)
                h = new if only is None else jnp.where(jnp.expand_dims(only, range(2, h.ndim)), new, h)
        return h

    def run_block(layer: int, h: Residual) -> tuple[Residual, dict[str, Array], Any]:
        seen: dict[str, Array] = {}
        kept = None

        def tap(site: str, x: Array) -> Array:
            x = edited(layer, site, edited(layer, site, x, taxi.edits), edits, editable)
            if site in shapes:
                seen[site] = x.astype(jnp.float32)
            return x

        def attend(q: Heads, k: Heads, v: Heads) -> Heads:
            nonlocal kept
            reweigh = functools.partial(tap, PATTERN) if any_at(PATTERN, taxi.edits, edits, readouts) else None
            mixed, kept = attention(layer, tap("q", q), tap("k", k), tap("v", v), reweigh)
            return tap("z", mixed)

        with jax.named_scope(f"block_{layer}"):
            return edited(layer, "resid_post", model.block(layer, h, state, attend, tap), taxi.edits), seen, kept

    def nothing_seen() -> dict[str, Array]:
        return {site: jnp.zeros((*state.token.shape, *shape)) for site, shape in shapes.items()}

    def maybe_run_block(layer: int, h: Residual) -> tuple[Residual, dict[str, Array], Any]:
        if needed is None:
            return run_block(layer, h)

        def skip() -> Any:
            return h if known is None else checked(known[layer]), nothing_seen(), None

        if isinstance(needed, np.ndarray):
            return run_block(layer, h) if needed[layer] else skip()
        return jax.lax.cond(anywhere(needed[layer]), lambda: run_block(layer, h), skip)

    def checked(h: Residual) -> Residual:
        """A traced layer or head that is out of range cannot raise, and must not silently do nothing."""
        for edit in (*taxi.edits, *edits):
            h = jnp.where(jnp.any(edit.out_of_range(model)), jnp.nan, h)
        return h

    h = checked(edited(0, "resid_post", model.embed(state), taxi.edits) if known is None else known[0])
    h = edited(0, "resid_post", h, edits, editable)
    result = Pass({site: [x] for site, x in (nothing_seen() | {"resid_post": h}).items()}, [])
    for layer in range(1, model.n_layers + 1):
        h, seen, kept = maybe_run_block(layer, h)
        h = edited(layer, "resid_post", h, edits, editable)
        for site, activation in (seen | {"resid_post": h}).items():
            result.activations[site].append(activation)
        result.kept.append(kept)
    return result
