"""The best items for one context."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from fm_core.dataset import Rows, join_rows, row_of_entries, take_rows
from fm_core.encoding.encoder import Encoder
from fm_core.errors import OptionError
from fm_core.models.parameters import PREDICTION, Parameters
from fm_core.ranking.catalogue import Catalogue
from fm_core.ranking.digest import Digest

_TURNS = {"categorical": 0, "multi": 2}  # the encoder writes numbers and dates between these
_SPARE = 16  # runners-up that are scored again, in case rounding alone put them behind


def best_first(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest scores. Of equal scores, the earlier comes first."""
    if count >= len(scores):
        return np.argsort(-scores, kind="stable")
    lowest = np.partition(scores, -count)[-count]
    leaders = np.flatnonzero(scores >= lowest)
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
        self, context: Rows, candidates: Rows | None, top: int, exclude: Iterable[object] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Places among the candidates, or else in the catalogue, and their linked predictions."""
        if top < 1:
            raise OptionError("top must be at least 1.")
        excluded = [exclude] if isinstance(exclude, str | int) else list(exclude)
        if candidates is None:
            items, leaders = self._lead_catalogue(context, top + _SPARE, excluded)
        elif excluded:
            raise OptionError("exclude applies to the stored catalogue. Omit those candidates.")
        else:
            items, leaders = candidates, best_first(self._scan(context, candidates), top + _SPARE)
        leaders.sort()
        joined = self._joined(context, take_rows(items, leaders))
        predictions = self._parameters.score(joined, self._link)[PREDICTION]
        order = best_first(predictions, top)
        return leaders[order], predictions[order]

    def _lead_catalogue(
        self, context: Rows, count: int, excluded: list[object]
    ) -> tuple[Rows, np.ndarray]:
        if self._catalogue is None:
            raise OptionError(
                "This model stores no catalogue. Give candidates, or train with item_field."
            )
        items, banned = self._catalogue.rows, self._catalogue.places(excluded)
        scores = self._digest.scan(context) if self._digest else self._scan(context, items)
        scores[banned] = -np.inf
        leaders = best_first(scores, count)
        return items, leaders[scores[leaders] != -np.inf]

    @cached_property
    def _digest(self) -> Digest | None:
        if self._catalogue is None or not Digest.suits(self._parameters):
            return None
        return Digest(self._parameters, self._catalogue.rows, self._link)

    def _scan(self, context: Rows, items: Rows) -> np.ndarray:
        return self._parameters.score(items, self._link, context)[PREDICTION]

    def _joined(self, context: Rows, items: Rows) -> Rows:
        """Whole rows in the encoder's order of fields, so that they round as predictions do."""
        rows = join_rows(take_rows(context, np.zeros(items.height, np.intp)), items)
        if len(rows.fields):
            return rows
        order = np.lexsort((self._turn_of_field[self._field_of[rows.ids]], row_of_entries(rows)))
        return Rows(
            rows.starts, rows.ids[order], None if rows.values is None else rows.values[order]
        )
