"""Show what training would make of a file, judging from its first rows."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from fm_core.data.table import Chunk, Column
from fm_core.encoding.builder import build_encoder
from fm_core.encoding.stats import ColumnStats
from fm_core.errors import DataError, FMError
from fm_core.io import parts, with_read_options
from fm_core.options import Options

_SHOWN_ROWS = 5
_SAMPLE_BYTES = 2 << 20
_MAX_FEATURES = 10_000_000


def preview_file(path: Path, options: Options) -> dict[str, Any]:
    """Return the file's columns and first rows, and the fields and task that would be inferred.

    If these options would not train, perhaps because no target is chosen yet, `problem` says why.
    """
    source = with_read_options(path, options.encoding)
    read_first_part = next(iter(parts(source, _SAMPLE_BYTES)), None)
    if read_first_part is None:
        raise DataError("The file has no rows.")
    chunk = read_first_part()
    rows = chunk_rows(chunk, _SHOWN_ROWS)
    sample = {"columns": list(chunk.columns), "rows": rows, "rows_read": chunk.n_rows}
    try:
        encoder = build_encoder(ColumnStats.of(chunk, options), options, _MAX_FEATURES)
    except FMError as error:
        nothing_inferred: dict[str, Any] = {"fields": [], "task": None, "positive": None}
        return sample | nothing_inferred | {"notes": list(chunk.notes), "problem": str(error)}
    return sample | {
        "fields": [field.describe() for field in encoder.fields],
        "task": encoder.target.task,
        "positive": encoder.target.positive,
        "notes": [*chunk.notes, *encoder.notes],
        "problem": None,
    }


def chunk_rows(chunk: Chunk, limit: int | None = None) -> list[dict[str, Any]]:
    """Return the chunk's first rows as dicts, with their cells as they were written."""
    n_rows = min(chunk.n_rows, limit or chunk.n_rows)
    columns = {name: _first_cells(column, n_rows) for name, column in chunk.columns.items()}
    return [{name: cells[row] for name, cells in columns.items()} for row in range(n_rows)]


def _first_cells(column: Column, n_rows: int) -> list[Any]:
    if column.indptr is None:
        return column.values.gather(column.codes[:n_rows]).to_list()
    values = column.values.gather(column.codes[: column.indptr[n_rows]]).to_list()
    return [values[start:end] for start, end in pairwise(column.indptr[: n_rows + 1])]
