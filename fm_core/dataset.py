"""Encoded rows: sparse features with their targets and weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from fm_core.compiled.jit import INLINED, f32, inline, kernel, u64
from fm_core.compiled.lanes import prefetch

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NO_FIELDS = np.empty(0, np.uint16)
_LOOKAHEAD = 96  # entries


class Rows(NamedTuple):
    """CSR rows: row r has the entries from starts[r] up to starts[r + 1]."""

    starts: np.ndarray  # int64
    ids: np.ndarray  # uint32 features
    values: np.ndarray | None = None  # float32; None when all are 1, which kernels exploit
    fields: np.ndarray = NO_FIELDS  # uint16; empty when each feature implies its field

    @property
    def height(self) -> int:
        return len(self.starts) - 1


@inline
def entries(rows: Rows, row: int) -> range:
    return range(u64(rows.starts[u64(row)]), u64(rows.starts[u64(row + 1)]))


@inline
def feature_ahead(rows: Rows, row: int, entry: int) -> int:
    """The feature whose parameters should start loading now, to arrive in time."""
    has_room = rows.starts[u64(row + 1)] + _LOOKAHEAD <= len(rows.ids)  # once for a row's loop
    return rows.ids[entry + u64(_LOOKAHEAD * has_room)]


def value_at(values: np.ndarray | None, entry: int) -> float:
    """An entry's x. Kernels only: they resolve it while compiling."""
    raise NotImplementedError


@overload(value_at, jit_options=INLINED, strict=False)
def _choose_value_at(values: Any, entry: Any) -> Any:
    if values == types.none:
        return lambda values, entry: f32(1)
    return lambda values, entry: values[entry]


def starts_of(lengths: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def distinct(numbers: np.ndarray) -> np.ndarray:
    """np.unique by sorting. NumPy hashes integers, which is slow on millions of them."""
    ordered = np.sort(numbers)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]][: len(ordered)]]


def values_of(rows: Rows) -> np.ndarray:
    return np.ones(len(rows.ids), np.float32) if rows.values is None else rows.values


def row_of_entries(rows: Rows) -> np.ndarray:
    return np.repeat(np.arange(rows.height), np.diff(rows.starts))


@kernel
def _copy_runs(source: np.ndarray, origins: np.ndarray, starts: np.ndarray, to: np.ndarray) -> None:
    for run in range(len(origins)):
        ahead = origins[min(run + 8, len(origins) - 1)]
        prefetch(source, ahead)
        prefetch(source, ahead + 64 // source.itemsize)
        origin, start = u64(origins[run]), u64(starts[run])
        for offset in range(u64(starts[run + 1] - starts[run])):
            to[start + offset] = source[origin + offset]


def take_rows(rows: Rows, chosen: np.ndarray) -> Rows:
    origins = rows.starts[chosen]
    starts = starts_of(rows.starts[chosen + 1] - origins)

    def take(source: np.ndarray) -> np.ndarray:
        taken = np.empty(starts[-1], source.dtype)
        _copy_runs(source, origins, starts, taken)
        return taken

    values = None if rows.values is None else take(rows.values)
    return Rows(
        starts, take(rows.ids), values, take(rows.fields) if len(rows.fields) else NO_FIELDS
    )


def keep_entries(rows: Rows, keep: np.ndarray) -> Rows:
    values = None if rows.values is None else rows.values[keep]
    fields = rows.fields[keep] if len(rows.fields) else NO_FIELDS
    return Rows(starts_of(keep)[rows.starts], rows.ids[keep], values, fields)


def stack_rows(parts: Sequence[Rows]) -> Rows:
    all_ones = all(part.values is None for part in parts)
    return Rows(
        starts_of(np.concatenate([np.diff(part.starts) for part in parts])),
        np.concatenate([part.ids for part in parts]),
        None if all_ones else np.concatenate([values_of(part) for part in parts]),
        np.concatenate([part.fields for part in parts]),
    )


def join_rows(left: Rows, right: Rows) -> Rows:
    """Each row of `left` followed by the same row of `right`."""
    by_turns = np.arange(2 * left.height).reshape(2, -1).T.ravel()
    both = take_rows(stack_rows([left, right]), by_turns)
    return both._replace(starts=both.starts[::2].copy())


def as_matrix(rows: Rows, features: int, dtype: type = np.float64) -> "csr_array":
    from scipy.sparse import csr_array  # slow to import, and serving never needs it

    parts: Any = values_of(rows).astype(dtype), rows.ids.astype(np.int64), rows.starts.copy()
    return csr_array(parts, shape=(rows.height, features))


@dataclass(frozen=True)
class Dataset:
    rows: Rows
    targets: np.ndarray  # float32: 0 or 1, or a standardised number
    weights: np.ndarray  # float32

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def nbytes(self) -> int:
        arrays = (*self.rows, self.targets, self.weights)
        return sum(array.nbytes for array in arrays if array is not None)

    def take(self, chosen: np.ndarray) -> "Dataset":
        return Dataset(take_rows(self.rows, chosen), self.targets[chosen], self.weights[chosen])

    def head(self, count: int) -> "Dataset":
        return self if count >= len(self) else self.take(np.arange(count))


def stack(*parts: Dataset) -> Dataset:
    if len(parts) == 1:
        return parts[0]
    return Dataset(
        stack_rows([part.rows for part in parts]),
        np.concatenate([part.targets for part in parts]),
        np.concatenate([part.weights for part in parts]),
    )
