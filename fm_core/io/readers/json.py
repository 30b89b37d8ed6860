"""Read JSON Lines files, and files that hold one JSON array of objects."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic_core import from_json

from fm_core.data.table import Chunk, Part
from fm_core.errors import DataError
from fm_core.io.readers.records import chunk_from_records, record_parts
from fm_core.io.text.blocks import TextBlock, TextFile, read_blocks

MAX_ARRAY_BYTES = 256 << 20
"""An array is parsed whole, so its size is limited."""
_EXPANSION = 8
"""Python objects take about this many times the memory of their JSON text."""
_ERROR_POSITION = re.compile(r" at line (\d+) column (\d+)$")


def json_lines_parts(file: TextFile, block_bytes: int) -> Iterator[Part]:
    for block in read_blocks(file, max(1, block_bytes // _EXPANSION)):
        yield partial(_read_lines, block)


def _read_lines(block: TextBlock) -> Chunk:
    records = []
    for number, line in enumerate(block.text().splitlines()):
        if line and not line.isspace():
            record = _parse(line, block, number)
            if not isinstance(record, dict):
                raise block.error(number, "a row must be an object of column names and values.")
            records.append(record)
    return chunk_from_records(records)


def json_array_parts(file: TextFile, block_bytes: int) -> Iterator[Part]:
    data = file.head(MAX_ARRAY_BYTES + 1)
    if len(data) > MAX_ARRAY_BYTES:
        raise DataError(
            f"{file.path.name} is one JSON array of over {MAX_ARRAY_BYTES >> 20} MB. "
            "Save it as JSON Lines, which has no limit."
        )
    file.detect_encoding(data, len(data))
    whole_file = TextBlock(file, 0, len(data), data, last=True)
    return record_parts(_parse(whole_file.text(), whole_file, 0), block_bytes)


def _parse(text: bytes, block: TextBlock, lines_before: int) -> Any:
    """Parse JSON that follows `lines_before` lines of a block. An error names the file's line."""
    try:
        return from_json(text, cache_strings="keys")
    except ValueError as error:
        position = _ERROR_POSITION.search(str(error))
        lines_before += int(position[1]) - 1 if position else 0
        cause = _ERROR_POSITION.sub(r" at column \2", str(error))
        hint = "A JSON file holds one object a line, or one array of objects."
        raise block.error(lines_before, f"invalid JSON, {cause}. {hint}") from None
