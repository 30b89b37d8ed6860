"""Rough estimates for work that cannot be timed a block at a time.

They only choose a queue or refuse a request, so being wrong by a factor of three does no harm.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fm_core.data.csr import CSRBatch
from fm_core.encoding.fields.base import EntryForm

if TYPE_CHECKING:
    from fm_core.predictor import Predictor

_SECONDS_PER_REQUEST, _SECONDS_PER_BYTE = 3e-4, 3e-8
_SECONDS_PER_FACTOR = 4e-10
_SECONDS_PER_PAIR_WEIGHT = 4e-9
_SECONDS_PER_RESULT = 2e-6
_SECONDS_PER_CALL = 2e-4
_MANY_FIELDS = 300
_NUMBER_BYTES, _ROW_BYTES, _PAIR_BYTES = 25, 140, 55
"""The sizes of the parts of an explanation as JSON, without the fields' names."""


def request_seconds(body: bytes) -> float:
    """Make a first guess at a request's time, for use until some of its rows have been timed."""
    return _SECONDS_PER_REQUEST + _SECONDS_PER_BYTE * len(body)


def scoring_seconds(predictor: "Predictor", entries: int) -> float:
    """Estimate the time to score encoded rows that have this many non-zero entries in all."""
    parameters = predictor.parameters
    seconds = (parameters.factors.shape[1] + parameters.draws) * _SECONDS_PER_FACTOR
    if parameters.crosses:
        seconds += parameters.spec.n_fields * parameters.draws * _SECONDS_PER_PAIR_WEIGHT / 2
    return entries * seconds


def scored_pairs(predictor: "Predictor", rows: CSRBatch) -> int:
    """Count the rows' pairs of entries, or return 0 unless the model scores each pair."""
    spec = predictor.parameters.spec
    return int((np.diff(rows.indptr) ** 2).sum()) // 2 if spec.scores_each_pair else 0


def has_slow_rows(predictor: "Predictor") -> bool:
    """Whether a few rows of a small body could be too much for the event loop."""
    fields, spec = predictor.encoder.fields, predictor.parameters.spec
    if len(fields) > _MANY_FIELDS:
        return True
    return spec.scores_each_pair and any(
        f.form >= EntryForm.BAG or f.json_cell == "vector" for f in fields
    )


def ranking_seconds(predictor: "Predictor", candidates: CSRBatch | None, top: int) -> float:
    """Estimate the time to rank the candidates, or the catalogue if there are none."""
    rows = predictor.catalogue.rows if candidates is None and predictor.catalogue else candidates
    assert rows is not None
    spec = predictor.parameters.spec
    # A field-aware model scores the context again with each item.
    entries = rows.n_rows * spec.n_fields if spec.is_field_aware else len(rows.indices)
    results = min(top, rows.n_rows) * _SECONDS_PER_RESULT
    return _SECONDS_PER_CALL + scoring_seconds(predictor, entries) + results


def explaining_seconds(predictor: "Predictor", n_rows: int) -> float:
    """Estimate the time to explain rows, in which each two fields have a term."""
    return _SECONDS_PER_CALL + scoring_seconds(predictor, n_rows * predictor.encoder.n_fields**2)


def explanation_bytes(names: Sequence[str], pairs: int) -> int:
    """Estimate the size of one row's explanation, for these fields and this many pairs."""
    name_bytes = len("".join(names).encode())
    listed = min(pairs, len(names) * (len(names) - 1) // 2)
    pair_bytes = listed * (_PAIR_BYTES + 2 * name_bytes // len(names))
    return _ROW_BYTES + name_bytes + len(names) * _NUMBER_BYTES + pair_bytes
