"""95% intervals over independent items: rides, scenes or intersections, never tokens."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Shaped
from numpy.typing import ArrayLike
from scipy import stats

_RESAMPLES = 1000
_MAX_RESAMPLED_AT_ONCE = 2**23


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    n: int


def mean_interval(items: Shaped[np.ndarray, "n"]) -> Estimate:
    """Wilson's interval for successes, which stays honest at 0% and 100%; the bootstrap for other numbers."""
    if items.dtype != bool or not len(items):
        return bootstrap(np.mean, items)
    low, high = stats.binomtest(int(items.sum()), len(items)).proportion_ci(method="wilson")
    return Estimate(float(items.mean()), float(low), float(high), len(items))


def bootstrap(statistic: Callable[..., Any], *columns: Shaped[np.ndarray, "n"]) -> Estimate:
    """Percentile interval of `statistic(*columns, axis=-1)`, resampling the columns' rows together."""
    n = len(columns[0])
    value = float(statistic(*columns, axis=-1)) if n else np.nan
    if n < 2:
        return Estimate(value, np.nan, np.nan, n)
    batch = max(1, _MAX_RESAMPLED_AT_ONCE // n)
    options: dict[str, Any] = {"n_resamples": _RESAMPLES, "batch": batch, "method": "percentile", "rng": 0}
    low, high = stats.bootstrap(columns, statistic, paired=True, vectorized=True, **options).confidence_interval
    return Estimate(value, float(low), float(high), n)


def ratio_interval(hits: Shaped[np.ndarray, "n"], tries: Shaped[np.ndarray, "n"]) -> Estimate:
    """A rate pooled over tokens, resampled over the rides that they come from."""
    return bootstrap(lambda hits, tries, axis: hits.sum(axis) / tries.sum(axis).clip(1), hits, tries)


def pooled_mean(values: ArrayLike, ride: ArrayLike) -> Estimate:
    """`ratio_interval`, from one value for each state and the ride that it belongs to."""
    _, group = np.unique(np.asarray(ride), return_inverse=True)
    return ratio_interval(np.bincount(group, np.asarray(values, float)), np.bincount(group))


def pooled_intervals(statistics: Callable[[np.ndarray], np.ndarray], sums: Shaped[np.ndarray, "n k"]) -> list[Estimate]:
    """For statistics of the columns' totals: `statistics` maps (resamples, k) to (resamples, results)."""
    n = len(sums)
    resampled = statistics(np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), _RESAMPLES) @ sums)
    columns = statistics(sums.sum(axis=0, keepdims=True))[0], *np.quantile(resampled, [0.025, 0.975], axis=0)
    return [Estimate(float(value), float(low), float(high), n) for value, low, high in zip(*columns, strict=True)]


def quartiles(values: pd.Series, *by: Any) -> pd.DataFrame:
    """One row a group: the median as `value`, with the quartiles as `low` and `high`. They show spread, not error."""
    groups = values.groupby(list(by), observed=True)
    columns = {"value": groups.median(), "low": groups.quantile(0.25), "high": groups.quantile(0.75)}
    return pd.DataFrame(columns | {"n": groups.count()}).reset_index()


def median_interval(items: Shaped[np.ndarray, "n repeats"]) -> Estimate:
    """The median of all entries, resampled over rows."""
    return bootstrap(lambda rows, axis: np.median(items[rows], axis=(-2, -1)), np.arange(len(items)))


def means_table(samples: Mapping[Any, ArrayLike], *keys: str) -> pd.DataFrame:
    """A tidy table with one row a sample: its keys, then its mean, interval and n."""
    rows = [(*key, *mean_interval(np.asarray(items))) for key, items in samples.items()]
    return pd.DataFrame(rows, columns=[*keys, *Estimate._fields])
