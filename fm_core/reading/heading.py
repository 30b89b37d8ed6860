"""Find the table in a sheet that people have dressed with titles, units and totals."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fm_core.errors import DataWarning
from fm_core.reading.columns import clean_names, column_of_series
from fm_core.table import Chunk

SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?")
_TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum):?", re.IGNORECASE)
_UNIT = re.compile(r"\(.+\)|\[.+\]")

Cells = Sequence[str]  # one row, stripped


class Heading(NamedTuple):
    row: int  # of the column names
    body: int  # the first row below the names and their units
    names: dict[int, str]  # by position; the other positions hold no data


def usual_width(rows: Sequence[Cells]) -> int:
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width] * (width - 0.9), width), default=0)


def looks_like_names(row: Cells) -> bool:
    filled = [cell for cell in row if cell]
    return len(set(filled)) == len(filled) and not any(map(_NUMBER.fullmatch, filled))


def header_row(rows: Sequence[Cells]) -> int:
    """The first row that spans the table, unless that is data or a row of group names."""
    width = usual_width(rows)
    used = sorted({at for row in rows if len(row) == width for at in range(width) if row[at]})
    needed = used[1:] or used  # an index column has no name

    def spans(row: Cells) -> bool:
        return len(row) > needed[-1] and all(row[at] for at in needed)

    mostly_filled = [n for n, row in enumerate(rows) if 2 * sum(map(bool, row)) > len(used)]
    first = next((n for n, row in enumerate(rows) if spans(row)), None)
    if first is None:
        return (mostly_filled or [n for n, row in enumerate(rows) if any(row)])[0]
    if looks_like_names(rows[first]):
        return first
    above = [n for n in mostly_filled if n < first and looks_like_names(rows[n])]
    if above:
        return max(above, key=lambda n: sum(map(bool, rows[n])))
    below = rows[first + 1] if first + 1 < len(rows) else []
    grouped = 2 * len(set(rows[first])) <= len(rows[first]) + 1
    return first + 1 if grouped and spans(below) and looks_like_names(below) else first


def find_heading(rows: Sequence[Cells], file_name: str) -> Heading:
    """The heading of a table that starts with these rows, of which some are not empty."""
    at = header_row(rows)
    header, body = rows[at], [row for row in rows[at + 1 :] if any(row)]
    names = {}
    for position, name in enumerate(header):
        cells = [] if name else [row[position] for row in body if position < len(row)]
        row_numbers = position == 0 and all(map(str.isdigit, cells))
        if name or (any(cells) and not row_numbers):
            names[position] = name or f"column_{position + 1}"
    clean_names(names.values())
    has_units = len(body) > 1 and body[0] is rows[at + 1] and _is_units(body[0], body[1])
    if has_units:
        warnings.warn(f"{file_name}: skipped a row of units below the header.", DataWarning, 1)
    return Heading(at, at + 1 + has_units, names)


def _is_units(row: Cells, below: Cells) -> bool:
    """Only words above numbers, and either in brackets or too varied to mean "missing"."""
    pairs = [(cell, under) for cell, under in zip(row, below, strict=False) if cell]
    if any(_NUMBER.fullmatch(cell) or not _NUMBER.fullmatch(under) for cell, under in pairs):
        return False
    return len({cell for cell, _ in pairs}) > 1 or any(_UNIT.fullmatch(cell) for cell, _ in pairs)


def without_totals(chunk: Chunk, file_name: str) -> Chunk:
    """Drop a last row that holds only numbers and a word like Total, found nowhere above it."""
    if chunk.height < 3:
        return chunk
    last = [
        (column.values[int(column.codes[-1])], column.codes) for column in chunk.columns.values()
    ]
    filled = [(text, codes) for cell, codes in last if (text := str(cell or "").strip())]
    words = [(text, codes) for text, codes in filled if not _NUMBER.fullmatch(text)]
    if len(words) != 1 or len(filled) < 2:
        return chunk
    [(word, codes)] = words
    if not _TOTAL.fullmatch(word) or codes[-1] in codes[:-1]:
        return chunk
    warnings.warn(f"{file_name}: skipped the last row, which holds totals.", DataWarning, 1)
    columns = {
        name: column_of_series(column.values.gather(column.codes[:-1]))
        for name, column in chunk.columns.items()
    }
    return replace(chunk, height=chunk.height - 1, columns=columns)
