"""The next-token loss on a packed batch, with NextLat's terms beside it if there is a dynamics network."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from wmjax.model import Transformer
from wmjax.model.attention import attend_in_training
from wmjax.model.transformer import Params
from wmjax.pytree import Pytree
from wmjax.rides import ideal
from wmjax.training import nextlat
from wmjax.training.packing import Batch


class Student(Pytree):
    """All that is trained."""

    model: Transformer
    dynamics: Params | None = None  # NextLat's


def loss(
    student: Student,
    batch: Batch,
    starts: nextlat.Starts,
    total: Callable[[Array], Array] = lambda count: count,
    recompute: bool = False,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The loss, and its next-token part. With soft targets that is the cross-entropy less its floor.

    Where the batch is one device's part of a larger one, `total` adds a count up over the devices. The results
    are then this device's parts of the means.
    """

    def mean(values: Float[Array, "*shape"], where: Bool[Array, "*shape"]) -> Float[Array, ""]:
        return jnp.sum(values, where=where) / total(jnp.sum(where)).clip(1)

    model, batch = student.model, jax.tree.map(jnp.asarray, batch)
    h = model.last_residual(batch.token, batch.position, attend_in_training, recompute)
    # One row a token: with a third axis, the head's gradient would start from a slow transposed copy of the logits.
    states, flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (h, batch))
    if flat.ideal is None:
        errors = optax.softmax_cross_entropy_with_integer_labels(model.unembed(states), flat.next_token)
    else:
        errors = ideal.kl_divergence(flat.ideal, model.unembed(states))
    next_token = mean(errors, flat.counts)
    if student.dynamics is None:
        return next_token, next_token
    return next_token + nextlat.loss(model, student.dynamics, h, batch, starts, mean), next_token
