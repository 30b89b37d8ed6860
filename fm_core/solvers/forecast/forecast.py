"""Set the weights of a date field's forecast features.

A future day should score like a weighted average of past periods. `series` chooses the weights from
the targets alone, once for the level and once for the interactions with other fields. They are then
applied to what a model has learned about each period. A future row still holds the entries of the
last moment of training, so its forecast feature gets the difference.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fm_core import defaults
from fm_core.data.csr import (
    CSRBatch,
    join_rows,
    keep_entries,
    row_of_entries,
    take_rows,
    values_of,
)
from fm_core.data.dataset import Dataset
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.datetime import DatetimeField
from fm_core.encoding.parsing.dates import DAY
from fm_core.losses import Loss
from fm_core.models.parameters import FEATURE_VARIANCES, Parameters
from fm_core.solvers.calibration import ScoreHistogram, bias_correction
from fm_core.solvers.forecast.series import Periods, period_weights

_PROBES = defaults.FORECAST_PROBES


def forecast_fields(encoder: Encoder) -> list[DatetimeField]:
    dates = (field for field in encoder.fields if isinstance(field, DatetimeField))
    return [field for field in dates if len(field.forecast_features)]


@dataclass(frozen=True)
class Forecast:
    """What turns a model's weights for past periods into those of future days.

    Attributes:
        loss: It gives the link.
        features: (days). The forecast features.
        sources: The features that the field's probes hold.
        mixture: (days, sources). A forecast feature's factors are this mixture of theirs.
        probes: A few typical rows, dated in each past period and then on each future day.
        levels: (days, periods). Each past period's weight in a future day's mean score.
        smoother: (periods, periods). It gives each period's mean score without its shock.
        shares: (periods). Each one's share of the rows.
    """

    loss: Loss
    features: np.ndarray
    sources: np.ndarray
    mixture: np.ndarray
    probes: CSRBatch
    levels: np.ndarray
    smoother: np.ndarray
    shares: np.ndarray

    @classmethod
    def fit(
        cls, encoder: Encoder, field: DatetimeField, loss: Loss, data: Dataset, end: float
    ) -> "Forecast | None":
        """Learn from rows that end at the moment `end`. None means that none has a date."""
        seconds = field.decode_values(data.rows)
        if not len(dated := np.flatnonzero(~np.isnan(seconds))):
            return None
        if len(dated) < len(data):
            data, seconds = data.take(dated), seconds[dated]
        days, is_own = seconds // DAY, encoder.field_of == encoder.position(field.name)
        period_of = _period_of(days, end // DAY)
        totals = np.bincount(period_of, data.weights)
        weekdays = np.zeros(len(totals))
        weekdays[period_of] = days % 7
        past = Periods(np.bincount(period_of, days * data.weights) / totals, weekdays)
        ahead = end // DAY + 1 + np.arange(len(field.forecast_features))
        future = Periods(ahead, ahead % 7)
        noise = np.bincount(period_of, data.weights.astype(np.float64) ** 2) / totals**2
        level, slopes = _series(data, period_of, np.where(is_own, 0, encoder.means))
        levels = period_weights(past, level, noise, future)
        interactions = period_weights(past, slopes, noise, future) if slopes.size else levels

        typical = np.random.default_rng(0).integers(len(data), size=_PROBES)
        probe_days = np.vstack([_spread(days, period_of), np.repeat(ahead[:, None], _PROBES, 1)])
        dates = field.encode_until((probe_days * DAY + seconds[typical] % DAY).ravel(), end)
        others = take_rows(data.rows, np.tile(typical, len(probe_days)))
        probes = join_rows(keep_entries(others, ~is_own[others.indices]), dates)

        sources, mean_x = _mean_x(
            keep_entries(dates, ~np.isin(dates.indices, field.forecast_features))
        )
        mixture = interactions.future @ mean_x[: len(totals)] - mean_x[len(totals) :]
        shares = totals / totals.sum()
        return cls(loss, field.forecast_features, sources, mixture, probes, *levels, shares)

    def apply(self, parameters: Parameters) -> None:
        """Set the forecast features' weights and factors, in place."""
        parameters.factors[self.features] = self.mixture @ parameters.factors[self.sources]
        parameters.linear[self.features] = 0
        n_probes, n_draws = self.probes.n_rows, parameters.draws
        scores = [parameters.score_draws(self.probes, np.full(n_probes, d)) for d in range(n_draws)]
        by_period = np.reshape(scores, (n_draws, -1, _PROBES))
        past, future = np.split(by_period, [len(self.shares)], axis=1)
        means = past.mean(axis=2)
        changes = means @ self.levels.T - future.mean(axis=2)
        allowances, variance = self._shocks(
            past, future + changes[..., None], means @ self.smoother.T
        )
        parameters.linear[self.features] = changes.T + allowances
        if parameters.is_compact:  # It has no draws to spread.
            parameters.state[FEATURE_VARIANCES][self.features] = variance

    def _shocks(
        self, past: np.ndarray, future: np.ndarray, smooth: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Each draw's allowance for shocks like those of the past, and the variance of those.

        The draws are spread as widely as the shocks were, which widens intervals. All are then
        shifted so that the mean prediction is right through the link, as in Duan's smearing.
        """
        shocks = (past.mean(axis=2) - smooth).mean(axis=0)
        mean = self.shares @ shocks
        deviation = math.sqrt(self.shares @ (shocks - mean) ** 2)
        quantiles = (np.random.default_rng(0).permutation(len(past)) + 0.5) / len(past)
        spread = mean + deviation * np.array(list(map(NormalDist().inv_cdf, quantiles)))
        if not self.loss.refits_bias:
            return spread, deviation**2
        week = future[:, :7]
        shocked = past + (week.mean(axis=(1, 2))[:, None] - smooth)[..., None]
        rate = self.shares @ self.loss.predictions(shocked).mean(axis=(0, 2))
        scores = (week + spread[:, None, None]).ravel()
        wanted = Dataset(self.probes, np.full(len(scores), rate), np.ones(len(scores)))
        return spread + bias_correction(
            self.loss, [ScoreHistogram.of(scores, wanted)]
        ), deviation**2


def _period_of(days: np.ndarray, last_day: float) -> np.ndarray:
    """Number the periods. Each is one weekday of a block of weeks, or one day of a short log."""
    weeks_back = (last_day - days).clip(0) // 7
    blocks = weeks_back // (weeks_back.max() // defaults.FORECAST_BLOCKS + 1)
    codes = (blocks * 7 + days % 7).astype(np.intp)
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def _spread(days: np.ndarray, period_of: np.ndarray) -> np.ndarray:
    """Some days (periods, probes) of each period, taken from its rows."""
    counts, order = np.bincount(period_of), np.argsort(period_of.astype(np.uint16), kind="stable")
    steps = np.arange(_PROBES) * counts[:, None] // _PROBES
    return days[order[(np.cumsum(counts) - counts)[:, None] + steps]]


def _mean_x(dates: CSRBatch) -> tuple[np.ndarray, np.ndarray]:
    """The features that these probes hold, and their mean x in each period or day."""
    features, columns = np.unique(dates.indices, return_inverse=True)
    sums = np.zeros((dates.n_rows // _PROBES, len(features)))
    np.add.at(sums, (row_of_entries(dates) // _PROBES, columns), values_of(dates))
    return features, sums / _PROBES


def _series(data: Dataset, period_of: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each period's mean target, and its correlations with the most frequent features.

    Both are scaled so that one row has a variance of 1. `means` holds the features' mean x.
    """
    totals = np.bincount(period_of, data.weights)[:, None]
    level = np.bincount(period_of, data.weights * data.targets)[:, None] / totals
    residuals = data.targets - level[period_of, 0]
    # With one row in a period, its residual is zero. So the divisor counts degrees of freedom.
    freedom = 1 - len(totals) / len(data)
    variance = np.average(residuals**2, weights=data.weights) / freedom if freedom else 1
    deviation = math.sqrt(variance) or 1.0

    spread = means * (1 - means)
    frequent = np.argsort(-spread, kind="stable")[: defaults.FORECAST_SERIES]
    frequent = frequent[spread[frequent] > 0]
    column_of = np.full(len(means), -1, np.int8)
    column_of[frequent] = np.arange(len(frequent))
    rows = keep_entries(data.rows, column_of[data.rows.indices] >= 0)
    owners, shape = row_of_entries(rows), (len(totals), len(frequent))
    cells = period_of[owners] * len(frequent) + column_of[rows.indices]
    products = (data.weights * residuals)[owners] * values_of(rows)
    covariances = np.bincount(cells, products, math.prod(shape)).reshape(shape) / totals
    return level / deviation, covariances / deviation / np.sqrt(spread[frequent])
