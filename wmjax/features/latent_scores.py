"""How much an autoencoder explains, and which intersections have a latent of their own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from wmjax.engine import At, Readout, Totals
from wmjax.engine.edits import Vector
from wmjax.errors import InputError
from wmjax.features.decoder import intersection
from wmjax.intervals import Estimate, mean_interval, ratio_interval
from wmjax.model import Taxi
from wmjax.rides import Rides, State
from wmjax.run import replay

if TYPE_CHECKING:
    from wmjax.features.autoencoder import Autoencoder

_OWN_F1 = 0.8


class Examined(NamedTuple):
    matches: pd.DataFrame
    scores: dict[str, Estimate]


class _Choice(NamedTuple):
    latent: Int[np.ndarray, "nodes"]
    threshold: Float[np.ndarray, "nodes"]
    mutual: Bool[np.ndarray, "nodes"]  # no other intersection suits that latent better
    seen: Bool[np.ndarray, "nodes"]
    alive: Bool[np.ndarray, "latents"]


def examined(taxi: Taxi, choice_rides: Rides, report_rides: Rides, subjects: Sequence["Autoencoder"]) -> list[Examined]:
    """The model reads each set of rides once, for all the subjects."""
    n_nodes = taxi.world.n_nodes

    def hook(subject: "Autoencoder", function: Any, **settings: Any) -> Readout:
        return subject._hook(Readout, function, **settings).at(subject.layers)

    def to_choose(subject: "Autoencoder") -> list[Readout]:
        return [subject.read().total_by(intersection, n_nodes), hook(subject, _squares).total_by(_after_a_move, 1)]

    def to_report(subject: "Autoencoder", choice: _Choice) -> list[Readout]:
        rule = {"latent": choice.latent, "threshold": choice.threshold}
        hits, claims = hook(subject, _hit, **rule), hook(subject, _claims, **rule)
        return [hits.total_by(intersection, n_nodes), claims.total_by(_after_a_move, 1), hook(subject, _variances)]

    def replayed(rides: Rides, groups: list[list[Readout]]) -> list[list[Any]]:
        values = iter(replay(taxi, rides, [each for group in groups for each in group]))
        return [[next(values) for _ in group] for group in groups]

    choices = [_chosen(*each) for each in replayed(choice_rides, list(map(to_choose, subjects)))]
    reports = replayed(report_rides, list(map(to_report, subjects, choices)))
    return [_reported(report_rides, choice, *report) for choice, report in zip(choices, reports, strict=True)]


def _chosen(by_node: Totals, squares: Totals) -> _Choice:
    """An intersection takes the latent with the highest cosine to its indicator, from half its mean there up."""
    sums, count, square = by_node.sum[:, 0], np.asarray(by_node.count), squares.sum[0, 0]
    cosine, nodes = sums / np.sqrt(np.outer(count, square)).clip(1e-30), np.arange(len(count))
    latent = cosine.argmax(axis=1)
    threshold = (sums[nodes, latent] / count.clip(1) / 2).astype(np.float32)
    return _Choice(latent, threshold, cosine.argmax(axis=0)[latent] == nodes, count > 0, square > 0)


def _reported(rides: Rides, choice: _Choice, hits: Totals, claims: Totals, variances: np.ndarray) -> Examined:
    (node,) = np.nonzero(choice.seen & (hits.count > 0))
    if not len(node):
        raise InputError("the choice rides and the report rides move to no intersection in common")
    right, visits, claimed = hits.sum[node, 0], hits.count[node], claims.sum[0, 0, node]
    f1 = 2 * right / (visits + claimed)
    own = (f1 >= _OWN_F1) & choice.mutual[node]
    rule = {"node": node, "latent": choice.latent[node], "threshold": choice.threshold[node], "visits": visits}
    matches = pd.DataFrame(
        rule | {"precision": right / claimed.clip(1), "recall": right / visits, "f1": f1, "own": own}
    )
    explained, whole = variances.sum(axis=(1, 2), dtype=float).T
    scores = {
        "variance explained": ratio_interval(explained, whole, rides.pair, share=False),
        "own latent": mean_interval(own),
        "f1": mean_interval(f1, share=True),
        "alive": mean_interval(choice.alive),
    }
    return Examined(matches, scores)


def _after_a_move(state: State) -> Int[Array, "*shape"]:
    return jnp.minimum(intersection(state), 0)


def _squares(h: Vector, at: At, *, fitted: "Autoencoder") -> Float[Array, "latents"]:
    return fitted.encode(h) ** 2


def _claims(h: Vector, at: At, *, fitted: "Autoencoder", latent: Array, threshold: Array) -> Bool[Array, "nodes"]:
    return fitted.encode(h)[latent] > threshold


def _hit(h: Vector, at: At, *, fitted: "Autoencoder", latent: Array, threshold: Array) -> Bool[Array, ""]:
    return _claims(h, at, fitted=fitted, latent=latent[at.state.node], threshold=threshold[at.state.node])


def _variances(h: Vector, at: At, *, fitted: "Autoencoder") -> Float[Array, "2"]:
    """What is explained, and all there is."""
    left, whole = (jnp.square(h - guess).sum() for guess in (fitted.decode(fitted.encode(h)), fitted.centre))
    return jnp.stack([whole - left, whole]) * (intersection(at.state) >= 0)
