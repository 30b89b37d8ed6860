"""Read a CSV file as parts, one for each block of rows."""

from collections.abc import Iterator
from functools import partial

from fm_core.data.table import Chunk, Part
from fm_core.io.layout.totals import drop_totals_row
from fm_core.io.readers.csv.quoting import last_row_end
from fm_core.io.readers.csv.sniffer import CSVFormat
from fm_core.io.readers.csv.tokenizer import tokenize
from fm_core.io.text.blocks import TextBlock, TextFile, read_blocks

_DECIMAL_HINTS = {";": ",", ",": "."}
"""The decimal mark that usually goes with a delimiter."""


def csv_parts(file: TextFile, layout: CSVFormat, block_bytes: int) -> Iterator[Part]:
    for block in _blocks(file, layout, block_bytes):
        yield partial(_read_part, block, layout, block_bytes)


def _blocks(file: TextFile, layout: CSVFormat, block_bytes: int) -> Iterator[TextBlock]:
    """Cut the rows below the header into blocks, never inside a quoted cell."""
    find_end = partial(last_row_end, delimiter=layout.delimiter, width=max(layout.names) + 1)
    return read_blocks(file, block_bytes, layout.body_offset, find_end)


def _read_block(block: TextBlock, layout: CSVFormat) -> Chunk:
    """Parse one block. The file's first block also carries the notes about the header."""
    columns, notes = tokenize(block, layout.delimiter, [*layout.names])
    header_notes = layout.notes if block.offset == layout.body_offset else ()
    named = dict(zip(layout.names.values(), columns, strict=True))
    hint = _DECIMAL_HINTS.get(layout.delimiter)
    return Chunk(len(columns[0].codes), named, decimal_hint=hint, notes=(*header_notes, *notes))


def _read_part(block: TextBlock, layout: CSVFormat, block_bytes: int) -> Chunk:
    """Parse one block, and drop any row of totals if the block ends the file."""

    def earlier() -> Iterator[Chunk]:
        if block.offset > layout.body_offset:
            blocks = _blocks(block.file, layout, block_bytes)
            yield from (_read_block(above, layout) for above in blocks if not above.last)

    chunk = _read_block(block, layout)
    return drop_totals_row(chunk, earlier, block.file.path.name) if block.last else chunk
