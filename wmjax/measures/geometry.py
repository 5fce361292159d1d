"""How the intersection features lie: superposed, packed by affordance, and laid out like the map. (Figs. 1, 10)"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from wmjax.features import ridge
from wmjax.features.means import dimensions_holding, unit
from wmjax.intervals import Estimate, mean_interval
from wmjax.measures.indicator import Indicator
from wmjax.measures.position_code import decode_layer
from wmjax.measures.study import Study, require_some

SMALLEST_GROUP = 5
_ROWS_AT_ONCE = 1024
_D90_RESAMPLES = 100


def seen_features(study: Study, layer: int) -> Float[np.ndarray, "seen width"]:
    """The features of the intersections that the fit visited."""
    places = study.features.places
    require_some(places.seen.sum() > 1 and np.any(places.offsets[layer]), "distinct intersection features")
    return np.asarray(places.offsets[layer])[places.seen]


def nearest_angles(features: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n"]:
    """Degrees from each feature to its nearest neighbour."""
    directions, nearest = np.asarray(unit(features)), []
    for start in range(0, len(features), _ROWS_AT_ONCE):
        cosines = directions[start : start + _ROWS_AT_ONCE] @ directions.T
        np.fill_diagonal(cosines[:, start:], -1)
        nearest.append(cosines.max(axis=1))
    return np.degrees(np.arccos(np.concatenate(nearest).clip(-1, 1)))


def random_features(study: Study, like: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n width"]:
    """The control: as many directions, spread at random over the whole residual."""
    return study.rng("random features").normal(size=like.shape).astype(np.float32)


def variances(features: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "width"]:
    """The features' variance along each principal direction, largest first."""
    return np.linalg.eigvalsh(features.T @ features)[::-1].clip(0)


def superposition(study: Study) -> Iterator[Indicator]:
    layer = decode_layer(study)
    features = seen_features(study, layer)
    control = random_features(study, features)
    angles = mean_interval(nearest_angles(features))
    yield Indicator("angle", angles, "intersections", layer, "random directions", nearest_angles(control).mean())

    def d90(rows: np.ndarray) -> int:
        return dimensions_holding(variances(rows), 0.9)

    # Resampling repeats features, which lowers the rank: keep its spread, and centre it on the estimate.
    rng, value, spectrum = study.rng("d90"), d90(features), variances(features)
    resampled = [d90(rng.choice(features, len(features))) for _ in range(_D90_RESAMPLES)]
    low, high = value + np.quantile(resampled, [0.025, 0.975]) - np.median(resampled)
    details = {"participation_ratio": spectrum.sum() ** 2 / (spectrum**2).sum(), "width": features.shape[1]}
    yield Indicator(
        "d90",
        Estimate(value, low, high, len(features)),
        "intersections",
        layer,
        "random directions",
        d90(control),
        details,
    )


def affordance_groups(
    study: Study,
) -> tuple[Bool[np.ndarray, "seen"], Bool[np.ndarray, "groups moves"], Int[np.ndarray, "members"]]:
    """Which seen intersections share their legal moves with enough others, those sets of moves, and who has which."""
    legal = np.asarray(study.taxi.world.legal)[study.features.places.seen]
    _, group, sizes = np.unique(legal, axis=0, return_inverse=True, return_counts=True)
    require_some(
        (sizes >= SMALLEST_GROUP).sum() > 1, f"two sets of legal moves that {SMALLEST_GROUP} intersections share"
    )
    members = sizes[group] >= SMALLEST_GROUP
    return members, *np.unique(legal[members], axis=0, return_inverse=True)


def nearest_is_own(features: Float[np.ndarray, "n width"], group: Int[np.ndarray, "n"]) -> Bool[np.ndarray, "n"]:
    """By cosine to the groups' means, with each feature left out of its own."""
    own = np.eye(group.max() + 1, dtype=bool)[group]
    sums = own.T @ features
    to_own = np.sum(features * unit(sums[group] - features), axis=1)
    return to_own > np.where(own, -np.inf, features @ unit(sums).T).max(axis=1)


def packed_features(study: Study, layer: int) -> Float[np.ndarray, "members width"]:
    """Net of the last move. On one-way streets it gives the legal moves away, even in an untrained model."""
    return study.features.places_net_of_move(layer)[study.features.places.seen][affordance_groups(study)[0]]


def affordance(study: Study) -> Iterator[Indicator]:
    layer = decode_layer(study)
    members, sets, group = affordance_groups(study)
    features = packed_features(study, layer)
    control = nearest_is_own(features, study.rng("shuffled groups").permutation(group)).mean()
    details = {
        "with_last_move": nearest_is_own(seen_features(study, layer)[members], group).mean(),
        "largest_group": np.bincount(group).max() / len(group),
        "groups": len(sets),
        "in_small_groups": int((~members).sum()),
    }
    estimate = mean_interval(nearest_is_own(features, group))
    row = Indicator("affordance", estimate, "intersections", layer, "shuffled groups", control, details)
    yield row.above_control().above("always the largest group", details["largest_group"])


def read_coordinates(study: Study, layer: int) -> tuple[Float[np.ndarray, "seen 2"], Bool[np.ndarray, "seen"]]:
    """Metres east and north predicted linearly from each feature, and the fifth that the fit did not see."""
    features, metres = seen_features(study, layer), study.taxi.world.metres[study.features.places.seen]
    held_out = study.rng("coordinates").permutation(len(features)) < len(features) / 5
    return np.asarray(ridge(features[~held_out], metres[~held_out])(features)), held_out
