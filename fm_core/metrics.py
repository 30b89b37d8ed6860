"""Weighted measures of how well predictions match targets."""

import numpy as np

from fm_core import defaults

Metrics = dict[str, float | None]
"""Metrics by name. The first is the one that models are compared by. None means undefined."""

_SMALLEST_PROBABILITY = 1e-15
_CURVE_POINTS = 10


def log_losses(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's negative log likelihood, for probabilities and labels or rates from 0 to 1."""
    yes, no = (np.log(side.clip(_SMALLEST_PROBABILITY)) for side in (predictions, 1 - predictions))
    return -(targets * yes + (1 - targets) * no)


def mean_absolute_error(predictions: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> float:
    """Here and below, `shares` are row weights that sum to 1."""
    return float(shares @ np.abs(predictions - targets))


def r2(predictions: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> float | None:
    """The share of the targets' variance that the predictions explain."""
    variance = shares @ (targets - shares @ targets) ** 2
    return float(1 - shares @ (predictions - targets) ** 2 / variance) if np.ptp(targets) else None


def roc_auc(predictions: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> float | None:
    """The chance that a positive row outranks a negative one. A tie counts as half."""
    level = np.unique(predictions, return_inverse=True)[1]
    yes, no = np.bincount(level, shares * targets), np.bincount(level, shares * (1 - targets))
    pairs = yes.sum() * no.sum()
    return float(yes @ (np.cumsum(no) - no / 2) / pairs) if pairs else None


def calibration(predictions: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> float | None:
    """The mean prediction over the mean target."""
    rate = shares @ targets
    return float(shares @ predictions / rate) if rate else None


def calibration_curve(
    predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> list[list[float]]:
    """The mean prediction and mean outcome in each tenth of the rows, from low to high."""
    groups = np.array_split(np.argsort(predictions), min(_CURVE_POINTS, len(predictions)))
    return [
        [float(np.average(side[group], weights=weights[group])) for side in (predictions, targets)]
        for group in groups
    ]


def mean_and_error(numbers: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The weighted mean and its standard error."""
    shares = weights / weights.sum(dtype=np.float64)
    mean = shares @ numbers
    return float(mean), float(np.linalg.norm(shares * (numbers - mean)))


def is_significant(
    gains: np.ndarray, weights: np.ndarray, n_errors: float = defaults.SIGNIFICANT_ERRORS
) -> bool:
    """A one-sided z-test of whether the weighted mean of the rows' gains is above zero."""
    mean, error = mean_and_error(gains, weights)
    return mean > n_errors * error
