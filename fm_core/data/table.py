"""Raw rows as the readers hand them to the encoder, in dictionary-encoded columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fm_core.data.csr import CSRBatch

if TYPE_CHECKING:
    import polars as pl

SPARSE_LABEL = "label"
"""The name of the column that holds the labels of a libsvm or libffm file."""


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded column, in which the cell of row r is `values[codes[r]]`.

    In a column of lists, the cell of row r is `values[codes[indptr[r]:indptr[r + 1]]]`.
    """

    values: "pl.Series"
    """The distinct cells as they were written, as String or Float64. One may be null."""
    codes: np.ndarray
    """The uint32 index into `values` of each cell, or of each item of a list."""
    indptr: np.ndarray | None = None
    """The int64 offsets of the lists. It is None if the cells are single values."""
    categorical: bool = False
    """Whether the source's own type marks the column as categorical, even if it holds numbers."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table, which can be encoded without the rest of their source."""

    n_rows: int
    columns: dict[str, Column]
    sparse: CSRBatch | None = None
    """The entries of libsvm or libffm rows, or of a SciPy matrix."""
    decimal_hint: str | None = None
    """The decimal mark that the file's delimiter suggests."""
    notes: tuple[str, ...] = ()
    """What the reader skipped or assumed, for the report."""

    def with_codes_as(self, dtype: type | None) -> "Chunk":
        """Cast the codes of every column. None picks the smallest type, which saves memory."""

        def cast(column: Column) -> Column:
            wanted = dtype or np.min_scalar_type(len(column.values))
            return replace(column, codes=column.codes.astype(wanted, copy=False))

        return replace(self, columns={name: cast(cells) for name, cells in self.columns.items()})

    @property
    def nbytes(self) -> int:
        arrays = [array for cells in self.columns.values() for array in (cells.codes, cells.indptr)]
        values = sum(int(cells.values.estimated_size()) for cells in self.columns.values())
        return values + sum(a.nbytes for a in (*arrays, *(self.sparse or ())) if a is not None)


Part = Callable[[], Chunk]
"""A function that reads one chunk. It can be pickled, so any thread or worker can call it."""


def cell_texts(column: Column) -> "pl.Series":
    """Return a column's distinct cells as stripped text, with "" for null."""
    return column.values.cast(str).str.strip_chars().fill_null("")


def non_empty_rows(chunk: Chunk) -> np.ndarray:
    """Return a mask of the rows that have a non-empty cell. No column may hold lists."""
    filled = np.zeros(chunk.n_rows, bool)
    for column in chunk.columns.values():
        if filled.all():
            break
        filled |= (cell_texts(column) != "").to_numpy()[column.codes]
    return filled


def select_rows(chunk: Chunk, rows: slice | np.ndarray) -> Chunk:
    """Select rows, and drop the values that only other rows used. No column may hold lists."""
    columns = {}
    for name, column in chunk.columns.items():
        used, codes = np.unique(column.codes[rows], return_inverse=True)
        values = column.values.gather(used)
        columns[name] = replace(column, values=values, codes=codes.astype(np.uint32))
    return replace(chunk, n_rows=len(np.arange(chunk.n_rows)[rows]), columns=columns)
