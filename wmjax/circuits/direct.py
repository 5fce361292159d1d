"""Direct logit attribution: what each head and MLP adds to the logits, past all later blocks."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wmjax.circuits.findings import by_layer, judged, name_of
from wmjax.circuits.parts import require_rides
from wmjax.engine import At, Readout, activations, branch, fork
from wmjax.engine.passes import Prefix
from wmjax.engine.sites import LOGITS
from wmjax.errors import InputError
from wmjax.model import Taxi, Transformer
from wmjax.report import Finding
from wmjax.rides import Rides, State
from wmjax.rides.state import require_true_last_state
from wmjax.run import sweep

_ROUNDING = 1e-3  # of the parts' absolute sum


def logit_attribution(taxi: Taxi, rides: Rides, metric: Readout) -> Finding:
    """A `metric` that is linear in the logits, such as `goalward`, split into parts that add up to it.

    The final norm's scale is held at its value. Layer 0 has the embedding, and `other` is what biases and edits add.
    A model of your own is split into whole attention layers and MLPs.
    """
    if not isinstance(metric, Readout) or metric.site != LOGITS or not taxi.n_layers:
        raise InputError("logit attribution needs a model with blocks, and a metric that is placed with .at_logits()")
    require_rides(taxi, rides)
    require_true_last_state(taxi.world, rides)
    grid = sweep(_split, taxi, rides, prepare=fork, shared={"metric": metric}, once=[0])
    heads = [f"head {head}" for head in range(taxi.model.n_heads)] if _has_weights(taxi) else ["attention"]
    axes = {"layer": np.arange(taxi.n_layers + 1), "part": np.array([*heads, "mlp", "other", "embedding"])}
    whole = grid["whole"][0]
    grid = judged(grid.replace(axes=axes, values={"share": np.moveaxis(grid["shares"][0], 0, -1)}), whole, metric)
    shares, whole = grid["share"], whole[~np.isnan(whole)]
    if (np.abs(shares.sum(axis=(0, 1)) - whole) > _ROUNDING * np.abs(shares).sum(axis=(0, 1))).any():
        raise InputError(f"{name_of(metric)} is not linear in the last residual, so it has no such split; use patching")
    table = grid.summary()
    table = table[(table.part == "other") | ((table.layer == 0) == (table.part == "embedding"))].reset_index(drop=True)
    table.attrs["value"] = label = f"part of {name_of(metric)}"
    return Finding(table, by_layer(table, "part", f"Direct attribution of {whole.mean():.3g}", label))


def _has_weights(taxi: Taxi) -> bool:
    return isinstance(taxi.model, Transformer)


def _split(taxi: Taxi, prefix: Prefix, metric: Readout, once: Array) -> dict[str, Array]:
    blocks = range(1, taxi.n_layers + 1)
    sites = [activations().at(blocks, site) for site in ("z", "attn_out", "mlp_out")]
    # Not the prefix's residuals, which bfloat16 rounds in another way.
    z, attended, mlp, residuals, whole = branch(taxi, prefix, [*sites, activations().at([0, *blocks]), metric])
    if getattr(whole, "shape", None) != (len(prefix),):
        raise InputError("a metric must give one number for a state")
    slope, constant = jax.vmap(lambda h, state: _as_a_plane(taxi, metric, h, state))(residuals[:, -1], prefix.state)

    def along(vectors: Float[Array, "rides layers width"]) -> Float[Array, "rides layers 1"]:
        return jnp.einsum("rlw,rw->rl", vectors, slope)[..., None]

    heads = along(attended)
    if isinstance(taxi.model, Transformer):
        matrices = jnp.stack([taxi.model.params[f"block_{layer}"]["attn_out"]["kernel"] for layer in blocks])
        heads = (z * jnp.einsum("lvw,rw->rlv", matrices, slope).reshape(z.shape)).sum(axis=-1)
    named = jnp.concatenate([heads, along(mlp)], axis=2)
    other = along(jnp.diff(residuals, axis=1)) - named.sum(axis=2, keepdims=True)
    first = jnp.zeros_like(named[:, :1]), constant[:, None, None], along(residuals[:, :1])
    rows = [jnp.concatenate(each, axis=2) for each in (first, (named, other, 0 * other))]
    return {"shares": jnp.concatenate(rows, axis=1), "whole": whole}


def _as_a_plane(taxi: Taxi, metric: Readout, h: Float[Array, "width"], state: State) -> tuple[Array, Array]:
    """The metric's slope in the last residual and its value at zero, with the final norm's scale held as at `h`."""
    model, at = taxi.model, At(jnp.int32(taxi.n_layers), state)

    def of_residual(x: Float[Array, "width"]) -> Array:
        first = metric.n_words(taxi)
        logits = model.unembed_as(h, x, first) if isinstance(model, Transformer) else model.unembed(x, first)
        return metric.function(logits, at, **metric.settings)

    constant, slope = jax.value_and_grad(of_residual)(jnp.zeros_like(h))
    return slope, constant
