"""One pass of pairwise learning: each row's item is pushed above a hard negative.

The loss is log(1 + exp(score(negative) - score(positive))). The negative is the best-scoring of a
few random items among those that the context chose less often than the row's own. Where no pair
repeats, that means never. Where contexts are coarse and have met every item, it sorts by frequency.
"""

from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch, entries, value_at
from fm_core.jit.compiler import f32, given_or, inline, kernel, u64
from fm_core.jit.hashing import ABSENT, find, number_distinct, pair_key, scramble
from fm_core.jit.simd import LINE, item, load, store, total, zeros
from fm_core.losses import loss_and_slope
from fm_core.models.fm import FM
from fm_core.solvers.online.interactions import Interactions
from fm_core.solvers.online.learner import Learner, score_row
from fm_core.solvers.online.optimizers import STATE_WIDTH, WEIGHT

RUN = 16  # the log is shuffled once, so a pass shuffles only runs of rows
_MOST_BOOST = 3  # of a quiet context's rows, so that no single step is huge
SAMPLES = 5  # more make harder negatives, until they are mostly items that the context would like


@inline
def _set_context(model: FM, contexts: CSRBatch, row: int) -> None:
    width = given_or(model.wide, LINE)
    for lane in range(0, width, LINE):
        summed = zeros(LINE)
        for entry in entries(contexts, row):
            term = load(model.factors, contexts.indices[entry] * width + lane, LINE)
            summed += term * value_at(contexts.values, entry)
        store(model.context, lane, summed)


@inline
def _score_sample(model: FM, cells: np.ndarray, catalogue: CSRBatch, place: int) -> float:
    """As `score_row`, with a short cut for an item that is a bare id and so has no inner pairs."""
    if catalogue.values is not None or len(entries(catalogue, place)) != 1:
        return score_row(model, cells, catalogue, place)
    feature, width = (
        catalogue.indices[u64(catalogue.indptr[u64(place)])],
        given_or(model.wide, LINE),
    )
    products = zeros(LINE)
    for lane in range(0, width, LINE):
        factors = load(model.factors, feature * width + lane, LINE)
        products += factors * load(model.context, lane, LINE)
    return item(cells, feature * STATE_WIDTH + WEIGHT) + total(products)


@inline
def _hardest(
    sampled: np.ndarray, scores: np.ndarray, slots: np.ndarray, context_key: int, own_total: int
) -> int:
    """The best-scoring sample that counts as a negative, or -1."""
    for _ in range(SAMPLES):
        best = 0
        for turn in range(1, SAMPLES):
            best = turn if scores[turn] > scores[best] else best
        seen = find(slots, pair_key(context_key, sampled[best]))
        if seen == ABSENT or seen < own_total:
            return sampled[best]
        scores[best] = -np.inf
    return -1


@inline
def _move_context(
    positive: FM,
    negative: FM,
    rule: Any,
    cells: np.ndarray,
    contexts: CSRBatch,
    row: int,
    slope: float,
) -> None:
    """The context's own terms cancel, so its gradient is x (s_positive - s_negative)."""
    width, energy = given_or(positive.wide, LINE), zeros(LINE)
    for lane in range(0, width, LINE):
        gap = load(positive.sums, lane, LINE) - load(negative.sums, lane, LINE)
        energy += gap * gap
    for entry in entries(contexts, row):
        feature, pull = contexts.indices[entry], slope * value_at(contexts.values, entry)
        step = rule.step(cells, feature, f32(0), pull * pull * total(energy) / f32(width))
        for lane in range(0, width, LINE):
            gap = load(positive.sums, lane, LINE) - load(negative.sums, lane, LINE)
            factors = load(positive.factors, feature * width + lane, LINE)
            store(
                positive.factors,
                feature * width + lane,
                rule.moved(factors, gap * pull, f32(0), step),
            )


@kernel
def _learn_pairs(
    positive: FM, negative: FM, rule: Any, cells: np.ndarray, catalogue: CSRBatch,
    slots: np.ndarray,
    contexts: CSRBatch, context_keys: np.ndarray, items: np.ndarray, totals: np.ndarray,
    weights: np.ndarray, runs: np.ndarray, stream: int, sampled: np.ndarray, scores: np.ndarray,
) -> float:  # fmt: skip
    """Change the factors and cells; return the loss. The two models differ only in `sums`."""
    summed, size = 0.0, u64(len(catalogue.indptr) - 1)
    for run in runs:
        for row in range(run * RUN, min(run * RUN + RUN, len(items))):
            for turn in range(SAMPLES):
                bits = scramble(stream + row * SAMPLES + turn)
                sampled[turn] = (bits >> u64(32)) * size >> u64(32)
            _set_context(positive, contexts, row)
            for turn in range(SAMPLES):
                scores[turn] = _score_sample(negative, cells, catalogue, sampled[turn])
            rival = _hardest(sampled, scores, slots, context_keys[row], totals[row])
            if rival < 0:
                continue
            lead = score_row(positive, cells, catalogue, items[row])
            lead -= score_row(negative, cells, catalogue, rival)
            loss, slope = loss_and_slope(True, lead, f32(1))
            summed += loss * weights[row]
            slope, weighted = slope * weights[row], rule.weighted(weights[row])
            _move_context(positive, negative, weighted, cells, contexts, row, slope)
            positive.learn(catalogue, items[row], slope, weighted, cells)
            negative.learn(catalogue, rival, -slope, weighted, cells)
    return summed


def _balanced_weights(log: Interactions) -> np.ndarray:
    """Row weights of mean 1, eased in busy contexts, since every context gets one ranking."""
    context_of, _ = number_distinct(log.context_keys)
    traffic = np.bincount(context_of, log.weights)[context_of]
    weights = log.weights * np.minimum(np.sqrt(np.median(traffic) / traffic), _MOST_BOOST)
    return (weights / weights.mean()).astype(np.float32)


class BPR:
    """Passes over one shuffled log."""

    def __init__(self, log: Interactions, catalogue: CSRBatch) -> None:
        totals, weights = log.tally.at(log.pair_keys).view(np.uint32), _balanced_weights(log)
        self._rows = len(log)
        self._arrays = (
            catalogue, log.tally.slots, log.contexts, log.context_keys, log.items, totals, weights
        )  # fmt: skip

    def learn(self, learner: Learner, rule: Any, random: np.random.Generator) -> float:
        """One pass; returns its mean loss."""
        positive = learner.model()
        negative = positive._replace(sums=positive.sums.copy())
        runs, stream = random.permutation(-(-self._rows // RUN)), int(random.integers(1 << 62))
        scratch = np.empty(SAMPLES, np.int64), np.empty(SAMPLES, np.float32)
        arguments = positive, negative, rule, learner.cells, *self._arrays, runs, stream, *scratch
        return _learn_pairs(*arguments) / self._rows
