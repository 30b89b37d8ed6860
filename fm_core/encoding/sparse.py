"""Rows that come as indices and values: libsvm and libffm files, and sparse matrices."""

import re
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fm_core.data.csr import NO_FIELDS, CSRBatch, join_rows, keep_entries, row_of_entries, values_of
from fm_core.encoding.assembly import LARGEST_X
from fm_core.encoding.fields import Field
from fm_core.encoding.from_rows import number_in
from fm_core.encoding.parsing.cells import CellError, Unknown, UnreadableError
from fm_core.encoding.parsing.column_names import clean_name
from fm_core.encoding.string_array import read_only
from fm_core.errors import DataError
from fm_core.jit.compiler import inline, kernel, u64
from fm_core.jit.hashing import ABSENT, fill_found, number_distinct, pair_key, pair_keys

LIBSVM_FIELD = "features"

_KEYS_AT_ONCE = 2048
_NOWHERE = np.empty(0, np.int64)
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_KEY = re.compile(r"(?:([0-9]{1,5}):)?([0-9]{1,10})")
_VALUE = Field("value", "numeric", span=(0, 1, 1))  # so that it takes booleans


@inline
def _entry_key(ids: np.ndarray, fields: np.ndarray, entry: int) -> int:
    field = fields[u64(entry)] if len(fields) else 0
    return u64(field) << u64(32) | u64(ids[u64(entry)])


@kernel
def _fill_entry_keys(ids: np.ndarray, fields: np.ndarray, keys: np.ndarray) -> None:
    for entry in range(len(keys)):
        keys[entry] = _entry_key(ids, fields, entry)


def entry_keys(rows: CSRBatch) -> np.ndarray:
    """Each entry's field and index in one number."""
    keys = np.empty(len(rows.indices), np.uint64)
    _fill_entry_keys(read_only(rows.indices), read_only(rows.fields), keys)
    return keys


def table_keys(keys: np.ndarray) -> np.ndarray:
    return pair_keys(0, keys)


@kernel
def _find_entries(
    slots: np.ndarray,
    indptr: np.ndarray,
    ids: np.ndarray,
    fields: np.ndarray,
    keys: np.ndarray,
    found: np.ndarray,
) -> tuple[int, int]:
    """Fill `found`, with `keys` as scratch. Counts the absent entries, and those out of order."""
    absent = descents = 0
    for first in range(0, len(found), len(keys)):
        count = min(len(keys), len(found) - first)
        for at in range(count):
            keys[at] = pair_key(0, _entry_key(ids, fields, first + at))
        absent += fill_found(slots, keys[:count], found[first : first + count])
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row] + 1, indptr[row + 1]):
            descents += _entry_key(ids, fields, entry) <= _entry_key(ids, fields, entry - 1)
    return absent, descents


def _add_repeats(rows: CSRBatch) -> CSRBatch:
    codes, firsts = number_distinct(row_of_entries(rows).astype(np.uint64) << 32 | rows.indices)
    if len(firsts) == len(codes):
        return rows
    is_first = np.zeros(len(codes), bool)
    is_first[firsts] = True
    sums = np.bincount(codes, values_of(rows)).astype(np.float32)
    return keep_entries(rows, is_first)._replace(values=sums)


@dataclass(frozen=True, eq=False)
class Indices:
    """Which feature each index is. An imported model has no `keys`: index j is feature j."""

    size: int
    field_aware: bool
    field_count: int
    keys: np.ndarray | None = None  # uint64: each feature's field and index
    scales: np.ndarray | None = None  # float32: each feature's x is multiplied by this
    powers: tuple[float, ...] = (0.0,)  # see `sparse_encoder`

    def label(self, key: int) -> str:
        return f"{key >> 32}:{key & 0xFFFFFFFF}" if self.field_aware else str(key)

    def encode(self, slots: np.ndarray, raw: CSRBatch) -> tuple[CSRBatch, np.ndarray]:
        """The rows, and the positions in `raw` of the unknown entries, which are left out."""
        if self.field_aware and len(raw.fields) != len(raw.indices):
            raise DataError("The model reads libffm rows, but these entries have no fields.")
        if not self.field_aware and len(raw.fields) and self.keys is not None:
            raise DataError("The model reads libsvm rows, but these entries have fields.")
        if self.keys is None:
            return self._as_imported(raw)
        rows = CSRBatch(raw.indptr, np.empty(len(raw.indices), np.uint32), raw.values)
        scratch = np.empty(_KEYS_AT_ONCE, np.uint64)
        indptr, ids, fields = map(read_only, (raw.indptr, raw.indices, raw.fields))
        absent, descents = _find_entries(slots, indptr, ids, fields, scratch, rows.indices)
        unknown = np.flatnonzero(rows.indices == ABSENT) if absent else _NOWHERE
        rows = keep_entries(rows, rows.indices != ABSENT) if absent else rows
        if descents:  # only then can an index repeat in a row
            rows = _add_repeats(rows)
        if self.scales is not None:
            rows = rows._replace(values=values_of(rows) * self.scales[rows.indices])
        return self._checked(rows), unknown

    def _as_imported(self, raw: CSRBatch) -> tuple[CSRBatch, np.ndarray]:
        """Repeated indices stay apart, as they do in the tool that trained the model."""
        known = raw.indices < self.size
        if self.field_aware:
            known &= raw.fields < self.field_count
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
        if rows.values is None or (rows.values == 1).all():
            return rows._replace(values=None)
        if len(bad := np.flatnonzero(~(np.abs(rows.values) <= LARGEST_X))):
            feature = int(rows.indices[bad[0]])
            name = str(feature) if self.keys is None else self.label(int(self.keys[feature]))
            row = int(row_of_entries(rows)[bad[0]])
            raise CellError(row, name, "the value is too far from those seen in training.")
        return rows

    def encode_rows(
        self, slots: np.ndarray, rows: Sequence[Mapping[str, Any]]
    ) -> tuple[CSRBatch, list[Unknown]]:
        """Encode rows like {"3": 1, "17": 0.5}, or {"0:3": 1} where there are fields."""
        fields, indices, values, names, indptr = [], [], [], [], [0]
        for row, cells in enumerate(rows):
            for name, cell in cells.items():
                try:
                    field, index = self._parse(clean_name(name))
                    x = number_in(_VALUE, cell)
                    if abs(x) > _LARGEST_FLOAT32:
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
        encoded, unknown = self.encode(slots, raw)
        places = unknown.tolist()
        return encoded, [
            Unknown(bisect(indptr, at) - 1, str(names[at]), values[at]) for at in places
        ]

    def _parse(self, key: str) -> tuple[int, int]:
        parts = _KEY.fullmatch(key)
        ignores_fields = self.keys is None and not self.field_aware
        if parts and (ignores_fields or (parts[1] is not None) == self.field_aware):
            field, index = int(parts[1] or 0), int(parts[2])
            if field < 2**16 and index < 2**32:
                return field, index
        form = "field:index, such as '0:17'" if self.field_aware else "indices, such as '17'"
        raise UnreadableError(f"this model's keys are {form}.")
