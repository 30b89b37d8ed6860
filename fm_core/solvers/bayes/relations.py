"""The sweep over a relation: the same moves as in `sweep`, at one visit for each tuple.

Within a tuple, write a row's factor sums as s = m + u, where m is their mean, weighted by the rows'
precisions p. Moving one of the tuple's features changes m but no u. With c = m - v x, that feature
has h = x (c + u), so over the tuple's rows, with their residuals e,

    sum(p h h^T) = x^2 (c c^T sum(p) + sum(p u u^T))
    sum(p h e) = x (c sum(p e) + sum(p e u))

So the rows are read once to collect those sums, and once more to patch them after all the moves.
"""

import numpy as np

from fm_core.data.csr import CSRBatch, entries, value_at
from fm_core.jit.compiler import f32, inline, kernel, u64
from fm_core.jit.simd import item, load, prefetch, reduce_sum, store, zeros
from fm_core.solvers.bayes.sweep import BLOCK, LOOKAHEAD, PRECISION, Block, RowState, move_lanes

# A tuple's summary holds sum(p u u^T), sum(p e u), m and the first m. Three numbers follow: sum(p),
# the mean residual, and its first value.
_PULL, _MEAN, _FIRST_MEAN, _WEIGHT = range(BLOCK * BLOCK, BLOCK * (BLOCK + 4), BLOCK)
_RESIDUAL, _FIRST_RESIDUAL = _WEIGHT + 1, _WEIGHT + 2
SUMMARY = _WEIGHT + BLOCK
"""The floats in a tuple's summary."""
_TINY = 1e-30  # A tuple's rows may all have the weight 0.


@kernel
def collapse_errors(members: CSRBatch, errors: np.ndarray, collapsed: np.ndarray) -> None:
    """Give each tuple the mean residual of its rows, and the sum of their precisions."""
    for index in range(len(collapsed)):
        weight = pull = f32(0)
        for entry in entries(members, index):
            at = 2 * members.indices[entry]
            weight += item(errors, at + PRECISION)
            pull += item(errors, at + PRECISION) * item(errors, at)
        store(collapsed, 2 * index, pull / (weight + f32(_TINY)))
        store(collapsed, 2 * index + PRECISION, weight)


@kernel
def shift_residuals(tuple_of: np.ndarray, shifts: np.ndarray, errors: np.ndarray) -> None:
    """Add each tuple's shift to the residuals of its rows."""
    for row in range(len(tuple_of)):
        store(errors, 2 * row, item(errors, 2 * row) + shifts[tuple_of[row]])


@kernel
def summarise(rows: RowState, summaries: np.ndarray) -> None:
    """Fill `summaries` (tuples, SUMMARY). `rows.columns` lists each tuple's rows."""
    members, errors, sums = rows
    last = u64(len(members.indices) - 1)
    for index in range(len(summaries)):
        g0 = g1 = g2 = g3 = g4 = g5 = g6 = g7 = pull = total = zeros(BLOCK)
        weight = residual = f32(0)
        for entry in entries(members, index):
            ahead = members.indices[min(entry + u64(LOOKAHEAD), last)]
            prefetch(sums, ahead * BLOCK)
            prefetch(errors, 2 * ahead)
            row = members.indices[entry]
            at, precision = row * BLOCK, item(errors, 2 * row + PRECISION)
            weighted = load(sums, at, BLOCK) * precision
            weight += precision
            residual += precision * item(errors, 2 * row)
            total += weighted
            pull += weighted * item(errors, 2 * row)
            g0 += weighted * item(sums, at)
            g1 += weighted * item(sums, at + 1)
            g2 += weighted * item(sums, at + 2)
            g3 += weighted * item(sums, at + 3)
            g4 += weighted * item(sums, at + 4)
            g5 += weighted * item(sums, at + 5)
            g6 += weighted * item(sums, at + 6)
            g7 += weighted * item(sums, at + 7)
        own, share = index * SUMMARY, f32(1) / (weight + f32(_TINY))
        store(summaries, own + _MEAN, total * share)
        store(summaries, own + _FIRST_MEAN, total * share)
        store(summaries, own + _WEIGHT, weight)
        store(summaries, own + _RESIDUAL, residual * share)
        store(summaries, own + _FIRST_RESIDUAL, residual * share)
        store(summaries, own + _PULL, pull - total * (residual * share))
        for lane, column in enumerate((g0, g1, g2, g3, g4, g5, g6, g7)):
            mean = item(summaries, own + _MEAN + lane)
            store(summaries, own + lane * BLOCK, column - total * mean)


@inline
def _gather(
    columns: CSRBatch, summaries: np.ndarray, feature: int, block: Block, gram: np.ndarray
) -> None:
    """Fill `gram` as `sweep` does. The right-hand c is expanded, so m is broadcast from memory."""
    values = load(block.values, feature * BLOCK, BLOCK)
    g0 = g1 = g2 = g3 = g4 = g5 = g6 = g7 = pull = with_own = zeros(BLOCK)
    for entry in entries(columns, feature):
        own, x = columns.indices[entry] * SUMMARY, value_at(columns.values, entry)
        mean, square = own + _MEAN, x * x
        others = load(summaries, mean, BLOCK) - values * x
        weighted = others * (x * item(summaries, own + _WEIGHT))
        pull += weighted * item(summaries, own + _RESIDUAL)
        pull += load(summaries, own + _PULL, BLOCK) * x
        weighted = weighted * x
        with_own += weighted * x
        g0 += weighted * item(summaries, mean) + load(summaries, own, BLOCK) * square
        g1 += weighted * item(summaries, mean + 1) + load(summaries, own + 8, BLOCK) * square
        g2 += weighted * item(summaries, mean + 2) + load(summaries, own + 16, BLOCK) * square
        g3 += weighted * item(summaries, mean + 3) + load(summaries, own + 24, BLOCK) * square
        g4 += weighted * item(summaries, mean + 4) + load(summaries, own + 32, BLOCK) * square
        g5 += weighted * item(summaries, mean + 5) + load(summaries, own + 40, BLOCK) * square
        g6 += weighted * item(summaries, mean + 6) + load(summaries, own + 48, BLOCK) * square
        g7 += weighted * item(summaries, mean + 7) + load(summaries, own + 56, BLOCK) * square
    for lane, column in enumerate((g0, g1, g2, g3, g4, g5, g6, g7)):
        store(gram, lane * BLOCK, column - with_own * item(block.values, feature * BLOCK + lane))
    store(gram, BLOCK * BLOCK, pull)


@kernel
def sweep_factors(
    columns: CSRBatch,
    summaries: np.ndarray,
    features: np.ndarray,
    groups: np.ndarray,
    block: Block,
    used: int,
    relaxation: float,
    gram: np.ndarray,
) -> None:
    """Move the first `used` factors of `features`, and keep the tuples' summaries true."""
    for feature in features:
        _gather(columns, summaries, feature, block, gram)
        before = load(block.values, feature * BLOCK, BLOCK)
        move_lanes(block, feature, groups[feature], used, relaxation, gram)
        change = load(block.values, feature * BLOCK, BLOCK) - before
        store(gram, 0, change)
        for entry in entries(columns, feature):
            own, x = columns.indices[entry] * SUMMARY, value_at(columns.values, entry)
            mean, explained = load(summaries, own + _MEAN, BLOCK), zeros(BLOCK)
            for lane in range(BLOCK):
                explained += load(summaries, own + lane * BLOCK, BLOCK) * item(gram, lane)
            gain = reduce_sum((mean - before * x) * change) * x
            store(summaries, own + _RESIDUAL, item(summaries, own + _RESIDUAL) - gain)
            store(summaries, own + _PULL, load(summaries, own + _PULL, BLOCK) - explained * x)
            store(summaries, own + _MEAN, mean + change * x)


@kernel
def patch_rows(
    tuple_of: np.ndarray, summaries: np.ndarray, errors: np.ndarray, sums: np.ndarray
) -> None:
    """Pass what has changed in the summaries on to the rows' residuals and sums."""
    for row in range(len(tuple_of)):
        own = tuple_of[row] * SUMMARY
        first = load(summaries, own + _FIRST_MEAN, BLOCK)
        change, summed = load(summaries, own + _MEAN, BLOCK) - first, load(sums, row * BLOCK, BLOCK)
        shift = item(summaries, own + _RESIDUAL) - item(summaries, own + _FIRST_RESIDUAL)
        gain = reduce_sum((summed - first) * change) - shift
        store(errors, 2 * row, item(errors, 2 * row) - gain)
        store(sums, row * BLOCK, summed + change)
