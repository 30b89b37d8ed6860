"""Pick rows from a chunk."""

from dataclasses import replace

import numpy as np
import polars as pl

from fm_core.data.table import Chunk, Column


def cell_texts(column: Column) -> pl.Series:
    """A column's distinct cells as stripped text."""
    return column.values.cast(pl.String).str.strip_chars().fill_null("")


def filled_rows(chunk: Chunk) -> np.ndarray:
    """Which rows have a cell that is not empty. Cells must be single values."""
    filled = np.zeros(chunk.n_rows, bool)
    for column in chunk.columns.values():
        if filled.all():
            break
        filled |= (cell_texts(column) != "").to_numpy()[column.codes]
    return filled


def take(chunk: Chunk, rows: slice | np.ndarray) -> Chunk:
    """These rows, without the values that only the other rows had. Cells must be single values."""
    columns = {}
    for name, column in chunk.columns.items():
        used, codes = np.unique(column.codes[rows], return_inverse=True)
        values = column.values.gather(used)
        columns[name] = replace(column, values=values, codes=codes.astype(np.uint32))
    return replace(chunk, n_rows=len(np.arange(chunk.n_rows)[rows]), columns=columns)
