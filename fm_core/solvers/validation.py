"""The rows that training does not learn from until it has measured itself on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fm_core.data.dataset import Dataset
from fm_core.losses import Loss
from fm_core.metrics import is_significant
from fm_core.models.parameters import PREDICTION, Parameters
from fm_core.solvers.forecast import Forecast


def traffic_weights(data: Dataset, negative_rate: float) -> np.ndarray:
    """Row weights in which each negative also stands for those that downsampling left out."""
    if negative_rate == 1:
        return data.weights
    return data.weights / np.where(data.targets > 0, 1, negative_rate)


def sampled_weights(data: Dataset, negative_rate: float) -> np.ndarray:
    """The inverse of `traffic_weights`, in float32."""
    return (data.weights * np.where(data.targets > 0, 1, negative_rate)).astype(np.float32)


@dataclass(frozen=True)
class Validation:
    """Validation rows, measured as the real traffic would be, before any downsampling.

    `forecasts` is for the date fields in which these rows lie past the training rows. `periods`
    then numbers each row's stretch of time.
    """

    data: Dataset
    loss: Loss
    negative_rate: float = 1.0
    forecasts: Sequence[Forecast] = ()
    periods: np.ndarray | None = None

    @property
    def weights(self) -> np.ndarray:
        return traffic_weights(self.data, self.negative_rate)

    def predict(self, parameters: Parameters) -> np.ndarray:
        """The predictions that the stored model would make, in the units of the encoded target.

        This sets the weights of forecast features in place. No training row holds those.
        """
        for forecast in self.forecasts:
            forecast.apply(parameters)
        parameters = parameters.shifted(math.log(self.negative_rate))
        return parameters.score(self.data.rows, self.loss)[PREDICTION]

    def error(self, predictions: np.ndarray) -> float:
        """What settings are chosen by."""
        return self.loss.error(self._without_shocks(predictions), self.data.targets, self.weights)

    def clearly_beats(self, predictions: np.ndarray, others: np.ndarray) -> bool:
        """A paired test. With few rows or few positives, the lower error is often just luck."""
        ours, theirs = (
            self.loss.row_errors(p, self.data.targets)
            for p in map(self._without_shocks, (predictions, others))
        )
        return is_significant(theirs - ours, self.weights)

    def _without_shocks(self, predictions: np.ndarray) -> np.ndarray:
        """Give each period its true level, since a few days' luck would favour the wrong model."""
        if self.periods is None:
            return predictions
        weights, targets = self.weights, self.data.targets
        # One more row at the overall mean keeps a period without positives off a rate of zero.
        totals = np.bincount(self.periods, weights) + weights.mean()
        prior = weights.mean() * np.average(targets, weights=weights)
        wanted = ((np.bincount(self.periods, weights * targets) + prior) / totals)[self.periods]
        for _ in range(2):  # With a link, one move falls a little short.
            means = (np.bincount(self.periods, weights * predictions) + prior) / totals
            predictions = self.loss.moved(predictions, means[self.periods], wanted)
        return predictions
