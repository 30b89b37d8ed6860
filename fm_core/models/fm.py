"""The Factorization Machine: sum_{i<j} <v_i, v_j> x_i x_j.

With s = sum_i v_i x_i, that is (|s|^2 - sum_i |v_i x_i|^2) / 2, and its gradient by v_i is
x_i (s - v_i x_i). Both cost O(rank x non-zeros).
"""

from typing import Any, NamedTuple

import numpy as np

from fm_core.compiled.jit import compiled_methods, f32, inline
from fm_core.compiled.lanes import LINE, item, load, prefetch, store, total, zeros
from fm_core.dataset import Rows, entries, value_at


@inline
def fetch_factors(factors: np.ndarray, feature: int) -> None:
    for lane in range(0, min(factors.shape[1], 12 * LINE), LINE):
        prefetch(factors, feature * factors.shape[1] + lane)


@compiled_methods
class FM(NamedTuple):
    factors: np.ndarray  # (features, draws x width)
    width: int  # the rank, padded with zeros to whole cache lines
    context: np.ndarray  # (draws x width): s of entries that every row shares, or zeros
    sums: np.ndarray  # scratch: s of the last row, then its mean square

    def fetch(self, feature: int) -> None:
        fetch_factors(self.factors, feature)

    def interactions(self, rows: Rows, row: int, draw: int) -> float:
        """Pairs inside the row, and between the row and the context."""
        stride, pairs, energy = self.factors.shape[1], zeros(LINE), zeros(LINE)
        for lane in range(0, self.width, LINE):
            column = draw * self.width + lane
            summed = load(self.context, column, LINE)
            squares = summed * summed
            for entry in entries(rows, row):
                term = load(self.factors, rows.ids[entry] * stride + column, LINE)
                term = term * value_at(rows.values, entry)
                summed += term
                squares += term * term
            store(self.sums, lane, summed)
            energy += summed * summed
            pairs += summed * summed - squares
        store(self.sums, self.width, total(energy) / f32(self.width))
        return f32(0.5) * total(pairs)

    def learn(self, rows: Rows, row: int, slope: float, rule: Any, cells: np.ndarray) -> None:
        # s stands in for s - v x in the step size, which saves a sum across lanes for each entry.
        energy = item(self.sums, self.width)
        for entry in entries(rows, row):
            feature, x = rows.ids[entry], value_at(rows.values, entry)
            step = rule.factor_step(cells, feature, (slope * x) ** 2 * energy)
            for lane in range(0, self.width, LINE):
                factors = load(self.factors, feature * self.width + lane, LINE)
                gradient = (load(self.sums, lane, LINE) - factors * x) * (slope * x)
                store(self.factors, feature * self.width + lane, rule.moved(factors, gradient, step))
