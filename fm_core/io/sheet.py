"""The cells of a workbook's largest visible sheet, as they look in Excel."""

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
from fm_core.io.frames import refusing_damage

MAX_XML_BYTES = 1 << 30
MAX_CELLS = 50_000_000
ERROR = object()  # a cell that shows #NAME?, #REF! or another error

_LAST_ROW = 1 << 20
_VALUE_END = re.compile(rb"</(?:\w{1,20}:)?(?:v|is)>")
_MERGED = re.compile(rb"mergeCell ref=[\"']([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})[\"']")
_CONTROL_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")
# In a number format: a colour, a locale or padding, none of which shows as text.
_UNSHOWN = re.compile(r"\[[^\]<>=]*\]|[_*].")
# In a number format: a digit, or text that is quoted, escaped or needs neither.
_PIECE = re.compile(r'(0)|"([^"]*)"|\\(.)|([-+ ():])')

warnings.filterwarnings("ignore", module="openpyxl")  # it warns of styles that it cannot keep


class SheetRow(NamedTuple):
    number: int
    cells: dict[int, Any]  # by column, from 0; only those that show something
    merged: list[range]  # columns that look like one cell, whose value is under the first


class _Merge(NamedTuple):
    columns: range
    last_row: int


def sheet_rows(path: Path) -> Iterator[SheetRow]:
    """The rows that show something, in turn. A cell merged downwards is in each of its rows."""
    room = MAX_CELLS
    open_merges: list[tuple[_Merge, Any]] = []
    for number, row, merges in _stored_rows(path):
        room -= len(row)
        if room < 0:
            raise DataError(f"{path.name} has over {MAX_CELLS:,} cells. Save it as CSV or Parquet.")
        cells = {at: value for at, value in enumerate(row) if value is not None}
        if open_merges or merges:
            open_merges = [pair for pair in open_merges if pair[0].last_row >= number]
            open_merges += [(merge, cells.get(merge.columns[0])) for merge in merges]
            cells |= {merge.columns[0]: value for merge, value in open_merges if value is not None}
        if cells:
            yield SheetRow(number, cells, [merge.columns for merge, _ in open_merges])


def _stored_rows(path: Path) -> Iterator[tuple[int, list[Any], list[_Merge]]]:
    """Each row's number and values, and the merged cells that start in it."""
    # openpyxl has no error class of its own: a damaged file raises whatever its parser meets.
    with refusing_damage(path, "workbook", Exception), ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.filelist)
    if size > MAX_XML_BYTES:
        raise DataError(f"{path.name} unpacks to over 1 GB. Save it as CSV or Parquet.")
    with refusing_damage(path, "workbook", Exception), path.open("rb") as file:
        reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
        reader.read()
        sheets = []
        for sheet, relation in reader.parser.find_sheets():
            if relation.Type.endswith("/worksheet"):
                with reader.archive.open(relation.target) as xml:
                    sheets.append((sheet.state in (None, "visible"), *_scan(xml), sheet.name))
        if not sheets:
            raise ValueError("it has no sheet in the usual format. Save it as Excel Workbook.")
        _, _, merges, name = max(sheets, key=lambda sheet: sheet[:2])
        reader.wb[name].reset_dimensions()  # some programs state too small a size
        for number, row in enumerate(reader.wb[name].iter_rows(), 1):
            if number > _LAST_ROW:
                raise ValueError(f"it has more than Excel's {_LAST_ROW:,} rows.")
            if row:
                values = [None if cell.value is None else _shown(cell) for cell in row]
                yield number, values, merges.get(number, [])


def _scan(xml: IO[bytes]) -> tuple[int, dict[int, list[_Merge]]]:
    """A sheet's count of values, and its merged cells by first row.

    Those are stored after the last row, and openpyxl gives them only with all cells in memory.
    """
    count, merges, rest = 0, defaultdict(list), b""
    while more := xml.read(1 << 22):
        tags, _, after = (rest + more).rpartition(b">")
        count, rest = count + len(_VALUE_END.findall(tags + b">")), after[-100:]
        for cells in _MERGED.findall(tags):
            left, top, right, bottom = range_boundaries(cells.decode())
            if left <= right:
                merges[top].append(_Merge(range(left - 1, right), bottom))
    return count, merges


def _shown(cell: Any) -> Any:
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
        # Excel stores every number as a float, and a zip code's leading zeros only as a format.
        mask = _digit_mask(cell.number_format) if value >= 0 else None
        return _masked(int(value), mask) if mask else int(value)
    if isinstance(value, timedelta):
        return _elapsed(value, with_seconds="s" in cell.number_format.lower())
    if isinstance(value, datetime) and value.year <= 1900 and not _shows_day(cell.number_format):
        return value.time()  # a sum of times that has passed midnight
    return value


def _shows_day(number_format: str) -> bool:
    return any(letter in _UNSHOWN.sub("", number_format).lower() for letter in "dy")


def _elapsed(duration: timedelta, with_seconds: bool) -> str:
    minutes, seconds = divmod(abs(duration.total_seconds()), 60)
    text = f"{'-' * (duration.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}"
    digits = f"{seconds:06.3f}".removesuffix(".000")
    return f"{text}:{digits}" if seconds or with_seconds else text


@lru_cache(1000)
def _digit_mask(number_format: str) -> tuple[str | None, ...] | None:
    """The pieces of a format that pads with zeros, such as 00000-0000. None stands for a digit."""
    section = _UNSHOWN.sub("", number_format.partition(";")[0])
    if _PIECE.sub("", section):
        return None
    mask = tuple(None if digit else "".join(text) for digit, *text in _PIECE.findall(section))
    return mask if mask.count(None) > 1 else None


def _masked(number: int, mask: tuple[str | None, ...]) -> str:
    places = mask.count(None)
    digits = str(number).zfill(places)
    first = len(digits) - places + 1  # the first place takes any digits too many
    fill = iter([digits[:first], *digits[first:]])
    return "".join(next(fill) if piece is None else piece for piece in mask)
