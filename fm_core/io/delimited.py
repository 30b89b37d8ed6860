"""CSV and its kin: find the delimiter and the header, then read the rows a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from fm_core.data.table import Chunk, Part
from fm_core.errors import DataError
from fm_core.io import blocks, heading
from fm_core.io.blocks import Block, TextFile
from fm_core.io.columns import check_width
from fm_core.io.notes import counted, with_notes
from fm_core.io.quoting import end_of_rows, first_rows
from fm_core.io.splitting import BadRowError, split_columns
from fm_core.io.totals import without_totals

_DELIMITERS = ("\t", ";", ",", "|", "::")  # where two fit equally well, the first is the likelier
_DECIMAL_HINTS = {";": ",", ",": "."}


@dataclass(frozen=True)
class CSVFormat:
    delimiter: str
    names: dict[int, str]
    body_offset: int
    notes: tuple[str, ...]


def _fit(rows: list[list[str]], delimiter: str) -> tuple[int, ...]:
    """How much these rows look like a table: split, under clean names, evenly, from the top."""
    rows = [row for row in rows if any(row)]
    width = heading.usual_width(rows)
    if width < 2:
        return False, delimiter == ","
    at = heading.header_row(rows)
    if delimiter in ("|", "::") and len(rows[0]) == 1:  # they join the values of one cell
        return False, False
    clean = len(rows[at]) > 1 and not any(mark in name for name in rows[at] for mark in "\t;")
    uneven = sum(len(row) != width for row in rows)
    return True, clean, -uneven, -at, delimiter == "::" and width > 2


def _is_split_by_spaces(rows: list[list[str]]) -> bool:
    """Whether these are rows of numbers, and not one column of names or addresses."""
    rows = [row for row in rows if any(row)]
    width = heading.usual_width(rows)
    body = [row for row in rows if len(row) == width][1:]
    if width < 2 or not body or len(body) + 1 < 0.9 * len(rows):
        return False
    numeric = [all(map(heading.NUMBER.fullmatch, cells)) for cells in zip(*body, strict=True)]
    return all(numeric) or (width > 2 and any(numeric[1:]))


def find_layout(head: Block) -> CSVFormat:
    text, file_name = head.text(), head.file.path.name
    samples = {
        mark: first_rows(text, mark, heading.SAMPLE_ROWS)
        for mark in _DELIMITERS
        if mark == "," or mark.encode() in text
    }
    delimiter = max(samples, key=lambda mark: _fit(samples[mark][0], mark))
    rows, lines = samples[delimiter]
    if heading.usual_width(rows) == 1:
        spaced = first_rows(text, " ", heading.SAMPLE_ROWS)
        if _is_split_by_spaces(spaced[0]):
            delimiter, (rows, lines) = " ", spaced
    if not any(map(any, rows)):
        raise DataError(f"{file_name} has no column names in its first {len(rows)} lines.")
    check_width(heading.usual_width(rows))
    found = heading.find_heading(rows, file_name)
    body_offset = blocks.end_of_line(head.read(), sum(lines[: found.body]))
    return CSVFormat(delimiter, found.names, body_offset, found.notes)


def csv_parts(file: TextFile, layout: CSVFormat, block_bytes: int) -> Iterator[Part]:
    for block in _blocks(file, layout, block_bytes):
        if block.last:
            yield partial(_read_last, block, layout, block_bytes)
        else:
            yield partial(_read_block, block, layout)


def _blocks(file: TextFile, layout: CSVFormat, block_bytes: int) -> Iterator[Block]:
    cut = partial(end_of_rows, delimiter=layout.delimiter, width=max(layout.names) + 1)
    return blocks.blocks(file, block_bytes, layout.body_offset, cut)


def _read_block(block: Block, layout: CSVFormat) -> Chunk:
    try:
        found = split_columns(block.text(), layout.delimiter, [*layout.names])
    except BadRowError as bad:
        raise block.error(bad.lines_before, bad.cause) from None
    notes = list(layout.notes) if block.offset == layout.body_offset else []
    if found.skipped:
        notes.append(f"{block.file.path.name}: skipped {counted(found.skipped, 'blank line')}.")
    if found.doubtful_line is not None:
        notes.append(
            f"{block.line(found.doubtful_line)}: read lines that look like rows as one quoted "
            'cell. If they are rows, quote each cell that holds a " and write that as "".'
        )
    columns = dict(zip(layout.names.values(), found.columns, strict=True))
    hint = _DECIMAL_HINTS.get(layout.delimiter)
    return with_notes(Chunk(len(found.columns[0].codes), columns, decimal_hint=hint), *notes)


def _read_last(last: Block, layout: CSVFormat, block_bytes: int) -> Chunk:
    def earlier() -> Iterator[Chunk]:
        if last.offset > layout.body_offset:
            for block in _blocks(last.file, layout, block_bytes):
                if not block.last:
                    yield _read_block(block, layout)

    return without_totals(_read_block(last, layout), earlier, last.file.path.name)
