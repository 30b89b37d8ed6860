"""Refit the bias, so that the mean prediction equals the training rows' mean target.

For the logistic loss, that holds at the optimum of any model with an unpenalised bias, and for an
exact posterior mean. A solver stops short of either. With rare positives, the noise of its last
steps is enough to halve or double every probability.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fm_core.data.dataset import Dataset
from fm_core.losses import Loss
from fm_core.models.parameters import SCORE, Parameters

_LARGEST_SCORE, _BINS_PER_UNIT = 32, 32
_BINS = 2 * _LARGEST_SCORE * _BINS_PER_UNIT + 1
_BISECTIONS = 40


class ScoreHistogram(NamedTuple):
    """All that the refit needs to know of some rows, however many they are."""

    weights: np.ndarray
    weighted_scores: np.ndarray
    weighted_targets: float

    @classmethod
    def of(cls, scores: np.ndarray, data: Dataset) -> "ScoreHistogram":
        # fmin also replaces NaN, so that a fit that diverged reaches the check that reports it.
        scores = np.fmax(np.fmin(scores, _LARGEST_SCORE), -_LARGEST_SCORE)
        bins = ((scores + _LARGEST_SCORE) * _BINS_PER_UNIT).astype(np.intp)
        return cls(
            np.bincount(bins, data.weights, _BINS),
            np.bincount(bins, data.weights * scores, _BINS),
            float((data.weights * data.targets).sum(dtype=np.float64)),
        )


def score_histogram(parameters: Parameters, loss: Loss, data: Dataset) -> ScoreHistogram:
    """The histogram of a point estimate's scores."""
    return ScoreHistogram.of(parameters.score(data.rows, loss)[SCORE], data)


def bias_correction(loss: Loss, histograms: Iterable[ScoreHistogram]) -> float:
    """What to add to every score, found by bisection.

    It is 0 if the rows have only one class. It is also 0 if the loss does not refit its bias, and
    the histograms are then not read, so a generator of them costs nothing.
    """
    if not loss.refits_bias:
        return 0.0
    parts = zip(*histograms, strict=True)
    weights, weighted_scores, weighted_targets = (np.sum(part, axis=0) for part in parts)
    lowest, highest = loss.prediction_range
    if not lowest < weighted_targets / weights.sum() < highest * (1 - 1e-9):
        return 0.0
    used = weights > 0
    weights, scores = weights[used], weighted_scores[used] / weights[used]
    low, high = -2.0 * _LARGEST_SCORE, 2.0 * _LARGEST_SCORE
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        too_high = weights @ loss.predictions(scores + middle) > weighted_targets
        low, high = (low, middle) if too_high else (middle, high)
    return middle
