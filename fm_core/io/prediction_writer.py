"""Stream a model's predictions for any source to CSV or Parquet, in bounded memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

from fm_core.data.table import Chunk, Column, Part
from fm_core.encoding.parsing.column_names import pair_up
from fm_core.errors import DataError, OptionError, did_you_mean, quoted
from fm_core.io import Source, files_of, map_ahead, parts
from fm_core.io.notes import warn_of
from fm_core.storage.atomic import replacing
from fm_core.storage.paths import local_path

if TYPE_CHECKING:
    from fm_core.predictor import Predictor

PREDICTION, LOW, HIGH = "prediction", "low", "high"
_PARQUET_SUFFIXES = (".parquet", ".pq")
_UNWRITTEN_SUFFIXES = (".xlsx", ".xls", ".json", ".jsonl", ".ndjson", ".tsv", ".gz", ".zip")
_FORMULA = r"^(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r])"  # full-width signs count too
_NUMBER = r"^\s*[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*$"


def write_predictions(
    model: "Predictor",
    source: Source,
    out: Path | BinaryIO,
    keep: Sequence[str] = (),
    interval: float | None = None,
) -> dict[str, int]:
    """Write one row for each input row, in order; return each field's count of unknown values.

    The columns named in `keep` come first, as text. A path is replaced whole or not at all.
    """
    keep, unknown, notes = list(dict.fromkeys(keep)), Counter[str](), list[str]()
    if taken := {*keep} & {PREDICTION, *([] if interval is None else [LOW, HIGH])}:
        raise OptionError(f"Column {min(taken)!r} cannot be kept: the output has its own.")

    def frames() -> Iterator[pl.DataFrame]:
        work = partial(_predicted, model, keep, interval)
        for number, (frame, counts, names, skipped) in enumerate(map_ahead(work, parts(source))):
            unknown.update(counts)
            notes.extend(skipped)
            if not number:  # a JSON key may first appear in a later part, but a typo is likelier
                _check_kept(keep, names)
            yield frame

    if not isinstance(out, Path):
        _write_csv(frames(), out)
    else:
        _write_file(frames(), out, files_of(source))
    warn_of(notes)
    return dict(+unknown)


def _check_kept(keep: list[str], names: list[str]) -> None:
    for name in keep:
        if not pair_up([name], names):
            raise DataError(f"No column {quoted(name)} to keep.{did_you_mean(name, names)}")


def _predicted(
    model: "Predictor", keep: list[str], interval: float | None, part: Part
) -> tuple[pl.DataFrame, dict[str, int], list[str], tuple[str, ...]]:
    chunk = part()
    rows, unknown = model.encoder.encode(chunk)
    columns: dict[str, Any] = {name: _kept(chunk, name) for name in keep}
    columns[PREDICTION] = model.predict_encoded(rows)
    if interval is not None:
        columns[LOW], columns[HIGH] = model.interval_encoded(rows, interval).T
    return pl.DataFrame(columns), unknown, list(chunk.columns), chunk.notes


def _kept(chunk: Chunk, name: str) -> pl.Series:
    found = pair_up([name], chunk.columns)
    column = chunk.columns[found[name]] if found else None
    return _cells(column) if column else pl.repeat(None, chunk.n_rows, dtype=pl.String, eager=True)


def _cells(column: Column) -> pl.Series:
    values = column.values.cast(pl.String)
    if column.values.dtype == pl.Float64:
        values = values.str.strip_suffix(".0")  # an id among empty cells often arrives as a float
    cells = values.gather(column.codes)
    if column.indptr is None:
        return cells
    items, ends = cells.fill_null("").to_list(), column.indptr.tolist()
    return pl.Series(["|".join(items[start:end]) for start, end in pairwise(ends)], dtype=pl.String)


def _write_file(frames: Iterator[pl.DataFrame], out: Path, inputs: list[Path]) -> None:
    out = local_path(out, "The output file")
    suffix = out.suffix.lower()
    if suffix in _UNWRITTEN_SUFFIXES:
        raise OptionError(f"Predictions are written as .csv or .parquet, not {suffix}.")
    write = _write_parquet if suffix in _PARQUET_SUFFIXES else _write_csv
    try:
        if out.exists() and any(map(out.samefile, inputs)):
            raise OptionError(f"{out.name} is the input. Choose another file for the output.")
        with replacing(out) as file:
            write(frames, file)
    except OSError as error:
        raise OptionError(f"{out} cannot be written: {error.strerror or error}.") from None


def _write_csv(frames: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    for number, frame in enumerate(frames):
        inert = frame.with_columns(_inert(series) for series in frame if series.dtype == pl.String)
        if not number:
            header = _inert(pl.Series(frame.columns)).to_frame().transpose()
            file.write(header.write_csv(include_header=False).encode())
        file.write(inert.write_csv(include_header=False).encode())


def _inert(text: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(formula.fill_null(False), text).alias(text.name)


def _write_parquet(frames: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    first = next(frames)
    table = register_io_source(lambda *_: chain([first], frames), schema=first.schema)
    table.sink_parquet(file)
