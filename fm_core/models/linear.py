"""The linear model: w0 + sum_i w_i x_i. Under a sigmoid it is logistic regression."""

from typing import Any, NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, feature_ahead, value_at
from fm_core.jit.compiler import compiled_methods, f32, inline
from fm_core.jit.simd import item, prefetch


@inline
def linear_term(weights: np.ndarray, stride: int, column: int, rows: CSRBatch, row: int) -> float:
    """sum_i weights[i, column] x_i, for a table with `stride` columns."""
    term = f32(0)
    for entry in entries(rows, row):
        prefetch(weights, feature_ahead(rows, row, entry) * stride + column)
        term += item(weights, rows.indices[entry] * stride + column) * value_at(rows.values, entry)
    return term


@compiled_methods
class Linear(NamedTuple):
    """No interactions."""

    width: int = 0

    def score(
        self, weights: np.ndarray, columns: int, rows: CSRBatch, row: int, draw: int
    ) -> float:
        return linear_term(weights, columns, draw, rows, row)

    def learn(self, rows: CSRBatch, row: int, slope: float, rule: Any, cells: np.ndarray) -> None:
        for entry in entries(rows, row):
            rule.step(cells, rows.indices[entry], slope * value_at(rows.values, entry), f32(0))
