"""A structural time series, fitted as a Gaussian process.

    mean of a period = level + trend + random walk + weekday + season + shock + sampling noise

Each part's variance is found by maximum marginal likelihood, with MacKay's fixed-point updates. A
part that the series does not show gets none, and shocks are never carried forward. The forecast is
linear in the series, so it is returned as a weight for each past period.
"""

from typing import NamedTuple

import numpy as np

from fm_core import defaults

_YEAR = 365.25
_LEVEL_VARIANCE = 100.0  # Beside a standardised target's, this leaves the level free.
_ITERATIONS = 20


class PeriodWeights(NamedTuple):
    """Weights of the past periods. Each row sums to 1.

    Attributes:
        future: (future days, periods). They give the forecasts.
        past: (periods, periods). They give each past period without its shock.
    """

    future: np.ndarray
    past: np.ndarray


class Periods(NamedTuple):
    """The mean day, counted since 1970, and the weekday of each of some periods."""

    days: np.ndarray
    weekdays: np.ndarray


def _lasting_parts(rows: Periods, past: Periods) -> dict[str, np.ndarray]:
    """The covariances (rows, past) of the parts that are carried forward, at unit variance."""
    first, span = past.days.min(), np.ptp(past.days) + 1
    new, old = (rows.days[:, None] - first) / span, (past.days - first) / span
    parts = {
        "trend": (new - 0.5) * (old - 0.5),
        "walk": np.minimum(new, old),
        "weekday": 1.0 * (rows.weekdays[:, None] == past.weekdays),
    }
    if span >= _YEAR - 7:
        years = (rows.days[:, None] - past.days) / _YEAR
        same_month = np.floor(rows.days[:, None] * 12 / _YEAR) % 12 == past.days * 12 // _YEAR % 12
        parts["season"] = (np.cos(2 * np.pi * years) + same_month) / 2
    return parts


def _shock_parts(past: Periods) -> dict[str, np.ndarray]:
    """Shocks of one period, and of a few days, as a storm or a promotion gives."""
    gaps = np.abs(past.days[:, None] - past.days)
    return {"shock": np.eye(len(gaps)), "spell": np.exp(-gaps / defaults.SHOCK_DAYS)}


class _Fit(NamedTuple):
    variances: dict[str, float]
    precision: np.ndarray
    log_likelihood: float


def _fit(parts: dict[str, np.ndarray], series: np.ndarray, noise: np.ndarray) -> _Fit:
    stacked, n_series = np.array(list(parts.values())), series.shape[1]
    flat, fixed = stacked.reshape(len(parts), -1), np.diag(noise) + _LEVEL_VARIANCE
    variances = np.full(len(parts), series.var(axis=0).mean() / len(parts) + 1e-9)
    is_weekday, is_shock = (
        np.array(list(parts)) == "weekday",
        np.isin(list(parts), ["shock", "spell"]),
    )
    for _ in range(_ITERATIONS):
        used, covariance = variances, fixed + (variances @ flat).reshape(fixed.shape)
        precision = np.linalg.inv(covariance)
        pulls = precision @ series
        observed, expected = flat @ (pulls @ pulls.T).ravel() / n_series, flat @ precision.ravel()
        variances = variances * np.clip(observed / np.maximum(expected, 1e-12), 0.01, 10)
        variances = np.maximum(
            variances, is_weekday * defaults.WEEKDAY_SHARE * (variances @ is_shock)
        )
    deviance = n_series * np.linalg.slogdet(covariance)[1] + (pulls * series).sum()
    return _Fit(dict(zip(parts, used.tolist(), strict=True)), precision, -deviance / 2)


def period_weights(
    past: Periods, series: np.ndarray, noise: np.ndarray, future: Periods
) -> PeriodWeights:
    """Fit one model to all of `series` (periods, any number). `noise` is the sampling variance."""
    parts = _lasting_parts(past, past) | _shock_parts(past)
    if len(past.days) < defaults.MIN_FORECAST_PERIODS:
        parts = {"shock": parts["shock"]}
    series = series - series.mean(axis=0)
    fit = _fit(parts, series, noise)
    # A period far from what all the others predict is an outlier, and then counts for little.
    diagonal = np.diag(fit.precision)
    squares = ((fit.precision @ series) ** 2).mean(axis=1) / diagonal
    if (excess := np.maximum(squares / defaults.OUTLIER_DEVIATIONS**2, 1) ** 2 - 1).any():
        noise = noise + excess / diagonal
        fit = _fit(parts, series, noise)
    if "trend" in parts:
        simpler = _fit({name: parts[name] for name in parts if name != "trend"}, series, noise)
        if fit.log_likelihood - simpler.log_likelihood < defaults.TREND_EVIDENCE:
            fit = simpler

    def weights(rows: Periods) -> np.ndarray:
        lasting = _lasting_parts(rows, past).items()
        covariance = sum(fit.variances.get(name, 0) * part for name, part in lasting)
        found = (covariance + _LEVEL_VARIANCE) @ fit.precision
        return found + (1 - found.sum(axis=1, keepdims=True)) / len(noise)

    return PeriodWeights(weights(future), weights(past))
