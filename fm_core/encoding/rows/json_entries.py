"""Encode JSON rows of libsvm or libffm entries, such as {"3": 1, "17": 0.5}, from their bytes.

This is `from_json` for a model with a `SparseIndex`. It declines a text unless every key is a plain
index that its row gives once, and every value is a number or null.
"""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from pydantic_core import to_json

from fm_core.data.csr import NO_FIELDS, CSRBatch
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.sparse_index import SparseIndex
from fm_core.encoding.rows import json_tokens as tokens
from fm_core.encoding.rows.json_texts import EncodedTexts, JSONLimits, parse_cells
from fm_core.encoding.rows.json_tokens import CLOSE_ROW, COLON, COMMA, INVALID, UNREAD, skip_space
from fm_core.errors import DataError
from fm_core.jit.compiler import inline, intp, kernel

_SHORTEST_ENTRY, _SHORTEST_ROW = len('"1":1,'), len("{},")
_MAX_UNSORTED = 512
"""A longer row must be in ascending order, as finding a repeated key takes quadratic time."""
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


@inline
def _read_index(text: np.ndarray, start: int, end: int, field_aware: bool) -> int:
    """Return a key's field and index as the halves of one integer, or INVALID."""
    field, colon = 0.0, start - 1
    if field_aware:
        while colon < end and (colon < start or text[colon] != COLON):
            colon += 1
        field = tokens.read_number(text, start, colon, True)
    index = tokens.read_number(text, colon + 1, end, True)
    return intp(field) << 32 | intp(index) if 0 <= field < 2**16 and 0 <= index < 2**32 else INVALID


@inline
def _repeats(keys: np.ndarray, key: int) -> bool:
    count = 0
    for other in keys:
        count += other == key
    return count > 0


@inline
def _read_row(text: np.ndarray, at: int, row: int, model: Any, out: Any) -> int:
    """Read one JSON object, and write where its entries end to `indptr`."""
    (field_aware, max_items), (_, indptr, keys, values, spans) = model, out
    first = entry = indptr[row + 1] = indptr[row]
    if text[at] != tokens.OPEN_ROW:
        return INVALID
    at, highest = skip_space(text, at + 1), INVALID
    if text[at] == CLOSE_ROW:
        return at + 1
    while entry - first < max_items:
        key_end, start = tokens.read_key(text, at)
        key = INVALID if key_end == INVALID else _read_index(text, at + 1, key_end, field_aware)
        end = INVALID if key == INVALID else tokens.bare_end(text, start)[0]
        if end == INVALID:
            break
        if key <= highest and (entry - first > _MAX_UNSORTED or _repeats(keys[first:entry], key)):
            break
        is_missing = tokens.is_null(text, start)
        values[entry] = np.nan if is_missing else tokens.read_number(text, start, end, False)
        keys[entry], spans[entry, 0], spans[entry, 1] = key, start, end
        at, entry, highest = skip_space(text, end), entry + 1, max(highest, key)
        if text[at] != COMMA:
            indptr[row + 1] = entry
            return at + 1 if text[at] == CLOSE_ROW else INVALID
        at = skip_space(text, at + 1)
    return INVALID


@kernel
def _read_texts(text: np.ndarray, starts: np.ndarray, model: Any, out: Any) -> tuple[int, int, int]:
    """Read the texts that `join_texts` joined, leaving out those that are not plainly valid.

    Args:
        model: Whether keys name a field, and the most entries that a row may have.
        out: Each text's number of rows, the rows' `indptr`, and each entry's key, value and span.
            Null entries are left out.

    Returns:
        The numbers of rows, of entries, and of values that are UNREAD.
    """
    row_counts, indptr, keys, values, spans = out
    n_rows = indptr[0] = 0
    for index in range(len(row_counts)):
        start, end, row = starts[index] + index, starts[index + 1] + index, n_rows
        at = tokens.first_row(text, start)
        while start <= at < end:
            at = tokens.next_row(text, _read_row(text, at, row, model, out), start, end)
            row += 1
        row_counts[index] = 0 if at == INVALID else row - n_rows
        n_rows += row_counts[index]
    kept = first = n_unread = 0
    for row in range(n_rows):
        for entry in range(first, indptr[row + 1]):
            keys[kept], values[kept] = keys[entry], values[entry]
            spans[kept, 0], spans[kept, 1] = spans[entry, 0], spans[entry, 1]
            n_unread += values[entry] == UNREAD
            kept += not np.isnan(values[entry])
        first, indptr[row + 1] = indptr[row + 1], kept
    return n_rows, kept, n_unread


class JSONEntryEncoder:
    """Encodes JSON texts for a model of libsvm or libffm rows."""

    def __init__(self, index: SparseIndex, encoder: Encoder, limits: JSONLimits) -> None:
        self._index, self._table, self._limits = index, encoder.hash_table, limits
        self._is_open = any(field.open for field in encoder.fields)

    def read(self, texts: Sequence[bytes], fallback: bool) -> EncodedTexts:
        """An unseen entry is listed under its key, and is counted under the empty name."""
        text, starts = tokens.join_texts(texts)
        size, field_aware = len(text) // _SHORTEST_ENTRY + 1, self._index.field_aware
        row_counts = np.empty(len(texts), np.int64)
        indptr = np.empty(len(text) // _SHORTEST_ROW + 2, np.int64)
        keys, values, spans = (
            np.empty(size, np.int64),
            np.empty(size),
            np.empty((size, 2), np.int32),
        )
        out, model = (
            (row_counts, indptr, keys, values, spans),
            (field_aware, self._limits.max_items),
        )
        n_rows, count, n_unread = _read_texts(np.frombuffer(text, np.uint8), starts, model, out)
        indptr, keys, values = indptr[: n_rows + 1], keys[:count], values[:count]
        if n_unread:
            unread = np.flatnonzero(values == UNREAD)
            values[unread] = _read_values(text, spans[unread])
        fields = (keys >> 32).astype(np.uint16) if field_aware else NO_FIELDS
        raw = CSRBatch(indptr, keys.astype(np.uint32), values.astype(np.float32), fields)
        rows, unknown = self._index.encode_entries(self._table, raw)

        counts = row_counts.tolist()
        unseen_counts, unseen = [0 if n else INVALID for n in counts], [b""] * len(texts)
        for number, cells in self._by_text(unknown, counts, indptr, keys, values).items():
            if fallback or self._is_open:
                unseen_counts[number] = len(cells)
                unseen[number] = to_json(cells[: self._limits.max_listed])[1:-1]
            else:
                unseen_counts[number] = INVALID
        total = sum(count for count in unseen_counts if count > 0) if len(unknown) else 0
        return EncodedTexts(rows, counts, unseen_counts, unseen, {"": total} if total else {})

    def _by_text(
        self,
        entries: np.ndarray,
        row_counts: list[int],
        indptr: np.ndarray,
        keys: np.ndarray,
        values: np.ndarray,
    ) -> dict[int, list[dict[str, Any]]]:
        """Describe these entries as cells, grouped by their text."""
        cells: dict[int, list[dict[str, Any]]] = {}
        if not len(entries):
            return cells
        first_rows = [0, *accumulate(row_counts)]
        rows = np.searchsorted(indptr, entries, "right") - 1
        for row, key, value in zip(
            rows.tolist(), keys[entries].tolist(), values[entries].tolist(), strict=True
        ):
            number = bisect(first_rows, row) - 1
            name = f"{key >> 32}:{key & 0xFFFFFFFF}" if self._index.field_aware else str(key)
            cell = {"row": row - first_rows[number], "field": name, "value": value}
            cells.setdefault(number, []).append(cell)
        return cells


def _read_values(text: bytes, spans: np.ndarray) -> np.ndarray:
    """Parse long numbers, and those with an exponent. Raises DataError for anything else."""
    cells = parse_cells(b"[%b]" % b",".join([text[start:end] for start, end in spans.tolist()]))
    if bool in set(map(type, cells)) or max(map(abs, cells)) > _MAX_FLOAT32:
        raise DataError("A value is not a plain number.")
    return np.array(cells, np.float64)
