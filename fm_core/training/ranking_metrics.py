"""Recall and NDCG of the top items on held-out rows, averaged over contexts."""

from collections.abc import Callable

import numpy as np

from fm_core.data.csr import CSRBatch, indptr_of, take_rows
from fm_core.jit import hashing
from fm_core.jit.compiler import kernel
from fm_core.jit.hashing import ABSENT, find, pair_key
from fm_core.solvers.online.interactions import NOTHING_SEEN, Interactions, PairWeights

TOP = 10
NDCG, RECALL = f"ndcg_at_{TOP}", f"recall_at_{TOP}"
_DISCOUNTS = 1 / np.log2(np.arange(TOP) + 2)
_MOST_CONTEXTS = 2000  # each costs a scan of the catalogue
_BLOCK_SCORES = 1 << 22
_COMMON_REPEATS = 0.1


@kernel
def _lead_unseen(
    scores: np.ndarray, context_keys: np.ndarray, seen: np.ndarray, leaders: np.ndarray
) -> None:
    """Fill leaders (contexts, TOP), which starts as -1, with the best items not in `seen`."""
    for row in range(len(leaders)):
        bar = -np.inf
        for place in range(scores.shape[1]):
            score = scores[row, place]
            if score > bar and find(seen, pair_key(context_keys[row], place)) == ABSENT:
                at = TOP - 1
                while at and (
                    leaders[row, at - 1] < 0 or scores[row, leaders[row, at - 1]] < score
                ):
                    leaders[row, at] = leaders[row, at - 1]
                    at -= 1
                leaders[row, at] = place
                if leaders[row, TOP - 1] >= 0:
                    bar = scores[row, leaders[row, TOP - 1]]


class RankingEvaluator:
    """Held-out rows. Items that a context already had are left out, unless repeats are common."""

    def __init__(self, held_out: Interactions, seen: PairWeights, items: int) -> None:
        fresh = seen.at(held_out.pair_keys) == 0
        if fresh.mean() < 1 - _COMMON_REPEATS:
            seen = NOTHING_SEEN
        else:
            held_out = held_out.take(np.flatnonzero(fresh))
        self._seen, self._block = seen, 1 + _BLOCK_SCORES // items
        self._wanted = PairWeights.of(held_out.pair_keys, held_out.weights)

        context_of, firsts = hashing.number_distinct(held_out.context_keys)
        firsts = firsts[:_MOST_CONTEXTS].astype(np.int64)
        self._contexts = take_rows(held_out.contexts, firsts)
        self._keys = held_out.context_keys[firsts]
        self._totals = np.bincount(context_of, held_out.weights)[: len(firsts)]
        owners = context_of[hashing.number_distinct(held_out.pair_keys)[1]]
        self._ideals = _ideal_gains(owners, self._wanted.totals)[: len(firsts)]

    def marks(self, score_items: Callable[[CSRBatch], np.ndarray]) -> dict[str, float]:
        """`score_items` turns contexts into a table (contexts, items) of float32 scores."""
        leaders = np.full((len(self._keys), TOP), -1)
        for first in range(0, len(leaders), self._block):
            block = slice(first, first + self._block)
            scores = score_items(take_rows(self._contexts, np.arange(len(leaders))[block]))
            _lead_unseen(scores, self._keys[block], self._seen.slots, leaders[block])
        gains = self._wanted.at(hashing.pair_keys(self._keys.repeat(TOP), leaders.ravel()))
        gains = gains.reshape(leaders.shape)
        return {
            NDCG: float(np.mean(gains @ _DISCOUNTS / self._ideals)),
            RECALL: float(np.mean(gains.sum(axis=1) / self._totals)),
        }


def _ideal_gains(owners: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Each context's discounted gain when its wanted items lead, the heaviest first."""
    order = np.lexsort((-gains, owners))
    owners, gains = owners[order], gains[order]
    places = np.arange(len(owners)) - indptr_of(np.bincount(owners))[owners]
    return np.bincount(owners, gains * np.append(_DISCOUNTS, 0)[np.minimum(places, TOP)])
