"""The field-weighted FM: sum_{i<j} r[field i, field j] <v_i, v_j> x_i x_j.

With s_f the sum of v x over field f, and t_f = sum_g r[f, g] s_g, the gradient by v_i in field f
is x_i (t_f - r[f, f] v_i x_i). The table holds r - 1, so that penalties pull towards the plain FM.
"""

from typing import Any, NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, feature_ahead, value_at
from fm_core.jit.compiler import compiled_methods, f32
from fm_core.jit.simd import LINE, aligned_zeros, item, load, prefetch, reduce_sum, store, zeros
from fm_core.models.base import ModelSpec
from fm_core.models.linear import linear_term


@compiled_methods
class FwFMKernel(NamedTuple):
    """The tables of an FwFM.

    Attributes:
        factors: (features, width).
        width: The rank, padded to whole cache lines.
        field_weights: For f >= g, r[f, g] - 1 is in column 0 of row f x fields + g.
        sums: Scratch space (fields, width) for s.
        mixed: Scratch space (fields, width) for t.
        squares: Scratch space (fields) for the sum of |v x|^2 over each field.
    """

    factors: np.ndarray
    width: int
    field_weights: np.ndarray
    sums: np.ndarray
    mixed: np.ndarray
    squares: np.ndarray

    def field_weight(self, first: int, second: int) -> float:
        cell = max(first, second) * len(self.squares) + min(first, second)
        return f32(1) + item(self.field_weights, cell * self.field_weights.shape[1])

    def score(self, weights: np.ndarray, stride: int, rows: CSRBatch, row: int, draw: int) -> float:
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
            self.squares[field] += reduce_sum(squares)
        pairs, with_itself = zeros(LINE), f32(0)
        for own in range(fields):
            for lane in range(0, width, LINE):
                mixed = zeros(LINE)
                for other in range(fields):
                    theirs = load(self.sums, other * width + lane, LINE)
                    mixed += theirs * self.field_weight(own, other)
                store(self.mixed, own * width + lane, mixed)
                pairs += mixed * load(self.sums, own * width + lane, LINE)
            with_itself += self.field_weight(own, own) * self.squares[own]
        linear = linear_term(weights, stride, draw, rows, row)
        return linear + f32(0.5) * (reduce_sum(pairs) - with_itself)

    def learn(
        self, rows: CSRBatch, row: int, gradient: float, optimizer: Any, state: np.ndarray
    ) -> None:
        fields, width = len(self.squares), self.width
        for entry in entries(rows, row):
            feature, x = rows.indices[entry], value_at(rows.values, entry)
            field = rows.fields[entry]
            squares = zeros(LINE)
            for lane in range(0, width, LINE):
                mixed = load(self.mixed, field * width + lane, LINE)
                squares += mixed * mixed
            mean_square = (gradient * x) ** 2 * reduce_sum(squares) / f32(width)
            step = optimizer.step(state, feature, gradient * x, mean_square)
            own = self.field_weight(field, field) * gradient * x * x
            for lane in range(0, width, LINE):
                factors = load(self.factors, feature * width + lane, LINE)
                pull = load(self.mixed, field * width + lane, LINE) * (gradient * x)
                moved = optimizer.moved(factors, pull, own, step)
                store(self.factors, feature * width + lane, moved)
        for first in range(fields):
            for second in range(first + 1):
                products = zeros(LINE)
                for lane in range(0, width, LINE):
                    sums = load(self.sums, first * width + lane, LINE)
                    products += sums * load(self.sums, second * width + lane, LINE)
                term = reduce_sum(products)
                if first == second:
                    term = f32(0.5) * (term - self.squares[first])
                optimizer.step(self.field_weights, first * fields + second, gradient * term, f32(0))


class FwFM(ModelSpec):
    name = "fwfm"
    is_field_aware = True
    is_thread_safe = False

    def bind(self, factors: np.ndarray, field_weights: np.ndarray, longest_row: int = 0) -> Any:
        sums, mixed = aligned_zeros(2, self.n_fields, self.width)
        squares = aligned_zeros(self.n_fields)
        return FwFMKernel(factors, self.width, field_weights, sums, mixed, squares)

    @property
    def n_field_weights(self) -> int:
        return self.n_fields**2

    def field_weight_matrix(self, field_weights: np.ndarray) -> np.ndarray:
        lower = np.tril(field_weights.reshape(self.n_fields, self.n_fields))
        return 1 + lower + np.tril(lower, -1).T

    def learning_cost(self, row_length: float) -> float:
        return self.cache_lines(row_length) * max(1, row_length / 2)
