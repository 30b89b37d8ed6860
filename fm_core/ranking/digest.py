"""Items reduced to what an FM needs of them, so that ranking is one matrix-vector pass.

With s the sum of v x, a joined row scores bias + own(context) + own(item) + <s_context, s_item>.
"""

import numpy as np

from fm_core.compiled.jit import given_or, inline, kernel, u64
from fm_core.compiled.lanes import LINE, aligned_zeros, item, load, store, total, zeros
from fm_core.dataset import Rows
from fm_core.models.fm import FM
from fm_core.models.linear import linear_term
from fm_core.models.parameters import IDENTITY, Parameters, linked

_REACH, _STEPS = 8, 1024  # a link is tabulated for scores within 8 of zero, in steps of 1/1024


@kernel
def _reduce(model: FM, linear: np.ndarray, rows: Rows, own: np.ndarray, sums: np.ndarray) -> None:
    """Fill own (rows, draws) and sums (rows, draws x width)."""
    draws, width = own.shape[1], given_or(model.wide, LINE)
    for row in range(len(own)):
        for draw in range(draws):
            pairs = model.interactions(rows, row, draw)
            own[row, draw] = linear_term(linear, draws, draw, rows, row) + pairs
            for lane in range(0, width, LINE):
                store(sums, (row * draws + draw) * width + lane, load(model.sums, lane, LINE))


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


@kernel
def _scan(
    own: np.ndarray, sums: np.ndarray, context_own: np.ndarray, context_sums: np.ndarray,
    link: int, curve: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Fill out (items) with the sum over the draws of link(score)."""
    draws = own.shape[1]
    width = sums.shape[1] // draws
    for row in range(len(out)):
        summed = 0.0
        for draw in range(draws):
            products, cell = zeros(LINE), row * draws + draw
            for lane in range(0, width, LINE):
                shared = load(context_sums, draw * width + lane, LINE)
                products += load(sums, cell * width + lane, LINE) * shared
            score = item(own, cell) + item(context_own, draw) + total(products)
            summed += score if link == IDENTITY else _read_curve(curve, link, score)
        out[row] = summed


class Digest:
    """Each item's own score and factor sums, under each posterior draw."""

    def __init__(self, parameters: Parameters, items: Rows, link: int = IDENTITY) -> None:
        self._bias = parameters.bias
        self._shape = parameters.shape._replace(kind="fm")  # a linear model is an FM of rank 0
        self._factors, self._couplings, self._linear = parameters.tables
        self._own, self._sums = self._reduced(items)
        # A link keeps the order of single scores, but not that of their means over draws.
        self._link = link if parameters.draws > 1 else IDENTITY
        self._curve = np.empty(2 * _REACH * _STEPS + 2)
        _draw_curve(self._link, self._curve)

    @staticmethod
    def suits(parameters: Parameters) -> bool:
        return parameters.shape.kind in ("fm", "linear") and not parameters.pairs

    def scan(self, context: Rows) -> np.ndarray:
        """A number for each item that rises with its prediction in this context."""
        own, sums = self._reduced(context)
        own += self._bias
        out = np.empty(len(self._own))
        _scan(self._own, self._sums, own, sums, self._link, self._curve, out)
        return out

    def table(self, contexts: Rows) -> np.ndarray:
        """Scores (contexts, items) summed over the draws, but for each context's own part."""
        scores = self._reduced(contexts)[1] @ self._sums.T
        scores += self._own.sum(axis=1)
        return scores

    def _reduced(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        own = np.empty((rows.height, len(self._bias)), np.float32)
        sums = aligned_zeros(rows.height, self._factors.shape[1])
        _reduce(self._shape.bind(self._factors, self._couplings), self._linear, rows, own, sums)
        return own, sums
