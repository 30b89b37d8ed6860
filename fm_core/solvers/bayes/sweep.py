"""The feature-by-feature sweep that ALS and Gibbs sampling share.

The score is linear in each feature's weights: with s a row's sum of v x, its derivative by v is
h = x (s - v x). So given everything else, those weights have a Gaussian posterior. The sweep
gathers a feature's rows into the Gram matrix sum(w h h^T), a block of factors at a time, moves
each coordinate to its conditional mean plus noise, and patches the rows' residuals and sums.
ALS passes zeros as the noise.
"""

import math
from typing import NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, value_at
from fm_core.jit.compiler import f32, inline, kernel, u64
from fm_core.jit.simd import item, load, prefetch, store, total, zeros

BLOCK = 8  # its Gram matrix fits the vector registers
RESIDUAL, PRECISION = range(
    2
)  # the columns of `errors`: working target minus score, and its precision
_LOOKAHEAD = 12


class Layer(NamedTuple):
    """Linear weights, or one block of factors, with their Gaussian priors."""

    values: np.ndarray  # (features, lanes); the sweep changes them
    certainty: np.ndarray  # (features, lanes): the sweep leaves each posterior precision here
    means: np.ndarray  # (groups, lanes)
    precisions: np.ndarray  # (groups, lanes)
    noise: np.ndarray  # (features, lanes): standard normal draws


@inline
def _move(
    layer: Layer, at: int, prior: int, pull: float, curvature: float, overshoot: float
) -> float:
    """Move one coordinate, and return by how much.

    `pull` and `curvature` are the data's gradient and second derivative. An overshoot past the
    mean (Adler, 1981) leaves the posterior unchanged and explores it faster.
    """
    precision = item(layer.precisions, prior)
    certainty = max(curvature, f32(0)) + precision
    variance = f32(1) / certainty
    offset = item(layer.values, at) - item(layer.means, prior)
    noise = item(layer.noise, at) * math.sqrt((f32(1) - overshoot * overshoot) * variance)
    change = (pull - precision * offset) * ((f32(1) + overshoot) * variance) + noise
    store(layer.certainty, at, certainty)
    store(layer.values, at, item(layer.values, at) + change)
    return change


@kernel
def sweep_weights(
    columns: CSRBatch, groups: np.ndarray, layer: Layer, errors: np.ndarray, overshoot: float
) -> None:
    """Update every linear weight. Row j of `columns` lists the rows that hold feature j."""
    for feature in range(len(layer.values)):
        pull = curvature = f32(0)
        for entry in entries(columns, feature):
            row, x = columns.indices[entry], value_at(columns.values, entry)
            weighted = item(errors, 2 * row + PRECISION) * x
            pull += weighted * item(errors, 2 * row)
            curvature += weighted * x
        change = _move(layer, feature, groups[feature], pull, curvature, overshoot)
        for entry in entries(columns, feature):
            at = 2 * columns.indices[entry]
            store(errors, at, item(errors, at) - change * value_at(columns.values, entry))


@inline
def _gather(
    columns: CSRBatch, feature: int, layer: Layer, errors: np.ndarray, sums: np.ndarray,
    gram: np.ndarray,
) -> None:  # fmt: skip
    """Fill gram[:BLOCK] with sum(w h h^T), and gram[BLOCK] with sum(w h residual).

    The right-hand h is expanded into x s - x^2 v, so that s is broadcast straight from memory.
    """
    own = load(layer.values, feature * BLOCK, BLOCK)
    g0 = g1 = g2 = g3 = g4 = g5 = g6 = g7 = pull = with_own = zeros(BLOCK)
    last = u64(len(columns.indices) - 1)
    for entry in entries(columns, feature):
        ahead = columns.indices[min(entry + u64(_LOOKAHEAD), last)]
        prefetch(sums, ahead * BLOCK)
        prefetch(errors, 2 * ahead)
        row, x = columns.indices[entry], value_at(columns.values, entry)
        at = row * BLOCK
        weighted = (load(sums, at, BLOCK) - own * x) * (x * item(errors, 2 * row + PRECISION))
        pull += weighted * item(errors, 2 * row)
        weighted = weighted * x
        with_own += weighted * x
        g0 += weighted * item(sums, at)
        g1 += weighted * item(sums, at + 1)
        g2 += weighted * item(sums, at + 2)
        g3 += weighted * item(sums, at + 3)
        g4 += weighted * item(sums, at + 4)
        g5 += weighted * item(sums, at + 5)
        g6 += weighted * item(sums, at + 6)
        g7 += weighted * item(sums, at + 7)
    for lane, column in enumerate((g0, g1, g2, g3, g4, g5, g6, g7)):
        store(gram, lane * BLOCK, column - with_own * item(layer.values, feature * BLOCK + lane))
    store(gram, BLOCK * BLOCK, pull)


@kernel
def sweep_factors(
    columns: CSRBatch, groups: np.ndarray, layer: Layer, lanes: int,
    errors: np.ndarray, sums: np.ndarray, overshoot: float, gram: np.ndarray,
) -> None:  # fmt: skip
    """Update the first `lanes` factors of one block. `gram` is scratch of (BLOCK + 1, BLOCK)."""
    for feature in range(len(layer.values)):
        _gather(columns, feature, layer, errors, sums, gram)
        at, prior = feature * BLOCK, groups[feature] * BLOCK
        before = load(layer.values, at, BLOCK)
        for lane in range(lanes):
            pull, curvature = item(gram, BLOCK * BLOCK + lane), item(gram, lane * BLOCK + lane)
            moved = _move(layer, at + lane, prior + lane, pull, curvature, overshoot)
            pulls = load(gram, BLOCK * BLOCK, BLOCK) - load(gram, lane * BLOCK, BLOCK) * moved
            store(gram, BLOCK * BLOCK, pulls)
        change = load(layer.values, at, BLOCK) - before
        for entry in entries(columns, feature):
            row, x = columns.indices[entry], value_at(columns.values, entry)
            summed = load(sums, row * BLOCK, BLOCK)
            gain = total((summed - before * x) * change) * x
            store(errors, 2 * row, item(errors, 2 * row) - gain)
            store(sums, row * BLOCK, summed + change * x)


@kernel
def add_block_scores(
    rows: CSRBatch, factors: np.ndarray, sums: np.ndarray, scores: np.ndarray
) -> None:
    """Fill one block's `sums` from scratch, and add its pair terms to `scores`."""
    for row in range(len(scores)):
        summed = pairs = zeros(BLOCK)
        for entry in entries(rows, row):
            term = load(factors, rows.indices[entry] * BLOCK, BLOCK) * value_at(rows.values, entry)
            pairs += summed * term
            summed += term
        store(sums, row * BLOCK, summed)
        scores[row] += total(pairs)


@kernel
def add_weight_scores(columns: CSRBatch, weights: np.ndarray, scores: np.ndarray) -> None:
    for feature in range(len(weights)):
        for entry in entries(columns, feature):
            scores[columns.indices[entry]] += item(weights, feature) * value_at(
                columns.values, entry
            )


@kernel
def transpose(rows: CSRBatch, cursors: np.ndarray, ids: np.ndarray, values: np.ndarray) -> None:
    """Counting sort into columns. `cursors` starts as each column's first position."""
    for row in range(len(rows.indptr) - 1):
        for entry in entries(rows, row):
            at = cursors[rows.indices[entry]]
            cursors[rows.indices[entry]] += 1
            ids[at], values[at] = row, value_at(rows.values, entry)


@kernel
def group_moments(values: np.ndarray, groups: np.ndarray, moments: np.ndarray) -> None:
    """Add each feature's values, and their squares, to moments[0] and moments[1] of its group."""
    for feature in range(len(values)):
        group = u64(groups[feature])
        for lane in range(values.shape[1]):
            moments[0, group, lane] += values[feature, lane]
            moments[1, group, lane] += values[feature, lane] ** 2


@kernel
def sweep_steadiness(
    columns: CSRBatch, steadiness: np.ndarray, errors: np.ndarray, noise: np.ndarray, belief: float
) -> None:
    """Draw the factor by which each category scales the precision of its rows.

    Some users, or shops, are noisier than others, and their rows should count for less. A factor's
    prior is Gamma(belief, belief). The draw is a Wilson-Hilferty variate.
    """
    for feature in range(len(steadiness)):
        shape, rate = belief, f32(0)
        for entry in entries(columns, feature):
            if value_at(columns.values, entry) == 1:
                at = 2 * columns.indices[entry]
                shape += f32(0.5)
                rate += item(errors, at + PRECISION) * item(errors, at) ** 2
        root = f32(1) - f32(1 / 9) / shape + noise[feature] / (f32(3) * math.sqrt(shape))
        drawn = shape * root**3 / (belief + f32(0.5) * rate / steadiness[feature])
        change, steadiness[feature] = drawn / steadiness[feature], drawn
        for entry in entries(columns, feature):
            if value_at(columns.values, entry) == 1:
                at = 2 * columns.indices[entry] + PRECISION
                store(errors, at, item(errors, at) * change)
