"""Bayesian personalised ranking (BPR), with dynamic negative sampling.

Each row's item is pushed above a negative one, by the loss log(1 + exp(negative - positive)) of
their scores. The negative is the best-scoring of a few random items, among those that the context
chose less often than the row's own. Where no pair repeats, those are the items that it never chose.
Where contexts are coarse and have met every item, this sorts the items by their frequency.
"""

from typing import NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch, entries, value_at
from fm_core.jit.compiler import f32, inline, kernel, or_default, u64
from fm_core.jit.hashing import ABSENT, factorize, find, mix64, pair_key
from fm_core.jit.simd import LINE, item, load, reduce_sum, store, zeros
from fm_core.losses.logistic import logistic_loss
from fm_core.models.fm import FMKernel
from fm_core.solvers.online.interactions import Interactions
from fm_core.solvers.online.learner import Learner, score_row
from fm_core.solvers.online.optimizers import SGD, STATE_WIDTH, WEIGHT

RUN = 16
"""The interactions are shuffled once, so an epoch shuffles only runs of this many."""
_SAMPLES = defaults.NEGATIVE_SAMPLES


class _Pair(NamedTuple):
    """Two kernels over one table of factors, which differ only in their scratch space."""

    positive: FMKernel
    negative: FMKernel
    state: np.ndarray


@inline
def _set_context(model: FMKernel, contexts: CSRBatch, row: int) -> None:
    width = or_default(model.wide, LINE)
    for lane in range(0, width, LINE):
        summed = zeros(LINE)
        for entry in entries(contexts, row):
            term = load(model.factors, contexts.indices[entry] * width + lane, LINE)
            summed += term * value_at(contexts.values, entry)
        store(model.context, lane, summed)


@inline
def _score_sample(model: FMKernel, state: np.ndarray, items: CSRBatch, place: int) -> float:
    """As `score_row`, but quicker for an item that is a bare id and so has no pairs of its own."""
    if items.values is not None or len(entries(items, place)) != 1:
        return score_row(model, state, items, place)
    feature, width = items.indices[u64(items.indptr[u64(place)])], or_default(model.wide, LINE)
    products = zeros(LINE)
    for lane in range(0, width, LINE):
        factors = load(model.factors, feature * width + lane, LINE)
        products += factors * load(model.context, lane, LINE)
    return item(state, feature * STATE_WIDTH + WEIGHT) + reduce_sum(products)


@inline
def _hardest(
    sampled: np.ndarray, scores: np.ndarray, slots: np.ndarray, context_key: int, own_total: int
) -> int:
    """The best-scoring sample that counts as a negative, or -1. It overwrites `scores`."""
    for _ in range(_SAMPLES):
        best = 0
        for turn in range(1, _SAMPLES):
            best = turn if scores[turn] > scores[best] else best
        seen = find(slots, pair_key(context_key, sampled[best]))
        if seen == ABSENT or seen < own_total:
            return sampled[best]
        scores[best] = -np.inf
    return -1


@inline
def _move_context(
    pair: _Pair, optimizer: SGD, contexts: CSRBatch, row: int, gradient: float
) -> None:
    """The context's own terms cancel, so its factors' gradient is x (s_positive - s_negative)."""
    positive, negative, state = pair
    width, squares = or_default(positive.wide, LINE), zeros(LINE)
    for lane in range(0, width, LINE):
        gap = load(positive.sums, lane, LINE) - load(negative.sums, lane, LINE)
        squares += gap * gap
    for entry in entries(contexts, row):
        feature, pull = contexts.indices[entry], gradient * value_at(contexts.values, entry)
        mean_square = pull * pull * reduce_sum(squares) / f32(width)
        step = optimizer.step(state, feature, f32(0), mean_square)
        for lane in range(0, width, LINE):
            at = feature * width + lane
            gap = load(positive.sums, lane, LINE) - load(negative.sums, lane, LINE)
            moved = optimizer.moved(load(positive.factors, at, LINE), gap * pull, f32(0), step)
            store(positive.factors, at, moved)


@kernel
def _learn_pairs(
    pair: _Pair, optimizer: SGD, data: tuple, runs: np.ndarray, seed: int, scratch: tuple
) -> float:
    """Take one step for each interaction, changing the factors and state. Return the loss."""
    (positive, negative, state), (sampled, scores) = pair, scratch
    items, slots, contexts, context_keys, chosen, totals, weights = data
    summed, size = 0.0, u64(len(items.indptr) - 1)
    for run in runs:
        for row in range(run * RUN, min(run * RUN + RUN, len(chosen))):
            for turn in range(_SAMPLES):
                bits = mix64(seed + row * _SAMPLES + turn)
                sampled[turn] = (bits >> u64(32)) * size >> u64(32)
            _set_context(positive, contexts, row)
            for turn in range(_SAMPLES):
                scores[turn] = _score_sample(negative, state, items, sampled[turn])
            other = _hardest(sampled, scores, slots, context_keys[row], totals[row])
            if other < 0:
                continue
            lead = score_row(positive, state, items, chosen[row])
            lead -= score_row(negative, state, items, other)
            value, gradient = logistic_loss(lead, f32(1))
            summed += value * weights[row]
            gradient, weighted = gradient * weights[row], optimizer.weighted(weights[row])
            _move_context(pair, weighted, contexts, row, gradient)
            positive.learn(items, chosen[row], gradient, weighted, state)
            negative.learn(items, other, -gradient, weighted, state)
    return summed


def _balanced_weights(log: Interactions) -> np.ndarray:
    """Row weights of mean 1. Those of busy contexts are lowered, since each gets one ranking."""
    context_of, _ = factorize(log.context_keys)
    traffic = np.bincount(context_of, log.weights)[context_of]
    boosts = np.minimum(np.sqrt(np.median(traffic) / traffic), defaults.MAX_CONTEXT_BOOST)
    weights = log.weights * boosts
    return (weights / weights.mean()).astype(np.float32)


class BPR:
    """Epochs over shuffled interactions with the catalogue's `items`."""

    def __init__(self, log: Interactions, items: CSRBatch) -> None:
        self._n_rows, slots, weights = len(log), log.pair_weights.slots, _balanced_weights(log)
        totals = log.pair_weights.at(log.pair_keys).view(np.uint32)
        self._data = items, slots, log.contexts, log.context_keys, log.items, totals, weights

    def learn(self, learner: Learner, optimizer: SGD, rng: np.random.Generator) -> float:
        """Run one epoch, and return its mean loss."""
        positive = learner.spec.bind(learner.factors, learner.shared[1:])
        pair = _Pair(positive, positive._replace(sums=positive.sums.copy()), learner.state)
        runs, seed = rng.permutation(-(-self._n_rows // RUN)), int(rng.integers(1 << 62))
        scratch = np.empty(_SAMPLES, np.int64), np.empty(_SAMPLES, np.float32)
        return _learn_pairs(pair, optimizer, self._data, runs, seed, scratch) / self._n_rows
