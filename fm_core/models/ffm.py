"""The field-aware FM: sum_{i<j} <v[i, field j], v[j, field i]> x_i x_j.

A feature's row holds one block of factors for each field. The two blocks of a pair are each
other's gradient, so they are read once and updated together.
The cost is O(rank x non-zeros^2).
"""

from typing import Any, NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, value_at
from fm_core.jit.compiler import compiled_methods, f32, or_default, u64
from fm_core.jit.simd import (
    LINE,
    aligned_zeros,
    item,
    load,
    padded,
    prefetch,
    reduce_sum,
    store,
    zeros,
)
from fm_core.models.base import ModelSpec
from fm_core.models.linear import linear_term

QUAD = 4
_LOOKAHEAD = 40
"""Entries to prefetch. With as many as other models use, these wide rows would flood the cache."""


@compiled_methods
class FFMKernel(NamedTuple):
    """The tables of an FFM.

    Attributes:
        factors: (features, fields x block), padded to whole cache lines.
        wide: The size of a block, which is the rank padded to a multiple of four. None stands for
            four, and lets the compiler unroll the loops.
        scratch: The mean square of the last row's factors, followed by each entry's step size.
    """

    factors: np.ndarray
    wide: int | None
    scratch: np.ndarray

    def score(self, weights: np.ndarray, stride: int, rows: CSRBatch, row: int, draw: int) -> float:
        width, block = self.factors.shape[1], or_default(self.wide, QUAD)
        pairs = all_squares = zeros(QUAD)
        first, last = u64(rows.indptr[row]), u64(len(rows.indices) - 1)
        for entry in entries(rows, row):
            ahead = rows.indices[min(entry + u64(_LOOKAHEAD), last)] * width
            for lane in range(0, width, LINE):
                prefetch(self.factors, ahead + lane)
            for lane in range(0, block, QUAD):
                own, facing = rows.indices[entry] * width + lane, rows.fields[entry] * block + lane
                met = squares = zeros(QUAD)
                for other in range(first, entry):
                    ours = load(self.factors, own + rows.fields[other] * block, QUAD)
                    theirs = load(self.factors, rows.indices[other] * width + facing, QUAD)
                    met += ours * (theirs * value_at(rows.values, other))
                    squares += ours * ours
                pairs += met * value_at(rows.values, entry)
                all_squares += squares
        count = f32(rows.indptr[row + 1] - rows.indptr[row])
        mean_square = f32(2) * reduce_sum(all_squares) / (f32(block) * count * count + f32(1))
        store(self.scratch, 0, mean_square)
        return linear_term(weights, stride, draw, rows, row) + reduce_sum(pairs)

    def learn(
        self, rows: CSRBatch, row: int, gradient: float, optimizer: Any, state: np.ndarray
    ) -> None:
        width, block = self.factors.shape[1], or_default(self.wide, QUAD)
        first, mean_square = u64(rows.indptr[row]), item(self.scratch, 0)
        for entry in entries(rows, row):
            feature, by_weight = rows.indices[entry], gradient * value_at(rows.values, entry)
            step = optimizer.step(state, feature, by_weight, by_weight * by_weight * mean_square)
            store(self.scratch, 2 * np.intp(entry - first) + 2, step)
            for lane in range(0, block, QUAD):
                own, facing = rows.indices[entry] * width + lane, rows.fields[entry] * block + lane
                for other in range(first, entry):
                    here = own + rows.fields[other] * block
                    there = rows.indices[other] * width + facing
                    ours, theirs = load(self.factors, here, QUAD), load(self.factors, there, QUAD)
                    pull = by_weight * value_at(rows.values, other)
                    their_step = load(self.scratch, 2 * np.intp(other - first) + 2, 2)
                    store(self.factors, here, optimizer.moved(ours, theirs * pull, f32(0), step))
                    moved = optimizer.moved(theirs, ours * pull, f32(0), their_step)
                    store(self.factors, there, moved)


class FFM(ModelSpec):
    name = "ffm"
    online_rank = 4
    is_field_aware = scores_each_pair = True

    def bind(self, factors: np.ndarray, field_weights: np.ndarray, longest_row: int = 0) -> Any:
        wide = None if self._block == QUAD else self._block
        return FFMKernel(factors, wide, aligned_zeros(2 * longest_row + 2))

    @property
    def _block(self) -> int:
        return padded(self.rank, QUAD)

    @property
    def width(self) -> int:
        return padded(self.n_fields * self._block)

    @property
    def factor_shape(self) -> tuple[int, ...]:
        return -1, self.rank

    def factor_mask(self) -> np.ndarray:
        places = np.arange(self.width)
        return (places % self._block < self.rank) & (places < self.n_fields * self._block)

    def field_products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        n, block = self.n_fields, self._block
        left, right = (sums[..., : n * block].reshape(-1, n, n, block) for sums in (left, right))
        return np.einsum("...fgk,...gfk->...fg", left, right)
