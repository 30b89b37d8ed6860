"""Encoded rows: sparse features with their targets and weights."""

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
_LOOKAHEAD = 96  # entries


class CSRBatch(NamedTuple):
    """CSR rows: row r has the entries from starts[r] up to starts[r + 1]."""

    indptr: np.ndarray  # int64
    indices: np.ndarray  # uint32 features
    values: np.ndarray | None = None  # float32; None when all are 1, which kernels exploit
    fields: np.ndarray = NO_FIELDS  # uint16; empty when each feature implies its field

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1


@inline
def entries(rows: CSRBatch, row: int) -> range:
    return range(u64(rows.indptr[u64(row)]), u64(rows.indptr[u64(row + 1)]))


@inline
def feature_ahead(rows: CSRBatch, row: int, entry: int) -> int:
    """The feature whose parameters should start loading now, to arrive in time."""
    has_room = rows.indptr[u64(row + 1)] + _LOOKAHEAD <= len(rows.indices)  # once for a row's loop
    return rows.indices[entry + u64(_LOOKAHEAD * has_room)]


def value_at(values: np.ndarray | None, entry: int) -> float:
    """An entry's x. Kernels only: they resolve it while compiling."""
    raise NotImplementedError


@overload(value_at, jit_options=INLINED, strict=False)
def _choose_value_at(values: Any, entry: Any) -> Any:
    if values == types.none:
        return lambda values, entry: f32(1)
    return lambda values, entry: values[entry]


def indptr_of(lengths: np.ndarray) -> np.ndarray:
    indptr = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=indptr[1:])
    return indptr


def distinct(numbers: np.ndarray) -> np.ndarray:
    """np.unique by sorting. NumPy hashes integers, which is slow on millions of them."""
    ordered = np.sort(numbers)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]][: len(ordered)]]


def values_of(rows: CSRBatch) -> np.ndarray:
    return np.ones(len(rows.indices), np.float32) if rows.values is None else rows.values


def row_of_entries(rows: CSRBatch) -> np.ndarray:
    return np.repeat(np.arange(rows.n_rows), np.diff(rows.indptr))


@kernel
def _copy_runs(source: np.ndarray, origins: np.ndarray, indptr: np.ndarray, to: np.ndarray) -> None:
    for run in range(len(origins)):
        ahead = origins[min(run + 8, len(origins) - 1)]
        prefetch(source, ahead)
        prefetch(source, ahead + 64 // source.itemsize)
        origin, start = u64(origins[run]), u64(indptr[run])
        for offset in range(u64(indptr[run + 1] - indptr[run])):
            to[start + offset] = source[origin + offset]


def take_rows(rows: CSRBatch, chosen: np.ndarray) -> CSRBatch:
    origins = rows.indptr[chosen]
    indptr = indptr_of(rows.indptr[chosen + 1] - origins)

    def take(source: np.ndarray) -> np.ndarray:
        taken = np.empty(indptr[-1], source.dtype)
        _copy_runs(source, origins, indptr, taken)
        return taken

    values = None if rows.values is None else take(rows.values)
    return CSRBatch(
        indptr, take(rows.indices), values, take(rows.fields) if len(rows.fields) else NO_FIELDS
    )


def keep_entries(rows: CSRBatch, keep: np.ndarray) -> CSRBatch:
    values = None if rows.values is None else rows.values[keep]
    fields = rows.fields[keep] if len(rows.fields) else NO_FIELDS
    return CSRBatch(indptr_of(keep)[rows.indptr], rows.indices[keep], values, fields)


def stack_rows(parts: Sequence[CSRBatch]) -> CSRBatch:
    all_ones = all(part.values is None for part in parts)
    return CSRBatch(
        indptr_of(np.concatenate([np.diff(part.indptr) for part in parts])),
        np.concatenate([part.indices for part in parts]),
        None if all_ones else np.concatenate([values_of(part) for part in parts]),
        np.concatenate([part.fields for part in parts]),
    )


def join_rows(left: CSRBatch, right: CSRBatch) -> CSRBatch:
    """Each row of `left` followed by the same row of `right`."""
    by_turns = np.arange(2 * left.n_rows).reshape(2, -1).T.ravel()
    both = take_rows(stack_rows([left, right]), by_turns)
    return both._replace(indptr=both.indptr[::2].copy())


def as_matrix(rows: CSRBatch, features: int, dtype: type = np.float64) -> "csr_array":
    from scipy.sparse import csr_array  # slow to import, and serving never needs it

    parts: Any = values_of(rows).astype(dtype), rows.indices.astype(np.int64), rows.indptr.copy()
    return csr_array(parts, shape=(rows.n_rows, features))
