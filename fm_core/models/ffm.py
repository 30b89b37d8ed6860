"""The field-aware FM: sum_{i<j} <v[i, field j], v[j, field i]> x_i x_j.

A feature's row holds one block of factors for each field. Each block of a pair is the other's
gradient, so a pair is read once and both move together. The cost is O(rank x non-zeros^2).
"""

from typing import Any, NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, value_at
from fm_core.jit.compiler import compiled_methods, f32, given_or, u64
from fm_core.jit.simd import LINE, item, load, prefetch, store, total, zeros
from fm_core.models.linear import linear_term

QUAD = 4
_LOOKAHEAD = 40  # entries; fewer than other models use, since rows this wide would flood the cache


@compiled_methods
class FFM(NamedTuple):
    factors: np.ndarray  # (features, fields x block, padded to whole cache lines)
    wide: int | None  # a block: the rank padded to whole quads; None for one, to unroll loops
    scratch: np.ndarray  # the mean square of the last row's factors, then each entry's step

    def score(
        self, weights: np.ndarray, columns: int, rows: CSRBatch, row: int, draw: int
    ) -> float:
        width, block = self.factors.shape[1], given_or(self.wide, QUAD)
        pairs = energy = zeros(QUAD)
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
                energy += squares
        count = f32(rows.indptr[row + 1] - rows.indptr[row])
        store(self.scratch, 0, f32(2) * total(energy) / (f32(block) * count * count + f32(1)))
        return linear_term(weights, columns, draw, rows, row) + total(pairs)

    def learn(self, rows: CSRBatch, row: int, slope: float, rule: Any, cells: np.ndarray) -> None:
        width, block = self.factors.shape[1], given_or(self.wide, QUAD)
        first, energy = u64(rows.indptr[row]), item(self.scratch, 0)
        for entry in entries(rows, row):
            gradient = slope * value_at(rows.values, entry)
            step = rule.step(cells, rows.indices[entry], gradient, gradient * gradient * energy)
            store(self.scratch, 2 * np.intp(entry - first) + 2, step)
            for lane in range(0, block, QUAD):
                own, facing = rows.indices[entry] * width + lane, rows.fields[entry] * block + lane
                for other in range(first, entry):
                    here, there = (
                        own + rows.fields[other] * block,
                        rows.indices[other] * width + facing,
                    )
                    ours, theirs = load(self.factors, here, QUAD), load(self.factors, there, QUAD)
                    pull = gradient * value_at(rows.values, other)
                    their_step = load(self.scratch, 2 * np.intp(other - first) + 2, 2)
                    store(self.factors, here, rule.moved(ours, theirs * pull, f32(0), step))
                    store(self.factors, there, rule.moved(theirs, ours * pull, f32(0), their_step))
