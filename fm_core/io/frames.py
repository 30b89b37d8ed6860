"""Tables that already have types: Polars and pandas frames, and Parquet files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fm_core.data.table import Chunk, Column, Part
from fm_core.encoding.parsing.column_names import clean_name
from fm_core.errors import DataError
from fm_core.io.columns import (
    chunk_of_frame,
    clean_names,
    column_of_array,
    column_of_cells,
    column_of_series,
    gathered,
)

CELL_BYTES = 8  # what a cell usually takes as CSV text
_ARROW_CONTAINERS = ("dictionary<", "list<", "large_list<", "fixed_size_list<")
_PANDAS_INDEX = "^__index_level_\\d+__$"


def row_ranges(n_rows: int, width: int, block_bytes: int) -> Iterator[slice]:
    """At least one range, so that a table with no rows still shows its columns."""
    step = max(1, block_bytes // (CELL_BYTES * max(width, 1)))
    return (slice(start, start + step) for start in range(0, max(n_rows, 1), step))


def polars_parts(frame: pl.DataFrame, block_bytes: int) -> Iterator[Part]:
    for rows in row_ranges(*frame.shape, block_bytes):
        # A slice of a frame with no columns would have no rows.
        yield partial(chunk_of_frame, frame.slice(rows.start, rows.stop - rows.start))


def pandas_parts(frame: Any, block_bytes: int) -> Iterator[Part]:
    for rows in row_ranges(len(frame), len(frame.columns), block_bytes):
        yield partial(_chunk_of_pandas, frame.iloc[rows])


def _chunk_of_pandas(frame: Any) -> Chunk:
    # Not pl.from_pandas, which needs PyArrow and refuses columns of mixed types.
    columns = [_column_of_pandas(series) for _, series in frame.items()]
    return Chunk(len(frame), dict(zip(clean_names(frame.columns), columns, strict=True)))


def _column_of_pandas(series: Any) -> Column:
    dtype = series.dtype
    if dtype.kind == "m":
        return column_of_array(series.dt.total_seconds().to_numpy(float, na_value=np.nan))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return column_of_array(series.to_numpy())
    if dtype.kind == "f":  # nullable, Arrow or sparse; Python floats would hide their width
        width = dtype.subtype if hasattr(dtype, "subtype") else dtype.numpy_dtype
        return column_of_array(series.to_numpy(width, na_value=np.nan))
    if dtype.name.startswith(_ARROW_CONTAINERS):  # to_numpy would round their long integers
        column = column_of_series(pl.Series(series.array.__arrow_array__()))
        return replace(column, categorical=dtype.name.startswith("dictionary"))
    if dtype.name == "category":
        return _column_of_categories(series)
    if dtype.kind == "M":
        codes, distinct = series.factorize(use_na_sentinel=False)
        return gathered(column_of_cells(_cells(distinct)), codes)
    return column_of_cells(_cells(series))


def _column_of_categories(series: Any) -> Column:
    """Read the categories apart from the gaps, which would turn integers into floats."""
    codes, used = series.factorize()
    column = _column_of_pandas(used.astype(series.dtype.categories.dtype).to_series())
    if column.indptr is not None:
        return column_of_cells(_cells(series))
    values, last = column.values, np.uint32(len(column.values))
    if (codes < 0).any():  # a gap's code is -1, which picks the null added here
        values = values.extend_constant(None, 1)
    return Column(values, np.append(column.codes, last)[codes], categorical=True)


def _cells(series: Any) -> list[Any]:
    cells = series.to_numpy(object, copy=True)
    cells[np.asarray(series.isna())] = None
    return cells.tolist()


@contextmanager
def refusing_damage(path: Path, kind: str, *errors: type[BaseException]) -> Iterator[None]:
    errors += (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
    try:
        yield
    except errors as error:
        cause = str(error).replace(str(path), path.name).partition("\n")[0][:200]
        raise DataError(f"{path.name} is not a readable {kind}: {cause}") from None


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False).select(pl.exclude(_PANDAS_INDEX))


def parquet_shape(path: Path) -> tuple[int, list[str]]:
    with refusing_damage(path, "Parquet file"):
        table = _scan(path)
        return table.select(pl.len()).collect().item(), clean_names(table.collect_schema())


def parquet_parts(path: Path, block_bytes: int) -> Iterator[Part]:
    n_rows, names = parquet_shape(path)
    categorical = _pandas_categories(path)
    for rows in row_ranges(n_rows, len(names), block_bytes):
        yield partial(_read_parquet, path, rows, categorical)


def _pandas_categories(path: Path) -> set[str]:
    """Parquet stores a pandas category of numbers as numbers. Only pandas' own note tells."""
    with refusing_damage(path, "Parquet file"):
        note = pl.read_parquet_metadata(path).get("pandas", "{}")
    try:
        columns = json.loads(note).get("columns", ())
        return {clean_name(c["name"]) for c in columns if c["pandas_type"] == "categorical"}
    except (ValueError, TypeError, LookupError, AttributeError):
        return set()  # the rows are whole without it


def _read_parquet(path: Path, rows: slice, categorical: set[str]) -> Chunk:
    with refusing_damage(path, "Parquet file"):
        chunk = chunk_of_frame(_scan(path)[rows].collect())
    marked = {
        name: replace(column, categorical=True)
        for name, column in chunk.columns.items()
        if name in categorical
    }
    return replace(chunk, columns=chunk.columns | marked)
