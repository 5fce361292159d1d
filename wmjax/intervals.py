"""95% intervals that rest on independent units: origin-goal pairs, intersections or trials, never tokens.

Items with one label in `units`, such as the rides of one pair, count as one draw. Without `units` each item is one.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike
from scipy import sparse, stats

_Z = 1.959963984540054  # the normal distribution's 97.5% point
_RESAMPLES = 1000
_MAX_RESAMPLED_AT_ONCE = 2**23
_LEAN = 0.5  # in units that all fail; with less, simulated intervals over a dozen pairs cover too rarely

Units = ArrayLike | None
Sums = Float[np.ndarray, "samples units"]
Sizes = Float[np.ndarray, "units"]
Ends = Float[np.ndarray, "2 samples"]


class Estimate(NamedTuple):
    """A `value`, its 95% interval from `low` to `high`, and the number `n` of items behind it."""

    value: float
    low: float
    high: float
    n: int  # items


NOTHING = Estimate(np.nan, np.nan, np.nan, 0)


def mean_interval(items: Shaped[np.ndarray, "n"], units: Units = None, *, share: bool = False) -> Estimate:
    """Booleans are a `share`, and so may be numbers from 0 to 1."""
    return ratio_interval(items, np.ones(len(items)), units, share=share or items.dtype == bool)


def ratio_interval(
    hits: Shaped[np.ndarray, "n"], tries: Shaped[np.ndarray, "n"], units: Units = None, *, share: bool
) -> Estimate:
    """The sum of `hits` over that of `tries`, as for a rate pooled over tokens."""
    if not np.any(tries):
        return NOTHING
    return Estimate(*next(_ratios(np.asarray(hits)[None], tries, units, share).itertuples(index=False)))


def pooled_mean(values: ArrayLike, states: pd.DataFrame) -> Estimate:
    """From one value for each row of a table of states, which has their `ride` and `pair`. `n` counts the rides."""
    return mean_interval(np.asarray(values), states.pair)._replace(n=states.ride.nunique())


def mean_intervals(samples: Shaped[np.ndarray, "samples n"], shares: bool, units: Units = None) -> pd.DataFrame:
    """`mean_interval` of each row."""
    return _ratios(samples, np.ones(samples.shape[1]), units, shares)


def difference_intervals(changes: Shaped[np.ndarray, "samples n"], units: Units = None) -> pd.DataFrame:
    """For paired successes, with changes from −1 to 1. Bonett and Price's interval adds one gain and one loss."""
    sums, (sizes,) = (_by_unit(each, units) for each in (changes, np.ones((1, changes.shape[1]))))
    mean, k = sums.sum(axis=1) / sizes.sum(), _effective_units(sizes)
    centre, square = k * mean / (k + 2), k * _variance(sums, sizes) + mean**2
    spread = _Z * np.sqrt(((k * square + 2) / (k + 2) - centre**2) / (k + 2))
    return _estimates(mean, np.clip([centre - spread, centre + spread], -1, 1), changes.shape[1])


def _ratios(hits: Shaped[np.ndarray, "samples n"], tries: ArrayLike, units: Units, share: bool) -> pd.DataFrame:
    sums, (sizes,) = _by_unit(hits, units), _by_unit(np.asarray(tries)[None], units)
    ends = _share_ends(sums, sizes) if share else _resampled_ratios(sums, sizes)
    return _estimates(sums.sum(axis=1) / sizes.sum(), ends, hits.shape[1])


def _estimates(value: np.ndarray, ends: Ends, n: int) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(Estimate._fields, (value, *ends, n), strict=True)))


def _numbered(units: Units, n: int) -> Int[np.ndarray, "n"]:
    return np.arange(n) if units is None else pd.factorize(np.asarray(units))[0]


def _by_unit(samples: Shaped[np.ndarray, "samples n"], units: Units) -> Sums:
    unit = _numbered(units, n := samples.shape[1])
    if unit.max() + 1 == n:
        return samples.astype(np.float64)
    return samples @ sparse.csr_array((np.ones(n), (np.arange(n), unit)))


def _effective_units(sizes: Sizes) -> float:
    """Kish's number: how many units of equal size would be as informative."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def _variance(sums: Sums, sizes: Sizes) -> Float[np.ndarray, "samples"]:
    """Of the pooled ratio. A large unit pulls the ratio towards itself, so it is compared with the others' alone."""
    total, k = sizes.sum(), np.count_nonzero(sizes)
    residuals = sums - sums.sum(axis=1, keepdims=True) * (sizes / total)
    return np.square(residuals) @ np.square((1 - 1 / k) / (total - sizes).clip(1e-12 * total))


def _share_ends(sums: Sums, sizes: Sizes) -> Ends:
    """Wilson's interval, for as many independent successes as would have this variance (Korn and Graubard).

    With few failures or few successes that variance says little, so the count leans towards that of the units.
    Units of one success or failure each give Wilson's own interval.
    """
    share, k = (sums.sum(axis=1) / sizes.sum()).clip(0, 1), _effective_units(sizes)
    n = (share * (1 - share) + _LEAN / k) / (_variance(sums, sizes) + _LEAN / k**2)
    centre, spread = share + _Z**2 / (2 * n), _Z * np.sqrt(share * (1 - share) / n + (_Z / (2 * n)) ** 2)
    low, high = np.array([centre - spread, centre + spread]) / (1 + _Z**2 / n)
    return np.array([np.where(share == 0, 0, low), np.where(share == 1, 1, high)])


def _resampled_counts(k: int, n: int) -> Iterator[Int[np.ndarray, "some units"]]:
    """How often each of `k` units is drawn, for as many resamples at a time as leave room for `n` numbers each."""
    rng, at_once = np.random.default_rng(0), max(1, _MAX_RESAMPLED_AT_ONCE // (2 * n))
    for done in range(0, _RESAMPLES, at_once):
        drawn = rng.integers(k, size=(min(at_once, _RESAMPLES - done), k))
        yield np.bincount((drawn + k * np.arange(len(drawn))[:, None]).ravel(), minlength=drawn.size).reshape(-1, k)


def _resampled_sums(sums: Sums) -> Float[np.ndarray, "samples resamples"]:
    k = sums.shape[1]
    return np.hstack([sums @ counts.T.astype(np.float64) for counts in _resampled_counts(k, k)])


def _middle(resampled: Float[np.ndarray, "samples resamples"], k: float) -> Ends:
    """Resampling few units gives too little spread, so the quantiles move out as Student's do (Hesterberg)."""
    if k <= 1:
        return np.full((2, len(resampled)), np.nan)
    tail = stats.norm.cdf(np.sqrt(k / (k - 1)) * stats.t.ppf(0.025, k - 1))
    return np.quantile(np.sort(resampled), [tail, 1 - tail], axis=1)  # sorting first is the faster way


def _resampled_ratios(sums: Sums, sizes: Sizes) -> Ends:
    sums, sizes = sums[:, sizes != 0], sizes[sizes != 0]
    at_once = max(1, _MAX_RESAMPLED_AT_ONCE // max(len(sizes), 4 * _RESAMPLES))
    parts = (_resampled_sums(np.vstack([sizes, sums[at : at + at_once]])) for at in range(0, len(sums), at_once))
    return np.hstack([_middle(each[1:] / each[0], _effective_units(sizes)) for each in parts])


def pooled_intervals(
    statistics: Callable[[np.ndarray], np.ndarray], items: Shaped[np.ndarray, "n k"], units: Units = None
) -> list[Estimate]:
    """For statistics of the columns' totals: `statistics` maps (resamples, k) to (resamples, results)."""
    sums, (sizes,) = _by_unit(items.T, units), _by_unit(np.ones((1, len(items))), units)
    ends = _middle(statistics(_resampled_sums(sums).T).T, _effective_units(sizes))
    columns = statistics(items.sum(axis=0, keepdims=True))[0], *ends
    return [Estimate(float(x), float(low), float(high), len(items)) for x, low, high in zip(*columns, strict=True)]


def median_interval(items: Shaped[np.ndarray, "n *repeats"], units: Units = None) -> Estimate:
    """The median of all entries. Those of one row are one item."""
    if not (n := len(items)):
        return NOTHING
    sizes, order = np.bincount(unit := _numbered(units, n)), np.argsort(items, axis=None)
    ranked, unit_of_rank = items.ravel()[order], unit[order // (items.size // n)]

    def medians(counts: Int[np.ndarray, "some units"]) -> Float[np.ndarray, "some"]:
        below = counts[:, unit_of_rank].cumsum(axis=1)
        half = below[:, -1:] / 2
        return (ranked[(below < half).sum(axis=1)] + ranked[(below <= half).sum(axis=1)]) / 2

    resampled = np.hstack([medians(counts) for counts in _resampled_counts(len(sizes), items.size)])
    low, high = _middle(resampled[None], _effective_units(sizes))[:, 0].tolist()
    return Estimate(float(np.median(items)), low, high, n)


def bootstrap(statistic: Callable[..., Any], *columns: Shaped[np.ndarray, "n ..."]) -> Estimate:
    """For any other `statistic(*columns)` of independent items. The columns' rows are resampled together."""
    if not (n := len(columns[0])):
        return NOTHING
    draws = np.random.default_rng(0).integers(n, size=(_RESAMPLES, n))
    resampled = np.array([[statistic(*(column[rows] for column in columns)) for rows in draws]])
    low, high = _middle(resampled, n)[:, 0].tolist()
    return Estimate(float(statistic(*columns)), low, high, n)


def quartiles(values: pd.Series, *by: Any) -> pd.DataFrame:
    """One row a group: the median as `value`, with the quartiles as `low` and `high`. They show spread, not error."""
    groups = values.groupby(list(by), observed=True)
    columns = {"value": groups.median(), "low": groups.quantile(0.25), "high": groups.quantile(0.75)}
    return pd.DataFrame(columns | {"n": groups.count()}).reset_index()


def estimates_table(estimates: Mapping[Any, Estimate], *keys: str) -> pd.DataFrame:
    """A tidy table with one row an estimate: its keys, then its value, interval and n."""
    return pd.DataFrame([(*key, *each) for key, each in estimates.items()], columns=[*keys, *Estimate._fields])
