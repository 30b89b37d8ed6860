"""Label many rows with the mean prediction of a Gibbs model's draws.

`Parameters.score` takes one row through every draw, which suits a request. Here all the rows pass
through 16 draws at a time, one in each SIMD lane, so the tables in use stay in the cache.
"""

import numpy as np

from fm_core.data.csr import CSRBatch, entries, value_at
from fm_core.jit.compiler import f32, kernel
from fm_core.jit.simd import LINE, aligned_zeros, extract_lane, load, zeros
from fm_core.losses import Loss
from fm_core.models.parameters import PREDICTION, SCORE, VARIANCE, Parameters

_UNROLLED = 8
"""Factors whose sums stay in registers together."""
_WEIGHT, _NORM, _FACTORS = range(3)
"""A feature's vectors in a table: its weight, half its squared norm, and then its factors."""


@kernel
def _fill_table(factors: np.ndarray, linear: np.ndarray, first: int, table: np.ndarray) -> None:
    """Fill `table` (features, vectors, LINE) with the draws from `first` on."""
    draws = linear.shape[1]
    width = factors.shape[1] // draws
    for feature in range(len(table)):
        for lane in range(min(LINE, draws - first)):
            squares = f32(0)
            for factor in range(width):
                value = factors[feature, (first + lane) * width + factor]
                table[feature, _FACTORS + factor, lane] = value
                squares += value * value
            table[feature, _WEIGHT, lane] = linear[feature, first + lane]
            table[feature, _NORM, lane] = squares / 2


@kernel
def _add_draws(
    table: np.ndarray, bias: np.ndarray, loss: Loss, rows: CSRBatch, sums: np.ndarray
) -> None:
    """Add the draws' predictions, scores and squared scores to `sums` (3, rows)."""
    stride = table.shape[1] * LINE
    for row in range(sums.shape[1]):
        own = pairs = zeros(LINE)
        for entry in entries(rows, row):
            at, x = rows.indices[entry] * stride, value_at(rows.values, entry)
            own += (load(table, at, LINE) - load(table, at + _NORM * LINE, LINE) * x) * x
        for factor in range(_FACTORS, table.shape[1], _UNROLLED):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zeros(LINE)
            for entry in entries(rows, row):
                at, x = rows.indices[entry] * stride + factor * LINE, value_at(rows.values, entry)
                s0 += load(table, at, LINE) * x
                s1 += load(table, at + LINE, LINE) * x
                s2 += load(table, at + 2 * LINE, LINE) * x
                s3 += load(table, at + 3 * LINE, LINE) * x
                s4 += load(table, at + 4 * LINE, LINE) * x
                s5 += load(table, at + 5 * LINE, LINE) * x
                s6 += load(table, at + 6 * LINE, LINE) * x
                s7 += load(table, at + 7 * LINE, LINE) * x
            pairs += s0 * s0 + s1 * s1 + s2 * s2 + s3 * s3 + s4 * s4 + s5 * s5 + s6 * s6 + s7 * s7
        by_lane = own + pairs * f32(0.5)
        predictions = scores = squares = 0.0
        for lane in range(len(bias)):
            score = bias[lane] + extract_lane(by_lane, lane)
            predictions += loss.inverse_link(f32(score))
            scores += score
            squares += score * score
        sums[PREDICTION, row] += predictions
        sums[SCORE, row] += scores
        sums[VARIANCE, row] += squares


def label(teacher: Parameters, loss: Loss, rows: CSRBatch) -> np.ndarray:
    """What `teacher.score` returns."""
    table = aligned_zeros(len(teacher.factors), _FACTORS + teacher.spec.width, LINE)
    sums = np.zeros((3, rows.n_rows))
    for first in range(0, teacher.draws, LINE):
        _fill_table(teacher.tables[0], teacher.tables[2], first, table)
        _add_draws(table, teacher.bias[first : first + LINE], loss, rows, sums)
    sums /= teacher.draws
    sums[VARIANCE] = np.maximum(sums[VARIANCE] - sums[SCORE] ** 2, 0)
    return sums
