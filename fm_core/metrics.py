"""Weighted measures of how well predictions match targets."""

import numpy as np

Metrics = dict[str, float | None]
_SMALLEST_CHANCE = 1e-15
_CURVE_POINTS = 10
_STANDARD_ERRORS = 2.0  # a smaller gain is too often luck


def row_losses(binary: bool, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's log loss, or squared error."""
    if not binary:
        return (predictions - targets) ** 2
    return -np.log(np.where(targets > 0, predictions, 1 - predictions).clip(_SMALLEST_CHANCE))


def loss(binary: bool, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """Log loss, or root mean squared error: what models are compared by."""
    mean = np.average(row_losses(binary, predictions, targets), weights=weights)
    return float(mean if binary else np.sqrt(mean))


def is_significant(gains: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the weighted mean of the rows' gains is above zero by more than chance."""
    shares = weights / weights.sum(dtype=np.float64)
    mean = shares @ gains
    return bool(mean > _STANDARD_ERRORS * np.linalg.norm(shares * (gains - mean)))


def measure(
    binary: bool, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> Metrics:
    """The loss first, then measures that are easier to read."""
    targets, share = targets.astype(np.float64), weights / weights.sum(dtype=np.float64)
    if binary:
        rate = share @ targets
        return {
            "log_loss": loss(binary, predictions, targets, weights),
            "auc": _area_under_roc(predictions, targets, share),
            "calibration": float(share @ predictions / rate) if rate else None,
        }
    errors = predictions - targets
    squared, variance = share @ errors**2, share @ (targets - share @ targets) ** 2
    return {
        "rmse": loss(binary, predictions, targets, weights),
        "mae": float(share @ np.abs(errors)),
        "r2": float(1 - squared / variance) if np.ptp(targets) else None,
    }


def headline(metrics: Metrics) -> float:
    return next(iter(metrics.values())) or 0.0


def _area_under_roc(
    predictions: np.ndarray, targets: np.ndarray, share: np.ndarray
) -> float | None:
    level = np.unique(predictions, return_inverse=True)[1]
    yes, no = np.bincount(level, share * targets), np.bincount(level, share * (1 - targets))
    pairs = yes.sum() * no.sum()
    return float(yes @ (np.cumsum(no) - no / 2) / pairs) if pairs else None


def calibration_curve(
    predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> list[tuple[float, float]]:
    """Mean prediction and mean outcome in each tenth of the rows, from low predictions to high."""
    groups = np.array_split(np.argsort(predictions), min(_CURVE_POINTS, len(predictions)))
    return [
        (
            float(np.average(predictions[group], weights=weights[group])),
            float(np.average(targets[group], weights=weights[group])),
        )
        for group in groups
    ]
