"""NextLat (Teoh et al., arXiv 2511.05963): each state must predict the later ones from the tokens between."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int

from wmjax.draws import key_for
from wmjax.model import Transformer
from wmjax.model.interface import Residual
from wmjax.model.transformer import Params
from wmjax.reductions import rows_of
from wmjax.rides.ideal import divergence
from wmjax.training.packing import Batch

HORIZON = 8
LATENT_WEIGHT, KL_WEIGHT = 1.0, 0.1
Starts = Int[Array, "rows starts"]  # the slots from which the dynamics are rolled out


class Dynamics(nn.Module):
    precision: str = "float32"

    @nn.compact
    def __call__(self, h: Residual, next_embedding: Residual) -> Residual:
        def dense(x: Array, width: int) -> Array:
            return nn.Dense(width, use_bias=False, dtype=self.precision, kernel_init=nn.initializers.normal(0.02))(x)

        x = nn.RMSNorm(epsilon=1e-5)(jnp.concatenate([next_embedding, h], axis=-1))
        for _ in range(2):
            x = nn.gelu(dense(x, 4 * h.shape[-1]), approximate=False)
        return h + dense(x, h.shape[-1])


def initial_dynamics(width: int, seed: int) -> Params:
    h = jnp.zeros((1, 1, width))
    return Dynamics().init(key_for(seed, "dynamics"), h, h)["params"]


def starts_for(turn: Int[Array, "rows"], n_tokens: int, stride: int) -> Starts:
    """Every `stride`-th slot, from one that changes with `turn`: the same loss on average, for less work."""
    return turn[:, None] % stride + jnp.arange(0, n_tokens, stride)


def loss(
    model: Transformer,
    dynamics: Params,
    residual: Residual,
    batch: Batch,
    starts: Starts,
    mean: Callable[[Array, Array], Array],
) -> Float[Array, ""]:
    """The latent and KL terms, averaged over the horizon. A step that crosses a ride's end is left out."""
    h, head = model.final_norm(residual), jax.lax.stop_gradient(model.head_rows)
    rows = jnp.arange(len(h))[:, None]

    def at(x: ArrayLike, ahead: int | Array) -> Array:
        return jnp.asarray(x).at[rows, starts + ahead].get(mode="fill", fill_value=0)

    def roll_on(predicted: Any, ahead: Array) -> tuple[Any, Array]:
        embedding = rows_of(model.params["embedding"]["tokens"], at(batch.token, ahead))
        predicted = Dynamics(model.precision).apply({"params": dynamics}, predicted, embedding)
        true = jax.lax.stop_gradient(at(h, ahead))
        latent = optax.huber_loss(predicted, true).mean(axis=-1)
        kl = divergence(*(jax.nn.log_softmax(each @ head.T) for each in (true, predicted)))
        in_ride = at(batch.counts, ahead) & (at(batch.position, ahead) >= ahead)
        return predicted, mean(LATENT_WEIGHT * latent + KL_WEIGHT * kl, in_ride)

    return jax.lax.scan(roll_on, at(h, 0), jnp.arange(1, HORIZON + 1))[1].mean()
