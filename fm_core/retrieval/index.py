"""Items reduced to what an FM needs of them, so that ranking is one matrix-vector pass.

With s the sum of v x, a joined row scores bias + own(context) + own(item) + <s_context, s_item>.
The pass is bound by memory, so each s_item is kept as bytes times a scale. Rounding moves a lane by
at most half the scale, which gives a ceiling on each score; the ranker scores the leaders in full.
"""

import numpy as np

from fm_core.data.csr import CSRBatch, take_rows
from fm_core.jit.compiler import f32, given_or, inline, kernel, u64
from fm_core.jit.simd import LINE, item, load, store
from fm_core.models.fm import FM
from fm_core.models.parameters import IDENTITY, PREDICTION, SCORE, Parameters, linked

_LARGEST_CODE = 127
_BLOCK_ITEMS = 4096  # reduced at a time, so that no table of floats is ever whole
_REACH, _STEPS = 8, 1024  # a link is tabulated for scores within 8 of zero, in steps of 1/1024


@kernel
def _reduce(
    model: FM, linear: np.ndarray, rows: CSRBatch, own: np.ndarray, sums: np.ndarray
) -> None:
    """Fill own (rows, draws) and sums (rows, draws x width)."""
    draws, width = own.shape[1], given_or(model.wide, LINE)
    for row in range(len(own)):
        for draw in range(draws):
            own[row, draw] = model.score(linear, draws, rows, row, draw)
            for lane in range(0, width, LINE):
                store(sums, (row * draws + draw) * width + lane, load(model.sums, lane, LINE))


def reduced(parameters: Parameters, rows: CSRBatch) -> tuple[np.ndarray, np.ndarray]:
    """Each row's own score without the bias (rows, draws), and its s (rows, draws x width)."""
    factors, couplings, linear = parameters.tables
    own = np.empty((rows.n_rows, parameters.draws), np.float32)
    sums = np.empty((rows.n_rows, factors.shape[1]), np.float32)
    as_fm = parameters.shape._replace(kind="fm")  # a linear model is an FM of rank 0
    _reduce(as_fm.bind(factors, couplings), linear, rows, own, sums)
    return own, sums


@kernel
def _draw_curve(link: int, curve: np.ndarray) -> None:
    for step in range(len(curve)):
        curve[step] = linked(link, step / _STEPS - _REACH)


@inline
def _read_curve(curve: np.ndarray, link: int, score: float) -> float:
    """The link by interpolation, which is as exact as a float32 score and far quicker than erfc."""
    if not abs(score) < _REACH:
        return linked(link, score)
    place = (np.float64(score) + _REACH) * _STEPS
    step = np.int64(place)
    low, high = curve[u64(step)], curve[u64(step + 1)]
    return low + (high - low) * (place - step)


@inline
def _product(codes: np.ndarray, first: int, sums: np.ndarray, part: int) -> float:
    """The codes from `first` on, times one row of `sums`."""
    summed = f32(0)
    for lane in range(u64(sums.shape[1])):
        summed += f32(codes[u64(first) + lane]) * sums[u64(part), lane]
    return summed


@kernel
def _scan_scores(
    own: np.ndarray, scales: np.ndarray, codes: np.ndarray,
    context_own: np.ndarray, context_sums: np.ndarray, slack: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Fill out (items) with ceilings on the score."""
    for row in range(u64(len(out))):
        pairs = _product(codes, row * u64(context_sums.shape[1]), context_sums, 0) + slack[0]
        out[row] = item(own, row) + context_own[0] + item(scales, row) * pairs


@kernel
def _scan_draws(
    own: np.ndarray, scales: np.ndarray, codes: np.ndarray,
    context_own: np.ndarray, context_sums: np.ndarray, slack: np.ndarray, out: np.ndarray,
    link: int, curve: np.ndarray,
) -> None:  # fmt: skip
    """Fill out (items) with ceilings on the mean over the draws of link(score)."""
    draws, width = context_sums.shape
    for row in range(len(out)):
        summed = 0.0
        for draw in range(draws):
            cell = row * draws + draw
            pairs = _product(codes, cell * width, context_sums, draw) + slack[u64(draw)]
            score = item(own, cell) + context_own[u64(draw)] + item(scales, cell) * pairs
            summed += _read_curve(curve, link, score)
        out[row] = summed / draws


class QuantizedIndex:
    """Each item's own score and factor sums. `bounded` is the row of scores that it bounds."""

    def __init__(self, parameters: Parameters, items: CSRBatch, link: int) -> None:
        self._parameters, self._link = parameters, link
        # A link keeps the order of single scores, but not that of their means over draws.
        by_draw = link != IDENTITY and parameters.draws > 1
        self.bounded, self._parts = (PREDICTION, parameters.draws) if by_draw else (SCORE, 1)
        self._curve = np.empty(2 * _REACH * _STEPS + 2)
        _draw_curve(link, self._curve)

        self._own, self._scales = np.empty((2, items.n_rows, self._parts), np.float32)
        codes = np.empty((items.n_rows, parameters.factors.shape[1]), np.int8)
        for first in range(0, items.n_rows, _BLOCK_ITEMS):
            block = np.arange(first, min(first + _BLOCK_ITEMS, items.n_rows))
            self._own[block], sums = self._in_parts(take_rows(items, block))
            self._scales[block] = scales = np.abs(sums).max(axis=2, initial=1e-30) / _LARGEST_CODE
            codes[block] = np.rint(sums / scales[..., None]).reshape(len(block), -1)
        self._codes = codes.ravel()

    @staticmethod
    def suits(parameters: Parameters) -> bool:
        return parameters.shape.kind in ("fm", "linear") and not parameters.pairs

    def ceilings(self, context: CSRBatch) -> np.ndarray:
        (own,), (sums,) = self._in_parts(context)
        own += self._parameters.bias.reshape(self._parts, -1).mean(axis=1)
        sums *= self._parts / self._parameters.draws
        slack, out = np.abs(sums).sum(axis=1) / 2, np.empty(len(self._own))
        arrays = self._own, self._scales, self._codes, own, sums, slack, out
        if self.bounded == SCORE:
            _scan_scores(*arrays)
        else:
            _scan_draws(*arrays, self._link, self._curve)
        return out

    def _in_parts(self, rows: CSRBatch) -> tuple[np.ndarray, np.ndarray]:
        """Own scores (rows, parts) and sums (rows, parts, lanes). A part is one draw, or all."""
        own, sums = reduced(self._parameters, rows)
        shape = rows.n_rows, self._parts, -1
        return own.reshape(shape).mean(axis=2), sums.reshape(shape)
