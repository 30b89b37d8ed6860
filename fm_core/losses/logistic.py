"""Cross-entropy, for labels of 0 and 1 and for rates between them."""

import math

import numpy as np

from fm_core import metrics
from fm_core.data.dataset import Dataset
from fm_core.jit.compiler import f32, inline
from fm_core.losses.base import Loss, WorkingRows
from fm_core.losses.polya_gamma import draw_polya_gamma
from fm_core.solver_names import SWEEP_SOLVERS

_SMALLEST_RATE = 1e-6  # This keeps the log-odds of a single class finite.
_SMALLEST_CURVATURE = 1e-30


@inline
def logistic_loss(score: float, target: float) -> tuple[float, float]:
    """The cross-entropy of sigmoid(score) and its gradient, in a form that cannot overflow."""
    tail = math.exp(-abs(score))
    probability = (f32(1) if score >= 0 else tail) / (f32(1) + tail)
    return max(score, f32(0)) - score * target + math.log(f32(1) + tail), probability - target


class Logistic(Loss):
    """The loss of logistic regression. A score is the log-odds of the positive label."""

    name = "logistic"
    task = "binary"
    solvers = (*SWEEP_SOLVERS, *Loss.solvers)
    refits_bias = True
    prediction_range = (0, 1)
    error_name = "log_loss"
    other_metrics = {"auc": metrics.roc_auc, "calibration": metrics.calibration}  # noqa: RUF012

    def inverse_link(self, score: float) -> float:
        return 1 / (1 + math.exp(-score))

    def value_and_gradient(self, score: float, target: float) -> tuple[float, float]:
        return logistic_loss(score, target)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -scores))

    def values_and_gradients(
        self, scores: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return np.logaddexp(0, scores) - scores * targets, self.predictions(scores) - targets

    def initial_score(self, mean_target: float) -> float:
        return math.log((mean_target + _SMALLEST_RATE) / (1 - mean_target + _SMALLEST_RATE))

    def information(self, mean_target: float) -> float:
        """The Fisher information of a label, beside that of a balanced one."""
        return 4 * mean_target * (1 - mean_target)

    def strata(self, targets: np.ndarray) -> list[np.ndarray]:
        """The two classes, so that rare positives are validated in proportion."""
        return [np.flatnonzero(targets == 0), np.flatnonzero(targets > 0)]

    def moved(self, predictions: np.ndarray, means: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Scale the odds."""
        yes, no = predictions * wanted * (1 - means), (1 - predictions) * (1 - wanted) * means
        return np.divide(yes, yes + no, out=predictions.copy(), where=yes + no > 0)

    def row_errors(self, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return metrics.log_losses(predictions, targets)

    def error(self, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        return float(np.average(self.row_errors(predictions, targets), weights=weights))

    def irls_rows(self, data: Dataset, scores: np.ndarray) -> WorkingRows:
        """Replace each row's loss by a parabola with the same gradient.

        Its curvature is |y - p| / 2, whose expectation is Newton's p (1 - p). Unlike a Newton step,
        this one cannot throw the weight of a rare feature past its best value.
        """
        rates, probabilities = data.targets, self.predictions(scores)
        # A rate stands for its successes and its failures, whose parabolas add up.
        ups, downs = rates * self.predictions(-scores), (1 - rates) * probabilities
        curvatures = np.maximum(ups + downs, _SMALLEST_CURVATURE) / 2
        residuals, precisions = (ups - downs) / curvatures, data.weights * curvatures
        return WorkingRows(scores + residuals, residuals, precisions)

    def augmented_rows(
        self, data: Dataset, scores: np.ndarray, rng: np.random.Generator
    ) -> WorkingRows:
        """The Pólya-Gamma step: given a draw of its precision, a logistic row is Gaussian."""
        trials = data.weights / f32(self.dispersion)
        precisions = draw_polya_gamma(rng, trials, scores)
        targets = (data.targets - f32(0.5)) * trials / precisions
        return WorkingRows(targets, targets - scores, precisions)


class Probit(Logistic):
    """The link of libFM's ALS classifiers. It serves imported models, and no solver fits it."""

    name = "probit"
    solvers = ()

    def inverse_link(self, score: float) -> float:
        return 0.5 * math.erfc(-score / math.sqrt(2))

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.vectorize(self.inverse_link)(scores)
