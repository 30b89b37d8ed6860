"""Choose the features that stand for a number.

A number is expanded in a linear B-spline basis with knots at its quantiles: the two knots round it
share an x of 1 in proportion to how near they are. Beside those it gets a standardised linear term,
the trend, and frequent values get an indicator feature.
"""

from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fm_core import defaults
from fm_core.data.csr import CSRBatch, entries, value_at
from fm_core.encoding.allocator import NO_FEATURE, FeatureAllocator
from fm_core.encoding.value_counts import NumberCounts, min_count_for_own_feature
from fm_core.jit.compiler import kernel
from fm_core.options import Options

MAX_NUMBER = 1e150
"""Larger numbers are clipped to this one, whose square is still finite."""
_NO_POINTS, _NO_FEATURES = np.empty(0), np.empty(0, np.uint32)


class Trend(NamedTuple):
    """A linear term: x = (clip(number, low, high) - centre) / scale."""

    centre: float
    scale: float
    low: float
    high: float


class Basis(NamedTuple):
    """The knots, exact values and trend that suit some numbers. The arrays are sorted."""

    knots: np.ndarray = _NO_POINTS
    exact: np.ndarray = _NO_POINTS
    trend: Trend | None = None


class LinearSpline(NamedTuple):
    """A `Basis` whose parts have features. With a trend alone, it is one dense feature.

    Attributes:
        knots: The sorted knots. A number beyond the first or last one counts as that knot.
        knot_features: Each knot's feature.
        exact: The sorted values that have an indicator feature.
        exact_features: Each of those values' feature.
        trend: The linear term, if there is one.
        trend_feature: The linear term's feature.
        missing: The feature of a missing number.
    """

    knots: np.ndarray = _NO_POINTS
    knot_features: np.ndarray = _NO_FEATURES
    exact: np.ndarray = _NO_POINTS
    exact_features: np.ndarray = _NO_FEATURES
    trend: Trend | None = None
    trend_feature: int = NO_FEATURE
    missing: int = NO_FEATURE

    def with_knots(self, new: np.ndarray, allocator: FeatureAllocator, role: str) -> Self:
        knots, features = _insert(self.knots, self.knot_features, new, allocator, role)
        return self._replace(knots=knots, knot_features=features)

    def with_exact(self, new: np.ndarray, allocator: FeatureAllocator, role: str) -> Self:
        exact, features = _insert(self.exact, self.exact_features, new, allocator, role)
        return self._replace(exact=exact, exact_features=features)

    def decode(self, rows: CSRBatch) -> np.ndarray:
        """Recover each row's number from its knots, or else from its trend. NaN is missing."""
        if not len(self.knots):
            if not self.trend:
                return np.full(rows.n_rows, np.nan)
            x = _sum_by_row(rows, np.array([self.trend_feature]), np.ones(1))
            gaps = _sum_by_row(rows, np.array([self.missing]), np.ones(1))
            return np.where(gaps, np.nan, x * self.trend.scale + self.trend.centre)
        shares = _sum_by_row(rows, self.knot_features, np.ones(len(self.knots)))
        sums = _sum_by_row(rows, self.knot_features, self.knots)
        numbers = np.divide(sums, shares, out=np.full(rows.n_rows, np.nan), where=shares > 0)
        is_exact = _sum_by_row(rows, self.exact_features, np.ones(len(self.exact))) > 0
        return np.where(is_exact, _sum_by_row(rows, self.exact_features, self.exact), numbers)

    def quantiles(self, levels: np.ndarray, means: np.ndarray) -> list[float]:
        """Estimate quantiles of the training numbers from `means`, each feature's mean x.

        Without knots, the numbers are taken to be normally distributed.
        """
        if not len(self.knots):
            centre, scale, *_ = self.trend or (0, 1)
            return list(map(NormalDist(centre, scale).inv_cdf, levels.tolist()))
        knots, shares = self.knots.copy(), means[self.knot_features].cumsum()
        if len(knots) == defaults.MAX_SPLINE_KNOTS:  # The end knots are extremes. Pull them in.
            knots[0] = max(knots[0], 3 * knots[1] - 2 * knots[2])
            knots[-1] = min(knots[-1], 3 * knots[-2] - 2 * knots[-3])
        return knots[np.searchsorted(shares, levels * shares[-1])].tolist()


def _sum_by_row(rows: CSRBatch, features: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return each row's sum of x times the amount of its feature, over these features."""
    sums, known = np.zeros(rows.n_rows), features >= 0
    if known.any():
        table = np.zeros(int(features.max()) + 1)
        table[features[known]] = amounts[known]
        _add_products(rows, table, sums)
    return sums


@kernel
def _add_products(rows: CSRBatch, table: np.ndarray, sums: np.ndarray) -> None:
    """Add x times `table[feature]` to each row's sum. Features past the table add nothing."""
    for row in range(len(sums)):
        for entry in entries(rows, row):
            if rows.indices[entry] < len(table):
                sums[row] += table[rows.indices[entry]] * value_at(rows.values, entry)


def _insert(
    points: np.ndarray, ids: np.ndarray, new: np.ndarray, allocator: FeatureAllocator, role: str
) -> tuple[np.ndarray, np.ndarray]:
    """Merge new points into sorted ones, and return them all with their feature ids."""
    new = np.setdiff1d(new, points)
    points = np.concatenate([points, new])
    order = np.argsort(points)
    return points[order], np.concatenate([ids, allocator.add(role, len(new))])[order]


def new_spline(basis: Basis, allocator: FeatureAllocator, part: str = "") -> LinearSpline:
    """Give features to a basis's trend and knots.

    The trend comes first, so that a sweep over the features gives it the slope before the knots
    can absorb that. Splines of one field share their priors, unless each names a `part` of its own.
    """
    spline = LinearSpline()
    if basis.trend:
        trend = Trend(*np.clip(basis.trend, -MAX_NUMBER, MAX_NUMBER).tolist())
        spline = LinearSpline(trend=trend, trend_feature=allocator.add_one("trend" + part))
    return spline.with_knots(basis.knots, allocator, "knot" + part)


def choose_basis(numbers: NumberCounts, options: Options) -> Basis:
    """Choose a basis for a column's numbers. If they have few values, each one is a knot."""
    values, n_rows = numbers.values, numbers.counts.sum()
    if not len(values):
        return Basis()
    trend = _trend(numbers, options.model == "linear" or options.numeric_encoding == "linear")
    if options.numeric_encoding == "linear":
        return Basis(trend=trend)
    affordable = n_rows // defaults.ROWS_PER_SPLINE_KNOT
    n_knots = int(np.clip(affordable, defaults.MIN_SPLINE_KNOTS, defaults.MAX_SPLINE_KNOTS))
    if len(values) <= n_knots:
        return Basis(values, trend=trend if len(values) > 1 else None)
    shares = np.cumsum(numbers.weight_sums) / numbers.weight_sums.sum()
    inner = values[np.searchsorted(shares, np.linspace(0, 1, n_knots)[1:-1])]
    return Basis(np.unique([values[0], *inner, values[-1]]), _exact_values(numbers), trend)


def _exact_values(numbers: NumberCounts) -> np.ndarray:
    """Choose the values that get an indicator feature.

    Whole numbers that mostly recur may be the ids of users or items. They get the features that
    categories would, beside the spline, and the fit learns whether their order matters.
    """
    values, counts = numbers.values, numbers.counts
    singletons = np.count_nonzero(counts < 2)
    if numbers.are_whole and singletons < defaults.MAX_ID_SINGLETON_SHARE * counts.sum():
        return values[counts >= min_count_for_own_feature(counts)]
    is_frequent = counts >= defaults.MIN_EXACT_VALUE_ROWS
    gaps = np.diff(values)
    is_fine = not numbers.are_whole and len(values) >= defaults.MIN_MEASURED_VALUES
    if is_fine and np.median(gaps) < 2 * np.quantile(gaps, 0.1):  # The values fill a grid.
        padded = np.pad(counts, defaults.SPIKE_WINDOW // 2, "reflect")
        windows = sliding_window_view(padded, defaults.SPIKE_WINDOW)[is_frequent]
        is_frequent[is_frequent.copy()] = counts[is_frequent] >= defaults.SPIKE_RATIO * np.median(
            windows, 1
        )
    frequent = np.flatnonzero(is_frequent)
    by_count = frequent[np.argsort(-counts[frequent], kind="stable")]
    return np.sort(values[by_count[: defaults.MAX_EXACT_VALUES]])


def _trend(numbers: NumberCounts, extrapolates: bool) -> Trend:
    """Standardise the numbers. Only a linear model or encoding extrapolates past their range."""
    centre, deviation = numbers.mean_and_deviation()
    scale = deviation or max(abs(centre), 1.0)
    if extrapolates:
        return Trend(centre, scale, -np.inf, np.inf)
    (low, high), reach = numbers.values[[0, -1]], defaults.TREND_CLIP_DEVIATIONS * scale
    return Trend(centre, scale, max(low, centre - reach), min(high, centre + reach))
