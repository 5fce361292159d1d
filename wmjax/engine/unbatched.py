"""Decisions shared by all lanes of a `vmap`.

Under `vmap`, a branch on a per-lane value runs both sides, and a loop on one copies its whole carry at
every turn. Reducing the value over the lanes keeps real control flow, so skipped work stays skipped.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool


@jax.custom_batching.custom_vmap
def anywhere(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`flags.any()`, taken over every enclosing `vmap` too."""
    return jnp.any(flags)


@anywhere.def_vmap
def _over_lanes(axis_size: int, in_batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return anywhere(flags), False


def if_anywhere(flags: Bool[Array, "..."], work: Callable[[], Array], otherwise: Array) -> Array:
    """For light work that masks its own result. A branch would make an accelerator wait for the host."""
    return jax.lax.cond(anywhere(flags), work, lambda: otherwise) if jax.default_backend() == "cpu" else work()
