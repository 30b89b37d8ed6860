"""Whether requests that the champion accepts would also fit a new model."""

from collections.abc import Iterator, Sequence

import numpy as np

from fm_core import defaults
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.base import FieldType
from fm_core.encoding.fields.vocabulary import VocabularyField
from fm_core.encoding.parsing.cells import CellError
from fm_core.encoding.parsing.column_names import quoted_list
from fm_core.encoding.rows.key_matcher import Row
from fm_core.errors import quoted
from fm_core.predictor import Predictor


def misfit(champion: Predictor, model: Predictor, requests: Sequence[Row]) -> str | None:
    """The first reason why callers would get errors, as a clause. `requests` are typical rows."""
    return next(_misfits(champion, model, requests), None)


def _misfits(champion: Predictor, model: Predictor, requests: Sequence[Row]) -> Iterator[str]:
    old, new = champion.encoder, model.encoder
    if champion.catalogue and not model.catalogue:
        yield "it has no catalogue to rank"
    if not old.sparse:
        names = [field.name for field in new.fields]
        before = {field.name: field for field in old.fields}
        if dropped := [name for name in before if name not in names]:
            yield f"it lacks {quoted_list(dropped)}, which callers send"
        if added := [
            f.name for f in new.fields if f.name not in before and f.required and not f.open
        ]:
            yield f"it requires {quoted_list(added)}, which callers do not send"
        for field in new.fields:
            if field.name in before:
                yield from _field_misfits(before[field.name], field, old)
    try:
        new.encode_rows(requests)
    except CellError as error:
        yield f"it cannot read what callers send as {quoted(error.field)}"


def _field_misfits(old: FieldType, new: FieldType, encoder: Encoder) -> Iterator[str]:
    name = quoted(old.name)
    if old.json_cell in ("list", "vector") and new.json_cell not in ("list", "vector"):
        yield f"it takes no list as {name}"
    if new.open:
        return
    if new.required and encoder.means[old.missing] >= defaults.MIN_TRAFFIC_SHARE:
        yield f"it requires {name}, which callers may omit"
    if isinstance(new, VocabularyField):
        if old.open or not isinstance(old, VocabularyField):
            yield f"it refuses unseen values of {name}, which the serving version accepts"
        elif (lost := _lost_share(old, new)) > _tolerated_loss(old, new):
            yield f"it lacks values of {name} that fill {lost:.0%} of the serving version's rows"


def _lost_share(old: VocabularyField, new: VocabularyField) -> float:
    is_kept = np.isin(new.canonical_all(old.vocabulary.texts).keys(), new.vocabulary.texts.keys())
    return float(old.vocabulary.counts[~is_kept].sum() / max(old.vocabulary.counts.sum(), 1))


def _tolerated_loss(old: VocabularyField, new: VocabularyField) -> float:
    """Where new values arrive all the time, callers already cope with unseen ones."""

    def novelty(field: VocabularyField) -> float:
        counts = field.vocabulary.counts
        return np.count_nonzero(counts < 2) / max(float(counts.sum()), 1)

    is_changing = max(novelty(old), novelty(new)) >= defaults.MIN_ID_NOVELTY
    return defaults.MAX_LOST_ID_SHARE if is_changing else defaults.MIN_TRAFFIC_SHARE
