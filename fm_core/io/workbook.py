"""Excel workbooks: the table on a sheet, without the titles and stray cells round it."""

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
from fm_core.io import heading
from fm_core.io.columns import column_of_cells
from fm_core.io.frames import CELL_BYTES
from fm_core.io.notes import counted, with_notes
from fm_core.io.sheet import ERROR, SheetRow, sheet_rows
from fm_core.io.totals import without_totals

_LONGEST_GAP = 1000  # more empty rows than this end the table, and are not rows of it
_MOST_CHUNK_CELLS = 1 << 20  # each is a Python object until its chunk is made
_NOTES = {
    "stray": ("cell", "skipped {} outside the table."),
    "gap": ("empty row", "skipped a gap of {}."),
    "section": ("heading", "skipped {} merged across the table."),
    "error": ("cell", "read {} with an error such as #REF! as missing."),
}


def workbook_parts(path: Path, block_bytes: int) -> tuple[list[str], Iterator[Part]]:
    """The column names, and the parts."""
    rows = sheet_rows(path)
    first = list(islice(rows, heading.SAMPLE_ROWS))
    if not first:
        raise DataError(f"{path.name} has no table.")
    sample = [row for row in first if row.number < first[0].number + heading.SAMPLE_ROWS]
    used = {at for row in sample for at in row.cells}
    columns = range(min(used), max(used) + 1)
    found = heading.find_heading(
        [[_text(row.cells.get(at)) for at in columns] for row in sample], path.name
    )
    names = {columns[position]: name for position, name in found.names.items()}
    above = sample[found.body - 1].number if found.body else sample[0].number - 1
    counts = Counter[str]()
    body = _table_rows(chain(first[found.body :], rows), above, [*names], columns[0], counts)
    size = max(1, min(block_bytes // CELL_BYTES, _MOST_CHUNK_CELLS) // len(names))
    chunks = _chunks(body, names, size, found.notes, counts, path.name)
    return [*names.values()], (partial(replace, chunk) for chunk in chunks)


def _text(cell: Any) -> str:
    return "" if cell is None else "#N/A" if cell is ERROR else str(_dates([cell])[0]).strip()


def _chunks(
    rows: Iterator[list[Any]],
    names: dict[int, str],
    size: int,
    notes: tuple[str, ...],
    counts: Counter[str],
    file_name: str,
) -> Iterator[Chunk]:
    earlier: list[Chunk] = []
    chunk = with_notes(_chunk(list(islice(rows, size)), names), *notes)
    while more := list(islice(rows, size)):
        yield chunk
        earlier.append(chunk.with_codes_as(None))
        chunk = _chunk(more, names)
    if counts["stray"] and not chunk.n_rows:
        raise DataError(f"{file_name} has no rows, only a header and cells far outside the table.")
    for kind, (noun, note) in _NOTES.items():
        if counts[kind]:
            chunk = with_notes(chunk, f"{file_name}: {note.format(counted(counts[kind], noun))}")
    yield without_totals(chunk, lambda: earlier, file_name)


def _table_rows(
    body: Iterable[SheetRow],
    above: int,
    positions: list[int],
    first_column: int,
    counts: Counter[str],
) -> Iterator[list[Any]]:
    """The cells under the header, which ends at row `above`. `counts` gains whatever is skipped."""
    known = {first_column, *positions}  # an unnamed first column holds row numbers
    for number, cells, merged in body:
        gap, outside = number - above - 1, len(cells.keys() - known)
        inside = len(cells) - outside
        if not inside or (gap > _LONGEST_GAP and inside == 1 and len(positions) > 1):
            counts["stray"] += len(cells)
            continue
        counts["stray"] += outside
        above = number
        if len(positions) > 1 and any(positions[0] in m and positions[-1] in m for m in merged):
            counts["section"] += 1
            continue
        if gap > _LONGEST_GAP:
            counts["gap"] += gap
        elif gap:  # only now, because the empty rows below the table are not rows
            yield from [[None] * len(positions)] * gap
        for columns in merged:
            cells |= dict.fromkeys(known.intersection(columns), cells.get(columns[0]))
        row = list(map(cells.get, positions))
        if errors := row.count(ERROR):
            counts["error"] += errors
            row = [None if cell is ERROR else cell for cell in row]
        yield row


def _chunk(rows: list[list[Any]], names: dict[int, str]) -> Chunk:
    columns = {
        name: column_of_cells(_dates([row[at] for row in rows]))
        for at, name in enumerate(names.values())
    }
    return Chunk(len(rows), columns)


def _dates(cells: list[Any]) -> list[Any]:
    """Excel stores every date with a time. If all are midnight, they are plain dates."""
    if {cell.time() for cell in cells if type(cell) is datetime} != {time()}:
        return cells
    return [cell.date() if type(cell) is datetime else cell for cell in cells]
