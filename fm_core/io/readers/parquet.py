"""Read Parquet files with Polars, one range of rows at a time."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from fm_core.data.table import Chunk, Part
from fm_core.encoding.parsing.column_names import clean_name
from fm_core.io.columns import chunk_from_frame, clean_names
from fm_core.io.readers.base import errors_as_data_error, row_ranges

_PANDAS_INDEX = "^__index_level_\\d+__$"
"""The columns in which pandas stores an unnamed index. They hold no data."""


def _scan(path: Path) -> pl.LazyFrame:
    """Open the file lazily. Brackets in its name are not a glob."""
    return pl.scan_parquet(path, glob=False).select(pl.exclude(_PANDAS_INDEX))


def parquet_shape(path: Path) -> tuple[int, list[str]]:
    """Return the number of rows and the column names, without reading the rows."""
    with errors_as_data_error(path, "Parquet file"):
        table = _scan(path)
        return table.select(pl.len()).collect().item(), clean_names(table.collect_schema())


def parquet_parts(path: Path, block_bytes: int) -> Iterator[Part]:
    n_rows, names = parquet_shape(path)
    categorical = _pandas_categories(path)
    for rows in row_ranges(n_rows, len(names), block_bytes):
        yield partial(_read_parquet, path, rows, categorical)


def _pandas_categories(path: Path) -> set[str]:
    """Name the columns that were categorical in the pandas frame that was saved.

    Parquet stores categories of numbers as plain numbers, and only pandas' metadata tells them
    apart. Metadata that cannot be parsed is ignored, since the rows are whole without it.
    """
    with errors_as_data_error(path, "Parquet file"):
        metadata = pl.read_parquet_metadata(path).get("pandas", "{}")
    try:
        columns = json.loads(metadata).get("columns", ())
        return {clean_name(c["name"]) for c in columns if c["pandas_type"] == "categorical"}
    except (ValueError, TypeError, LookupError, AttributeError):
        return set()


def _read_parquet(path: Path, rows: slice, categorical: set[str]) -> Chunk:
    with errors_as_data_error(path, "Parquet file"):
        chunk = chunk_from_frame(_scan(path)[rows].collect())
    for name in categorical & chunk.columns.keys():
        chunk.columns[name] = replace(chunk.columns[name], categorical=True)
    return chunk
