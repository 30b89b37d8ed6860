"""Which features stand for a number: hats over its quantiles, frequent exact values, a trend."""

from typing import NamedTuple

import numpy as np

from fm_core.options import Options

MOST_KNOTS = 12
FEWEST_KNOTS = 3
ROWS_PER_KNOT = 20
EXACT_COUNT = 10  # rows that a value needs for a feature of its own
MOST_EXACT = 100_000
_ENOUGH_SINGLETONS = 20  # to train a fallback on
_MOST_SINGLETON_SHARE = 1 / 3  # of the rows; it estimates how often a new row has a new value
TREND_REACH = 4.0  # standard deviations, past which a clamped trend stays level

NO_POINTS = np.empty(0)


class Trend(NamedTuple):
    """x = (the number, held between low and high, less centre) / scale."""

    centre: float
    scale: float
    low: float
    high: float


class Basis(NamedTuple):
    knots: np.ndarray = NO_POINTS  # sorted; a number is shared between the two round it
    exact: np.ndarray = NO_POINTS  # sorted; x = 1 for a number equal to one
    trend: Trend | None = None


def choose_basis(
    values: np.ndarray, weights: np.ndarray, counts: np.ndarray, options: Options
) -> Basis:
    """`values` are sorted and distinct, with each one's total weight and number of rows."""
    extrapolates = options.model == "linear" or options.numeric_encoding == "linear"
    trend = _trend(values, weights, extrapolates)
    if options.numeric_encoding == "linear":
        return Basis(trend=trend)
    wanted = int(np.clip(counts.sum() // ROWS_PER_KNOT, FEWEST_KNOTS, MOST_KNOTS))
    if len(values) <= wanted:
        return Basis(values, trend=trend if len(values) > 1 else None)
    return Basis(_quantiles(values, weights, wanted), _exact(values, counts), trend)


def _quantiles(values: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    shares = np.cumsum(weights) / weights.sum()
    inner = values[np.searchsorted(shares, np.linspace(0, 1, count)[1:-1])]
    return np.unique([values[0], *inner, values[-1]])


def rows_for_own_feature(counts: np.ndarray) -> int:
    """How often a category must occur. Values seen once are pooled if there are enough of them."""
    return 2 if np.count_nonzero(counts < 2) >= _ENOUGH_SINGLETONS else 1


def _may_be_ids(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether these are whole numbers that mostly recur, as the ids of users or items do."""
    singletons = np.count_nonzero(counts < 2)
    return not (values % 1).any() and singletons < _MOST_SINGLETON_SHARE * counts.sum()


def _exact(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The values that get a feature of their own.

    Possible ids get the features that categories would, beside the spline. The fit then learns
    whether their order matters, or only which one it is.
    """
    if _may_be_ids(values, counts):
        return values[counts >= rows_for_own_feature(counts)]
    frequent = np.flatnonzero(counts >= EXACT_COUNT)
    return np.sort(values[frequent[np.argsort(-counts[frequent], kind="stable")[:MOST_EXACT]]])


def _trend(values: np.ndarray, weights: np.ndarray, extrapolates: bool) -> Trend:
    shares = weights / weights.sum()
    centre = float((shares * values).sum())
    spread = float(np.sqrt((shares * (values - centre) ** 2).sum()))
    scale = spread if spread and len(values) > 1 else max(abs(centre), 1.0)
    if extrapolates:
        return Trend(centre, scale, -np.inf, np.inf)
    reach = TREND_REACH * scale
    return Trend(centre, scale, max(values[0], centre - reach), min(values[-1], centre + reach))
