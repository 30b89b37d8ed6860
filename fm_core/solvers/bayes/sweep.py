"""The coordinate sweep that ALS and Gibbs sampling share.

The score is linear in each feature's weights. With s a row's sum of v x, its derivative by v is
h = x (s - v x). So given everything else, those weights have a Gaussian posterior. For each feature
and each block of its factors, the sweep sums its rows into the Gram matrix sum(precision h h^T). It
then moves each coordinate to its conditional mean plus noise, and patches the rows' residuals and
sums. ALS passes zeros as the noise.
"""

import math
from typing import NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, value_at
from fm_core.jit.compiler import f32, inline, kernel, u64
from fm_core.jit.simd import item, load, prefetch, reduce_sum, store, zeros

BLOCK = 8
"""The factors that are swept together. A Gram matrix of this size fits the vector registers."""
RESIDUAL, PRECISION = range(2)
"""The columns of `errors` (rows, 2): the working target minus the score, and its precision."""
LOOKAHEAD = 12
"""How many entries ahead a row is prefetched."""


class Block(NamedTuple):
    """The linear weights, of width 1, or BLOCK of the factors, with their Gaussian priors.

    Attributes:
        values: (features, width). The sweep changes them.
        posterior_precisions: (features, width). The sweep fills them.
        means: (groups, width), of the prior.
        precisions: (groups, width), of the prior.
        noise: (features, width). Standard normal draws, or zeros.
    """

    values: np.ndarray
    posterior_precisions: np.ndarray
    means: np.ndarray
    precisions: np.ndarray
    noise: np.ndarray


class RowState(NamedTuple):
    """The transposed rows, with their `errors` and their sums (rows, BLOCK) of v x in a block."""

    columns: CSRBatch
    errors: np.ndarray
    sums: np.ndarray


@inline
def _move(
    block: Block, at: int, prior: int, pull: float, curvature: float, relaxation: float
) -> float:
    """Move one coordinate, and return by how much.

    `pull` and `curvature` are the log likelihood's gradient and negative second derivative.
    Over-relaxation (Adler, 1981) goes past the conditional mean. That leaves the posterior
    unchanged, and explores it faster.
    """
    precision = item(block.precisions, prior)
    posterior = max(curvature, f32(0)) + precision
    variance = f32(1) / posterior
    offset = item(block.values, at) - item(block.means, prior)
    noise = item(block.noise, at) * math.sqrt((f32(1) - relaxation * relaxation) * variance)
    change = (pull - precision * offset) * ((f32(1) + relaxation) * variance) + noise
    store(block.posterior_precisions, at, posterior)
    store(block.values, at, item(block.values, at) + change)
    return change


@kernel
def sweep_weights(
    columns: CSRBatch,
    features: np.ndarray,
    groups: np.ndarray,
    block: Block,
    errors: np.ndarray,
    relaxation: float,
) -> None:
    """Move the linear weights of `features`, and patch the residuals in `errors`."""
    for feature in features:
        pull = curvature = f32(0)
        for entry in entries(columns, feature):
            row, x = columns.indices[entry], value_at(columns.values, entry)
            weighted = item(errors, 2 * row + PRECISION) * x
            pull += weighted * item(errors, 2 * row)
            curvature += weighted * x
        change = _move(block, feature, groups[feature], pull, curvature, relaxation)
        for entry in entries(columns, feature):
            at = 2 * columns.indices[entry]
            store(errors, at, item(errors, at) - change * value_at(columns.values, entry))


@inline
def _gather(rows: RowState, feature: int, block: Block, gram: np.ndarray) -> None:
    """Fill gram[:BLOCK] with sum(precision h h^T), and gram[BLOCK] with sum(precision h residual).

    The right-hand h is expanded into x s - x^2 v, so that s is broadcast straight from memory.
    """
    columns, errors, sums = rows
    own = load(block.values, feature * BLOCK, BLOCK)
    g0 = g1 = g2 = g3 = g4 = g5 = g6 = g7 = pull = with_own = zeros(BLOCK)
    last = u64(len(columns.indices) - 1)
    for entry in entries(columns, feature):
        ahead = columns.indices[min(entry + u64(LOOKAHEAD), last)]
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
        store(gram, lane * BLOCK, column - with_own * item(block.values, feature * BLOCK + lane))
    store(gram, BLOCK * BLOCK, pull)


@inline
def move_lanes(
    block: Block, feature: int, group: int, used: int, relaxation: float, gram: np.ndarray
) -> None:
    """Move a feature's first `used` factors in turn, given its Gram matrix and pulls."""
    at, prior = feature * BLOCK, group * BLOCK
    for lane in range(used):
        pull, curvature = item(gram, BLOCK * BLOCK + lane), item(gram, lane * BLOCK + lane)
        moved = _move(block, at + lane, prior + lane, pull, curvature, relaxation)
        pulls = load(gram, BLOCK * BLOCK, BLOCK) - load(gram, lane * BLOCK, BLOCK) * moved
        store(gram, BLOCK * BLOCK, pulls)


@kernel
def sweep_factors(
    rows: RowState,
    features: np.ndarray,
    groups: np.ndarray,
    block: Block,
    used: int,
    relaxation: float,
    gram: np.ndarray,
) -> None:
    """Move the first `used` factors of `features`, and patch the rows' residuals and sums.

    `groups` gives each feature's row in the prior. `gram` is scratch space (BLOCK + 1, BLOCK).
    """
    columns, errors, sums = rows
    for feature in features:
        _gather(rows, feature, block, gram)
        before = load(block.values, feature * BLOCK, BLOCK)
        move_lanes(block, feature, groups[feature], used, relaxation, gram)
        change = load(block.values, feature * BLOCK, BLOCK) - before
        for entry in entries(columns, feature):
            row, x = columns.indices[entry], value_at(columns.values, entry)
            summed = load(sums, row * BLOCK, BLOCK)
            gain = reduce_sum((summed - before * x) * change) * x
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
        scores[row] += reduce_sum(pairs)


@kernel
def add_weight_scores(columns: CSRBatch, weights: np.ndarray, scores: np.ndarray) -> None:
    """Add each row's linear term to `scores`."""
    for feature in range(len(columns.indptr) - 1):
        for entry in entries(columns, feature):
            row, x = columns.indices[entry], value_at(columns.values, entry)
            scores[row] += item(weights, feature) * x


@kernel
def group_moments(values: np.ndarray, groups: np.ndarray, moments: np.ndarray) -> None:
    """Add each feature's values, and their squares, to moments[0] and moments[1] of its group."""
    for feature in range(len(values)):
        group = u64(groups[feature])
        for lane in range(values.shape[1]):
            moments[0, group, lane] += values[feature, lane]
            moments[1, group, lane] += values[feature, lane] ** 2


@kernel
def sweep_noise_scales(
    columns: CSRBatch,
    features: np.ndarray,
    counts: np.ndarray | None,
    noise_scales: np.ndarray,
    errors: np.ndarray,
    noise: np.ndarray,
    prior: float,
) -> None:
    """Draw the factor by which each category scales the precision of its rows.

    Some users, or shops, are noisier than others, and their rows should count for less. Each scale
    has a Gamma(prior, prior) prior, and is drawn by the Wilson-Hilferty transformation of `noise`.
    It changes `noise_scales` and the precisions in `errors`. With `counts`, each row stands for
    that many.
    """
    for feature in features:
        shape, rate = prior, f32(0)
        for entry in entries(columns, feature):
            if value_at(columns.values, entry) == 1:
                at = 2 * columns.indices[entry]
                shape += f32(0.5) * value_at(counts, columns.indices[entry])
                rate += item(errors, at + PRECISION) * item(errors, at) ** 2
        root = f32(1) - f32(1 / 9) / shape + noise[feature] / (f32(3) * math.sqrt(shape))
        drawn = shape * root**3 / (prior + f32(0.5) * rate / noise_scales[feature])
        change, noise_scales[feature] = drawn / noise_scales[feature], drawn
        for entry in entries(columns, feature):
            if value_at(columns.values, entry) == 1:
                at = 2 * columns.indices[entry] + PRECISION
                store(errors, at, item(errors, at) * change)
