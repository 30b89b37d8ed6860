"""Write a model's predictions for any source to CSV or Parquet, in bounded memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

from fm_core.data.table import Chunk, Column, Part
from fm_core.encoding.parsing.column_names import match_names
from fm_core.errors import DataError, OptionError, did_you_mean, quoted
from fm_core.io import Source, files_of, parts
from fm_core.io.notes import emit_warnings
from fm_core.parallel.readahead import map_ahead
from fm_core.storage.atomic import atomic_write
from fm_core.storage.paths import local_path

if TYPE_CHECKING:
    from fm_core.predictor import Predictor

PREDICTION, LOW, HIGH = "prediction", "low", "high"
_PARQUET_SUFFIXES = (".parquet", ".pq")
_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".json", ".jsonl", ".ndjson", ".tsv", ".gz", ".zip")
_FORMULA = r"^(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r])"
"""The start of a cell that a spreadsheet may run as a formula. Full-width signs count too."""
_NUMBER = r"^\s*[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*$"


def write_predictions(
    model: "Predictor",
    source: Source,
    out: Path | BinaryIO,
    keep: Sequence[str] = (),
    interval: float | None = None,
) -> dict[str, int]:
    """Write one row for each input row, in order, and count each field's unknown values.

    `out` is a path, which is replaced atomically, or an open file, which receives CSV. The input
    columns named in `keep` come first, as text. With `interval`, such as 0.9, the columns `low` and
    `high` follow the prediction.
    """
    keep, unknown, notes = list(dict.fromkeys(keep)), Counter[str](), list[str]()
    if taken := {*keep} & {PREDICTION, *([] if interval is None else [LOW, HIGH])}:
        raise OptionError(f"Column {min(taken)!r} cannot be kept: the output has its own.")

    def frames() -> Iterator[pl.DataFrame]:
        work = partial(_predict_part, model, keep, interval)
        results = map_ahead(work, parts(source), pl.thread_pool_size())
        for number, (frame, counts, names, skipped) in enumerate(results):
            unknown.update(counts)
            notes.extend(skipped)
            if not number:
                _check_kept(keep, names)
            yield frame

    if isinstance(out, Path):
        _write_file(frames(), out, files_of(source))
    else:
        _write_csv(frames(), out)
    emit_warnings(notes)
    return dict(+unknown)


def _check_kept(keep: list[str], names: list[str]) -> None:
    """Refuse to keep a column that the first part lacks.

    A JSON key could first appear in a later part, but a typing mistake is likelier.
    """
    for name in keep:
        if not match_names([name], names):
            raise DataError(f"No column {quoted(name)} to keep.{did_you_mean(name, names)}")


def _predict_part(
    model: "Predictor", keep: list[str], interval: float | None, part: Part
) -> tuple[pl.DataFrame, dict[str, int], list[str], tuple[str, ...]]:
    """Return a part's output rows, its counts of unknown values, its column names and notes."""
    chunk = part()
    rows, unknown = model.encoder.encode(chunk)
    columns: dict[str, Any] = {name: _kept_column(chunk, name) for name in keep}
    columns[PREDICTION] = model.predict_encoded(rows)
    if interval is not None:
        columns[LOW], columns[HIGH] = model.interval_encoded(rows, interval).T
    return pl.DataFrame(columns), unknown, list(chunk.columns), chunk.notes


def _kept_column(chunk: Chunk, name: str) -> pl.Series:
    """Return an input column as text, or nulls if this chunk lacks it."""
    if found := match_names([name], chunk.columns):
        return _as_text(chunk.columns[found[name]])
    return pl.repeat(None, chunk.n_rows, dtype=pl.String, eager=True)


def _as_text(column: Column) -> pl.Series:
    """Write cells as a user would type them, with `|` between the items of a list.

    A whole number loses its ".0", because an id among empty cells often arrives as a float.
    """
    values = column.values.cast(pl.String)
    if column.values.dtype == pl.Float64:
        values = values.str.strip_suffix(".0")
    cells = values.gather(column.codes)
    if column.indptr is None:
        return cells
    items, ends = cells.fill_null("").to_list(), column.indptr.tolist()
    return pl.Series(["|".join(items[start:end]) for start, end in pairwise(ends)], dtype=pl.String)


def _write_file(frames: Iterator[pl.DataFrame], out: Path, inputs: list[Path]) -> None:
    """Write the format that the suffix names, but never over one of the `inputs`."""
    out = local_path(out, "The output file")
    suffix = out.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise OptionError(f"Predictions are written as .csv or .parquet, not {suffix}.")
    write = _write_parquet if suffix in _PARQUET_SUFFIXES else _write_csv
    try:
        if out.exists() and any(map(out.samefile, inputs)):
            raise OptionError(f"{out.name} is the input. Choose another file for the output.")
        with atomic_write(out) as file:
            write(frames, file)
    except OSError as error:
        raise OptionError(f"{out} cannot be written: {error.strerror or error}.") from None


def _write_csv(frames: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    for number, frame in enumerate(frames):
        texts = [series for series in frame if series.dtype == pl.String]
        escaped = frame.with_columns(map(_escape_formulas, texts))
        if not number:
            header = _escape_formulas(pl.Series(frame.columns)).to_frame().transpose()
            file.write(header.write_csv(include_header=False).encode())
        file.write(escaped.write_csv(include_header=False).encode())


def _escape_formulas(text: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run (CSV injection)."""
    formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(formula.fill_null(False), text).alias(text.name)


def _write_parquet(frames: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    """Stream the frames to Parquet through a Polars IO plugin, without holding them all."""
    first = next(frames)
    table = register_io_source(lambda *_: chain([first], frames), schema=first.schema)
    table.sink_parquet(file)
