"""What a solver is told: the features' layout, and one full set of settings."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fm_core import metrics
from fm_core.data.csr import CSRBatch
from fm_core.data.dataset import Dataset
from fm_core.jit.simd import aligned_zeros
from fm_core.models.parameters import (
    IDENTITY,
    LOGISTIC,
    PREDICTION,
    ModelSpec,
    Parameters,
    with_fields,
)
from fm_core.models.poly2 import FeatureCrosses
from fm_core.options import ModelKind, Solver

_RAREST = 1e-6


@dataclass(frozen=True)
class FeatureSpace:
    binary: bool
    fields: int
    field_of: np.ndarray  # uint16 (features)
    group_of: np.ndarray  # int32 (features): features of a group share a prior
    role_of: np.ndarray  # (groups): what kind of feature each group holds, numbered from 0
    mean_target: float
    mean_weight: float
    row_length: float  # mean entries in a row, at least 1
    pairs: FeatureCrosses | None = None
    negative_rate: float = 1.0  # the share of the real negatives that the rows hold
    fallbacks: tuple[int, ...] = ()  # features that rare values share, beside others' own

    @property
    def features(self) -> int:
        return len(self.field_of)

    @property
    def weight_count(self) -> int:
        return self.features + (len(self.pairs.codes) if self.pairs else 0)

    @property
    def constant_score(self) -> float:
        if not self.binary:
            return self.mean_target
        return math.log((self.mean_target + _RAREST) / (1 - self.mean_target + _RAREST))

    @cached_property
    def weight_groups(self) -> np.ndarray:
        """Each linear weight's prior group. Pairs from the same two groups share one."""
        if not self.pairs:
            return self.group_of
        count = int(self.group_of.max()) + 1
        low, high = np.sort([self.group_of[side] for side in self.pairs.members()], axis=0)
        of_pairs = np.unique(low.astype(np.int64) * count + high, return_inverse=True)[1]
        return np.concatenate([self.group_of, count + of_pairs], dtype=np.int32)

    @property
    def link(self) -> int:
        return LOGISTIC if self.binary else IDENTITY

    @property
    def first_spread(self) -> float:
        """Of factors before a batch solver starts: large enough to leave the saddle at zero."""
        return 0.3 / math.sqrt(self.row_length)

    def with_pairs(self, rows: CSRBatch) -> CSRBatch:
        return self.pairs.expand(with_fields(rows, self.field_of)) if self.pairs else rows

    def single_draw(
        self, recipe: "Hyperparameters", bias: float, linear: np.ndarray, factors: np.ndarray
    ) -> Parameters:
        shape = recipe.shape(self)
        padded = aligned_zeros(self.features, shape.width)
        padded[:, : shape.rank] = factors
        weights = linear.astype(np.float32)[:, None]
        return Parameters(shape, self.field_of, np.array([bias]), weights, padded, pairs=self.pairs)

    def predict(self, parameters: Parameters, data: Dataset) -> np.ndarray:
        """As the stored model would, whose odds are those of the real traffic."""
        if self.negative_rate != 1:
            parameters = parameters.shifted(math.log(self.negative_rate))
        return parameters.score(data.rows, self.link)[PREDICTION]

    def traffic_weights(self, data: Dataset) -> np.ndarray:
        """Row weights in which each negative also stands for those that were left out."""
        if self.negative_rate == 1:
            return data.weights
        return data.weights / np.where(data.targets > 0, 1, self.negative_rate)

    def loss(self, predictions: np.ndarray, data: Dataset) -> float:
        return metrics.loss(self.binary, predictions, data.targets, self.traffic_weights(data))

    def clearly_beats(self, predictions: np.ndarray, others: np.ndarray, data: Dataset) -> bool:
        """A paired test. With few rows or few positives, the lower loss is often just luck."""
        ours = metrics.row_losses(self.binary, predictions, data.targets)
        theirs = metrics.row_losses(self.binary, others, data.targets)
        return metrics.is_significant(theirs - ours, self.traffic_weights(data))


@dataclass(frozen=True)
class Hyperparameters:
    model: ModelKind
    solver: Solver
    rank: int  # 0 for models without factors
    epochs: int
    learning_rate: float | None = None
    l2: float | None = None
    l1: float | None = None

    def shape(self, problem: FeatureSpace) -> ModelSpec:
        return ModelSpec(self.model, self.rank, problem.fields)

    def describe(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}
