"""Row-by-row learning: the tables that it changes, and one pass over a shard."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch
from fm_core.data.dataset import Dataset
from fm_core.jit.compiler import f32, inline, kernel
from fm_core.jit.simd import aligned_zeros, item
from fm_core.losses import loss_and_slope
from fm_core.models.parameters import ModelSpec, Parameters
from fm_core.models.poly2 import FeatureCrosses
from fm_core.solvers.online.optimizers import INITIAL_STATE, STATE_WIDTH, WEIGHT

RUN = 256  # shards are shuffled when made, so a pass shuffles runs of rows and keeps its prefetch


@inline
def score_row(model: Any, cells: np.ndarray, rows: CSRBatch, row: int) -> float:
    return model.score(cells, STATE_WIDTH, rows, row, WEIGHT)


@kernel
def _learn_rows(
    model: Any, rule: Any, cells: np.ndarray, bias: np.ndarray, binary: bool,
    rows: CSRBatch, targets: np.ndarray, weights: np.ndarray, runs: np.ndarray,
) -> float:  # fmt: skip
    """Step through the rows, changing model, cells and bias; return the loss before the steps."""
    summed = 0.0
    for run in runs:
        for row in range(run * RUN, min(run * RUN + RUN, len(targets))):
            score = item(bias, WEIGHT) + score_row(model, cells, rows, row)
            loss, slope = loss_and_slope(binary, score, targets[row])
            summed += loss * weights[row]
            rule.weighted(f32(0)).step(bias, 0, slope * weights[row], f32(0))
            model.learn(rows, row, slope * weights[row], rule.weighted(weights[row]), cells)
    return summed


def new_cells(count: int) -> np.ndarray:
    cells = aligned_zeros(count, STATE_WIDTH)
    cells[:] = INITIAL_STATE
    return cells


@dataclass(frozen=True)
class Learner:
    """Weights with their solver state. Its arrays change in place."""

    shape: ModelSpec
    cells: np.ndarray  # (features + pairs, CELL)
    factors: np.ndarray  # (features, width)
    shared: np.ndarray  # cells that every row uses: the bias, then an FwFM's couplings

    @classmethod
    def fresh(cls, shape: ModelSpec, features: int, spread: float, seed: int) -> "Learner":
        """Zero weights, and uniform factors with the standard deviation `spread`."""
        factors = aligned_zeros(features, shape.width)
        np.random.default_rng(seed).random(dtype=np.float32, out=factors)
        factors -= 0.5
        factors *= (shape.live_lanes() * spread * np.sqrt(12)).astype(np.float32)
        couplings = shape.fields**2 if shape.kind == "fwfm" else 0
        return cls(shape, new_cells(features), factors, new_cells(1 + couplings))

    def model(self, rows: CSRBatch | None = None) -> Any:
        return self.shape.bind(self.factors, self.shared[1:], rows)

    def learn(self, data: Dataset, rule: Any, binary: bool, seed: int) -> float:
        """One shuffled pass; returns the weighted sum of the losses."""
        runs = np.random.default_rng(seed).permutation(-(-len(data) // RUN))
        return _learn_rows(
            self.model(data.rows), rule, self.cells, self.shared, binary,
            data.rows, data.targets, data.weights, runs,
        )  # fmt: skip

    def copy(self, count: int | None = None) -> "Learner":
        """Of the first `count` features, or of all."""
        factors = aligned_zeros(*self.factors[:count].shape)
        factors[:] = self.factors[:count]
        return Learner(self.shape, self.cells[:count].copy(), factors, self.shared.copy())

    def with_own_shared(self) -> "Learner":
        """The same tables, with a copy of the cells that every row writes."""
        shared = aligned_zeros(*self.shared.shape)
        shared[:] = self.shared
        return Learner(self.shape, self.cells, self.factors, shared)

    def take(self, features: np.ndarray) -> "Learner":
        cells, factors = self.cells.take(features, 0), self.factors.take(features, 0)
        return Learner(self.shape, cells, factors, self.shared.copy())

    def parameters(self, field_of: np.ndarray, pairs: FeatureCrosses | None) -> Parameters:
        """The weights as a model, which shares this learner's factors."""
        cells = self.cells[: len(field_of) + (len(pairs.codes) if pairs else 0)]
        return Parameters(
            self.shape,
            field_of,
            bias=self.shared[:1, WEIGHT].astype(np.float64),
            linear=cells[:, :1].copy(),
            factors=self.factors[: len(field_of)],
            couplings=self.shared[1:, :1].copy(),
            pairs=pairs,
            state={"cells": cells, "shared": self.shared},
        )
