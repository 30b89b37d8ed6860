"""Recall and NDCG of the top items on validation rows, averaged over contexts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch, indptr_of, take_rows
from fm_core.data.dataset import Dataset
from fm_core.encoding.encoder import Encoder
from fm_core.jit import hashing
from fm_core.jit.compiler import kernel
from fm_core.jit.hashing import ABSENT, find, pair_key
from fm_core.models.parameters import Parameters
from fm_core.predictor import Predictor
from fm_core.retrieval.catalogue import Catalogue
from fm_core.retrieval.index import own_scores_and_sums
from fm_core.solvers.online.interactions import NOTHING_SEEN, Interactions, PairWeights

TOP = 10
NDCG, RECALL = f"ndcg_at_{TOP}", f"recall_at_{TOP}"
PAIR_KEYS, PAIR_TOTALS = "pair_keys", "pair_totals"
"""A model keeps its interactions under these names, so that an update takes none for a negative."""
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


ItemScorer = Callable[[CSRBatch], np.ndarray]
"""It turns contexts into a table (contexts, items) of float32 scores."""


def item_scorer(parameters: Parameters, items: CSRBatch) -> ItemScorer:
    own, sums = own_scores_and_sums(parameters, items)

    def score_items(contexts: CSRBatch) -> np.ndarray:
        """A context's own score is left out, since it is the same for all the items."""
        scores = own_scores_and_sums(parameters, contexts)[1] @ sums.T
        return np.add(scores, own.T, out=scores)

    return score_items


def interactions_of(data: Dataset, catalogue: Catalogue, encoder: Encoder) -> Interactions:
    """The rows that name an item of the catalogue."""
    fields = list(map(encoder.position, catalogue.fields))
    return Interactions.of(data, catalogue.rows, encoder.field_of, fields)


class Ranked(NamedTuple):
    """How a ranking did.

    Attributes:
        by_context: Each metric's value for each context that was measured.
        gains: For each validation interaction, the discounted gain of its item's place. It is NaN
            if the interaction was not measured.
    """

    by_context: dict[str, np.ndarray]
    gains: np.ndarray

    @property
    def metrics(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.by_context.items()}

    @property
    def standard_errors(self) -> dict[str, float]:
        return {name: float(v.std() / len(v) ** 0.5) for name, v in self.by_context.items()}


class RankingEvaluator:
    """Measures a ranking on validation interactions, with a catalogue of `items` items.

    The items that a context had in training, `seen`, are left out unless repeats are common.
    """

    def __init__(self, validation: Interactions, seen: PairWeights, items: int) -> None:
        is_new = seen.at(validation.pair_keys) == 0
        self.excludes_seen = bool(is_new.mean() >= 1 - defaults.REPEAT_SHARE)
        self._size, self._rows = len(validation), np.flatnonzero(is_new | (not self.excludes_seen))
        self._rows = np.random.default_rng(0).permutation(self._rows)
        self._validation = validation = validation.take(self._rows)
        self._seen, self._block = (
            seen if self.excludes_seen else NOTHING_SEEN,
            1 + _BLOCK_SCORES // items,
        )
        self._relevant = PairWeights.of(validation.pair_keys, validation.weights)

        self._context_of, firsts = hashing.factorize(validation.context_keys)
        firsts = firsts[: defaults.VALIDATION_CONTEXTS].astype(np.int64)
        self._contexts = take_rows(validation.contexts, firsts)
        self._keys = validation.context_keys[firsts]
        self._totals = np.bincount(self._context_of, validation.weights)[: len(firsts)]
        owners = self._context_of[hashing.factorize(validation.pair_keys)[1]]
        self._ideals = _ideal_gains(owners, self._relevant.totals)[: len(firsts)]

    def measure(self, score_items: ItemScorer) -> Ranked:
        top = np.full((len(self._keys), TOP), -1)
        for first in range(0, len(top), self._block):
            block = slice(first, first + self._block)
            scores = score_items(take_rows(self._contexts, np.arange(len(top))[block]))
            _top_unseen(scores, self._keys[block], self._seen.slots, top[block])
        found = self._relevant.at(hashing.pair_keys(self._keys.repeat(TOP), top.ravel()))
        found = found.reshape(top.shape)
        by_context = {
            NDCG: found @ _DISCOUNTS / self._ideals,
            RECALL: found.sum(axis=1) / self._totals,
        }
        gains, measured = np.full(self._size, np.nan), self._context_of < len(top)
        hits = top[self._context_of[measured]] == self._validation.items[measured, None]
        gains[self._rows[measured]] = hits @ _DISCOUNTS
        return Ranked(by_context, gains)


def gains_of_model(model: Predictor, data: Dataset, excludes_seen: bool) -> np.ndarray:
    """`Ranked.gains` of a stored model. A row whose item it lacks gains nothing."""
    assert model.catalogue is not None
    log, items = interactions_of(data, model.catalogue, model.encoder), model.catalogue.rows
    gains, seen, state = np.zeros(len(data)), NOTHING_SEEN, model.parameters.state
    if excludes_seen:  # The rows' own items must stay in, even if the model has learned them.
        others = ~np.isin(state[PAIR_KEYS], log.pair_keys)
        seen = PairWeights(state[PAIR_KEYS][others], state[PAIR_TOTALS][others])
    if len(log):
        evaluator = RankingEvaluator(log, seen, items.n_rows)
        gains[log.sources] = evaluator.measure(item_scorer(model.parameters, items)).gains
    return gains


def _ideal_gains(owners: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Each context's discounted gain when its relevant items lead, the heaviest first."""
    order = np.lexsort((-gains, owners))
    owners, gains = owners[order], gains[order]
    places = np.arange(len(owners)) - indptr_of(np.bincount(owners))[owners]
    return np.bincount(owners, gains * np.append(_DISCOUNTS, 0)[np.minimum(places, TOP)])
