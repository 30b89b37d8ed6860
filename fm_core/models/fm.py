"""The Factorization Machine: sum_{i<j} <v_i, v_j> x_i x_j.

With s = sum_i v_i x_i, that is (|s|^2 - sum_i |v_i x_i|^2) / 2, and its gradient by v_i is
x_i (s - v_i x_i). Both cost O(rank x non-zeros).
"""

from typing import Any, NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, feature_ahead, value_at
from fm_core.jit.compiler import compiled_methods, f32, or_default
from fm_core.jit.simd import LINE, aligned_zeros, item, load, prefetch, reduce_sum, store, zeros
from fm_core.models.base import ModelSpec
from fm_core.models.linear import linear_term
from fm_core.solver_names import ONLINE_SOLVERS, SWEEP_SOLVERS


@compiled_methods
class FMKernel(NamedTuple):
    """The tables of an FM.

    Attributes:
        factors: (features, draws x width).
        wide: The width, or None if it is one cache line. None lets the compiler unroll the loops.
        context: (draws x width). The s of entries that every row shares, or zeros.
        sums: Scratch space for the s of the last row, followed by its mean square.
    """

    factors: np.ndarray
    wide: int | None
    context: np.ndarray
    sums: np.ndarray

    def score(self, weights: np.ndarray, stride: int, rows: CSRBatch, row: int, draw: int) -> float:
        """Include the pairs between the row and the context, and fill `sums`."""
        width, linear = or_default(self.wide, LINE), f32(0)
        if not width:
            return linear_term(weights, stride, draw, rows, row)
        floats, pairs, sum_squares = self.factors.shape[1], zeros(LINE), zeros(LINE)
        for lane in range(0, width, LINE):
            column = draw * width + lane
            summed = load(self.context, column, LINE)
            squares = summed * summed
            for entry in entries(rows, row):
                feature, x = rows.indices[entry], value_at(rows.values, entry)
                ahead = feature_ahead(rows, row, entry)
                prefetch(self.factors, ahead * floats + column)
                if not lane:
                    prefetch(weights, ahead * stride + draw)
                    linear += item(weights, feature * stride + draw) * x
                term = load(self.factors, feature * floats + column, LINE) * x
                summed += term
                squares += term * term
            store(self.sums, lane, summed)
            sum_squares += summed * summed
            pairs += summed * summed - squares
        store(self.sums, width, reduce_sum(sum_squares) / f32(width))
        return linear + f32(0.5) * reduce_sum(pairs)

    def learn(
        self, rows: CSRBatch, row: int, gradient: float, optimizer: Any, state: np.ndarray
    ) -> None:
        """The step size uses s in place of s - v x, which saves a sum for each entry."""
        width = or_default(self.wide, LINE)
        mean_square, first = item(self.sums, width), load(self.sums, 0, LINE) * gradient
        for entry in entries(rows, row):
            feature, x = rows.indices[entry], value_at(rows.values, entry)
            step = optimizer.step(state, feature, gradient * x, (gradient * x) ** 2 * mean_square)
            for lane in range(0, width, LINE):
                at = feature * width + lane
                pull = load(self.sums, lane, LINE) * gradient if lane else first
                factors = load(self.factors, at, LINE)
                store(self.factors, at, optimizer.moved(factors, pull * x, gradient * x * x, step))


class FM(ModelSpec):
    name = "fm"
    solvers = (*SWEEP_SOLVERS, *ONLINE_SOLVERS, "gd")

    def bind(self, factors: np.ndarray, field_weights: np.ndarray, longest_row: int = 0) -> Any:
        context, sums = aligned_zeros(factors.shape[1]), aligned_zeros(self.width + 1)
        return FMKernel(factors, None if self.width == LINE else self.width, context, sums)

    def set_context(self, kernel: FMKernel, terms: np.ndarray) -> np.ndarray:
        kernel.context[:] = terms.sum(axis=0)
        return (kernel.context.astype(np.float64) ** 2 - (terms.astype(np.float64) ** 2).sum(0)) / 2
