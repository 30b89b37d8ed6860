"""Tables that already have types: Polars and pandas frames, and Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fm_core.errors import DataError
from fm_core.reading.columns import chunk_of_frame, clean_names, column_of_cells, column_of_series
from fm_core.table import Chunk, Column, Part

CELL_BYTES = 8  # what a cell usually takes as CSV text
_PANDAS_INDEX = "^__index_level_\\d+__$"


def row_ranges(height: int, width: int, block_bytes: int) -> Iterator[slice]:
    """At least one range, so that a table with no rows still shows its columns."""
    step = max(1, block_bytes // (CELL_BYTES * max(width, 1)))
    return (slice(start, start + step) for start in range(0, max(height, 1), step))


def polars_parts(frame: pl.DataFrame, block_bytes: int) -> Iterator[Part]:
    for rows in row_ranges(*frame.shape, block_bytes):
        yield partial(chunk_of_frame, frame[rows])


def pandas_parts(frame: Any, block_bytes: int) -> Iterator[Part]:
    for rows in row_ranges(len(frame), len(frame.columns), block_bytes):
        yield partial(_chunk_of_pandas, frame.iloc[rows])


def _chunk_of_pandas(frame: Any) -> Chunk:
    # Not pl.from_pandas, which needs PyArrow and refuses columns of mixed types.
    columns = [_column_of_pandas(series) for _, series in frame.items()]
    return Chunk(len(frame), dict(zip(clean_names(frame.columns), columns, strict=True)))


def _column_of_pandas(series: Any) -> Column:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return column_of_series(pl.Series(series.to_numpy()))
    if series.dtype.kind == "m":
        return _column_of_pandas(series.dt.total_seconds())
    if series.dtype.name == "category" or series.dtype.kind == "M":
        codes, distinct = series.factorize(use_na_sentinel=False)
        column = column_of_cells(_cells(distinct))
        if column.starts is None:
            return Column(column.values, column.codes[codes])
    return column_of_cells(_cells(series))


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
    height, names = parquet_shape(path)
    for rows in row_ranges(height, len(names), block_bytes):
        yield partial(_read_parquet, path, rows)


def _read_parquet(path: Path, rows: slice) -> Chunk:
    with refusing_damage(path, "Parquet file"):
        return chunk_of_frame(_scan(path)[rows].collect())
