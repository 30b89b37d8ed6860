"""Adaptive parameter averaging: merge what several workers learned in their own copies.

A rare feature has hardly moved, so its changes add up, as they would in one long pass. A frequent
one has reached each shard's optimum, so its changes must be averaged. In between, if shard k takes
a weight the share s_k of the way, the sum of the changes is scaled by
(1 - prod(1 - s_k)) / sum(s_k). The optimizer's sums of squared gradients stand in for the
curvature, and so give s_k.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fm_core.data.csr import indptr_of
from fm_core.jit.compiler import f32, inline, kernel, u64
from fm_core.jit.simd import LINE, item, load, prefetch, store
from fm_core.solvers.online.optimizers import (
    FACTOR_SQUARES,
    FTRL_SUM,
    STATE_WIDTH,
    WEIGHT,
    WEIGHT_SQUARES,
)

_LOOKAHEAD = 12


class Copies(NamedTuple):
    """Row features[i] of a table has its copies in the rows slots[indptr[i]:indptr[i + 1]]."""

    features: np.ndarray
    indptr: np.ndarray
    slots: np.ndarray

    @classmethod
    def of(cls, copied: np.ndarray, first_slot: int) -> "Copies":
        """For a table whose rows from `first_slot` on are copies of the rows `copied`."""
        order = np.argsort(copied, kind="stable")
        features, counts = np.unique(copied[order], return_counts=True)
        return cls(features, indptr_of(counts), (order + first_slot).astype(np.uint32))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def split(self, parts: int) -> list["Copies"]:
        """Parts with distinct features, which threads can merge at once."""
        ends = np.linspace(0, len(self.features), parts + 1).astype(int)
        return [
            Copies(self.features[low:high], self.indptr[low : high + 1], self.slots)
            for low, high in pairwise(ends)
        ]


@kernel
def copy_rows(table: np.ndarray, features: np.ndarray, first_slot: int) -> None:
    """table[first_slot + i] = table[features[i]], for widths that are multiples of four."""
    width, last = table.shape[1], len(features) - 1
    for index in range(len(features)):
        prefetch(table, features[min(index + _LOOKAHEAD, last)] * width)
        for lane in range(0, width, STATE_WIDTH):
            row = load(table, features[index] * width + lane, STATE_WIDTH)
            store(table, (first_slot + index) * width + lane, row)


@inline
def _merge_squares(state: np.ndarray, at: int, slots: np.ndarray, own: range, gain: float) -> float:
    """Add up the copies' growth of one sum of squares, and return the scale for their changes."""
    before = merged = item(state, at)
    left, shares = f32(1), f32(1e-9)
    for copy in own:
        after = item(state, slots[copy] * STATE_WIDTH + at % STATE_WIDTH)
        odds = gain * (math.sqrt(after) - math.sqrt(before)) + f32(1e-4)
        left /= f32(1) + odds
        shares += odds / (f32(1) + odds)
        merged += after - before
    store(state, at, merged)
    return (f32(1) - left) / shares


@kernel
def merge(state: np.ndarray, factors: np.ndarray, copies: Copies, gain: float) -> None:
    """Fold every copy's change into its original. It changes `state` and `factors`.

    `gain` times the growth of the root of the summed squares is the odds s_k / (1 - s_k).
    """
    features, slots, width = copies.features, copies.slots, factors.shape[1]
    for index in range(len(features)):
        ahead = features[min(index + _LOOKAHEAD, len(features) - 1)]
        prefetch(state, ahead * STATE_WIDTH)
        prefetch(factors, ahead * width)
        own = range(u64(copies.indptr[index]), u64(copies.indptr[index + 1]))
        at = features[index] * STATE_WIDTH
        # FTRL's sum over the root of the squares is its weight before the threshold.
        weight = item(state, at + WEIGHT)
        pull = item(state, at + FTRL_SUM) / math.sqrt(item(state, at + WEIGHT_SQUARES))
        moved = pulled = f32(0)
        for copy in own:
            copy_at = slots[copy] * STATE_WIDTH
            moved += item(state, copy_at + WEIGHT) - weight
            root = math.sqrt(item(state, copy_at + WEIGHT_SQUARES))
            pulled += item(state, copy_at + FTRL_SUM) / root
            pulled -= pull
        scale = _merge_squares(state, at + WEIGHT_SQUARES, slots, own, gain)
        store(state, at + WEIGHT, weight + scale * moved)
        pull += scale * pulled
        store(state, at + FTRL_SUM, pull * math.sqrt(item(state, at + WEIGHT_SQUARES)))

        scale = _merge_squares(state, at + FACTOR_SQUARES, slots, own, gain)
        for lane in range(0, width, LINE):
            before = after = load(factors, features[index] * width + lane, LINE)
            for copy in own:
                after += (load(factors, slots[copy] * width + lane, LINE) - before) * scale
            store(factors, features[index] * width + lane, after)
