"""Turn a Polars series or a list of Python cells into a Column."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from typing import Any

import numpy as np
import polars as pl

from fm_core.compiled.hashing import number_distinct
from fm_core.dataset import starts_of
from fm_core.errors import DataError, quoted
from fm_core.table import Chunk, Column

MAX_COLUMNS = 10_000
_EXACT_IN_FLOAT = 2**53
_LISTS = (list, tuple, set, frozenset, np.ndarray)


def check_width(count: int) -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"There are {count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Give data this wide as a libsvm file or a SciPy sparse matrix."
        )


def clean_names(names: Iterable[object]) -> list[str]:
    cleaned = [str(name).strip() for name in names]
    check_width(len(cleaned))
    for name, count in Counter(cleaned).items():
        if count > 1:
            raise DataError(f"{count} columns are named {quoted(name)}. Rename all but one.")
    return cleaned


def chunk_of_frame(frame: pl.DataFrame) -> Chunk:
    columns = dict(zip(clean_names(frame.columns), map(column_of_series, frame), strict=True))
    return Chunk(frame.height, columns)


def column_of_series(series: pl.Series) -> Column:
    if isinstance(series.dtype, pl.Array):
        series = series.arr.to_list()
    if isinstance(series.dtype, pl.List) and not series.dtype.inner.is_nested():
        lengths = series.list.len().fill_null(0)
        items = column_of_series(series.explode(empty_as_null=False, keep_nulls=False))
        return Column(items.values, items.codes, starts_of(lengths.to_numpy()))
    if series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary, pl.Null):
        return column_of_cells(series.to_list())
    if series.dtype.is_float():
        series = series.fill_nan(None)
    codes, firsts = number_distinct(series.hash().to_numpy())
    return Column(_text_or_floats(series.gather(firsts)), codes)


def _text_or_floats(values: pl.Series) -> pl.Series:
    if values.dtype in (pl.String, pl.Float64):
        return values
    if values.dtype.is_float() or (isinstance(values.dtype, pl.Decimal) and values.dtype.scale):
        return values.cast(pl.String).cast(pl.Float64)  # by way of text, 0.1 stays 0.1
    if isinstance(values.dtype, pl.Datetime):
        return values.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + "%:z" * bool(values.dtype.time_zone))
    if isinstance(values.dtype, pl.Duration):
        return values.dt.total_seconds(fractional=True)
    return values.cast(pl.String)


def column_of_cells(cells: Sequence[Any]) -> Column:
    """Cells of any mix of types. Beside lists, a single value is a list of one."""
    kinds = set(map(type, cells))
    if not any(issubclass(kind, _LISTS) for kind in kinds):
        return column_of_series(_series_of_scalars(cells, kinds))
    lists = [_as_list(cell) for cell in cells]
    flat = [item for items in lists for item in items]
    column = column_of_series(_series_of_scalars(flat, set(map(type, flat))))
    return Column(column.values, column.codes, starts_of(np.array([*map(len, lists)])))


def _as_list(cell: Any) -> Any:
    if isinstance(cell, np.ndarray):
        return cell.ravel()
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)  # a set's own order changes from run to run
    return cell if isinstance(cell, _LISTS) else [] if cell is None else [cell]


def _series_of_scalars(cells: Sequence[Any], kinds: set[type]) -> pl.Series:
    kinds = kinds - {type(None)}
    try:
        if kinds <= {str}:
            return pl.Series(cells, dtype=pl.String)
        if kinds <= {float, np.float64}:
            return pl.Series(cells, dtype=pl.Float64)
        if kinds <= {int, float} and all(abs(n) < _EXACT_IN_FLOAT for n in cells if type(n) is int):
            return pl.Series(cells, dtype=pl.Float64 if float in kinds else pl.Int64, strict=False)
        return pl.Series([_as_text(cell) for cell in cells], dtype=pl.String)
    except (ValueError, TypeError, RecursionError) as error:
        raise DataError(f"A cell cannot be read as text: {str(error)[:200]}") from None


def _as_text(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, float | np.floating | datetime | np.datetime64) and cell != cell:
        return None  # NaN and NaT
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, dict | list):
        return json.dumps(cell, default=str, ensure_ascii=False)
    return str(cell)
