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


class Evaluator:
    """Measures predictions of the validation rows as users will see them, in the target's units."""

    def __init__(self, data: TrainingData, validation: Validation) -> None:
        self._loss, self._target = validation.loss, data.encoder.target
        self.outcomes = self._target.outcomes(validation.data.targets)
        self.weights, self.decode = validation.weights, self._target.decode

    def metrics(self, decoded: np.ndarray, rows: Any = slice(None)) -> Metrics:
        return self._loss.evaluate(decoded[rows], self.outcomes[rows], self.weights[rows])


def _constant_baseline(data: TrainingData, validation: Validation) -> np.ndarray:
    """The mean target of the training rows. Like the model, it has not seen the validation rows."""
    weights, mean_of_all = validation.data.weights.astype(np.float64), data.space.mean_target
    total = data.n_rows + len(weights)  # The weights of all the rows sum to this.
    mean = mean_of_all * total - weights @ validation.data.targets
    mean /= max(total - weights.sum(), _ROUNDING * total)
    lowest, highest = validation.loss.prediction_range
    if not lowest + _ROUNDING < mean < highest - _ROUNDING:
        mean = mean_of_all  # With one class in training, a probability of 0 is too easy to beat.
    if validation.negative_rate != 1:
        mean /= mean + (1 - mean) / validation.negative_rate
    return np.full(len(weights), mean)


def no_findings() -> dict[str, Any]:
    """The report's entries for a fit without validation rows."""
    return {"metrics": None, "baselines": {}, "curve": []}


def validation_report(
    data: TrainingData, predictions: np.ndarray | None, linear: np.ndarray | None, curve: Curve
) -> dict[str, Any]:
    """The report's entries, from the model's and a linear model's validation predictions."""
    if data.validation is None or predictions is None:
        return {"held_out_rows": 0, **no_findings(), "calibration": []}
    evaluator, scale = Evaluator(data, data.validation), data.encoder.target.scale
    decoded = evaluator.decode(predictions)
    baselines = {"constant": _constant_baseline(data, data.validation), "linear": linear}
    return {
        "held_out_rows": len(decoded),
        "metrics": evaluator.metrics(decoded),
        "baselines": {
            name: evaluator.metrics(evaluator.decode(theirs))
            for name, theirs in baselines.items()
            if theirs is not None
        },
        "curve": [{"step": step, "loss": error * scale} for step, error in curve],
        "calibration": calibration_curve(decoded, evaluator.outcomes, evaluator.weights),
    }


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
