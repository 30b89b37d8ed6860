"""Read the cells of a workbook's largest visible sheet, as Excel displays them."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries

from fm_core.errors import DataError
from fm_core.io.readers.base import errors_as_data_error

MAX_XML_BYTES = 1 << 30
MAX_CELLS = 50_000_000
ERROR = object()
"""Stands for a cell that shows #NAME?, #REF! or another error."""

_MAX_ROWS = 1 << 20
_VALUE_END = re.compile(rb"</(?:\w{1,20}:)?(?:v|is)>")
_MERGED = re.compile(rb"mergeCell ref=[\"']([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})[\"']")
_CONTROL_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")
_HIDDEN_CODES = re.compile(r"\[[^\]<>=]*\]|[_*].")
"""The codes of a number format that show no text: a colour, a locale or padding."""
_MASK_TOKEN = re.compile(r'(0)|"([^"]*)"|\\(.)|([-+ ():])')
"""A token of a number format: a digit, or text that is quoted, escaped or needs neither."""

warnings.filterwarnings("ignore", module="openpyxl")  # It warns of styles that it cannot keep.


class SheetRow(NamedTuple):
    """One row of a sheet, with its row number in Excel."""

    number: int
    cells: dict[int, Any]
    """The value of each cell that shows something, by its column index from 0."""
    merged: list[range]
    """The ranges of columns that are merged. Each has its value in its first column."""


class _MergedRange(NamedTuple):
    """A rectangle of merged cells, without its first row."""

    columns: range
    last_row: int


def sheet_rows(path: Path) -> Iterator[SheetRow]:
    """Yield the rows that show something. A cell merged downwards appears in each of its rows."""
    cells_left = MAX_CELLS
    open_merges: list[tuple[_MergedRange, Any]] = []
    for number, row, merges in _stored_rows(path):
        cells_left -= len(row)
        if cells_left < 0:
            raise DataError(f"{path.name} has over {MAX_CELLS:,} cells. Save it as CSV or Parquet.")
        cells = {at: value for at, value in enumerate(row) if value is not None}
        if open_merges or merges:
            open_merges = [pair for pair in open_merges if pair[0].last_row >= number]
            open_merges += [(merge, cells.get(merge.columns[0])) for merge in merges]
            cells |= {merge.columns[0]: value for merge, value in open_merges if value is not None}
        if cells:
            yield SheetRow(number, cells, [merge.columns for merge, _ in open_merges])


def _stored_rows(path: Path) -> Iterator[tuple[int, list[Any], list[_MergedRange]]]:
    """Yield each row's number, its values, and the merged ranges that start in it.

    Any exception counts as damage, because openpyxl has no error class of its own.
    """
    with errors_as_data_error(path, "workbook", Exception), ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.filelist)
    if size > MAX_XML_BYTES:
        raise DataError(f"{path.name} unpacks to over 1 GB. Save it as CSV or Parquet.")
    with errors_as_data_error(path, "workbook", Exception), path.open("rb") as file:
        reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
        reader.read()
        sheets = []
        for sheet, relation in reader.parser.find_sheets():
            if relation.Type.endswith("/worksheet"):
                with reader.archive.open(relation.target) as xml:
                    sheets.append((sheet.state in (None, "visible"), *_scan_xml(xml), sheet.name))
        if not sheets:
            raise ValueError("it has no sheet in the usual format. Save it as Excel Workbook.")
        _, _, merges, name = max(sheets, key=lambda sheet: sheet[:2])
        reader.wb[name].reset_dimensions()  # Some programs state too small a size.
        for number, row in enumerate(reader.wb[name].iter_rows(), 1):
            if number > _MAX_ROWS:
                raise ValueError(f"it has more than Excel's {_MAX_ROWS:,} rows.")
            if row:
                values = [None if cell.value is None else _displayed_value(cell) for cell in row]
                yield number, values, merges.get(number, [])


def _scan_xml(xml: IO[bytes]) -> tuple[int, dict[int, list[_MergedRange]]]:
    """Return a sheet's number of values, and its merged ranges by their first row.

    The ranges are stored after the last row, and openpyxl gives them only with all cells in memory.
    """
    count, merges, rest = 0, defaultdict(list), b""
    while more := xml.read(1 << 22):
        tags, _, after = (rest + more).rpartition(b">")
        count, rest = count + len(_VALUE_END.findall(tags + b">")), after[-100:]
        for cells in _MERGED.findall(tags):
            left, top, right, bottom = range_boundaries(cells.decode())
            if left <= right:
                merges[top].append(_MergedRange(range(left - 1, right), bottom))
    return count, merges


def _displayed_value(cell: Any) -> Any:
    """Return a cell's value as a reader of the sheet would take it.

    Excel stores every number as a float, so a whole number becomes an integer, and regains any
    leading zeros that its format shows, as in a zip code. A date in 1900 whose format shows no day
    is a sum of times that has passed midnight, and becomes a time of day.
    """
    value = cell.value
    if cell.data_type == "e":
        return ERROR
    if isinstance(value, str):
        if "_x00" in value:
            value = _CONTROL_ESCAPE.sub(lambda found: chr(int(found[1], 16)), value)
        return value if value.strip() else None
    if cell.data_type == "n":
        if value % 1 or abs(value) >= 2**53:
            return value
        mask = _digit_mask(cell.number_format) if value >= 0 else None
        return _apply_mask(int(value), mask) if mask else int(value)
    if isinstance(value, timedelta):
        return _format_duration(value, with_seconds="s" in cell.number_format.lower())
    if isinstance(value, datetime) and value.year <= 1900 and not _shows_day(cell.number_format):
        return value.time()
    return value


def _shows_day(number_format: str) -> bool:
    """Whether a number format displays a day or a year."""
    return any(letter in _HIDDEN_CODES.sub("", number_format).lower() for letter in "dy")


def _format_duration(duration: timedelta, with_seconds: bool) -> str:
    """Format a duration as hours and minutes, such as "36:00", with any seconds."""
    minutes, seconds = divmod(abs(duration.total_seconds()), 60)
    text = f"{'-' * (duration.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}"
    digits = f"{seconds:06.3f}".removesuffix(".000")
    return f"{text}:{digits}" if seconds or with_seconds else text


@lru_cache(1000)
def _digit_mask(number_format: str) -> tuple[str | None, ...] | None:
    """Return the tokens of a format that pads with zeros, such as 00000-0000, or else None.

    Among the tokens, None stands for a digit.
    """
    section = _HIDDEN_CODES.sub("", number_format.partition(";")[0])
    if _MASK_TOKEN.sub("", section):
        return None
    mask = tuple(None if digit else "".join(text) for digit, *text in _MASK_TOKEN.findall(section))
    return mask if mask.count(None) > 1 else None


def _apply_mask(number: int, mask: tuple[str | None, ...]) -> str:
    """Write a number in a digit mask. The first place takes any digits that are left over."""
    places = mask.count(None)
    digits = str(number).zfill(places)
    first = len(digits) - places + 1
    fill = iter([digits[:first], *digits[first:]])
    return "".join(next(fill) if piece is None else piece for piece in mask)
