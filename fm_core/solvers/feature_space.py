"""What a solver is told: the features and the loss, and one full set of hyperparameters."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch
from fm_core.jit.simd import aligned_zeros
from fm_core.losses import Loss
from fm_core.models import ModelSpec
from fm_core.models.parameters import Parameters, with_fields
from fm_core.models.poly2 import FeatureCrosses
from fm_core.solver_names import Solver


@dataclass(frozen=True)
class FeatureSpace:
    """The features that a model is trained over, with a few statistics of the training rows.

    Attributes:
        loss: What training minimises.
        field_of: uint16 (features). Each feature's field.
        group_of: int32 (features). The features of a group share a prior.
        role_of: (groups). What each group holds, such as categories or knots, numbered from 0.
        mean_target: The weighted mean of the encoded targets.
        mean_weight: The mean row weight as it was given. Training rescales the weights to mean 1.
        row_length: The mean number of entries in a row, and at least 1.
        fallbacks: The features that rare values share, in fields where others have their own.
        crosses: The pairs of features that have a linear weight.
        weights_are_counts: Whether a row stands for as many trials as its weight was given.
    """

    loss: Loss
    field_of: np.ndarray
    group_of: np.ndarray
    role_of: np.ndarray
    mean_target: float
    mean_weight: float
    row_length: float
    fallbacks: tuple[int, ...] = ()
    crosses: FeatureCrosses | None = None
    weights_are_counts: bool = False

    @property
    def n_features(self) -> int:
        return len(self.field_of)

    @property
    def n_weights(self) -> int:
        """The number of linear weights: one for each feature, and then one for each cross."""
        return self.n_features + (len(self.crosses.codes) if self.crosses else 0)

    @property
    def initial_score(self) -> float:
        return self.loss.initial_score(self.mean_target)

    @property
    def init_scale(self) -> float:
        """The standard deviation of the factors with which a batch solver or a sweep starts."""
        return defaults.BATCH_INIT_SCALE / math.sqrt(self.row_length)

    @cached_property
    def weight_groups(self) -> np.ndarray:
        """Each linear weight's prior group. Crosses of the same two groups share one."""
        if not self.crosses:
            return self.group_of
        count = int(self.group_of.max()) + 1
        low, high = np.sort([self.group_of[side] for side in self.crosses.members()], axis=0)
        of_crosses = np.unique(low.astype(np.int64) * count + high, return_inverse=True)[1]
        return np.concatenate([self.group_of, count + of_crosses], dtype=np.int32)

    def with_crosses(self, rows: CSRBatch) -> CSRBatch:
        return self.crosses.expand(with_fields(rows, self.field_of)) if self.crosses else rows

    def point_estimate(
        self, spec: ModelSpec, bias: float, linear: np.ndarray, factors: np.ndarray
    ) -> Parameters:
        """Parameters of one draw, from linear weights (weights) and factors (features, rank)."""
        padded = aligned_zeros(self.n_features, spec.width)
        padded[:, : spec.rank] = factors[: self.n_features]
        biases, table = np.array([bias]), linear.astype(np.float32)[:, None]
        return Parameters(spec, self.field_of, biases, table, padded, crosses=self.crosses)


@dataclass(frozen=True)
class Hyperparameters:
    """The settings of one fit. Those that its solver does not have are None."""

    spec: ModelSpec
    solver: Solver
    epochs: int
    learning_rate: float | None = None
    l2: float | None = None
    l1: float | None = None

    @property
    def rank(self) -> int:
        return self.spec.rank

    def describe(self) -> dict[str, Any]:
        """The settings as the report shows them under `chosen`."""
        chosen = {"model": self.spec.name, "solver": self.solver, "rank": self.rank} | vars(self)
        del chosen["spec"]
        return {name: value for name, value in chosen.items() if value is not None}
