"""Read rows that are given as a list of dicts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from fm_core.data.table import Chunk, Part
from fm_core.encoding.parsing.column_names import clean_name
from fm_core.errors import DataError
from fm_core.io.columns import check_width, column_from_cells
from fm_core.io.readers.base import row_ranges

_MAX_ABSENT_CELLS = 20_000_000
"""Every key becomes a full column, so rows with very different keys could exhaust memory."""


def chunk_from_records(records: Sequence[Mapping[Any, Any]]) -> Chunk:
    """Turn dicts into columns. Keys that clean to the same name share one column.

    The cells are gathered row by row, because a pass over all the dicts for each key would miss the
    CPU's cache every time.
    """
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    check_width(len(keys))
    if len(keys) * len(records) - sum(map(len, records)) > _MAX_ABSENT_CELLS:
        raise DataError(
            f"The rows have {len(keys):,} different keys, and each lacks most of them. "
            "Put such keys in one list, or use a libsvm file."
        )
    flat = list(chain.from_iterable(map(record.get, keys) for record in records))
    by_name: dict[str, list[Any]] = {}
    for position, key in enumerate(keys):
        name, cells = clean_name(key), flat[position :: len(keys)]
        if name in by_name:
            cells = [b if a is None else a for a, b in zip(by_name[name], cells, strict=True)]
        by_name[name] = cells
    return Chunk(len(records), {name: column_from_cells(cells) for name, cells in by_name.items()})


def record_parts(records: Sequence[Any], block_bytes: int) -> Iterator[Part]:
    """Check that every row is a mapping, and yield the rows in parts."""
    for number, record in enumerate(records, 1):
        if type(record) is not dict and not isinstance(record, Mapping):
            kind = type(record).__name__
            raise DataError(f"Row {number} is a {kind}, not an object of column names and values.")
    width = max(map(len, records), default=0)
    for rows in row_ranges(len(records), width, block_bytes):
        yield partial(chunk_from_records, records[rows])
