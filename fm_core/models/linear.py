"""The linear model: w0 + sum_i w_i x_i. Under a sigmoid it is logistic regression."""

from typing import Any, NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, feature_ahead, value_at
from fm_core.jit.compiler import compiled_methods, f32, inline
from fm_core.jit.simd import item, prefetch
from fm_core.models.base import ModelSpec
from fm_core.solver_names import ONLINE_SOLVERS, SWEEP_SOLVERS


@inline
def linear_term(weights: np.ndarray, stride: int, column: int, rows: CSRBatch, row: int) -> float:
    """Return sum_i weights[i, column] x_i for one row. The table has `stride` columns."""
    term = f32(0)
    for entry in entries(rows, row):
        prefetch(weights, feature_ahead(rows, row, entry) * stride + column)
        term += item(weights, rows.indices[entry] * stride + column) * value_at(rows.values, entry)
    return term


@compiled_methods
class LinearKernel(NamedTuple):
    """A kernel with no interactions."""

    placeholder: int = 0  # An empty tuple would be false.

    def score(self, weights: np.ndarray, stride: int, rows: CSRBatch, row: int, draw: int) -> float:
        return linear_term(weights, stride, draw, rows, row)

    def learn(
        self, rows: CSRBatch, row: int, gradient: float, optimizer: Any, state: np.ndarray
    ) -> None:
        for entry in entries(rows, row):
            by_weight = gradient * value_at(rows.values, entry)
            optimizer.step(state, rows.indices[entry], by_weight, f32(0))


class Linear(ModelSpec):
    name = "linear"
    solvers = (*SWEEP_SOLVERS, *ONLINE_SOLVERS, "gd", "closed_form")
    has_factors = False

    def bind(self, factors: np.ndarray, field_weights: np.ndarray, longest_row: int = 0) -> Any:
        return LinearKernel()
