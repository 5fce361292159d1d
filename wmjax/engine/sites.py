"""The places in a block whose activations can be read and edited."""

from typing import get_args

import jax
import jax.numpy as jnp

from wmjax.errors import InputError
from wmjax.model import Model, Site
from wmjax.rides import State

SITES: tuple[Site, ...] = get_args(Site)
PATTERN: Site = "attn_pattern"
BY_HEAD = "q", "k", "v", PATTERN, "z"
OPTIONAL = "resid_mid", "mlp_hidden"  # a model need not tap these
LOGITS = "logits"  # for readouts alone


def layers_with(site: str, model: Model) -> range:
    return range(site != "resid_post", model.n_layers + 1)


def shape_at(site: str, model: Model, n_positions: int = 0) -> tuple[int, ...]:
    """Of one token's activation."""
    if site in BY_HEAD:
        return model.n_heads, n_positions if site == PATTERN else model.width // model.n_heads
    if site not in OPTIONAL:
        return (model.width,)
    if site not in (tapped := jax.eval_shape(_tapped, model, State.shaped(1, 1))):
        raise InputError(f"this model has no site {site}: its blocks do not tap it")
    return tapped[site].shape[2:]


def _tapped(model: Model, state: State) -> dict[str, jax.Array]:
    found: dict[str, jax.Array] = {}
    h = jnp.zeros((1, 1, model.width))
    model.prepare(state.goal[:, 0]).block(1, h, state, lambda q, k, v: v, found.setdefault)
    return found
