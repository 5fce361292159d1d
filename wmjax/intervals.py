"""95% intervals over independent items: rides, scenes or intersections, never tokens."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Shaped
from numpy.typing import ArrayLike
from scipy import stats

_Z = 1.959963984540054  # the normal distribution's 97.5% point
_RESAMPLES = 1000
_MAX_RESAMPLED_AT_ONCE = 2**23


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    n: int


def mean_interval(items: Shaped[np.ndarray, "n"]) -> Estimate:
    """Wilson's interval for successes, which stays honest at 0% and 100%; the bootstrap for other numbers."""
    if not len(items):
        return Estimate(np.nan, np.nan, np.nan, 0)
    return Estimate(*next(mean_intervals(items[None], items.dtype == bool).itertuples(index=False)))


def mean_intervals(samples: Shaped[np.ndarray, "samples n"], shares: bool) -> pd.DataFrame:
    """`mean_interval` of each row. `shares` says that an item is a success, or the mean of several."""
    n, mean = samples.shape[1], samples.mean(axis=1, dtype=np.float64)
    if samples.dtype == bool:
        return _estimates(mean, _wilson(mean, n), n)
    ends = _resampled_means(samples)
    if shares:  # where all fail or all succeed, resampling would claim certainty
        ends = np.where((mean == 0) | (mean == 1), _wilson(mean, n), ends)
    return _estimates(mean, ends, n)


def difference_intervals(changes: Shaped[np.ndarray, "samples n"]) -> pd.DataFrame:
    """For paired successes, with changes from −1 to 1. Bonett and Price's interval adds one gain and one loss."""
    n, total = changes.shape[1], changes.sum(axis=1)
    centre = total / (n + 2)
    spread = _Z * np.sqrt(((np.square(changes).sum(axis=1) + 2) / (n + 2) - centre**2) / (n + 2))
    return _estimates(total / n, np.clip([centre - spread, centre + spread], -1, 1), n)


def _estimates(value: np.ndarray, ends: Shaped[np.ndarray, "2 samples"], n: int) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(Estimate._fields, (value, *ends, n), strict=True)))


def _wilson(share: Shaped[np.ndarray, "samples"], n: int) -> Shaped[np.ndarray, "2 samples"]:
    centre, spread = share + _Z**2 / (2 * n), _Z * np.sqrt((share * (1 - share)).clip(0) / n + (_Z / (2 * n)) ** 2)
    low, high = np.array([centre - spread, centre + spread]) / (1 + _Z**2 / n)
    return np.array([np.where(share == 0, 0, low), np.where(share == 1, 1, high)])


def _resampled_sums(samples: Shaped[np.ndarray, "samples n"]) -> Shaped[np.ndarray, "samples resamples"]:
    """The draws of `bootstrap`, as counts, so that all samples are resampled by one matrix product."""
    n, rows, rng, sums = samples.shape[1], samples.astype(np.float64), np.random.default_rng(0), []
    at_once = max(1, _MAX_RESAMPLED_AT_ONCE // (2 * n))
    for done in range(0, _RESAMPLES, at_once):
        drawn = rng.integers(n, size=(min(at_once, _RESAMPLES - done), n))
        counts = np.bincount((drawn + n * np.arange(len(drawn))[:, None]).ravel(), minlength=drawn.size)
        sums.append(rows @ counts.reshape(drawn.shape).T.astype(np.float64))
    return np.hstack(sums)


def _middle(resampled: Shaped[np.ndarray, "samples resamples"]) -> Shaped[np.ndarray, "2 samples"]:
    return np.quantile(np.sort(resampled), [0.025, 0.975], axis=1)  # sorting first is the faster way


def _resampled_means(samples: Shaped[np.ndarray, "samples n"]) -> Shaped[np.ndarray, "2 samples"]:
    n, ends = samples.shape[1], np.full((2, len(samples)), np.nan)
    at_once = max(1, _MAX_RESAMPLED_AT_ONCE // max(n, 4 * _RESAMPLES))
    for first in range(0, len(samples) if n > 1 else 0, at_once):
        ends[:, first : first + at_once] = _middle(_resampled_sums(samples[first : first + at_once]) / n)
    return ends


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
    columns = statistics(sums.sum(axis=0, keepdims=True))[0], *_middle(statistics(_resampled_sums(sums.T).T).T)
    return [Estimate(float(x), float(low), float(high), len(sums)) for x, low, high in zip(*columns, strict=True)]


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
