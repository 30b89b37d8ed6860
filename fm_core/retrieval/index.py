"""A scalar-quantised index of a catalogue, with which ranking is one matrix-vector product.

With s the sum of v x, a context and an item score bias + own(context) + own(item) + <s_context,
s_item>. The product is bound by memory, so each s_item is kept as bytes times a scale. Rounding
moves each number by at most half the scale, which gives an upper bound on each score. The ranker
then scores the items with the highest bounds exactly.
"""

import numpy as np

from fm_core.data.csr import CSRBatch, take_rows
from fm_core.jit.compiler import f32, inline, kernel, or_default, u64
from fm_core.jit.simd import LINE, item, load, store
from fm_core.losses import Loss
from fm_core.models.fm import FM, FMKernel
from fm_core.models.parameters import PREDICTION, SCORE, Parameters

_LARGEST_CODE = 127
_BLOCK_ITEMS = 4096
"""The items that are quantised at a time, so that no whole table of floats ever exists."""
_REACH, _STEPS = 8, 1024
"""The inverse link is tabulated for scores within 8 of zero, in steps of 1/1024."""


@kernel
def _fill_scores_and_sums(
    model: FMKernel, linear: np.ndarray, rows: CSRBatch, own: np.ndarray, sums: np.ndarray
) -> None:
    """Fill own (rows, draws) and sums (rows, draws x width)."""
    draws, width = own.shape[1], or_default(model.wide, LINE)
    for row in range(len(own)):
        for draw in range(draws):
            own[row, draw] = model.score(linear, draws, rows, row, draw)
            for lane in range(0, width, LINE):
                store(sums, (row * draws + draw) * width + lane, load(model.sums, lane, LINE))


def own_scores_and_sums(parameters: Parameters, rows: CSRBatch) -> tuple[np.ndarray, np.ndarray]:
    """Each row's own score without the bias (rows, draws), and its s (rows, draws x width)."""
    factors, field_weights, linear = parameters.tables
    own = np.empty((rows.n_rows, parameters.draws), np.float32)
    sums = np.empty((rows.n_rows, factors.shape[1]), np.float32)
    as_fm = FM(parameters.spec.rank, parameters.spec.n_fields)  # A linear model has rank 0.
    _fill_scores_and_sums(as_fm.bind(factors, field_weights), linear, rows, own, sums)
    return own, sums


@kernel
def _tabulate_link(loss: Loss, table: np.ndarray) -> None:
    for step in range(len(table)):
        table[step] = loss.inverse_link(step / _STEPS - _REACH)


@inline
def _interpolate_link(table: np.ndarray, loss: Loss, score: float) -> float:
    """The inverse link by interpolation, which is as exact as a float32 score, and quicker."""
    if not abs(score) < _REACH:
        return loss.inverse_link(score)
    place = (np.float64(score) + _REACH) * _STEPS
    step = np.int64(place)
    low, high = table[u64(step)], table[u64(step + 1)]
    return low + (high - low) * (place - step)


@inline
def _product(codes: np.ndarray, first: int, sums: np.ndarray, part: int) -> float:
    """The dot product of the codes from `first` on with one row of `sums`."""
    summed = f32(0)
    for lane in range(u64(sums.shape[1])):
        summed += f32(codes[u64(first) + lane]) * sums[u64(part), lane]
    return summed


@kernel
def _scan_scores(items: tuple, context: tuple, out: np.ndarray) -> None:
    """Fill `out` (items) with upper bounds on the score."""
    (own, scales, codes), (context_own, context_sums, slack) = items, context
    for row in range(u64(len(out))):
        pairs = _product(codes, row * u64(context_sums.shape[1]), context_sums, 0) + slack[0]
        out[row] = item(own, row) + context_own[0] + item(scales, row) * pairs


@kernel
def _scan_draws(
    items: tuple, context: tuple, out: np.ndarray, loss: Loss, table: np.ndarray
) -> None:
    """Fill `out` (items) with upper bounds on the mean prediction over the draws."""
    (own, scales, codes), (context_own, context_sums, slack) = items, context
    draws, width = context_sums.shape
    for row in range(len(out)):
        summed = 0.0
        for draw in range(draws):
            cell = row * draws + draw
            pairs = _product(codes, cell * width, context_sums, draw) + slack[u64(draw)]
            score = item(own, cell) + context_own[u64(draw)] + item(scales, cell) * pairs
            summed += _interpolate_link(table, loss, score)
        out[row] = summed / draws


class QuantizedIndex:
    """Each item's own score and factor sums. It bounds the row `bounded` of `Parameters.score`."""

    def __init__(self, parameters: Parameters, items: CSRBatch, loss: Loss) -> None:
        self._parameters, self._loss = parameters, loss
        # A link keeps the order of single scores, but not that of their means over draws.
        by_draw = type(loss).inverse_link is not Loss.inverse_link and parameters.draws > 1
        self.bounded, self._parts = (PREDICTION, parameters.draws) if by_draw else (SCORE, 1)
        self._link_table = np.empty(2 * _REACH * _STEPS + 2)
        _tabulate_link(loss, self._link_table)

        self._own, self._scales = np.empty((2, items.n_rows, self._parts), np.float32)
        codes = np.empty((items.n_rows, parameters.factors.shape[1]), np.int8)
        for first in range(0, items.n_rows, _BLOCK_ITEMS):
            block = np.arange(first, min(first + _BLOCK_ITEMS, items.n_rows))
            self._own[block], sums = self._in_parts(take_rows(items, block))
            self._scales[block] = scales = np.abs(sums).max(axis=2, initial=1e-30) / _LARGEST_CODE
            codes[block] = np.rint(sums / scales[..., None]).reshape(len(block), -1)
        self._codes = codes.ravel()

    @staticmethod
    def supports(parameters: Parameters) -> bool:
        return not (parameters.spec.is_field_aware or parameters.crosses)

    def upper_bounds(self, context: CSRBatch) -> np.ndarray:
        """For each item, a number that its exact result with this context cannot exceed."""
        (own,), (sums,) = self._in_parts(context)
        own += self._parameters.bias.reshape(self._parts, -1).mean(axis=1)
        sums *= self._parts / self._parameters.draws
        slack, out = np.abs(sums).sum(axis=1) / 2, np.empty(len(self._own))
        arrays = (self._own, self._scales, self._codes), (own, sums, slack), out
        if self.bounded == SCORE:
            _scan_scores(*arrays)
        else:
            _scan_draws(*arrays, self._loss, self._link_table)
        return out

    def _in_parts(self, rows: CSRBatch) -> tuple[np.ndarray, np.ndarray]:
        """Own scores (rows, parts) and sums (rows, parts, floats). A part is one draw, or all."""
        own, sums = own_scores_and_sums(self._parameters, rows)
        shape = rows.n_rows, self._parts, -1
        return own.reshape(shape).mean(axis=2), sums.reshape(shape)
