"""Excel workbooks: the table on the sheet that holds the most cells."""

import logging
import re
import zipfile
import zlib
from pathlib import Path

import fastexcel
import polars as pl

from fm_core.errors import DataError
from fm_core.reading import heading
from fm_core.reading.columns import chunk_of_frame
from fm_core.reading.frames import refusing_damage
from fm_core.table import Chunk

MAX_XML_BYTES = 1 << 30
MAX_CELLS = 50_000_000
_ERRORS = (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_ROW_NUMBER = re.compile(rb' r="[A-Z]*(\d{4,})"')
_COLUMN_LETTERS = re.compile(rb' r="([A-Z]{2,})\d')

logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it warns of every empty column


def read_workbook(path: Path) -> Chunk:
    with refusing_damage(path, "workbook", *_ERRORS):
        _check_size(path)
        book = fastexcel.read_excel(path.read_bytes())
        tops = [
            book.load_sheet(
                name, header_row=None, skip_rows=0, n_rows=heading.SAMPLE_ROWS, dtypes="string"
            )
            for name in book.sheet_names
        ]
        top = max(
            tops,
            key=lambda sheet: (sheet.visible == "visible", sheet.total_height * sheet.width),
            default=None,
        )
        rows = (
            [[(cell or "").strip() for cell in row] for row in top.to_polars().rows()]
            if top
            else []
        )
        if top is None or not any(map(any, rows)):
            raise DataError(f"{path.name} has no table.")
        found = heading.find_heading(rows, path.name)
        body = book.load_sheet(
            top.name, header_row=None, skip_rows=found.body, schema_sample_rows=None
        ).to_polars()
    frame = pl.DataFrame({name: _as_typed(body.to_series(at)) for at, name in found.names.items()})
    filled = pl.any_horizontal(pl.all().cast(pl.String).str.strip_chars() != "")
    return heading.without_totals(chunk_of_frame(frame.filter(filled)), path.name)


def _as_typed(series: pl.Series) -> pl.Series:
    """Excel stores every number as a float, and every date with a time."""
    if series.dtype == pl.Float64 and ((series % 1 == 0) & (series.abs() < 2**53)).all():
        return series.cast(pl.Int64)
    if series.dtype == pl.Datetime and (series == series.dt.truncate("1d")).all():
        return series.cast(pl.Date)
    return series


def _check_size(path: Path) -> None:
    """The reader allocates a sheet's whole rectangle, however few of its cells are filled."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.filelist) > MAX_XML_BYTES:
            raise DataError(f"{path.name} unpacks to over 1 GB. Save it as CSV or Parquet.")
        for name in archive.namelist():
            if "worksheets/" in name and name.endswith(".xml"):
                height, width = 1000, 26
                with archive.open(name) as sheet:
                    while xml := sheet.read(1 << 22):
                        height = max([height, *map(int, set(_ROW_NUMBER.findall(xml)))])
                        width = max(
                            [width, *map(_column_number, set(_COLUMN_LETTERS.findall(xml)))]
                        )
                if height * width > MAX_CELLS:
                    raise DataError(
                        f"{path.name} has a sheet of {height:,} rows by {width:,} columns. "
                        "Delete the cells far outside the table, or save it as CSV."
                    )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters[:7][::-1]))
