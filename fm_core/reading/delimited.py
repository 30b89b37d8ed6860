"""CSV and its kin. Polars parses every block; the csv module first tidies the irregular ones."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from fm_core.errors import DataError
from fm_core.reading import blocks, heading
from fm_core.reading.blocks import Block
from fm_core.reading.columns import check_width, chunk_of_frame
from fm_core.reading.quoting import scan
from fm_core.table import Chunk, Part

_DELIMITERS = "\t;,|"  # where two fit equally well, the first is the likelier
_DECIMAL_HINTS = {";": ",", ",": "."}

csv.field_size_limit(max(csv.field_size_limit(), 4 * blocks.MAX_LINE_BYTES))


@dataclass(frozen=True)
class Layout:
    delimiter: str
    width: int
    names: dict[int, str]
    body_offset: int


def _reader(data: bytes, delimiter: str) -> Any:
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _sample(text: bytes, delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the line on which each ends."""
    reader, rows, ends = _reader(text, delimiter), [], []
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
    return Layout(
        delimiter, found.width, found.names, blocks.end_of_line(head, ends[found.body - 1])
    )


def csv_parts(path: Path, layout: Layout, block_bytes: int) -> Iterator[Part]:
    def end_of_rows(data: bytes) -> int:
        return scan(data, layout.delimiter).end if b'"' in data else blocks.end_of_lines(data)

    for block in blocks.blocks(path, block_bytes, layout.body_offset, end_of_rows):
        yield partial(_read_block, block, layout)


def _read_block(block: Block, layout: Layout) -> Chunk:
    data = blocks.as_utf8(block.read())
    if not data.endswith(b"\n"):
        data += b"\n"
    found = scan(data, layout.delimiter)
    if found.open_quote >= 0:
        line = blocks.count_lines(data[: found.open_quote])
        raise block.error(
            line, 'a quote opens a cell and never closes it. Write " in a cell as "".'
        )
    # Polars refuses long rows but pads short ones, which only the count of delimiters gives away.
    # It also takes bytes that start like x^ for a zlib stream.
    even = found.delimiters == found.line_feeds * (layout.width - 1)
    regular = even and not found.oddities and not data.startswith((b"x^", b"x\x01", b"x\xda"))
    try:
        frame = _parse(data if regular else _tidied(data, block, layout), layout)
    except (pl.exceptions.ComputeError, pl.exceptions.SchemaError, pl.exceptions.NoDataError):
        frame = _parse(_tidied(data, block, layout), layout)
    frame = heading.without_empty_rows(frame)
    if block.last:
        frame = heading.without_totals(frame, block.path.name)
    return chunk_of_frame(frame, _DECIMAL_HINTS.get(layout.delimiter))


def _parse(data: bytes, layout: Layout) -> pl.DataFrame:
    schema = dict.fromkeys(map(str, range(layout.width)), pl.String)
    frame = pl.read_csv(
        data, has_header=False, separator=layout.delimiter, schema=schema, raise_if_empty=False
    )
    return pl.DataFrame({name: frame.to_series(at) for at, name in layout.names.items()})


def _tidied(data: bytes, block: Block, layout: Layout) -> bytes:
    """The same rows, evenly wide and fully quoted, or an error that names the ragged one."""
    reader, tidy = _reader(data, layout.delimiter), io.StringIO()
    writer = csv.writer(tidy, delimiter=layout.delimiter, quoting=csv.QUOTE_ALL)
    width, least, line = layout.width, max(layout.names) + 1, 0
    for row in reader:
        if len(row) == width:
            writer.writerow(row)
        elif "".join(row).strip():
            if len(row) < least or "".join(row[width:]).strip():
                hint = f" Quote any cell that holds {layout.delimiter!r}." * (len(row) > width)
                raise block.error(
                    line, f"the header has {width} cells, but this row has {len(row)}.{hint}"
                )
            writer.writerow((row + [""] * width)[:width])
        line = reader.line_num
    return tidy.getvalue().encode()
