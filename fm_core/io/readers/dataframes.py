"""Read Polars and pandas data frames. pandas is never imported, since it is not a dependency."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fm_core.data.table import Chunk, Column, Part
from fm_core.io import columns
from fm_core.io.readers.base import row_ranges

_ARROW_CONTAINERS = ("dictionary<", "list<", "large_list<", "fixed_size_list<")


def polars_parts(frame: pl.DataFrame, block_bytes: int) -> Iterator[Part]:
    """Cut a frame with `slice`, because indexing a frame without columns would lose its rows."""
    for rows in row_ranges(*frame.shape, block_bytes):
        yield partial(columns.chunk_from_frame, frame.slice(rows.start, rows.stop - rows.start))


def pandas_parts(frame: Any, block_bytes: int) -> Iterator[Part]:
    for rows in row_ranges(len(frame), len(frame.columns), block_bytes):
        yield partial(_chunk_from_pandas, frame.iloc[rows])


def _chunk_from_pandas(frame: Any) -> Chunk:
    """Convert each column. `pl.from_pandas` needs PyArrow, and refuses mixed types."""
    converted = [_column_from_pandas(series) for _, series in frame.items()]
    return Chunk(len(frame), dict(zip(columns.clean_names(frame.columns), converted, strict=True)))


def _column_from_pandas(series: Any) -> Column:
    """Convert a Series of any dtype without changing its values.

    Nullable, Arrow and sparse floats keep their own precision, which Python floats would hide.
    Arrow containers go straight to Polars, because `to_numpy` would round their long integers.
    """
    dtype = series.dtype
    if dtype.kind == "m":
        return columns.column_from_array(series.dt.total_seconds().to_numpy(float, na_value=np.nan))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return columns.column_from_array(series.to_numpy())
    if dtype.kind == "f":
        width = dtype.subtype if hasattr(dtype, "subtype") else dtype.numpy_dtype
        return columns.column_from_array(series.to_numpy(width, na_value=np.nan))
    if dtype.name.startswith(_ARROW_CONTAINERS):
        column = columns.column_from_series(pl.Series(series.array.__arrow_array__()))
        return replace(column, categorical=dtype.name.startswith("dictionary"))
    if dtype.name == "category":
        return _column_from_categories(series)
    if dtype.kind == "M":
        codes, distinct = series.factorize(use_na_sentinel=False)
        return columns.gather_rows(columns.column_from_cells(_cells(distinct)), codes)
    return columns.column_from_cells(_cells(series))


def _column_from_categories(series: Any) -> Column:
    """Convert the categories apart from missing cells, which would make integers floats."""
    codes, used = series.factorize()
    column = _column_from_pandas(used.astype(series.dtype.categories.dtype).to_series())
    if column.indptr is not None:
        return columns.column_from_cells(_cells(series))
    values, last = column.values, np.uint32(len(column.values))
    if (codes < 0).any():  # A missing cell has the code -1, which picks the null added here.
        values = values.extend_constant(None, 1)
    return Column(values, np.append(column.codes, last)[codes], categorical=True)


def _cells(series: Any) -> list[Any]:
    """Return the cells as Python objects, with None for any missing value."""
    cells = series.to_numpy(object, copy=True)
    cells[np.asarray(series.isna())] = None
    return cells.tolist()
