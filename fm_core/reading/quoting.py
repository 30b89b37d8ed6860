"""Scan CSV bytes for where rows end, and for anything that Polars would misread.

The rules are the csv module's: a quote opens a cell only at its start, after any spaces.
"""

from typing import NamedTuple

import numpy as np

from fm_core.compiled.jit import kernel, u64

_QUOTE, _LF, _CR, _SPACE = b'"\n\r '


class Scan(NamedTuple):
    line_feeds: int  # outside quotes
    delimiters: int  # outside quotes
    oddities: int  # stray quotes, and rows that end in a lone carriage return
    end: int  # of the last whole row; found only where there are quotes
    open_quote: int  # the place of the first quote that is never properly closed, or -1


@kernel
def _count(data: np.ndarray, delimiter: int) -> tuple[int, int, int, int, int]:
    line_feeds = delimiters = oddities = np.int32(0)
    for at in range(u64(max(len(data) - 1, 0))):
        line_feeds = np.int32(line_feeds + (data[at] == _LF))
        delimiters = np.int32(delimiters + (data[at] == delimiter))
        oddities = np.int32(oddities + ((data[at] == _CR) & (data[at + u64(1)] != _LF)))
    return line_feeds + 1, delimiters, oddities, 0, -1


@kernel
def _follow_quotes(data: np.ndarray, delimiter: int) -> tuple[int, int, int, int, int]:
    line_feeds = delimiters = oddities = end = cell = at = 0
    open_quote, size = -1, len(data)
    while at < size:
        byte = data[u64(at)]
        at += 1
        if byte == delimiter:
            delimiters, cell = delimiters + 1, at
        elif byte == _LF:
            line_feeds, cell, end = line_feeds + 1, at, at
        elif byte == _CR and at < size and data[at] != _LF:
            oddities, cell, end = oddities + 1, at, at
        elif byte == _QUOTE:
            opening, spans_lines = at - 1, False
            oddities += cell != opening
            while data[cell] == _SPACE:
                cell += 1
            if cell != opening:
                continue
            while at < size and (
                data[u64(at)] != _QUOTE or (at + 1 < size and data[at + 1] == _QUOTE)
            ):
                spans_lines |= data[u64(at)] == _LF
                at += 1 + (data[u64(at)] == _QUOTE)
            unclosed, at = at >= size, at + 1
            after = data[at] if at < size else _LF
            mid_cell = (after != delimiter) & (after != _LF) & (after != _CR)
            oddities += mid_cell
            if open_quote < 0 and (unclosed or (mid_cell and spans_lines and after != _SPACE)):
                open_quote = opening
    return line_feeds, delimiters, oddities, end, open_quote


def scan(data: bytes, delimiter: str) -> Scan:
    """Counts are right for bytes that end in a line feed."""
    scanner = _follow_quotes if b'"' in data else _count
    return Scan(*scanner(np.frombuffer(data, np.uint8), np.uint8(ord(delimiter))))
