"""The Factorization Machine: sum_{i<j} <v_i, v_j> x_i x_j.

With s = sum_i v_i x_i, that is (|s|^2 - sum_i |v_i x_i|^2) / 2, and its gradient by v_i is
x_i (s - v_i x_i). Both cost O(rank x non-zeros).
"""

from typing import Any, NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, feature_ahead, value_at
from fm_core.jit.compiler import compiled_methods, f32, given_or
from fm_core.jit.simd import LINE, item, load, prefetch, store, total, zeros
from fm_core.models.linear import linear_term


@compiled_methods
class FM(NamedTuple):
    factors: np.ndarray  # (features, draws x width)
    wide: int | None  # the rank padded to whole cache lines; None for one line, to unroll loops
    context: np.ndarray  # (draws x width): s of entries that every row shares, or zeros
    sums: np.ndarray  # scratch: s of the last row, then its mean square

    def score(
        self, weights: np.ndarray, columns: int, rows: CSRBatch, row: int, draw: int
    ) -> float:
        """With the pairs between the row and the context. The linear term shares the loop."""
        width, linear = given_or(self.wide, LINE), f32(0)
        if not width:
            return linear_term(weights, columns, draw, rows, row)
        stride, pairs, energy = self.factors.shape[1], zeros(LINE), zeros(LINE)
        for lane in range(0, width, LINE):
            column = draw * width + lane
            summed = load(self.context, column, LINE)
            squares = summed * summed
            for entry in entries(rows, row):
                feature, x = rows.indices[entry], value_at(rows.values, entry)
                ahead = feature_ahead(rows, row, entry)
                prefetch(self.factors, ahead * stride + column)
                if not lane:
                    prefetch(weights, ahead * columns + draw)
                    linear += item(weights, feature * columns + draw) * x
                term = load(self.factors, feature * stride + column, LINE) * x
                summed += term
                squares += term * term
            store(self.sums, lane, summed)
            energy += summed * summed
            pairs += summed * summed - squares
        store(self.sums, width, total(energy) / f32(width))
        return linear + f32(0.5) * total(pairs)

    def learn(self, rows: CSRBatch, row: int, slope: float, rule: Any, cells: np.ndarray) -> None:
        # s stands in for s - v x in the step size, which saves a sum across lanes for each entry.
        width = given_or(self.wide, LINE)
        energy, first = item(self.sums, width), load(self.sums, 0, LINE) * slope
        for entry in entries(rows, row):
            feature, x = rows.indices[entry], value_at(rows.values, entry)
            step = rule.step(cells, feature, slope * x, (slope * x) ** 2 * energy)
            for lane in range(0, width, LINE):
                at = feature * width + lane
                pull = load(self.sums, lane, LINE) * slope if lane else first  # kept in registers
                moved = rule.moved(load(self.factors, at, LINE), pull * x, slope * x * x, step)
                store(self.factors, at, moved)
