"""What a trained model says about itself: its metrics, baselines and important fields."""

from typing import Any

import numpy as np

from fm_core.data.dataset import Dataset
from fm_core.encoding.encoder import Encoder
from fm_core.explain import Explainer
from fm_core.metrics import Metrics, calibration_curve
from fm_core.models.parameters import Parameters
from fm_core.solvers.validation import Validation
from fm_core.training.split import TrainingData

Curve = list[tuple[int, float]]
"""The validation error after some of the epochs or sweeps."""

_MOST_EXPLAINED_FIELDS = 300  # The table of interactions grows with the square of the fields.
_ROUNDING = 1e-7  # This is the relative error of float32 weights.


def _constant_baseline(data: TrainingData, validation: Validation) -> np.ndarray:
    """The mean target of the training rows. Like the model, it has not seen the validation rows."""
    held, total, mean_of_all = data.held_out, data.weight_sum, data.space.mean_target
    weights = held.weights.astype(np.float64)
    mean = mean_of_all * total - weights @ held.targets
    mean /= max(total - weights.sum(), _ROUNDING * total)
    lowest, highest = validation.loss.prediction_range
    if not lowest + _ROUNDING < mean < highest - _ROUNDING:
        mean = mean_of_all  # With one class in training, a probability of 0 is too easy to beat.
    if validation.negative_rate != 1:
        mean /= mean + (1 - mean) / validation.negative_rate
    return np.full(len(validation.data), mean)


def no_findings() -> dict[str, Any]:
    """The report's entries for a fit without validation rows."""
    return {"metrics": None, "standard_errors": None, "baselines": {}, "curve": []}


def validation_report(
    data: TrainingData, predictions: np.ndarray | None, linear: np.ndarray | None, curve: Curve
) -> dict[str, Any]:
    """The report's entries, from the model's and a linear model's validation predictions."""
    if data.validation is None or predictions is None:
        return {"held_out_rows": 0, **no_findings(), "calibration": []}
    baselines = {"constant": _constant_baseline(data, data.validation), "linear": linear}
    return {
        "held_out_rows": len(predictions),
        **measurements(data, predictions),
        "baselines": {
            name: _metrics(data, theirs) for name, theirs in baselines.items() if theirs is not None
        },
        "curve": [
            {"step": step, "loss": error * data.encoder.target.scale} for step, error in curve
        ],
    }


def _as_users_see(
    data: TrainingData, predictions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The validation rows' predictions and outcomes in the target's units, and their weights."""
    target, validation = data.encoder.target, data.validation
    assert validation is not None
    return target.decode(predictions), target.outcomes(validation.data.targets), validation.weights


def _metrics(data: TrainingData, predictions: np.ndarray, rows: Any = slice(None)) -> Metrics:
    return data.space.loss.evaluate(*(part[rows] for part in _as_users_see(data, predictions)))


def measurements(data: TrainingData, predictions: np.ndarray) -> dict[str, Any]:
    """The metrics, their standard errors by batch means, and the calibration curve.

    The batches are runs of time, or sets of whole groups, so what their rows share is counted.
    """
    metrics, blocks = _metrics(data, predictions), data.holdout.blocks()
    batches = [_metrics(data, predictions, blocks == block) for block in np.unique(blocks)]
    errors: Metrics = {}
    for name in metrics:
        found = [value for batch in batches if (value := batch[name]) is not None]
        errors[name] = float(np.std(found, ddof=1) / len(found) ** 0.5) if len(found) > 1 else None
    curve = calibration_curve(*_as_users_see(data, predictions))
    return {"metrics": metrics, "standard_errors": errors, "calibration": curve}


def importance_report(encoder: Encoder, parameters: Parameters, sample: Dataset) -> dict[str, Any]:
    """Field importance and interactions, as the mean sizes of the Shapley terms over `sample`."""
    if encoder.n_fields > _MOST_EXPLAINED_FIELDS or (encoder.sparse and encoder.n_fields == 1):
        return {}
    explainer = Explainer(encoder, parameters)
    inner_means = explainer.measure_inner_means(sample.rows, sample.weights)
    if any(inner_means):
        explainer = Explainer(encoder, parameters, inner_means)
    importance, table = explainer.summary(sample.rows, sample.weights)
    return {
        "inner_means": inner_means,
        "importance": dict(zip(explainer.names, importance.tolist(), strict=True)),
        "interactions": {"fields": explainer.names, "table": table.tolist()},
    }
