"""Random keys. Each draw is named by (seed, purpose, ride, step), so batching cannot change it."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Int, PRNGKeyArray

from wmjax.errors import InputError, require_between
from wmjax.settings import MAX_SEED

Seed = int | Int[ArrayLike, ""] | PRNGKeyArray
"""The number n and `jax.random.key(n)` give the same draws."""


def _code(purpose: str) -> int:
    return zlib.crc32(purpose.encode())


def _key_of(seed: Seed) -> PRNGKeyArray:
    if jax.dtypes.issubdtype(getattr(seed, "dtype", int), jax.dtypes.prng_key):
        return jnp.asarray(seed)
    is_bare = np.ndim(seed) > 0  # as `jax.random.PRNGKey` gives it
    return jax.random.wrap_key_data(jnp.asarray(seed)) if is_bare else jax.random.key(seed)


def require_seed(seed: Seed) -> None:
    if isinstance(seed, int | np.integer):
        require_between("seed", int(seed), 0, MAX_SEED)
        return
    form = getattr(seed, "dtype", type(seed)), np.shape(seed)
    is_one = not form[1] and any(jax.dtypes.issubdtype(form[0], kind) for kind in (np.integer, jax.dtypes.prng_key))
    if not is_one and form != (np.uint32, (2,)):
        raise InputError(f"seed must be one whole number or one JAX key, not {seed!r}")


def key_for(seed: Seed, purpose: str, *counters: ArrayLike) -> PRNGKeyArray:
    parts = jnp.stack([jnp.asarray(part).astype(jnp.uint32) for part in (np.uint32(_code(purpose)), *counters)])
    # As a loop, the hash is compiled once and not once for each part. An accelerator would launch each turn.
    return jax.lax.scan(_folded, _key_of(seed), parts, unroll=jax.default_backend() != "cpu")[0]


def _folded(key: PRNGKeyArray, part: ArrayLike) -> tuple[PRNGKeyArray, None]:
    return jax.random.fold_in(key, part), None


def number_of(seed: Seed) -> int:
    require_seed(seed)
    words = [seed] if isinstance(seed, int | np.integer) else jax.random.key_data(_key_of(seed)).tolist()
    return int.from_bytes(np.array(words, ">u4").tobytes())


def generator_for(seed: Seed, purpose: str) -> np.random.Generator:
    """The host-side twin of `key_for`."""
    return np.random.default_rng([number_of(seed), _code(purpose)])
