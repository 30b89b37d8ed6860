"""Encode rows that come as indices and values: libsvm and libffm files, and sparse matrices."""

import re
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from fm_core.data.csr import NO_FIELDS, CSRBatch, join_rows, keep_entries, row_of_entries, values_of
from fm_core.data.table import Chunk
from fm_core.encoding.assembler import MAX_X
from fm_core.encoding.fields.numeric import NumericField
from fm_core.encoding.parsing.cells import CellError, UnreadableError, UnseenCell
from fm_core.encoding.parsing.column_names import clean_name
from fm_core.errors import DataError
from fm_core.jit.compiler import inline, kernel, read_only, u64
from fm_core.jit.hashing import ABSENT, factorize, find_into, pair_key

_KEYS_AT_ONCE = 2048
_NOWHERE = np.empty(0, np.int64)
_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_KEY = re.compile(r"(?:([0-9]{1,5}):)?([0-9]{1,10})")
_VALUE = NumericField("value", span=(0, 1, 1))
"""This reads an entry's value. With a span from 0 to 1, it takes booleans too."""


@inline
def _entry_key(ids: np.ndarray, fields: np.ndarray, entry: int) -> int:
    field = fields[u64(entry)] if len(fields) else 0
    return u64(field) << u64(32) | u64(ids[u64(entry)])


@kernel
def _fill_entry_keys(ids: np.ndarray, fields: np.ndarray, keys: np.ndarray) -> None:
    for entry in range(len(keys)):
        keys[entry] = _entry_key(ids, fields, entry)


def entry_keys(rows: CSRBatch) -> np.ndarray:
    """Return a uint64 for each entry, with its field in the high half and its index in the low."""
    keys = np.empty(len(rows.indices), np.uint64)
    _fill_entry_keys(read_only(rows.indices), read_only(rows.fields), keys)
    return keys


@kernel
def _find_entries(
    table: np.ndarray,
    indptr: np.ndarray,
    ids: np.ndarray,
    fields: np.ndarray,
    keys: np.ndarray,
    found: np.ndarray,
) -> tuple[int, int]:
    """Write each CSR entry's feature, or ABSENT, to `found`. `keys` is scratch space.

    Returns the number of absent entries, and of entries that do not ascend within their row.
    """
    absent = unsorted = 0
    for first in range(0, len(found), len(keys)):
        count = min(len(keys), len(found) - first)
        for at in range(count):
            keys[at] = pair_key(0, _entry_key(ids, fields, first + at))
        absent += find_into(table, keys[:count], found[first : first + count])
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row] + 1, indptr[row + 1]):
            unsorted += _entry_key(ids, fields, entry) <= _entry_key(ids, fields, entry - 1)
    return absent, unsorted


def _sum_duplicates(rows: CSRBatch) -> CSRBatch:
    """Merge the entries of a row that have the same feature, adding up their values."""
    codes, firsts = factorize(row_of_entries(rows).astype(np.uint64) << 32 | rows.indices)
    if len(firsts) == len(codes):
        return rows
    is_first = np.zeros(len(codes), bool)
    is_first[firsts] = True
    sums = np.bincount(codes, values_of(rows)).astype(np.float32)
    return keep_entries(rows, is_first)._replace(values=sums)


@dataclass(frozen=True, eq=False)
class SparseIndex:
    """The map from libsvm or libffm indices to features.

    Attributes:
        size: The number of known indices.
        field_aware: Whether entries are libffm's, which name a field.
        n_fields: The number of fields.
        keys: uint64. Each feature's key, as `entry_keys` makes it. An imported model has none,
            since there index j is feature j.
        scales: float32. Each feature's x is multiplied by this. None means 1.
        powers: How an imported model normalises rows. For the k-th power p, index j gives feature
            k * size + j, with x divided by (the row's sum of squared x) ** p.
    """

    size: int
    field_aware: bool
    n_fields: int
    keys: np.ndarray | None = None
    scales: np.ndarray | None = None
    powers: tuple[float, ...] = (0.0,)

    def feature_names(self, features: np.ndarray) -> list[tuple[str, int]]:
        """Return each feature with its label, which is "index" or "field:index"."""
        keys = (features if self.keys is None else self.keys[features]).tolist()
        labels = [f"{k >> 32}:{k & 0xFFFFFFFF}" if self.field_aware else str(k) for k in keys]
        return list(zip(labels, features.tolist(), strict=True))

    def decode(self, rows: CSRBatch) -> list[dict[str, Any]]:
        """Return encoded rows as the dicts that `encode_rows` takes."""
        values = values_of(rows) / (1 if self.scales is None else self.scales[rows.indices])
        cells = list(
            zip(
                (name for name, _ in self.feature_names(rows.indices)), values.tolist(), strict=True
            )
        )
        return [dict(cells[start:end]) for start, end in pairwise(rows.indptr.tolist())]

    def encode_chunk(self, table: np.ndarray, chunk: Chunk) -> tuple[CSRBatch, dict[str, int]]:
        """Encode a chunk, and count the rows that have an unknown index."""
        if chunk.sparse is None:
            if chunk.n_rows:
                raise DataError("The model reads libsvm or libffm rows, but these are a table.")
            return self.encode_rows(table, [])[0], {}
        rows, unknown = self.encode_entries(table, chunk.sparse)
        if not len(unknown):
            return rows, {}
        return rows, {"features": len(np.unique(row_of_entries(chunk.sparse)[unknown]))}

    def encode_entries(self, table: np.ndarray, raw: CSRBatch) -> tuple[CSRBatch, np.ndarray]:
        """Return the rows without their unknown entries, and those entries' positions in `raw`."""
        if self.field_aware and len(raw.fields) != len(raw.indices):
            raise DataError("The model reads libffm rows, but these entries have no fields.")
        if not self.field_aware and len(raw.fields) and self.keys is not None:
            raise DataError("The model reads libsvm rows, but these entries have fields.")
        if self.keys is None:
            return self._as_imported(raw)
        rows = CSRBatch(raw.indptr, np.empty(len(raw.indices), np.uint32), raw.values)
        scratch = np.empty(_KEYS_AT_ONCE, np.uint64)
        indptr, ids, fields = map(read_only, (raw.indptr, raw.indices, raw.fields))
        absent, unsorted = _find_entries(table, indptr, ids, fields, scratch, rows.indices)
        unknown = np.flatnonzero(rows.indices == ABSENT) if absent else _NOWHERE
        rows = keep_entries(rows, rows.indices != ABSENT) if absent else rows
        if unsorted:  # Only then can an index repeat in a row.
            rows = _sum_duplicates(rows)
        if self.scales is not None:
            rows = rows._replace(values=values_of(rows) * self.scales[rows.indices])
        return self._checked(rows), unknown

    def _as_imported(self, raw: CSRBatch) -> tuple[CSRBatch, np.ndarray]:
        """Encode as the tool that trained the model does, in which repeated indices stay apart."""
        known = raw.indices < self.size
        if self.field_aware:
            known &= raw.fields < self.n_fields
        rows, values = row_of_entries(raw), values_of(raw).astype(np.float64)
        squares = np.bincount(rows, values**2)[rows]
        squares[squares == 0] = 1
        fields = raw.fields if self.field_aware else NO_FIELDS
        copies = []
        for copy, power in enumerate(self.powers):
            x = (values / squares**power).astype(np.float32)
            kept = keep_entries(CSRBatch(raw.indptr, raw.indices, x, fields), known)
            copies.append(kept._replace(indices=kept.indices + copy * self.size))
        return self._checked(reduce(join_rows, copies)), np.flatnonzero(~known)

    def _checked(self, rows: CSRBatch) -> CSRBatch:
        """Refuse values that are too large, and drop the values if all of them are 1."""
        if rows.values is None or (rows.values == 1).all():
            return rows._replace(values=None)
        if len(bad := np.flatnonzero(~(np.abs(rows.values) <= MAX_X))):
            feature = rows.indices[bad[:1]]
            name = str(feature[0]) if self.keys is None else self.feature_names(feature)[0][0]
            row = int(row_of_entries(rows)[bad[0]])
            raise CellError(row, name, "the value is too far from those seen in training.")
        return rows

    def encode_rows(
        self, table: np.ndarray, rows: Sequence[Mapping[str, Any]]
    ) -> tuple[CSRBatch, list[UnseenCell]]:
        """Encode rows like {"3": 1, "17": 0.5}, or {"0:3": 1} where there are fields."""
        fields, indices, values, names, indptr = [], [], [], [], [0]
        for row, cells in enumerate(rows):
            for name, cell in cells.items():
                try:
                    field, index = self._parse_key(clean_name(name))
                    x = _VALUE.read_cell(cell)
                    if abs(x) > _MAX_FLOAT32:
                        raise UnreadableError(f"{x:g} is too large.")
                except UnreadableError as problem:
                    raise problem.at(row, str(name)) from None
                if x == x:
                    fields.append(field)
                    indices.append(index)
                    values.append(x)
                    names.append(name)
            indptr.append(len(indices))
        raw = CSRBatch(
            np.array(indptr, np.int64),
            np.array(indices, np.uint32),
            np.array(values, np.float32),
            np.array(fields, np.uint16) if self.field_aware else NO_FIELDS,
        )
        encoded, unknown = self.encode_entries(table, raw)
        places = [(bisect(indptr, at) - 1, at) for at in unknown.tolist()]
        return encoded, [UnseenCell(row, str(names[at]), values[at]) for row, at in places]

    def _parse_key(self, key: str) -> tuple[int, int]:
        """Return the field and the index in a dict's key."""
        parts = _KEY.fullmatch(key)
        ignores_fields = self.keys is None and not self.field_aware
        if parts and (ignores_fields or (parts[1] is not None) == self.field_aware):
            field, index = int(parts[1] or 0), int(parts[2])
            if field < 2**16 and index < 2**32:
                return field, index
        form = "field:index, such as '0:17'" if self.field_aware else "indices, such as '17'"
        raise UnreadableError(f"this model's keys are {form}.")
