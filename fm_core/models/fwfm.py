"""The field-weighted FM: sum_{i<j} r[field i, field j] <v_i, v_j> x_i x_j.

With s_f the sum of v x over field f, and t_f = sum_g r[f, g] s_g, the gradient by v_i in field f
is x_i (t_f - r[f, f] v_i x_i). The table holds r - 1, so that penalties pull towards the plain FM.
"""

from typing import Any, NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, feature_ahead, value_at
from fm_core.jit.compiler import compiled_methods, f32
from fm_core.jit.simd import LINE, item, load, prefetch, store, total, zeros
from fm_core.models.linear import linear_term


@compiled_methods
class FwFM(NamedTuple):
    factors: np.ndarray  # (features, width)
    width: int
    couplings: np.ndarray  # (fields x fields, cell): column 0 of row f x fields + g, for f >= g
    sums: np.ndarray  # scratch (fields, width): s
    mixed: np.ndarray  # scratch (fields, width): t
    squares: np.ndarray  # scratch (fields): the sum of |v x|^2 over each field

    def coupling(self, first: int, second: int) -> float:
        cell = max(first, second) * len(self.squares) + min(first, second)
        return f32(1) + item(self.couplings, cell * self.couplings.shape[1])

    def score(
        self, weights: np.ndarray, columns: int, rows: CSRBatch, row: int, draw: int
    ) -> float:
        fields, width = len(self.squares), self.width
        for at in range(0, fields * width, LINE):
            store(self.sums, at, zeros(LINE))
        for field in range(fields):
            self.squares[field] = 0
        for entry in entries(rows, row):
            field, squares = rows.fields[entry], zeros(LINE)
            for lane in range(0, width, LINE):
                prefetch(self.factors, feature_ahead(rows, row, entry) * width + lane)
                term = load(self.factors, rows.indices[entry] * width + lane, LINE)
                term = term * value_at(rows.values, entry)
                at = field * width + lane
                store(self.sums, at, load(self.sums, at, LINE) + term)
                squares += term * term
            self.squares[field] += total(squares)
        pairs, with_itself = zeros(LINE), f32(0)
        for own in range(fields):
            for lane in range(0, width, LINE):
                mixed = zeros(LINE)
                for other in range(fields):
                    mixed += load(self.sums, other * width + lane, LINE) * self.coupling(own, other)
                store(self.mixed, own * width + lane, mixed)
                pairs += mixed * load(self.sums, own * width + lane, LINE)
            with_itself += self.coupling(own, own) * self.squares[own]
        linear = linear_term(weights, columns, draw, rows, row)
        return linear + f32(0.5) * (total(pairs) - with_itself)

    def learn(self, rows: CSRBatch, row: int, slope: float, rule: Any, cells: np.ndarray) -> None:
        fields, width = len(self.squares), self.width
        for entry in entries(rows, row):
            feature, field, x = (
                rows.indices[entry],
                rows.fields[entry],
                value_at(rows.values, entry),
            )
            energy = zeros(LINE)
            for lane in range(0, width, LINE):
                mixed = load(self.mixed, field * width + lane, LINE)
                energy += mixed * mixed
            mean_square = (slope * x) ** 2 * total(energy) / f32(width)
            step = rule.step(cells, feature, slope * x, mean_square)
            own = self.coupling(field, field) * slope * x * x
            for lane in range(0, width, LINE):
                factors = load(self.factors, feature * width + lane, LINE)
                pull = load(self.mixed, field * width + lane, LINE) * (slope * x)
                store(self.factors, feature * width + lane, rule.moved(factors, pull, own, step))
        for first in range(fields):
            for second in range(first + 1):
                products = zeros(LINE)
                for lane in range(0, width, LINE):
                    sums = load(self.sums, first * width + lane, LINE)
                    products += sums * load(self.sums, second * width + lane, LINE)
                term = total(products)
                if first == second:
                    term = f32(0.5) * (term - self.squares[first])
                rule.step(self.couplings, first * fields + second, slope * term, f32(0))
