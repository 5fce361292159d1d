"""How far a model is from its targets, on held-out rides."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wmjax.engine import At, Readout, per_ride, readout
from wmjax.model import Taxi
from wmjax.rides import Rides, State, ideal
from wmjax.run import replay


@readout
def _errors(
    logits: Float[Array, "vocabulary"], at: At, *, tokens: Int[Array, "tokens"], targets: Array | None
) -> dict[str, Array]:
    errors = {"held_out_loss": -jax.nn.log_softmax(logits)[tokens[at.state.position + 1]]}
    if targets is not None:
        errors["held_out_kl"] = ideal.kl_divergence(targets[at.state.position], logits)
    return errors


def _has_a_target(length: Int[Array, "rides"], state: State) -> Int[Array, "*shape"]:
    return jnp.where((state.depth >= 0) & (state.position + 1 < length[state.ride_seed]), 0, -1)


class Validation:
    """Nats for each move or `end`: the cross-entropy, and for random walks the KL from the ideal driver."""

    def __init__(self, taxi: Taxi, rides: Rides) -> None:
        self._rides = rides = rides.renumbered()
        targets = ideal.ride_log_probs(taxi.world, rides, taxi.longest_walk) if taxi.data == "random-walks" else None
        errors = _errors(tokens=per_ride(rides.tokens), targets=None if targets is None else per_ride(targets))
        self._readout: Readout = errors.at_logits().total_by(jax.tree_util.Partial(_has_a_target, rides.length), 1)

    def __call__(self, taxi: Taxi) -> dict[str, float]:
        (totals,) = replay(taxi.unfenced(), self._rides, [self._readout])  # a user's rides may leave the map
        return {name: float(mean[0]) for name, mean in totals.mean.items()}


def held_out_kl(taxi: Taxi, rides: Rides) -> float:
    """From the ideal driver to the model, on random walks."""
    return Validation(taxi.replace(data="random-walks"), rides)(taxi)["held_out_kl"]
