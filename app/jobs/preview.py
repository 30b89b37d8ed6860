"""What training would make of a file, judged from its first rows."""

from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fm_core.data.table import Chunk, Column
from fm_core.errors import DataError, FMError
from fm_core.options import Options

if TYPE_CHECKING:
    from fm_core.encoding.encoder import Encoder

_SHOWN_ROWS = 5
_SAMPLE_BYTES = 2 << 20
_MOST_FEATURES = 10_000_000


def preview_file(path: Path, options: Options) -> dict[str, Any]:
    """`problem` says why these options would not train, such as a target still to be chosen."""
    from fm_core.io import parts, read_with

    first = next(iter(parts(read_with(path, options.encoding), _SAMPLE_BYTES)), None)
    if first is None:
        raise DataError("The file has no rows.")
    chunk = first()
    found: dict[str, Any] = {
        "columns": list(chunk.columns),
        "rows": rows_of(chunk, _SHOWN_ROWS),
        "rows_read": chunk.n_rows,
    }
    try:
        encoder = _encoder(chunk, options)
    except FMError as error:
        return found | {
            "fields": [],
            "task": None,
            "positive": None,
            "notes": list(chunk.notes),
            "problem": str(error),
        }
    return found | {
        "fields": [field.describe() for field in encoder.fields],
        "task": encoder.target.task,
        "positive": encoder.target.positive,
        "notes": [*chunk.notes, *encoder.notes],
        "problem": None,
    }


def _encoder(chunk: Chunk, options: Options) -> "Encoder":
    from fm_core.encoding.builder import build_encoder
    from fm_core.encoding.stats import ColumnStats

    return build_encoder(ColumnStats.of(chunk, options), options, _MOST_FEATURES)


def rows_of(chunk: Chunk, most: int | None = None) -> list[dict[str, Any]]:
    """The chunk's first rows, with their cells as written."""
    n_rows = min(chunk.n_rows, most or chunk.n_rows)
    columns = {name: _cells(column, n_rows) for name, column in chunk.columns.items()}
    return [{name: cells[row] for name, cells in columns.items()} for row in range(n_rows)]


def _cells(column: Column, n_rows: int) -> list[Any]:
    if column.indptr is None:
        return column.values.gather(column.codes[:n_rows]).to_list()
    values = column.values.gather(column.codes[: column.indptr[n_rows]]).to_list()
    return [values[start:end] for start, end in pairwise(column.indptr[: n_rows + 1])]
