"""How the gate measures a model on some rows: by its loss, or by how it ranks their items."""

from abc import ABC, abstractmethod

import numpy as np

from fm_core import defaults
from fm_core.baselines import metric_in_prose
from fm_core.data.dataset import Dataset
from fm_core.losses import Loss
from fm_core.metrics import mean_and_error
from fm_core.predictor import Predictor
from fm_core.training.ranking_metrics import TOP, gains_of_model


class Judge(ABC):
    """The rows that its methods take have their targets in the user's units."""

    metric: str
    """The name of `figure` in prose."""

    @abstractmethod
    def predict(self, model: Predictor, rows: Dataset) -> np.ndarray:
        """What the other methods take as the model's predictions."""

    @abstractmethod
    def figure(self, predictions: np.ndarray, rows: Dataset) -> float:
        """The metric."""

    @abstractmethod
    def errors(self, predictions: np.ndarray, rows: Dataset) -> np.ndarray:
        """Each row's part of the metric. Lower is better."""

    @abstractmethod
    def skills(self, predictions: np.ndarray, rows: Dataset) -> np.ndarray:
        """Each row's part of a measure that is 0 for a model that knows nothing."""

    def shortage(self, rows: Dataset) -> str | None:
        """Why these rows are too few to compare on, as a clause."""
        if len(rows) < defaults.MIN_COMPARISON_ROWS:
            return f"a comparison needs {defaults.MIN_COMPARISON_ROWS} held-out rows"
        return None

    def contradicts(self, predictions: np.ndarray, rows: Dataset, has_skill: bool) -> bool:
        """Whether the rows' targets go against the champion's predictions, as wrong ones would."""
        return False


class LossJudge(Judge):
    def __init__(self, loss: Loss) -> None:
        self._loss, self.metric = loss, metric_in_prose(loss.error_name)

    def predict(self, model: Predictor, rows: Dataset) -> np.ndarray:
        return model.predict_encoded(rows.rows)

    def figure(self, predictions: np.ndarray, rows: Dataset) -> float:
        return self._loss.error(predictions, rows.targets, rows.weights)

    def errors(self, predictions: np.ndarray, rows: Dataset) -> np.ndarray:
        return self._loss.row_errors(predictions, rows.targets)

    def skills(self, predictions: np.ndarray, rows: Dataset) -> np.ndarray:
        """Their mean is the correlation. It ignores the level, which may rightly have moved."""
        return _standardized(predictions, rows.weights) * _standardized(rows.targets, rows.weights)

    def shortage(self, rows: Dataset) -> str | None:
        if (
            min(map(len, self._loss.strata(rows.targets)))
            < defaults.MIN_COMPARISON_EVENTS
            <= len(rows)
        ):
            return (
                f"a comparison needs {defaults.MIN_COMPARISON_EVENTS} held-out rows of each class"
            )
        return super().shortage(rows)

    def contradicts(self, predictions: np.ndarray, rows: Dataset, has_skill: bool) -> bool:
        """Test the calibration slope: 1 for a true model, 0 for noise, -1 for flipped labels."""
        if not np.ptp(rows.targets):
            return True
        x, y = (
            side - np.average(side, weights=rows.weights) for side in (predictions, rows.targets)
        )
        if (variance := np.average(x**2, weights=rows.weights)) <= 1e-12 * y.var():
            return False
        slope = np.average(x * y, weights=rows.weights) / variance
        error = mean_and_error(x * (y - slope * x) / variance, rows.weights)[1]
        highest = slope + defaults.SIGNIFICANT_ERRORS * error
        return bool(
            highest < 0 or (has_skill and slope < defaults.MIN_CALIBRATION_SLOPE and highest < 1)
        )


def _standardized(numbers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = numbers - np.average(numbers, weights=weights)
    return centred / (np.sqrt(np.average(centred**2, weights=weights)) or 1)


class RankingJudge(Judge):
    """A row's prediction is the discounted gain of its item's place in its context's top ten."""

    metric = f"DCG at {TOP}"

    def __init__(self, excludes_seen: bool) -> None:
        self._excludes_seen = excludes_seen

    def predict(self, model: Predictor, rows: Dataset) -> np.ndarray:
        return gains_of_model(model, rows, self._excludes_seen)

    def figure(self, predictions: np.ndarray, rows: Dataset) -> float:
        return float(np.average(predictions, weights=rows.weights))

    def errors(self, predictions: np.ndarray, rows: Dataset) -> np.ndarray:
        return -predictions

    def skills(self, predictions: np.ndarray, rows: Dataset) -> np.ndarray:
        return predictions
