"""The best items for one context."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from fm_core.data.csr import CSRBatch, join_rows, row_of_entries, take_rows
from fm_core.encoding.encoder import Encoder
from fm_core.errors import OptionError
from fm_core.models.parameters import PREDICTION, Parameters
from fm_core.retrieval.catalogue import Catalogue
from fm_core.retrieval.index import QuantizedIndex

_TURNS = {"categorical": 0, "multi": 2}  # the encoder writes numbers and dates between these
_SPARE = 16  # runners-up that are scored again, in case rounding alone put them behind


def best_first(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest scores. Of equal scores, the earlier comes first."""
    if count >= len(scores):
        return np.argsort(-scores, kind="stable")
    # The best of a sample are no better than the best of all, so they set a safe and cheap bar.
    sample = scores[:: math.isqrt(len(scores) // count) // 4 + 1]
    leaders = np.flatnonzero(scores >= np.partition(sample, -count)[-count])
    return leaders[np.argsort(-scores[leaders], kind="stable")[:count]]


class Ranker:
    """Scans all items with the context's part computed once, then scores the leaders in full."""

    def __init__(
        self, encoder: Encoder, parameters: Parameters, catalogue: Catalogue | None, link: int
    ) -> None:
        self._field_of, self._parameters = encoder.field_of, parameters
        self._catalogue, self._link = catalogue, link
        turns = np.array([_TURNS.get(field.kind, 1) for field in encoder.fields])
        self._turn_of_field = turns * len(turns) + np.arange(len(turns))

    def best(
        self,
        context: CSRBatch,
        candidates: CSRBatch | None,
        top: int,
        exclude: Iterable[object] = (),
    ) -> tuple[np.ndarray, np.ndarray]:
        """Places among the candidates, or else in the catalogue, and their linked predictions."""
        if top < 1:
            raise OptionError("top must be at least 1.")
        is_one = isinstance(exclude, str | bytes) or not isinstance(exclude, Iterable)
        excluded = [exclude] if is_one else list(exclude)
        if candidates is not None:
            if excluded:
                raise OptionError("exclude applies to the stored catalogue. Omit those candidates.")
            return self._best_of(context, candidates, None, top, [])
        if self._catalogue is None:
            raise OptionError(
                "This model stores no catalogue. Give candidates, or train with item_field."
            )
        banned = self._catalogue.places(excluded)
        return self._best_of(context, self._catalogue.rows, self._digest, top, banned)

    def _best_of(
        self,
        context: CSRBatch,
        items: CSRBatch,
        digest: QuantizedIndex | None,
        top: int,
        banned: list[int],
    ) -> tuple[np.ndarray, np.ndarray]:
        ceilings = digest.ceilings(context) if digest else self._scan(context, items)
        ceilings[banned] = -np.inf
        leaders = np.sort(best_first(ceilings, top + _SPARE))
        leaders = leaders[ceilings[leaders] != -np.inf]
        scored = self._in_full(context, take_rows(items, leaders))
        if digest and len(leaders) > top:
            bar = np.sort(scored[digest.bounded])[-top]
            if ceilings[leaders].min() > bar:  # an item further down might still pass it
                leaders = np.flatnonzero(ceilings > bar)
                scored = self._in_full(context, take_rows(items, leaders))
        order = best_first(scored[PREDICTION], top)
        return leaders[order], scored[PREDICTION, order]

    @cached_property
    def _digest(self) -> QuantizedIndex | None:
        if self._catalogue is None or not QuantizedIndex.suits(self._parameters):
            return None
        return QuantizedIndex(self._parameters, self._catalogue.rows, self._link)

    def _scan(self, context: CSRBatch, items: CSRBatch) -> np.ndarray:
        return self._parameters.score(items, self._link, context)[PREDICTION]

    def _in_full(self, context: CSRBatch, items: CSRBatch) -> np.ndarray:
        """Score whole rows, with entries in the encoder's order to round as predictions do."""
        rows = join_rows(take_rows(context, np.zeros(items.n_rows, np.intp)), items)
        if not len(rows.fields):
            turns = self._turn_of_field[self._field_of[rows.indices]]
            order = np.lexsort((turns, row_of_entries(rows)))
            values = None if rows.values is None else rows.values[order]
            rows = CSRBatch(rows.indptr, rows.indices[order], values)
        return self._parameters.score(rows, self._link)
