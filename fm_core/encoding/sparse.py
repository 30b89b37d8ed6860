"""Rows that come as indices and values: libsvm and libffm files, and sparse matrices."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fm_core.compiled.hashing import ABSENT, find_all, number_distinct, pair_keys
from fm_core.compiled.jit import kernel
from fm_core.dataset import (
    NO_FIELDS,
    Rows,
    join_rows,
    keep_entries,
    row_of_entries,
    starts_of,
    values_of,
)
from fm_core.encoding.cells import CellError, Unknown, UnreadableError
from fm_core.encoding.fields import Field
from fm_core.encoding.from_rows import number_in
from fm_core.encoding.texts import read_only
from fm_core.errors import DataError

LIBSVM_FIELD = "features"

_LARGEST_X = 1e9
_KEY = re.compile(r"(?:([0-9]{1,5}):)?([0-9]{1,10})")
_VALUE = Field("value", "numeric")


def entry_keys(rows: Rows) -> np.ndarray:
    """Each entry's field and index in one number."""
    keys = rows.ids.astype(np.uint64)
    return keys | rows.fields.astype(np.uint64) << 32 if len(rows.fields) else keys


def table_keys(keys: np.ndarray) -> np.ndarray:
    return pair_keys(0, keys)


@kernel
def _is_ascending(starts: np.ndarray, keys: np.ndarray) -> bool:
    descents = 0
    for row in range(len(starts) - 1):
        for entry in range(starts[row] + 1, starts[row + 1]):
            descents += keys[entry] <= keys[entry - 1]
    return descents == 0


def _add_repeats(rows: Rows) -> Rows:
    codes, firsts = number_distinct(row_of_entries(rows).astype(np.uint64) << 32 | rows.ids)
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

    def encode(self, slots: np.ndarray, raw: Rows) -> tuple[Rows, np.ndarray]:
        """The rows, and the positions in `raw` of the unknown entries, which are left out."""
        if self.field_aware and len(raw.fields) != len(raw.ids):
            raise DataError("The model reads libffm rows, but these entries have no fields.")
        if not self.field_aware and len(raw.fields) and self.keys is not None:
            raise DataError("The model reads libsvm rows, but these entries have fields.")
        if self.keys is None:
            return self._as_imported(raw)
        keys = entry_keys(raw)
        rows = Rows(raw.starts, find_all(slots, table_keys(keys)), raw.values)
        unknown = np.flatnonzero(rows.ids == ABSENT)
        rows = keep_entries(rows, rows.ids != ABSENT) if len(unknown) else rows
        if not _is_ascending(read_only(raw.starts), keys):
            rows = _add_repeats(rows)
        if self.scales is not None:
            rows = rows._replace(values=values_of(rows) * self.scales[rows.ids])
        return self._checked(rows), unknown

    def _as_imported(self, raw: Rows) -> tuple[Rows, np.ndarray]:
        """Repeated indices stay apart, as they do in the tool that trained the model."""
        known = raw.ids < self.size
        if self.field_aware:
            known &= raw.fields < self.field_count
        rows, values = row_of_entries(raw), values_of(raw).astype(np.float64)
        squares = np.bincount(rows, values**2)[rows]
        squares[squares == 0] = 1
        fields = raw.fields if self.field_aware else NO_FIELDS
        copies = []
        for copy, power in enumerate(self.powers):
            x = (values / squares**power).astype(np.float32)
            kept = keep_entries(Rows(raw.starts, raw.ids, x, fields), known)
            copies.append(kept._replace(ids=kept.ids + copy * self.size))
        return self._checked(reduce(join_rows, copies)), np.flatnonzero(~known)

    def _checked(self, rows: Rows) -> Rows:
        if rows.values is None or (rows.values == 1).all():
            return rows._replace(values=None)
        if len(bad := np.flatnonzero(~(np.abs(rows.values) <= _LARGEST_X))):
            feature = int(rows.ids[bad[0]])
            name = str(feature) if self.keys is None else self.label(int(self.keys[feature]))
            row = int(row_of_entries(rows)[bad[0]])
            raise CellError(row, name, "the value is too far from those seen in training.")
        return rows

    def encode_rows(
        self, slots: np.ndarray, rows: Sequence[Mapping[str, Any]]
    ) -> tuple[Rows, list[Unknown]]:
        """Encode rows like {"3": 1, "17": 0.5}, or {"0:3": 1} where there are fields."""
        entries, lengths = [], np.zeros(len(rows), np.int64)
        for row, cells in enumerate(rows):
            for key, cell in cells.items():
                try:
                    entry = *self._parse(str(key)), number_in(_VALUE, cell), row, str(key)
                except UnreadableError as problem:
                    raise CellError(row, str(key), str(problem)) from None
                if entry[2] == entry[2]:
                    entries.append(entry)
                    lengths[row] += 1
        fields, indices, values, owners, names = zip(*entries, strict=True) if entries else [()] * 5
        largest = np.finfo(np.float32).max
        raw = Rows(
            starts_of(lengths),
            np.array(indices, np.uint32),
            np.clip(values, -largest, largest).astype(np.float32),
            np.array(fields, np.uint16) if self.field_aware else NO_FIELDS,
        )
        encoded, unknown = self.encode(slots, raw)
        return encoded, [Unknown(owners[at], names[at], values[at]) for at in unknown.tolist()]

    def _parse(self, key: str) -> tuple[int, int]:
        parts = _KEY.fullmatch(key)
        ignores_fields = self.keys is None and not self.field_aware
        if parts and (ignores_fields or (parts[1] is not None) == self.field_aware):
            field, index = int(parts[1] or 0), int(parts[2])
            if field < 2**16 and index < 2**32:
                return field, index
        form = "field:index, such as '0:17'" if self.field_aware else "indices, such as '17'"
        raise UnreadableError(f"this model's keys are {form}.")
