"""The linear model: w0 + sum_i w_i x_i. Under a sigmoid it is logistic regression."""

from typing import Any, NamedTuple

import numpy as np

from fm_core.compiled.jit import compiled_methods, f32, inline
from fm_core.compiled.lanes import item, prefetch
from fm_core.dataset import Rows, entries, feature_ahead, value_at


@inline
def linear_term(weights: np.ndarray, stride: int, column: int, rows: Rows, row: int) -> float:
    """sum_i weights[i, column] x_i, for a table with `stride` columns."""
    term = f32(0)
    for entry in entries(rows, row):
        prefetch(weights, feature_ahead(rows, row, entry) * stride + column)
        term += item(weights, rows.ids[entry] * stride + column) * value_at(rows.values, entry)
    return term


@compiled_methods
class Linear(NamedTuple):
    """No interactions."""

    width: int = 0

    def score(self, weights: np.ndarray, columns: int, rows: Rows, row: int, draw: int) -> float:
        return linear_term(weights, columns, draw, rows, row)

    def learn(self, rows: Rows, row: int, slope: float, rule: Any, cells: np.ndarray) -> None:
        for entry in entries(rows, row):
            rule.step(cells, rows.ids[entry], slope * value_at(rows.values, entry), f32(0))
