"""Rows as dicts: from Python, a JSON Lines file or a JSON array."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from pydantic_core import from_json

from fm_core.data.table import Chunk, Part
from fm_core.encoding.parsing.column_names import clean_name
from fm_core.errors import DataError
from fm_core.io import blocks
from fm_core.io.blocks import Block, TextFile
from fm_core.io.columns import check_width, column_of_cells
from fm_core.io.frames import row_ranges

MAX_ARRAY_BYTES = 256 << 20
_EXPANSION = 8  # Python objects take several times the room of their JSON
_MAX_ABSENT_CELLS = 20_000_000
_PLACE = re.compile(r" at line (\d+) column (\d+)$")


def chunk_of_records(records: Sequence[Mapping[Any, Any]]) -> Chunk:
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    check_width(len(keys))
    if len(keys) * len(records) - sum(map(len, records)) > _MAX_ABSENT_CELLS:
        raise DataError(
            f"The rows have {len(keys):,} different keys, and each lacks most of them. "
            "Put such keys in one list, or use a libsvm file."
        )
    # Row by row, because a pass over all the dicts for each key would miss the cache every time.
    flat = list(chain.from_iterable(map(record.get, keys) for record in records))
    by_name: dict[str, list[Any]] = {}
    for position, key in enumerate(keys):
        name, cells = clean_name(key), flat[position :: len(keys)]
        if name in by_name:
            cells = [b if a is None else a for a, b in zip(by_name[name], cells, strict=True)]
        by_name[name] = cells
    return Chunk(len(records), {name: column_of_cells(cells) for name, cells in by_name.items()})


def record_parts(records: Sequence[Any], block_bytes: int) -> Iterator[Part]:
    for number, record in enumerate(records, 1):
        if type(record) is not dict and not isinstance(record, Mapping):
            kind = type(record).__name__
            raise DataError(f"Row {number} is a {kind}, not an object of column names and values.")
    width = max(map(len, records), default=0)
    for rows in row_ranges(len(records), width, block_bytes):
        yield partial(chunk_of_records, records[rows])


def json_lines_parts(file: TextFile, block_bytes: int) -> Iterator[Part]:
    for block in blocks.blocks(file, max(1, block_bytes // _EXPANSION)):
        yield partial(_read_lines, block)


def _read_lines(block: Block) -> Chunk:
    records = []
    for number, line in enumerate(block.text().splitlines()):
        if line and not line.isspace():
            record = _parsed(line, block, number)
            if not isinstance(record, dict):
                raise block.error(number, "a row must be an object of column names and values.")
            records.append(record)
    return chunk_of_records(records)


def json_array_parts(file: TextFile, block_bytes: int) -> Iterator[Part]:
    data = file.head(MAX_ARRAY_BYTES + 1)
    if len(data) > MAX_ARRAY_BYTES:
        raise DataError(
            f"{file.path.name} is one JSON array of over {MAX_ARRAY_BYTES >> 20} MB. "
            "Save it as JSON Lines, which has no limit."
        )
    file.find_encoding(data, len(data))
    whole_file = Block(file, 0, len(data), data, last=True)
    return record_parts(_parsed(whole_file.text(), whole_file, 0), block_bytes)


def _parsed(text: bytes, block: Block, lines_before: int) -> Any:
    try:
        return from_json(text, cache_strings="keys")
    except ValueError as error:
        place = _PLACE.search(str(error))
        lines_before += int(place[1]) - 1 if place else 0
        cause = _PLACE.sub(r" at column \2", str(error))
        hint = "A JSON file holds one object a line, or one array of objects."
        raise block.error(lines_before, f"invalid JSON, {cause}. {hint}") from None
