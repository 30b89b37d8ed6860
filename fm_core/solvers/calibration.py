"""Refit a classifier's bias, so that its mean prediction equals its training rows' positive rate.

That holds at the optimum of any model with an unpenalised bias, and for an exact posterior mean.
A solver stops short of either, and with rare positives the noise of its last steps is enough to
halve or double every probability.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fm_core.data.dataset import Dataset
from fm_core.losses import sigmoid
from fm_core.models.parameters import SCORE, Parameters

_LARGEST_SCORE, _BINS_PER_UNIT = 32, 32
_BINS = 2 * _LARGEST_SCORE * _BINS_PER_UNIT + 1
_BISECTIONS = 40


class ScoreHistogram(NamedTuple):
    """All that the refit needs to know of some rows, however many they are."""

    weights: np.ndarray  # in each bin
    weighted_scores: np.ndarray
    positive_weight: float


def histogram_of(scores: np.ndarray, data: Dataset) -> ScoreHistogram:
    # fmin also replaces NaN, so that a fit that diverged reaches the check that reports it.
    scores = np.fmax(np.fmin(scores, _LARGEST_SCORE), -_LARGEST_SCORE)
    bins = ((scores + _LARGEST_SCORE) * _BINS_PER_UNIT).astype(np.intp)
    return ScoreHistogram(
        np.bincount(bins, data.weights, _BINS),
        np.bincount(bins, data.weights * scores, _BINS),
        float((data.weights * data.targets).sum(dtype=np.float64)),
    )


def score_histogram(parameters: Parameters, data: Dataset) -> ScoreHistogram:
    """For parameters of one draw."""
    return histogram_of(parameters.score(data.rows)[SCORE], data)


def bias_correction(histograms: Iterable[ScoreHistogram]) -> float:
    """What to add to every score. It is 0 if the rows have only one class."""
    parts = zip(*histograms, strict=True)
    weights, weighted_scores, positive_weight = (np.sum(part, axis=0) for part in parts)
    if not 0 < positive_weight < weights.sum() * (1 - 1e-9):
        return 0.0
    used = weights > 0
    weights, scores = weights[used], weighted_scores[used] / weights[used]
    low, high = -2.0 * _LARGEST_SCORE, 2.0 * _LARGEST_SCORE
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        too_high = weights @ sigmoid(scores + middle) > positive_weight
        low, high = (low, middle) if too_high else (middle, high)
    return middle
