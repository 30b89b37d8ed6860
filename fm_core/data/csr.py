"""Encoded rows in compressed sparse row (CSR) form, and the operations on them.

An entry is one stored element of the matrix: a feature of a row, with its value.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from fm_core.jit.compiler import INLINED, f32, inline, kernel, u64
from fm_core.jit.simd import prefetch

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NO_FIELDS = np.empty(0, np.uint16)
_LOOKAHEAD = 96
"""How many entries ahead a kernel prefetches a feature's parameters."""


class CSRBatch(NamedTuple):
    """A batch of sparse rows. Row r has the entries from `indptr[r]` up to `indptr[r + 1]`."""

    indptr: np.ndarray
    """The int64 offset of each row's first entry, and then the number of entries."""
    indices: np.ndarray
    """The uint32 feature of each entry."""
    values: np.ndarray | None = None
    """The float32 value of each entry. None means all ones, which gives faster kernels."""
    fields: np.ndarray = NO_FIELDS
    """The uint16 field of each entry. It is empty when each feature implies its field."""

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1


@inline
def entries(rows: CSRBatch, row: int) -> range:
    """Return the positions of one row's entries."""
    return range(u64(rows.indptr[u64(row)]), u64(rows.indptr[u64(row + 1)]))


@inline
def feature_ahead(rows: CSRBatch, row: int, entry: int) -> int:
    """Return the feature whose parameters should be prefetched while `entry` is processed.

    The bounds test depends only on the row, so the compiler moves it out of the loop over entries.
    """
    has_room = rows.indptr[u64(row + 1)] + _LOOKAHEAD <= len(rows.indices)
    return rows.indices[entry + u64(_LOOKAHEAD * has_room)]


def value_at(values: np.ndarray | None, entry: int) -> float:
    """Return an entry's value, which is 1 if `values` is None. Only kernels can call this."""
    raise NotImplementedError


@overload(value_at, jit_options=INLINED, strict=False)
def _overload_value_at(values: Any, entry: Any) -> Any:
    if values == types.none:
        return lambda values, entry: f32(1)
    return lambda values, entry: values[entry]


def indptr_of(lengths: np.ndarray) -> np.ndarray:
    """Return the `indptr` of rows with these lengths."""
    indptr = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=indptr[1:])
    return indptr


def sorted_unique(numbers: np.ndarray) -> np.ndarray:
    """Return `np.unique(numbers)` by sorting, which is faster on millions of integers."""
    ordered = np.sort(numbers)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]][: len(ordered)]]


def values_of(rows: CSRBatch) -> np.ndarray:
    """Return the entries' values as an array, even if they are all implicit ones."""
    return np.ones(len(rows.indices), np.float32) if rows.values is None else rows.values


def implicit_ones(values: np.ndarray) -> np.ndarray | None:
    """Return the `values` for a batch: None if they are all 1."""
    return None if (values == 1).all() else values


def row_of_entries(rows: CSRBatch) -> np.ndarray:
    """Return the row number of each entry."""
    return np.repeat(np.arange(rows.n_rows), np.diff(rows.indptr))


@kernel
def _copy_ranges(
    source: np.ndarray, origins: np.ndarray, indptr: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out[indptr[i]:indptr[i + 1]]` from `source[origins[i]:]`, for each i."""
    for run in range(len(origins)):
        ahead = origins[min(run + 8, len(origins) - 1)]
        prefetch(source, ahead)
        prefetch(source, ahead + 64 // source.itemsize)
        origin, start = u64(origins[run]), u64(indptr[run])
        for offset in range(u64(indptr[run + 1] - indptr[run])):
            out[start + offset] = source[origin + offset]


def take_rows(rows: CSRBatch, chosen: np.ndarray) -> CSRBatch:
    """Copy the rows whose numbers are in `chosen`, in that order."""
    origins = rows.indptr[chosen]
    indptr = indptr_of(rows.indptr[chosen + 1] - origins)

    def take(source: np.ndarray) -> np.ndarray:
        taken = np.empty(indptr[-1], source.dtype)
        _copy_ranges(source, origins, indptr, taken)
        return taken

    values = None if rows.values is None else take(rows.values)
    fields = take(rows.fields) if len(rows.fields) else NO_FIELDS
    return CSRBatch(indptr, take(rows.indices), values, fields)


def keep_entries(rows: CSRBatch, keep: np.ndarray) -> CSRBatch:
    """Return the same rows with only the entries at which the mask `keep` is true."""
    values = None if rows.values is None else rows.values[keep]
    fields = rows.fields[keep] if len(rows.fields) else NO_FIELDS
    return CSRBatch(indptr_of(keep)[rows.indptr], rows.indices[keep], values, fields)


def stack_rows(parts: Sequence[CSRBatch]) -> CSRBatch:
    """Stack batches vertically."""
    all_ones = all(part.values is None for part in parts)
    return CSRBatch(
        indptr_of(np.concatenate([np.diff(part.indptr) for part in parts])),
        np.concatenate([part.indices for part in parts]),
        None if all_ones else np.concatenate([values_of(part) for part in parts]),
        np.concatenate([part.fields for part in parts]),
    )


def join_rows(left: CSRBatch, right: CSRBatch) -> CSRBatch:
    """Stack two batches horizontally: each row has its `left` entries and then its `right`."""
    interleaved = np.arange(2 * left.n_rows).reshape(2, -1).T.ravel()
    both = take_rows(stack_rows([left, right]), interleaved)
    return both._replace(indptr=both.indptr[::2].copy())


def as_matrix(rows: CSRBatch, features: int, dtype: type = np.float64) -> "csr_array":
    """Convert to a SciPy matrix. SciPy is imported late, because serving never needs it."""
    from scipy.sparse import csr_array

    parts: Any = values_of(rows).astype(dtype), rows.indices.astype(np.int64), rows.indptr.copy()
    return csr_array(parts, shape=(rows.n_rows, features))
