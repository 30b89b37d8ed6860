"""Build dictionary-encoded columns from Polars series, NumPy arrays and lists of Python cells.

The function `to_scalar` defines what each single value stands for. For the common types, this
module gives the same answers a whole column at a time.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from fm_core.data.csr import indptr_of
from fm_core.data.table import Chunk, Column
from fm_core.encoding.parsing.column_names import clean_name
from fm_core.encoding.parsing.scalars import LIST_TYPES, MAX_EXACT_INTEGER, as_list, to_scalar
from fm_core.errors import DataError, quoted
from fm_core.jit.hashing import factorize

MAX_COLUMNS = 10_000
_TICKS_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}


def check_width(count: int) -> None:
    """Refuse a table with more than MAX_COLUMNS columns."""
    if count > MAX_COLUMNS:
        raise DataError(
            f"There are {count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Give data this wide as a libsvm file or a SciPy sparse matrix."
        )


def clean_names(names: Iterable[object]) -> list[str]:
    """Normalise column names, and refuse duplicates."""
    cleaned = [clean_name(name) for name in names]
    check_width(len(cleaned))
    for name, count in Counter(cleaned).items():
        if count > 1:
            raise DataError(f"{count} columns are named {quoted(name)}. Rename all but one.")
    return cleaned


def chunk_from_frame(frame: pl.DataFrame) -> Chunk:
    columns = dict(zip(clean_names(frame.columns), map(column_from_series, frame), strict=True))
    return Chunk(frame.height, columns)


def column_from_series(series: pl.Series) -> Column:
    """Dictionary-encode a Polars series of any type. NaN counts as missing."""
    if isinstance(series.dtype, pl.BaseExtension):
        series = series.ext.storage()
    if isinstance(series.dtype, pl.Array):
        series = series.arr.to_list()
    if isinstance(series.dtype, pl.List) and not series.dtype.inner.is_nested():
        lengths = series.list.len().fill_null(0)
        items = column_from_series(series.explode(empty_as_null=False, keep_nulls=False))
        return Column(items.values, items.codes, indptr_of(lengths.to_numpy()))
    if series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary, pl.Null):
        return column_from_cells(series.to_list())
    if series.dtype.is_float():
        series = series.fill_nan(None)
    codes, firsts = factorize(series.hash().to_numpy())
    is_category = isinstance(series.dtype, pl.Categorical | pl.Enum)
    return Column(_text_or_floats(series.gather(firsts)), codes, categorical=is_category)


def _text_or_floats(values: pl.Series) -> pl.Series:
    """Convert a column's distinct values to String or Float64.

    Float32 and Decimal go by way of text, so that 0.1 stays 0.1. Durations become seconds in NumPy,
    because Polars multiplies by 0.001 where NumPy divides, and so misses 1.1.
    """
    dtype = values.dtype
    if dtype in (pl.String, pl.Float64):
        return values
    if dtype == pl.Float16:
        return _series_from_cells(list(values.to_numpy()))
    if dtype == pl.Float32 or (isinstance(dtype, pl.Decimal) and dtype.scale):
        floats = values.cast(pl.String).cast(pl.Float64)
        has_long_ids = dtype.is_decimal() and (floats.abs() >= MAX_EXACT_INTEGER).any()
        return _series_from_cells(values.to_list()) if has_long_ids else floats
    if isinstance(dtype, pl.Datetime):
        return values.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + "%:z" * bool(dtype.time_zone))
    if dtype == pl.Time:
        return values.dt.to_string("%H:%M:%S%.f")
    if isinstance(dtype, pl.Duration):
        seconds = values.to_physical().to_numpy() / _TICKS_PER_SECOND[dtype.time_unit]
        return pl.Series(seconds, nan_to_null=True)
    return values.cast(pl.String)


def column_from_array(cells: np.ndarray) -> Column:
    """Dictionary-encode a NumPy vector of any type.

    Dates and durations avoid `tolist`, which would turn nanoseconds into integers.
    """
    if cells.dtype.kind in "biuf" and cells.dtype.itemsize <= 8:
        return column_from_series(pl.Series(np.ascontiguousarray(cells, cells.dtype.type)))
    if cells.dtype.kind in "mM":
        distinct, codes = np.unique(cells, return_inverse=True)
        return gather_rows(column_from_cells(list(distinct)), codes)
    return column_from_cells(cells.tolist())


def gather_rows(column: Column, rows: np.ndarray) -> Column:
    """Select rows from a column of single values."""
    return replace(column, codes=column.codes[rows])


def column_from_cells(cells: Sequence[Any]) -> Column:
    """Dictionary-encode cells of any types. Beside lists, a single value is a list of one."""
    kinds = set(map(type, cells))
    if not any(issubclass(kind, LIST_TYPES) for kind in kinds):
        return column_from_series(_series_from_cells(cells, kinds))
    lists = [as_list(cell) for cell in cells]
    column = column_from_series(_series_from_cells([item for items in lists for item in items]))
    return Column(column.values, column.codes, indptr_of(np.array([*map(len, lists)])))


def _is_short_integer(cell: Any) -> bool:
    """Whether the cell is an integer that a float holds exactly."""
    is_integer = type(cell) is int or isinstance(cell, np.integer)
    return is_integer and abs(int(cell)) < MAX_EXACT_INTEGER


def _series_from_cells(cells: Sequence[Any], kinds: set[type] | None = None) -> pl.Series:
    """Make a series of numbers if that loses no digits, and otherwise a series of text.

    `kinds` is the set of the cells' types, if the caller already has it.
    """
    kinds = (kinds or set(map(type, cells))) - {type(None)}
    try:
        if kinds <= {str}:
            return pl.Series(cells, dtype=pl.String)
        if kinds <= {float, np.float64}:
            return pl.Series(cells, dtype=pl.Float64)
        integers_fit = (abs(cell) < MAX_EXACT_INTEGER for cell in cells if type(cell) is int)
        if kinds <= {int, float} and all(integers_fit):
            return pl.Series(cells, dtype=pl.Float64 if float in kinds else pl.Int64, strict=False)
        values = list(map(to_scalar, cells))
        others = [cell for cell, value in zip(cells, values, strict=True) if isinstance(value, str)]
        if float in set(map(type, values)) and all(map(_is_short_integer, others)):
            return pl.Series([None if v is None else float(v) for v in values], dtype=pl.Float64)
        texts = [repr(value) if isinstance(value, float) else value for value in values]
        return pl.Series(texts, dtype=pl.String)
    except (ValueError, TypeError) as error:
        raise DataError(f"A cell cannot be read as text: {str(error)[:200]}") from None
