"""Find the fields that follow from another field, as a user's age follows from the user's id.

Rows that agree in all of those fields share one tuple. Tuples are told apart by a 64-bit hash of
their entries, not by the id. So a pooled rare id, or a user who has moved, only adds tuples.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, value_at
from fm_core.jit.compiler import inline, kernel, u64

_TUPLE_ENTRY_COST, _ROW_COST, _FIXED_COST = 4.0, 1.5, 3000
"""Measured beside an entry of plain rows: a tuple's entry, a row's summary and patch, the calls."""
_LEAST_SAVING = 0.1
"""Of all the entries. Less would not be noticed."""
_EXCEPTIONS = 0, 0.02, 0.2
"""The shares of ids at which a field may vary. Each is tried, as exceptions multiply the tuples."""
_MOST_IDS, _COMPARED_IDS = 32, 1000
"""The fields that are tried as the id, and the values of each that are checked."""


class Dependency(NamedTuple):
    """A mask over the fields, and for each row the first row that agrees with it in all of them."""

    fields: np.ndarray
    firsts: np.ndarray


def relation_cost(n_rows: int, tuple_entries: int) -> float:
    """The entries of plain rows that a sweep could visit in the time that a relation takes."""
    return _FIXED_COST + _ROW_COST * n_rows + _TUPLE_ENTRY_COST * tuple_entries


@inline
def _mixed(bits: int) -> int:
    bits = (bits ^ (bits >> u64(31))) * u64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> u64(29))) * u64(0xBF58476D1CE4E5B9)
    return bits ^ (bits >> u64(32))


@kernel
def _hash_cells(
    rows: CSRBatch, field_of: np.ndarray, hashes: np.ndarray, lengths: np.ndarray
) -> None:
    """Add each entry to `hashes` and `lengths` (rows, fields). The values come as their bits."""
    for row in range(len(hashes)):
        for entry in entries(rows, row):
            feature = rows.indices[entry]
            bits = (u64(feature) << u64(32)) | u64(value_at(rows.values, entry))
            hashes[row, field_of[feature]] += _mixed(bits)
            lengths[row, field_of[feature]] += 1


@kernel
def _fill_firsts(hashes: np.ndarray, table: np.ndarray, firsts: np.ndarray) -> None:
    """`table` is an empty hash table of row numbers, whose size is a power of two."""
    mask = u64(len(table) - 1)
    for row in range(len(hashes)):
        slot = hashes[row] & mask
        while table[slot] >= 0 and hashes[table[slot]] != hashes[row]:
            slot = (slot + u64(1)) & mask
        if table[slot] < 0:
            table[slot] = row
        firsts[row] = table[slot]


def _firsts(hashes: np.ndarray) -> np.ndarray:
    """For each row, the first row with the same hash."""
    table = np.full(2 << len(hashes).bit_length(), -1, np.int32)
    firsts = np.empty(len(hashes), np.int32)
    _fill_firsts(np.ascontiguousarray(hashes), table, firsts)
    return firsts


def is_first(firsts: np.ndarray) -> np.ndarray:
    return firsts == np.arange(len(firsts))


def _candidates(hashes: np.ndarray) -> Iterator[np.ndarray]:
    """Masks of the fields that seem to follow from one id."""
    n_rows = len(hashes)
    counts = np.array([is_first(_firsts(column)).sum() for column in hashes.T])
    repeated = np.flatnonzero(counts * _TUPLE_ENTRY_COST < n_rows)
    for field in repeated[np.argsort(-counts[repeated], kind="stable")][:_MOST_IDS]:
        # One pair of rows for each id, so that a pool of rare ids is only one exception.
        lasts = np.zeros(n_rows, np.intp)
        lasts[_firsts(hashes[:, field])] = np.arange(n_rows)
        firsts = np.flatnonzero(lasts > np.arange(n_rows))
        firsts = firsts[:: 1 + len(firsts) // _COMPARED_IDS]
        varying = (hashes[firsts] != hashes[lasts[firsts]]).mean(axis=0)
        yield from (varying <= share for share in _EXCEPTIONS)


def find_dependencies(rows: CSRBatch, field_of: np.ndarray) -> list[Dependency]:
    """The disjoint sets of fields that a sweep had better visit once for each tuple."""
    shape = rows.n_rows, int(field_of.max(initial=0)) + 1
    if not 0 < shape[0] * shape[1] <= 2 * len(rows.indices):  # Most cells would be empty.
        return []
    hashes, lengths = np.zeros(shape, np.uint64), np.zeros(shape, np.int32)
    bits = None if rows.values is None else rows.values.view(np.uint32)
    _hash_cells(rows._replace(values=bits), field_of, hashes, lengths)
    totals, needed = lengths.sum(axis=0), _LEAST_SAVING * len(rows.indices)

    def firsts_in(fields: np.ndarray) -> np.ndarray:
        return _firsts(hashes @ fields.astype(np.uint64))

    def saving(fields: np.ndarray) -> float:
        plain = totals[fields].sum()
        if plain - relation_cost(rows.n_rows, 0) < needed:
            return 0
        tuples = lengths[is_first(firsts_in(fields))]
        return plain - relation_cost(rows.n_rows, tuples[:, fields].sum())

    found, masks = [], np.array(list(_candidates(hashes))).reshape(-1, shape[1])
    while len(masks := np.unique(masks, axis=0)):
        savings = np.array([saving(mask) for mask in masks])
        if savings.max() < needed:
            break
        best = masks[savings.argmax()]
        found.append(Dependency(best, firsts_in(best)))
        # Once a long list is gone, a smaller saving is worth having.
        needed -= _LEAST_SAVING * savings.max()
        masks = masks & ~best
    return found
