"""What the features that are learned by gradient share: one loop, and one form of table."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, Float

from wmjax import progress
from wmjax.errors import InputError, require_between
from wmjax.intervals import Estimate
from wmjax.reductions import full_precision

_STEPS_A_LOOK = 20  # looking at the loss makes the host wait for the device


def require_budget(steps: int, batch_size: int, learning_rate: float) -> None:
    require_between("steps", steps, 1, 2**31 - 1)
    require_between("the batch size", batch_size, 1, 2**24)
    require_between("the learning rate", learning_rate, 1e-6, 100)


def descend[Params](
    title: str,
    loss: Callable[[Params, Any], tuple[Float[Array, ""], Any]],
    params: Params,
    batches: Iterable[Any],
    *,
    steps: int,
    direction: optax.GradientTransformation,
    rate: float,
    mend: Callable[[Params, Any, Array], Params] = lambda params, notes, share_done: params,
) -> Params:
    """The rate falls to zero. `loss` also gives notes on its batch, with which `mend` follows each step."""
    optimiser = optax.chain(direction, optax.scale_by_learning_rate(optax.linear_schedule(rate, 0.0, steps)))

    @jax.jit  # anew for each fit, so that it sees what a user's function reads from outside as that is now
    @full_precision()
    def step(params: Any, moments: Any, batch: Any, share_done: Array) -> tuple[Any, Any, Array]:
        (value, notes), gradient = jax.value_and_grad(loss, has_aux=True)(params, batch)
        changes, moments = optimiser.update(gradient, moments)
        spoilt = 0 * optax.tree.norm(gradient)
        return mend(optax.apply_updates(params, changes), notes, share_done), moments, value + spoilt

    moments = optimiser.init(params)  # type: ignore[arg-type]
    with progress.share_done(title) as show:
        for done, batch in enumerate(itertools.islice(batches, steps), 1):
            params, moments, value = step(params, moments, batch, done / steps)
            if done % _STEPS_A_LOOK == 0 or done == steps:
                if not np.isfinite(value):
                    raise InputError(f"the loss or its gradient was NaN or infinite within {done:,} steps")
                show(done / steps, f"loss {value:.3g}")
    return jax.device_get(params)


def beside_control(real: dict[str, Estimate], name: str, control: dict[str, Estimate]) -> pd.DataFrame:
    """One row a measure, with the columns of a probe's scores."""
    mine, other = (pd.DataFrame(list(each.values())) for each in (real, control))
    mine.insert(0, "measure", list(real))
    return mine.assign(control=name).join(other.drop(columns="n").add_prefix("control_"))
