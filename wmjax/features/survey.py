"""Every feature that the indicators need, fitted in one streamed pass over the rides."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from wmjax.engine import At, readout
from wmjax.engine.fitted import Source
from wmjax.errors import Undefined
from wmjax.features.compass import BINS, Compass, bearing_bin
from wmjax.features.decoder import intersection
from wmjax.features.means import ClassMeans, states_of
from wmjax.model import Taxi
from wmjax.rides import Rides, State
from wmjax.run import replay
from wmjax.world.graph import NO_COORDINATES


@dataclasses.dataclass(frozen=True)
class Survey:
    """What `survey` fits.

    Attributes:
        places: `ClassMeans` by intersection.
        moves: `ClassMeans` by the move just made.
        prompt: `ClassMeans` of the origin token and the goal token.
        covariance: (layers, width, width) That of the states.
        arrivals: (intersections, moves) The visits to each, by the move that made them.
    """

    places: ClassMeans
    moves: ClassMeans
    prompt: ClassMeans
    fitted_compass: Compass | None  # None in a world with no coordinates
    covariance: Float[np.ndarray, "layers width width"]
    arrivals: Int[np.ndarray, "nodes moves"]

    @property
    def compass(self) -> Compass:
        """The goal `Compass`. It is undefined in a world with no coordinates."""
        if self.fitted_compass is None:
            raise Undefined(NO_COORDINATES)
        return self.fitted_compass

    def places_net_of_move(self, layer: int) -> Float[np.ndarray, "nodes width"]:
        """The aₙ of the least-squares fit h ≈ aₙ + bₘ, where m is the move just made, centred."""
        places, shares = (np.asarray(self.places.offsets[layer]), self.arrivals / self.places.count.clip(1)[:, None])
        within = np.diag(self.moves.count) - self.arrivals.T @ shares
        excess = self.moves.count[:, None] * self.moves.offsets[layer] - self.arrivals.T @ places
        net = places - shares @ np.linalg.lstsq(within, excess, rcond=1e-6)[0]
        return (net - np.average(net, axis=0, weights=self.places.count)).astype(np.float32)


def _move(state: State) -> Int[Array, "*shape"]:
    return jnp.where(state.depth >= 1, state.token, -1)


def _prompt_token(state: State) -> Int[Array, "*shape"]:
    return jnp.where(state.depth < 1, state.position, -1)


def _after_a_move(state: State) -> Int[Array, "*shape"]:
    return jnp.where(state.depth >= 1, 0, -1)


def _intersection_and_bin(metres: Float[Array, "nodes 2"], state: State) -> Int[Array, "*shape"]:
    which = bearing_bin(metres, state)
    return jnp.where(which >= 0, state.node * BINS + which, -1)


def _intersection_and_move(n_moves: int, state: State) -> Int[Array, "*shape"]:
    return jnp.where(state.depth >= 1, state.node * n_moves + state.token, -1)


@readout
def _nothing(h: Float[Array, "width"], at: At) -> tuple[()]:
    return ()


def survey(taxi: Taxi, rides: Rides, *, site: str = "resid_post") -> Survey:
    """Fit the intersections' features and the goal compass, at every layer and in one pass. Gives a `Survey`."""
    n_nodes, states = taxi.world.n_nodes, states_of(source := Source.of_every_layer(taxi, site))
    n_moves = taxi.world.end
    metres = taxi.world.metres if taxi.world.has_coordinates else np.zeros((n_nodes, 2))
    by_node, by_move, by_prompt_token, by_bin, visits, arrivals, products = replay(
        taxi,
        rides,
        [
            states.total_by(intersection, n_nodes),
            states.total_by(_move, n_moves),
            states.total_by(_prompt_token, 2),
            states.total_by(Partial(bearing_bin, metres), BINS),
            _nothing().at(0).total_by(Partial(_intersection_and_bin, metres), n_nodes * BINS),
            _nothing().at(0).total_by(Partial(_intersection_and_move, n_moves), n_nodes * n_moves),
            states.total_by(_after_a_move, 1, outer=True),
        ],
    )
    places = ClassMeans.of(by_node, intersection, source)
    by_bin = by_bin.replace(sum=source.by_layer(by_bin.sum, axis=1))
    covariance = source.by_layer(products.mean[0]) - np.einsum("li,lj->lij", places.centre, places.centre, dtype=float)
    compass = Compass.of(by_bin, visits.count.reshape(n_nodes, BINS), places, covariance)
    return Survey(
        places,
        ClassMeans.of(by_move, _move, source),
        ClassMeans.of(by_prompt_token, _prompt_token, source),
        compass if taxi.world.has_coordinates else None,
        covariance,
        arrivals.count.reshape(n_nodes, n_moves),
    )
