"""Fit one student to a transfer set, by AdaGrad on the teacher's predictions."""

import math
from dataclasses import replace

import numpy as np

from fm_core import defaults
from fm_core.compaction.transfer import Shard
from fm_core.data.csr import take_rows
from fm_core.data.dataset import Dataset
from fm_core.losses import Loss
from fm_core.models.parameters import PREDICTION, SCORE, Parameters
from fm_core.solvers.feature_space import FeatureSpace
from fm_core.solvers.online.learner import Learner
from fm_core.solvers.online.optimizers import FACTOR_SQUARES, WEIGHT, WEIGHT_SQUARES, make_optimizer

_PROBE_ROWS = 4000
_SCALES = 2 ** (-np.arange(24) / 8)
_BISECTIONS, _LARGEST_SHIFT = 24, 64.0


def curvatures(loss: Loss, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The loss's second derivative by each score, as a finite difference."""
    low, high = (loss.values_and_gradients(scores + step, targets)[1] for step in (-0.5, 0.5))
    return high - low


def scaled(student: Parameters, scale: float) -> Parameters:
    """A copy whose scores are `scale` times as large."""
    tables = student.bias * scale, student.linear * scale, student.factors * math.sqrt(scale)
    return Parameters(student.spec, student.field_of, *tables)


class StudentTrainer:
    """Trains students on one transfer set."""

    def __init__(self, space: FeatureSpace, shards: list[Shard], seed: int) -> None:
        self._space, self._loss, self._seed = space, space.loss, seed
        # With this weight, one rate suits numbers, balanced labels and rare positives.
        at_mean = np.array([space.initial_score]), np.array([space.mean_target])
        self._weight = 0.25 / float(curvatures(space.loss, *at_mean)[0])
        self._shards = [
            Dataset(shard.rows, shard.predictions, self._weights(shard)) for shard in shards
        ]
        first = np.arange(min(_PROBE_ROWS, shards[0].rows.n_rows))
        self._probe = take_rows(shards[0].rows, first)
        self._wanted = shards[0].predictions[first].astype(np.float64)

    def _weights(self, shard: Shard) -> np.ndarray:
        weights = np.where(shard.origins < 0, 1, defaults.TRAINING_ROW_WEIGHT)
        return (weights * (self._weight / weights.mean())).astype(np.float32)

    def gap(self, student: Parameters) -> float:
        """The mean divergence from the teacher, on a sample of the rows."""
        return self._gap(student.score(self._probe, self._loss)[PREDICTION])

    def _gap(self, predictions: np.ndarray) -> float:
        return (
            max(float(self._loss.divergences(predictions, self._wanted).mean()), 0) * self._weight
        )

    def calibrated(self, student: Parameters, shrink: float = 1.0) -> Parameters:
        """The student at `shrink` times the scale that fits best, and with the best bias.

        The mean of many sigmoids is flatter than the sigmoid of the mean score.
        """
        scores = student.score(self._probe)[SCORE]

        def gap_at(scale: float) -> float:
            return self._gap(self._loss.predictions(scale * scores + self._shift(scale * scores)))

        best, lowest = 1.0, math.inf
        for scale in _SCALES.tolist():
            if (gap := gap_at(scale)) >= lowest:
                break
            best, lowest = scale, gap
        return scaled(student, best * shrink).shifted(self._shift(best * shrink * scores))

    def _shift(self, scores: np.ndarray) -> float:
        """What to add to the scores, for the teacher's mean prediction."""
        shift, step, wanted = -float(scores.mean()), _LARGEST_SHIFT, self._wanted.mean()
        for _ in range(_BISECTIONS):
            step /= 2
            shift += step if self._loss.predictions(scores + shift).mean() < wanted else -step
        return shift

    def fit(self, start: Parameters, is_new: np.ndarray | None = None) -> Parameters:
        """Continue from `start`. The features that are new to it take longer steps.

        The step size follows the start's distance from the teacher, so it needs no search.
        """
        gap, learner = self.gap(start), Learner.initial(start.spec, len(start.field_of), 0, 0)
        rate = defaults.STUDENT_RATE * math.sqrt(gap / self._space.row_length)
        learner.factors[:], learner.state[:, WEIGHT] = start.factors, start.linear[:, 0]
        learner.shared[0, WEIGHT] = start.bias[0]
        squares = learner.state[:, WEIGHT_SQUARES : FACTOR_SQUARES + 1]
        squares[:] = defaults.INITIAL_FACTOR_SQUARES + defaults.STUDENT_SQUARES * gap
        if is_new is not None:
            squares[is_new] /= defaults.NEW_FEATURE_HASTE**2
        shards = self._shards * defaults.STUDENT_EPOCHS
        for step, shard in enumerate(shards):
            decay = min(1, 2 * (1 - step / len(shards)))
            optimizer = make_optimizer("adagrad", rate * decay, 0)
            learner.learn(shard, optimizer, self._loss, self._seed + step)
        student = replace(learner.parameters(start.field_of), state={})
        return student if self.gap(student) < gap else start
