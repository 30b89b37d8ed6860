"""The tables that online learning changes, and one pass over a shard."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch
from fm_core.data.dataset import Dataset
from fm_core.jit.compiler import f32, inline, kernel
from fm_core.jit.simd import aligned_zeros, item
from fm_core.losses import Loss
from fm_core.models import ModelSpec
from fm_core.models.parameters import Parameters
from fm_core.models.poly2 import FeatureCrosses
from fm_core.solvers.online.optimizers import INITIAL_STATE, SGD, STATE_WIDTH, WEIGHT

RUN = 256
"""A shard is shuffled when it is made. A pass shuffles only runs of rows, so prefetching works."""
STATE, SHARED_STATE = "cells", "shared"
"""The names under which a model keeps its learner's tables, for updates."""


@inline
def score_row(model: Any, state: np.ndarray, rows: CSRBatch, row: int) -> float:
    """One row's score without the bias, by the linear weights in `state`."""
    return model.score(state, STATE_WIDTH, rows, row, WEIGHT)


@kernel
def _learn_rows(
    model: Any, optimizer: SGD, loss: Loss, tables: tuple, data: tuple, runs: np.ndarray
) -> float:
    """Take one step for each row, and return the weighted sum of the losses before the steps.

    It changes the model's factors, and `tables`: the state of the linear weights and of the bias.
    `data` holds the rows, targets and weights, and `runs` gives the order of their runs.
    """
    (state, bias), (rows, targets, weights) = tables, data
    summed = 0.0
    for run in runs:
        for row in range(run * RUN, min(run * RUN + RUN, len(targets))):
            score = item(bias, WEIGHT) + score_row(model, state, rows, row)
            if np.isnan(score):  # The fit has diverged, so the rest of the pass would be wasted.
                return np.inf
            value, gradient = loss.value_and_gradient(score, targets[row])
            summed += value * weights[row]
            gradient = f32(gradient) * weights[row]
            optimizer.weighted(f32(0)).step(bias, 0, gradient, f32(0))
            model.learn(rows, row, gradient, optimizer.weighted(weights[row]), state)
    return summed


def _aligned(table: Any, *shape: int) -> np.ndarray:
    """A copy that starts on a cache line. A `table` of one row is repeated to fill the shape."""
    copy = aligned_zeros(*shape or table.shape)
    copy[:] = table
    return copy


@dataclass(frozen=True)
class Learner:
    """A model's weights with their optimizer state. Its arrays change in place.

    Attributes:
        spec: The model's form and size.
        state: (features + crosses, STATE_WIDTH). Each linear weight with its optimizer state.
        factors: (features, width).
        shared: Like `state`, for the weights that every row uses: the bias, then field weights.
    """

    spec: ModelSpec
    state: np.ndarray
    factors: np.ndarray
    shared: np.ndarray

    @classmethod
    def initial(cls, spec: ModelSpec, features: int, init_scale: float, seed: int) -> "Learner":
        """Zero weights, and uniform factors with the standard deviation `init_scale`."""
        factors = aligned_zeros(features, spec.width)
        np.random.default_rng(seed).random(dtype=np.float32, out=factors)
        factors -= 0.5
        factors *= (spec.factor_mask() * init_scale * np.sqrt(12)).astype(np.float32)
        shared = _aligned(INITIAL_STATE, 1 + spec.n_field_weights, STATE_WIDTH)
        return cls(spec, _aligned(INITIAL_STATE, features, STATE_WIDTH), factors, shared)

    def continue_from(self, base: Parameters, n_features: int) -> None:
        """Take over what `base` has learned. This learner may have more features and fields.

        In an FFM, old features get zero factors for new fields. They still learn, because the new
        features that they meet start with random ones.
        """
        old, state, shared = len(base.field_of), base.state[STATE], base.state[SHARED_STATE]
        self.factors[:old, base.spec.width :] = 0
        self.factors[:old, : base.spec.width] = base.factors
        self.state[:old] = state[:old]
        self.state[n_features:][: len(state) - old] = state[old:]
        self.shared[0] = base.bias[0], *shared[0, 1:]
        if self.spec.n_field_weights:
            new, known = self.spec.n_fields, base.spec.n_fields
            by_pair = self.shared[1:].reshape(new, new, -1)
            by_pair[:known, :known] = shared[1:].reshape(known, known, -1)

    def learn(self, data: Dataset, optimizer: SGD, loss: Loss, seed: int) -> float:
        """Make one shuffled pass, and return the weighted sum of the losses."""
        runs = np.random.default_rng(seed).permutation(-(-len(data) // RUN))
        longest = np.diff(data.rows.indptr).max(initial=0) if self.spec.is_field_aware else 0
        model = self.spec.bind(self.factors, self.shared[1:], longest)
        tables, arrays = (self.state, self.shared), (data.rows, data.targets, data.weights)
        return _learn_rows(model, optimizer, loss, tables, arrays, runs)

    def copy(self, count: int | None = None) -> "Learner":
        """A copy of the first `count` features, or of all."""
        factors = _aligned(self.factors[:count])
        return Learner(self.spec, self.state[:count].copy(), factors, self.shared.copy())

    def with_own_shared(self) -> "Learner":
        """The same tables, with a copy of the weights that every row writes."""
        return replace(self, shared=_aligned(self.shared))

    def take(self, features: np.ndarray) -> "Learner":
        """A copy of these features alone."""
        state, factors = self.state.take(features, 0), self.factors.take(features, 0)
        return Learner(self.spec, state, factors, self.shared.copy())

    def parameters(self, field_of: np.ndarray, crosses: FeatureCrosses | None = None) -> Parameters:
        """The weights as a model, which shares this learner's factors."""
        state = self.state[: len(field_of) + (len(crosses.codes) if crosses else 0)]
        return Parameters(
            self.spec,
            field_of,
            bias=self.shared[:1, WEIGHT].astype(np.float64),
            linear=state[:, :1].copy(),
            factors=self.factors[: len(field_of)],
            field_weights=self.shared[1:, :1].copy(),
            crosses=crosses,
            state={STATE: state, SHARED_STATE: self.shared},
        )
