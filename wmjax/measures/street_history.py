"""How much of a ride's history does the model need to work out where a street leads?

Street steering supposes that the last state is enough. Here one ride gets whole states, at every layer, from another
that really ends at the street's start. Then the street's move is fed, and judged as in street steering.
"""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from wmjax.engine import activations, patch, read
from wmjax.features import ClassMeans
from wmjax.features.means import every_layer
from wmjax.measures.street_steer import TOP, mid_ride_tokens, rank_of_growth, recovered
from wmjax.measures.study import Study, require_some
from wmjax.model import Taxi
from wmjax.pytree import take
from wmjax.rides import Rides
from wmjax.rides.pairs import walks_into
from wmjax.run import sweep


def _trial(taxi: Taxi, streets: tuple[Rides, Rides, Array], places: ClassMeans, first: Array) -> dict[str, Array]:
    (host, donor, target), layers = streets, every_layer(taxi)
    (cache,), (plain,) = (read(taxi, rides, [activations().at(layers)]) for rides in (donor, host))
    position = jnp.arange(host.tokens.shape[1])
    given = patch(cache=cache, of=donor).at(layers).where((position >= first) & (position < position[-1]))
    (patched,) = read(taxi, host, [activations().at(layers)], edits=[given])
    return {"rank": rank_of_growth(patched[:, -1] - plain[:, -1], places, target)}


def recovered_by_history(study: Study) -> pd.DataFrame:
    """The share of streets recovered for each part of the history that is `given`, at the layer that reads it best."""
    taxi, (source, move, target) = study.taxi, study.taxi.world.streets()
    host = Rides.of(mid_ride_tokens(study, len(source)))
    donor, sound = walks_into(taxi.world, Rides.between(source, host.goal), host.n_moves, study.rng("street history"))
    kept = sound & taxi.has_word[donor.origin]
    choosing = study.for_choosing[source[kept]]
    require_some(choosing.any() and not choosing.all(), "streets to spare for choosing a layer")
    host, donor = (Rides.of(np.column_stack([each.tokens, move])) for each in (host, donor))

    last = host.tokens.shape[1] - 2
    parts = {"the last state": last, "the last two": last - 1, "every move": 2, "the origin and goal too": 0}
    streets, shared = take((host, donor, target), kept), {"places": study.features.places}
    rows = []
    for given, ranks in zip(
        parts, sweep(_trial, taxi, streets, shared=shared, first=[*parts.values()])["rank"], strict=True
    ):
        layer = study.best_layer((ranks[choosing, 1:] <= TOP).mean(axis=0))
        reported = pd.DataFrame({"source": source[kept], "rank": ranks[:, layer]})[~choosing]
        rows.append({"given": given, "read_layer": layer} | recovered(reported)._asdict())
    return pd.DataFrame(rows)
