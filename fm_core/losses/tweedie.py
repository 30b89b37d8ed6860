"""Losses with a log link, for counts and amounts. Their variance is dispersion x mean^power."""

import math
from typing import ClassVar, Self

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset
from fm_core.losses.base import Loss, WorkingRows
from fm_core.losses.polya_gamma import draw_polya_gamma
from fm_core.solver_names import SWEEP_SOLVERS

_LARGEST_SCORE = 70.0  # Its exponential is the largest target, and still a float32.
_TINY = 1e-30


class Poisson(Loss):
    """Half the Poisson deviance. A score is the logarithm of the expected count."""

    name = "poisson"
    power: ClassVar[float] = 1.0
    pivot: ClassVar[float] = 8.0
    """In Gibbs sampling, the variance grows as mean^1.5 at this many times the mean target."""
    solvers = (*SWEEP_SOLVERS, *Loss.solvers)
    standardizes_target = False
    refits_bias = True
    prediction_range = (0, math.inf)

    def inverse_link(self, score: float) -> float:
        return np.exp(np.minimum(score, _LARGEST_SCORE))

    def value_and_gradient(self, score: float, target: float) -> tuple[float, float]:
        error = np.exp(score) - target
        value = error + target * (np.log(target + _TINY) - score)
        return value / self.dispersion, error / self.dispersion

    def initial_score(self, mean_target: float) -> float:
        return math.log(mean_target + _TINY)

    def scaled_to(self, targets: np.ndarray, weights: np.ndarray) -> Self:
        """A constant then has a loss of one half, as on a standardised target."""
        mean = np.full(len(targets), np.average(targets, weights=weights))
        deviance = np.average(type(self)().divergences(mean, targets), weights=weights)
        return type(self)(float(deviance) or 1.0)

    def divergences(self, predictions: np.ndarray, means: np.ndarray) -> np.ndarray:
        scores = np.log(np.asarray(predictions, np.float64) + _TINY)
        return 2 * self.values_and_gradients(scores, np.asarray(means, np.float64))[0]

    def moved(self, predictions: np.ndarray, means: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return predictions * wanted / (means + _TINY)

    def irls_rows(self, data: Dataset, scores: np.ndarray) -> WorkingRows:
        """Fisher scoring, but no row pulls its score past the logarithm of its target."""
        means = self.predictions(scores.clip(-_LARGEST_SCORE))
        ratios = data.targets / means
        residuals = np.where(ratios > 1, np.log(np.maximum(ratios, 1)), ratios - 1)
        stiffness = np.divide(ratios - 1, residuals, out=np.ones_like(ratios), where=ratios > 1.001)
        precisions = data.weights * means ** (2 - self.power) * stiffness / self.dispersion
        return WorkingRows(scores + residuals, residuals, precisions)

    def augmented_rows(
        self, data: Dataset, scores: np.ndarray, rng: np.random.Generator
    ) -> WorkingRows:
        """The Pólya-Gamma step of a negative binomial, which stands in for the loss.

        Its variance is dispersion x mean x (1 + mean / pivot), and any such likelihood fits the
        mean without bias.
        """
        mean = np.float32(np.dot(data.targets, data.weights) / data.weights.sum() + _TINY)
        pivot = np.float32(self.pivot) * mean
        scales = data.weights / np.float32(self._estimated_dispersion(data, scores, mean))
        offset = np.log(pivot)
        precisions = draw_polya_gamma(rng, scales * (data.targets + pivot), scores - offset)
        working = offset + scales * (data.targets - pivot) / (2 * precisions)
        return WorkingRows(working, working - scores, precisions)

    def _estimated_dispersion(self, data: Dataset, scores: np.ndarray, mean: np.float32) -> float:
        """Pearson's estimate, but no less than the zeros imply.

        Frequent zeros mean that amounts come in lumps. A model can learn its training rows' zeros
        by heart, and a lower estimate would then let it go further.
        """
        means = self.predictions(scores) / mean
        errors, prior = data.targets / mean - means, defaults.DISPERSION_PRIOR_ROWS
        variances = (means + np.float32(defaults.MEAN_FLOOR_SHARE)) * (1 + means / self.pivot)
        pearson = float(mean) * np.sum(data.weights * errors * (errors / variances), dtype=float)
        usual = self.dispersion * float(mean) ** (self.power - 1)
        zero_odds = len(data) / max(int(np.count_nonzero(data.targets)), 1) - 1
        return max((pearson + prior * usual) / (len(data) + prior), zero_odds * float(mean))


class Tweedie(Poisson):
    """Half the Tweedie deviance of power 1.5, which suits amounts that are often exactly zero."""

    name = "tweedie"
    power, pivot = 1.5, 1.0

    def value_and_gradient(self, score: float, target: float) -> tuple[float, float]:
        root = np.exp(score / 2)
        value = 2 * (root - np.sqrt(target)) ** 2 / root
        return value / self.dispersion, (root - target / root) / self.dispersion
