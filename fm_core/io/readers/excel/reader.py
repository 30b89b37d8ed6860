"""Read the table in an Excel workbook, without the titles and stray cells around it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, time
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fm_core.data.table import Chunk, Part
from fm_core.errors import DataError
from fm_core.io.columns import column_from_cells
from fm_core.io.layout.header import SAMPLE_ROWS, detect_header
from fm_core.io.layout.totals import drop_totals_row
from fm_core.io.notes import pluralize, with_notes
from fm_core.io.readers.base import CELL_BYTES
from fm_core.io.readers.excel.sheet import ERROR, SheetRow, sheet_rows

_MAX_GAP = 1000
"""A longer run of empty rows than this is not counted as rows of the table."""
_MAX_CHUNK_CELLS = 1 << 20
"""Each cell is a Python object until its chunk is made, so chunks are kept small."""
_NOTES = {
    "stray": ("cell", "skipped {} outside the table."),
    "gap": ("empty row", "skipped a gap of {}."),
    "section": ("heading", "skipped {} merged across the table."),
    "error": ("cell", "read {} with an error such as #REF! as missing."),
}
"""For each kind of thing that is skipped, its noun and its note."""


class SheetTable:
    """The table on a workbook's sheet. Creating it reads only enough rows to find the header.

    `names` holds each column's name by its position on the sheet. The rows can be read only once.
    """

    def __init__(self, path: Path) -> None:
        rows = sheet_rows(path)
        first = list(islice(rows, SAMPLE_ROWS))
        if not first:
            raise DataError(f"{path.name} has no table.")
        sample = [row for row in first if row.number < first[0].number + SAMPLE_ROWS]
        used = {at for row in sample for at in row.cells}
        columns = range(min(used), max(used) + 1)
        texts = [[_text(row.cells.get(at)) for at in columns] for row in sample]
        start, names, self._header_notes = detect_header(texts, path.name)
        self.names = {columns[position]: name for position, name in names.items()}
        self._file_name, self._skipped = path.name, Counter[str]()
        last_header_row = sample[start - 1].number if start else sample[0].number - 1
        self._rows = self._data_rows(chain(first[start:], rows), last_header_row, columns[0])

    def parts(self, block_bytes: int) -> Iterator[Part]:
        """Yield the parts. A sheet can only be read in order, so each already holds its chunk."""
        size = max(1, min(block_bytes // CELL_BYTES, _MAX_CHUNK_CELLS) // len(self.names))
        earlier: list[Chunk] = []
        chunk = with_notes(self._chunk(list(islice(self._rows, size))), *self._header_notes)
        while more := list(islice(self._rows, size)):
            yield partial(replace, chunk)
            earlier.append(chunk.with_codes_as(None))
            chunk = self._chunk(more)
        name = self._file_name
        if self._skipped["stray"] and not chunk.n_rows:
            raise DataError(f"{name} has no rows, only a header and cells far outside the table.")
        for kind, (noun, note) in _NOTES.items():
            if count := self._skipped[kind]:
                chunk = with_notes(chunk, f"{name}: {note.format(pluralize(count, noun))}")
        yield partial(replace, drop_totals_row(chunk, lambda: earlier, name))

    def _data_rows(self, body: Iterable[SheetRow], above: int, left: int) -> Iterator[list[Any]]:
        """Yield the table's cells below row number `above`, and count whatever is skipped.

        The first column, `left`, belongs to the table even without a name, since it then holds row
        numbers. Empty rows are yielded only once a row of data follows them.
        """
        positions, known = [*self.names], {left, *self.names}
        for number, cells, merged in body:
            gap, outside = number - above - 1, len(cells.keys() - known)
            inside = len(cells) - outside
            if not inside or (gap > _MAX_GAP and inside == 1 and len(positions) > 1):
                self._skipped["stray"] += len(cells)
                continue
            self._skipped["stray"] += outside
            above = number
            if len(positions) > 1 and any(positions[0] in m and positions[-1] in m for m in merged):
                self._skipped["section"] += 1
                continue
            if gap > _MAX_GAP:
                self._skipped["gap"] += gap
            elif gap:
                yield from [[None] * len(positions)] * gap
            for columns in merged:
                cells |= dict.fromkeys(known.intersection(columns), cells.get(columns[0]))
            row = list(map(cells.get, positions))
            if errors := row.count(ERROR):
                self._skipped["error"] += errors
                row = [None if cell is ERROR else cell for cell in row]
            yield row

    def _chunk(self, rows: list[list[Any]]) -> Chunk:
        columns = {
            name: column_from_cells(_plain_dates([row[at] for row in rows]))
            for at, name in enumerate(self.names.values())
        }
        return Chunk(len(rows), columns)


def _text(cell: Any) -> str:
    """Return a cell as text for header detection."""
    return "" if cell is None else "#N/A" if cell is ERROR else str(_plain_dates([cell])[0]).strip()


def _plain_dates(cells: list[Any]) -> list[Any]:
    """Turn datetimes into dates if all are at midnight, as Excel stores each date with a time."""
    if {cell.time() for cell in cells if type(cell) is datetime} != {time()}:
        return cells
    return [cell.date() if type(cell) is datetime else cell for cell in cells]
