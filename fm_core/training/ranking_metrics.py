"""Recall and NDCG of the top items on validation rows, averaged over contexts."""

from collections.abc import Callable

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch, indptr_of, take_rows
from fm_core.jit import hashing
from fm_core.jit.compiler import kernel
from fm_core.jit.hashing import ABSENT, find, pair_key
from fm_core.solvers.online.interactions import NOTHING_SEEN, Interactions, PairWeights

TOP = 10
NDCG, RECALL = f"ndcg_at_{TOP}", f"recall_at_{TOP}"
_DISCOUNTS = 1 / np.log2(np.arange(TOP) + 2)
_BLOCK_SCORES = 1 << 22


@kernel
def _top_unseen(
    scores: np.ndarray, context_keys: np.ndarray, seen: np.ndarray, top: np.ndarray
) -> None:
    """Fill `top` (contexts, TOP), which starts as -1, with the best items not in `seen`."""
    for row in range(len(top)):
        bar = -np.inf
        for place in range(scores.shape[1]):
            score = scores[row, place]
            if score > bar and find(seen, pair_key(context_keys[row], place)) == ABSENT:
                at = TOP - 1
                while at and (top[row, at - 1] < 0 or scores[row, top[row, at - 1]] < score):
                    top[row, at] = top[row, at - 1]
                    at -= 1
                top[row, at] = place
                if top[row, TOP - 1] >= 0:
                    bar = scores[row, top[row, TOP - 1]]


class RankingEvaluator:
    """Measures a ranking on validation interactions, with a catalogue of `items` items.

    The items that a context had in training, `seen`, are left out unless repeats are common.
    """

    def __init__(self, validation: Interactions, seen: PairWeights, items: int) -> None:
        is_new = seen.at(validation.pair_keys) == 0
        if is_new.mean() < 1 - defaults.REPEAT_SHARE:
            seen = NOTHING_SEEN
        else:
            validation = validation.take(np.flatnonzero(is_new))
        self._seen, self._block = seen, 1 + _BLOCK_SCORES // items
        self._relevant = PairWeights.of(validation.pair_keys, validation.weights)

        context_of, firsts = hashing.factorize(validation.context_keys)
        firsts = firsts[: defaults.VALIDATION_CONTEXTS].astype(np.int64)
        self._contexts = take_rows(validation.contexts, firsts)
        self._keys = validation.context_keys[firsts]
        self._totals = np.bincount(context_of, validation.weights)[: len(firsts)]
        owners = context_of[hashing.factorize(validation.pair_keys)[1]]
        self._ideals = _ideal_gains(owners, self._relevant.totals)[: len(firsts)]

    def metrics(self, score_items: Callable[[CSRBatch], np.ndarray]) -> dict[str, float]:
        """`score_items` turns contexts into a table (contexts, items) of float32 scores."""
        top = np.full((len(self._keys), TOP), -1)
        for first in range(0, len(top), self._block):
            block = slice(first, first + self._block)
            scores = score_items(take_rows(self._contexts, np.arange(len(top))[block]))
            _top_unseen(scores, self._keys[block], self._seen.slots, top[block])
        gains = self._relevant.at(hashing.pair_keys(self._keys.repeat(TOP), top.ravel()))
        gains = gains.reshape(top.shape)
        return {
            NDCG: float(np.mean(gains @ _DISCOUNTS / self._ideals)),
            RECALL: float(np.mean(gains.sum(axis=1) / self._totals)),
        }


def _ideal_gains(owners: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Each context's discounted gain when its relevant items lead, the heaviest first."""
    order = np.lexsort((-gains, owners))
    owners, gains = owners[order], gains[order]
    places = np.arange(len(owners)) - indptr_of(np.bincount(owners))[owners]
    return np.bincount(owners, gains * np.append(_DISCOUNTS, 0)[np.minimum(places, TOP)])
