"""Raw rows as the readers hand them to the encoder: each column's distinct cells, and codes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fm_core.data.csr import CSRBatch

if TYPE_CHECKING:
    import polars as pl

SPARSE_LABEL = "label"  # the column that holds a libsvm or libffm file's labels


@dataclass(frozen=True)
class Column:
    """Cell r is values[codes[r]], or the list values[codes[starts[r]:starts[r + 1]]]."""

    values: "pl.Series"  # String or Float64, as written; may hold null
    codes: np.ndarray  # uint32
    indptr: np.ndarray | None = None  # int64, only where cells are lists
    categorical: bool = False  # its source's type says so, even if it holds numbers


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows that need nothing else to be understood."""

    n_rows: int
    columns: dict[str, Column]
    sparse: CSRBatch | None = None  # the indices, values and fields of libsvm or libffm rows
    decimal_hint: str | None = None  # the decimal mark that the file's delimiter suggests
    notes: tuple[str, ...] = ()  # what the reader skipped or assumed, for the report

    def with_codes_as(self, dtype: type | None) -> "Chunk":
        """With None, each column's codes take the least room, for a chunk that only waits."""

        def cast(column: Column) -> Column:
            wanted = dtype or np.min_scalar_type(len(column.values))
            return replace(column, codes=column.codes.astype(wanted, copy=False))

        return replace(self, columns={name: cast(cells) for name, cells in self.columns.items()})

    @property
    def nbytes(self) -> int:
        arrays = [array for cells in self.columns.values() for array in (cells.codes, cells.indptr)]
        values = sum(int(cells.values.estimated_size()) for cells in self.columns.values())
        return values + sum(a.nbytes for a in (*arrays, *(self.sparse or ())) if a is not None)


Part = Callable[[], Chunk]  # picklable, so that any thread or worker can read it
