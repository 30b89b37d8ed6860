"""What training would make of a file, judged from its first rows."""

import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from app.startup import child_command
from fm_core.errors import DataError, FMError
from fm_core.options import Options
from fm_core.table import Chunk, Column

if TYPE_CHECKING:
    from fm_core.encoding.encoder import Encoder

_SHOWN_ROWS = 5
_SAMPLE_BYTES = 2 << 20
_MOST_FEATURES = 10_000_000


def preview_file(path: Path, options: Options) -> dict[str, Any]:
    """Read in a child process, since Polars ends its process on some damaged Parquet files."""
    child = subprocess.run(
        **child_command("app.previewing", str(path)),
        input=options.model_dump_json(include=set(Options.model_fields) - {"cluster"}).encode(),
        capture_output=True,
    )
    found = (
        {"error": f"{path.name} cannot be read."} if child.returncode else json.loads(child.stdout)
    )
    if "error" in found:
        raise DataError(found["error"])
    return dict(found)


def _look_at(path: Path, options: Options) -> dict[str, Any]:
    """`problem` says why these options would not train, such as a target still to be chosen."""
    from fm_core.reading import parts, read_with

    first = next(iter(parts(read_with(path, options.encoding), _SAMPLE_BYTES)), None)
    if first is None:
        raise DataError("The file has no rows.")
    chunk = first()
    found: dict[str, Any] = {
        "columns": list(chunk.columns),
        "rows": rows_of(chunk, _SHOWN_ROWS),
        "rows_read": chunk.height,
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
    from fm_core.encoding.building import build_encoder
    from fm_core.encoding.survey import Survey

    return build_encoder(Survey.of(chunk, options), options, _MOST_FEATURES)


def rows_of(chunk: Chunk, most: int | None = None) -> list[dict[str, Any]]:
    """The chunk's first rows, with their cells as written."""
    height = min(chunk.height, most or chunk.height)
    columns = {name: _cells(column, height) for name, column in chunk.columns.items()}
    return [{name: cells[row] for name, cells in columns.items()} for row in range(height)]


def _cells(column: Column, height: int) -> list[Any]:
    if column.starts is None:
        return column.values.gather(column.codes[:height]).to_list()
    values = column.values.gather(column.codes[: column.starts[height]]).to_list()
    return [values[start:end] for start, end in pairwise(column.starts[: height + 1])]


if __name__ == "__main__":
    try:
        answer = _look_at(Path(sys.argv[1]), Options.model_validate_json(sys.stdin.buffer.read()))
    except FMError as refusal:
        answer = {"error": str(refusal)}
    json.dump(answer, sys.stdout)
