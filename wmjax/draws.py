"""Random keys. Each draw is named by (seed, purpose, ride, step), so batching cannot change it."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from wmjax.errors import require_between
from wmjax.settings import MAX_SEED


def _code(purpose: str) -> int:
    return zlib.crc32(purpose.encode())


def key_for(seed: ArrayLike, purpose: str, *counters: ArrayLike) -> PRNGKeyArray:
    parts = jnp.stack([jnp.asarray(part).astype(jnp.uint32) for part in (np.uint32(_code(purpose)), *counters)])
    # As a loop, the hash is compiled once and not once for each part.
    return jax.lax.scan(_folded, jax.random.key(seed), parts)[0]


def _folded(key: PRNGKeyArray, part: ArrayLike) -> tuple[PRNGKeyArray, None]:
    return jax.random.fold_in(key, part), None


def generator_for(seed: int, purpose: str) -> np.random.Generator:
    """The host-side twin of `key_for`."""
    require_between("seed", seed, 0, MAX_SEED)
    return np.random.default_rng([seed, _code(purpose)])
