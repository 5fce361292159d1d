"""How much of a ride's history does the model need to work out where a street leads?

Street steering supposes that the last state is enough. Here a ride really ends at the street's start, and keeps its
last few states whole, at every layer. The earlier ones are hidden, and the rest is as in street steering.
"""

import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from wmjax.engine import activations, patch, read
from wmjax.features import ClassMeans
from wmjax.features.means import every_layer
from wmjax.measures.street_steer import TOP, mid_ride_tokens, rank_of_growth, recovered
from wmjax.measures.study import Study, require_some
from wmjax.model import Taxi
from wmjax.rides import Rides, State
from wmjax.rides.pairs import walks_into
from wmjax.run import replay, sweep

# An average is like no real state, and another ride contradicts what is kept. So both are tried.
_HIDDEN_BY = {"their average": True, "another ride's": False}


def _trial(
    taxi: Taxi,
    streets: tuple[Rides, Rides, Array],
    places: ClassMeans,
    averages: Float[Array, "tokens layers width"],
    averaged: Array,
    first_kept: Array,
) -> dict[str, Array]:
    (rides, others, target), layers = streets, every_layer(taxi)
    states, position = [activations().at(layers)], jnp.arange(rides.tokens.shape[1])
    true, stand_in = read(taxi, rides, states)[0], jnp.where(averaged, averages, read(taxi, others, states)[0])

    def after_the_move(first_kept: Array) -> Float[Array, "streets layers width"]:
        # The kept states are patched too, or they would be computed anew from the stand-ins before them.
        history = patch(cache=jnp.where(position[:, None, None] < first_kept, stand_in, true), of=rides)
        return read(taxi, rides, states, edits=[history.at(layers).where(position < position[-1])])[0][:, -1]

    return {"rank": rank_of_growth(after_the_move(first_kept) - after_the_move(position[-1]), places, target)}


def _position(state: State) -> Int[Array, "*shape"]:
    return state.position


def recovered_by_history(study: Study) -> pd.DataFrame:
    """The share of streets recovered, by the states that are `kept` and by what the rest are `replaced_by`."""
    taxi, (source, move, target) = study.taxi, study.taxi.world.streets()
    real = Rides.of(mid_ride_tokens(study, len(source)), world=taxi.world)
    starts, n_moves = Rides.between(source, real.goal, world=taxi.world), np.asarray(real.n_moves)
    routes, sound = walks_into(taxi.world, starts, n_moves, study.rng("street history"))
    usable = sound & taxi.has_word[routes.origin]
    choosing = study.for_choosing[source[usable]]
    require_some(choosing.any() and not choosing.all(), "streets to spare for choosing a layer")
    rides, others = (
        Rides.of(np.column_stack([each.tokens, move])[usable], world=taxi.world) for each in (routes, real)
    )
    n_tokens = rides.tokens.shape[1]
    (by_position,) = replay(taxi, rides, [activations().at(every_layer(taxi)).total_by(_position, n_tokens)])

    parts = {"the last state": n_tokens - 2, "the last two": n_tokens - 3, "every move": 2, "the whole ride": 0}
    grid = sweep(
        _trial,
        taxi,
        (rides, others, target[usable]),
        shared={"places": study.features.places, "averages": by_position.mean.astype(np.float32)},
        averaged=[*_HIDDEN_BY.values()],
        first_kept=[*parts.values()],
    )
    rows = []
    for (rest, kept), ranks in zip(itertools.product(_HIDDEN_BY, parts), np.concatenate(grid["rank"]), strict=True):
        layer = study.best_layer((ranks[choosing, 1:] <= TOP).mean(axis=0))
        reported = pd.DataFrame({"source": source[usable], "rank": ranks[:, layer]})[~choosing]
        rows.append({"kept": kept, "replaced_by": rest, "read_layer": layer} | recovered(reported)._asdict())
    return pd.DataFrame(rows)
