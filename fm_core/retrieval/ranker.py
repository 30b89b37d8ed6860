"""Exact top-k search for the best items of one context."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, join_rows, row_of_entries, take_rows
from fm_core.encoding.encoder import Encoder
from fm_core.errors import OptionError
from fm_core.losses import Loss
from fm_core.models.parameters import PREDICTION, Parameters
from fm_core.retrieval.catalogue import Catalogue
from fm_core.retrieval.index import QuantizedIndex

Row = dict[str, Any]

_RUNNERS_UP = 16  # These are scored exactly too, in case rounding alone put them behind.


class RankingFields(NamedTuple):
    """Which fields of a request to rank come from its context, and which from its items.

    Attributes:
        context: The cells that every item shares.
        context_fields: The fields that those cells are encoded for.
        item_fields: The fields that each item gives.
        item_defaults: The context's cells for fields that only some candidates give.
    """

    context: Row
    context_fields: list[str]
    item_fields: list[str]
    item_defaults: Row


def top_k(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest scores. Of equal scores, the earlier comes first."""
    if count >= len(scores):
        return np.argsort(-scores, kind="stable")
    # The best of a sample are no better than the best of all, so they set a safe and cheap bar.
    sample = scores[:: math.isqrt(len(scores) // count) // 4 + 1]
    best = np.flatnonzero(scores >= np.partition(sample, -count)[-count])
    return best[np.argsort(-scores[best], kind="stable")[:count]]


class Ranker:
    """Scans all items with the context's part computed once, and then scores the best exactly."""

    def __init__(
        self, encoder: Encoder, parameters: Parameters, catalogue: Catalogue | None, loss: Loss
    ) -> None:
        self._field_of, self._parameters = encoder.field_of, parameters
        self._catalogue, self._loss = catalogue, loss
        self._names = [field.name for field in encoder.fields]
        order_keys = np.array([field.form for field in encoder.fields])
        self._entry_order = order_keys * len(order_keys) + np.arange(len(order_keys))

    def split_fields(self, context: Row, candidates: list[Any] | None) -> RankingFields:
        """Without candidates, the items are the catalogue's."""
        if candidates == []:
            varying = set(self._names) - context.keys()
        elif candidates is not None:
            varying = {key for row in candidates if isinstance(row, dict) for key in row}
        elif self._catalogue is None:
            raise OptionError("Send `candidates`, or train with `item_field` to store a catalogue.")
        elif clash := (varying := set(self._catalogue.fields)) & context.keys():
            raise OptionError(f"The catalogue gives {min(clash)!r}. Omit it from the context.")
        return RankingFields(
            {key: cell for key, cell in context.items() if key not in varying},
            [name for name in self._names if name not in varying],
            [name for name in self._names if name in varying],
            {key: cell for key, cell in context.items() if key in varying},
        )

    def best(
        self,
        context: CSRBatch,
        candidates: CSRBatch | None,
        top: int,
        exclude: Iterable[object] = (),
    ) -> tuple[np.ndarray, np.ndarray]:
        """Places among the candidates, or else in the catalogue, and their predictions."""
        if top < 1:
            raise OptionError("top must be at least 1.")
        is_one = isinstance(exclude, str | bytes) or not isinstance(exclude, Iterable)
        excluded = [exclude] if is_one else list(exclude)
        if candidates is not None:
            if excluded:
                raise OptionError("exclude applies to the stored catalogue. Omit those candidates.")
            return self._search(context, candidates, None, top, [])
        assert self._catalogue is not None
        excluded_places = self._catalogue.places(excluded)
        return self._search(context, self._catalogue.rows, self._index, top, excluded_places)

    def _search(
        self,
        context: CSRBatch,
        items: CSRBatch,
        index: QuantizedIndex | None,
        top: int,
        excluded_places: list[int],
    ) -> tuple[np.ndarray, np.ndarray]:
        bounds = index.upper_bounds(context) if index else self._scan(context, items)
        bounds[excluded_places] = -np.inf
        best = np.sort(top_k(bounds, top + _RUNNERS_UP))
        best = best[bounds[best] != -np.inf]
        scored = self._exact(context, take_rows(items, best))
        if index and len(best) > top:
            bar = np.sort(scored[index.bounded])[-top]
            if bounds[best].min() > bar:  # An item further down might still pass it.
                best = np.flatnonzero(bounds > bar)
                scored = self._exact(context, take_rows(items, best))
        order = top_k(scored[PREDICTION], top)
        return best[order], scored[PREDICTION, order]

    @cached_property
    def _index(self) -> QuantizedIndex | None:
        if self._catalogue is None or not QuantizedIndex.supports(self._parameters):
            return None
        return QuantizedIndex(self._parameters, self._catalogue.rows, self._loss)

    def _scan(self, context: CSRBatch, items: CSRBatch) -> np.ndarray:
        return self._parameters.score(items, self._loss, context)[PREDICTION]

    def _exact(self, context: CSRBatch, items: CSRBatch) -> np.ndarray:
        """Score whole rows, with entries in the encoder's order to round as predictions do."""
        rows = join_rows(take_rows(context, np.zeros(items.n_rows, np.intp)), items)
        if not len(rows.fields):
            order_keys = self._entry_order[self._field_of[rows.indices]]
            order = np.lexsort((order_keys, row_of_entries(rows)))
            values = None if rows.values is None else rows.values[order]
            rows = CSRBatch(rows.indptr, rows.indices[order], values)
        return self._parameters.score(rows, self._loss)
