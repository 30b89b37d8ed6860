"""CSV and its kin. The csv module finds the delimiter and the header; a kernel splits the rows."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from fm_core.errors import DataError
from fm_core.reading import blocks, heading
from fm_core.reading.blocks import Block
from fm_core.reading.columns import check_width
from fm_core.reading.notes import with_notes
from fm_core.reading.splitting import BadRowError, end_of_rows, split_columns
from fm_core.reading.totals import without_totals
from fm_core.table import Chunk, Part

_DELIMITERS = "\t;,|"  # where two fit equally well, the first is the likelier
_DECIMAL_HINTS = {";": ",", ",": "."}

csv.field_size_limit(max(csv.field_size_limit(), 4 * blocks.MAX_LINE_BYTES))


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: dict[int, str]
    body_offset: int
    notes: tuple[str, ...]


def _sample(text: bytes, delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the line on which each ends."""
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")
    reader, rows, ends = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [], []
    for row in islice(reader, heading.SAMPLE_ROWS):
        rows.append([cell.strip() for cell in row])
        ends.append(reader.line_num)
    return rows, ends


def _fit(rows: list[list[str]], delimiter: str) -> tuple[int, ...]:
    """How much these rows look like a table: split, under clean names, evenly, from the top."""
    rows = [row for row in rows if any(row)]
    width = heading.usual_width(rows)
    if width < 2:
        return False, delimiter == ","
    at = heading.header_row(rows)
    if delimiter == "|" and len(rows[0]) == 1:  # the bars join the values of one cell
        return False, False
    clean = len(rows[at]) > 1 and not any(mark in name for name in rows[at] for mark in "\t;")
    return True, clean, -sum(len(row) != width for row in rows), -at


def find_layout(path: Path, head: bytes) -> Layout:
    text = blocks.as_utf8(head)
    samples = {
        mark: _sample(text, mark) for mark in _DELIMITERS if mark == "," or mark.encode() in text
    }
    delimiter = max(samples, key=lambda mark: _fit(samples[mark][0], mark))
    rows, ends = samples[delimiter]
    if not any(map(any, rows)):
        raise DataError(f"{path.name} has no column names in its first {len(rows)} lines.")
    check_width(heading.usual_width(rows))
    found = heading.find_heading(rows, path.name)
    body_offset = blocks.end_of_line(head, [0, *ends][found.body])
    return Layout(delimiter, found.names, body_offset, found.notes)


def csv_parts(path: Path, layout: Layout, block_bytes: int) -> Iterator[Part]:
    for block in _blocks(path, layout, block_bytes):
        yield (
            partial(_read_last, block, layout, block_bytes)
            if block.last
            else partial(_read_block, block, layout)
        )


def _blocks(path: Path, layout: Layout, block_bytes: int) -> Iterator[Block]:
    cut = partial(end_of_rows, delimiter=layout.delimiter)
    return blocks.blocks(path, block_bytes, layout.body_offset, cut)


def _read_block(block: Block, layout: Layout) -> Chunk:
    try:
        found = split_columns(blocks.as_utf8(block.read()), layout.delimiter, [*layout.names])
    except BadRowError as bad:
        raise block.error(bad.lines_before, bad.cause) from None
    columns = dict(zip(layout.names.values(), found, strict=True))
    chunk = Chunk(len(found[0].codes), columns, decimal_hint=_DECIMAL_HINTS.get(layout.delimiter))
    return with_notes(chunk, *layout.notes) if block.offset == layout.body_offset else chunk


def _read_last(last: Block, layout: Layout, block_bytes: int) -> Chunk:
    def earlier() -> Iterator[Chunk]:
        if last.offset > layout.body_offset:
            for block in _blocks(last.path, layout, block_bytes):
                if not block.last:
                    yield _read_block(block, layout)

    return without_totals(_read_block(last, layout), earlier, last.path.name)
