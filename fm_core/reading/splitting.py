"""Split CSV bytes into columns, by the csv module's rules.

Cells are hashed where they lie, and only the distinct ones ever become strings. That takes half
the time of parsing every cell with Polars, which also pads short rows without saying so.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numba.cpython.unsafe import numbers

from fm_core.compiled.hashing import number_distinct, scramble
from fm_core.compiled.jit import inline, kernel, u64
from fm_core.compiled.lanes import word
from fm_core.dataset import Rows, starts_of, take_rows
from fm_core.reading.blocks import count_lines, count_of, end_of_lines
from fm_core.table import Column

_QUOTE, _LF, _CR, _SPACE = b'"\n\r '
_CELL_END, _ROW_END = 0xFE, 0xFF  # in unquoted text; UTF-8 uses neither
_EACH_BYTE = 0x0101010101010101
_trailing_zeros: Any = numbers.trailing_zeros


class BadRowError(Exception):
    def __init__(self, lines_before: int, cause: str) -> None:
        self.lines_before, self.cause = lines_before, cause


@kernel
def _unquote(text: np.ndarray, delimiter: int, plain: np.ndarray) -> tuple[int, int, int]:
    """Copy `text` to `plain` without its quoting, and with _CELL_END and _ROW_END as marks.

    A quote opens a cell only at its start, after any spaces; elsewhere it is text. Returns the
    bytes written, where the last whole row of `text` ends, and where the first quote is that
    never closes, or -1.
    """
    at = written = cell = rows_end = 0
    open_quote, size, blank = -1, len(text), True
    while at < size:
        byte = text[u64(at)]
        at += 1
        if byte == _QUOTE and blank:
            opening, written, spans_lines, blank = at - 1, cell, False, False
            while at < size:
                byte = text[u64(at)]
                if byte == _QUOTE:
                    if at + 1 == size or text[u64(at + 1)] != _QUOTE:
                        break
                    at += 1
                plain[u64(written)] = byte
                at, written, spans_lines = at + 1, written + 1, spans_lines | (byte == _LF)
            after = text[at + 1] if at + 1 < size else _LF
            ends_cell = (after == delimiter) | (after == _LF) | (after == _CR) | (after == _SPACE)
            if open_quote < 0 and (at == size or (spans_lines and not ends_cell)):
                open_quote = opening
            at += 1
            continue
        if byte == delimiter:
            plain[u64(written)], cell, blank = _CELL_END, written + 1, True
        elif (byte == _LF) | (byte == _CR):
            at += byte == _CR and at < size and text[at] == _LF
            plain[u64(written)], cell, blank, rows_end = _ROW_END, written + 1, True, at
        else:
            plain[u64(written)], blank = byte, blank & (byte == _SPACE)
        written += 1
    return written, rows_end, open_quote


@inline
def _places_of(letters: int, mark: int) -> int:
    """The top bit of each byte that equals `mark`. Only the lowest such bit is sure."""
    others = letters ^ (u64(mark) * u64(_EACH_BYTE))
    return (others - u64(_EACH_BYTE)) & ~others & (u64(_EACH_BYTE) << u64(7))


@inline
def _key_and_end(text: np.ndarray, at: int, cell_end: int, row_end: int) -> tuple[int, int]:
    key, last_word = u64(_EACH_BYTE), len(text) - 8
    while True:
        letters = (
            word(text, at)
            if at <= last_word
            else word(text, last_word) >> u64(8 * (at - last_word))
        )
        ends = _places_of(letters, cell_end) | _places_of(letters, row_end)
        if ends:
            end = u64(_trailing_zeros(ends))
            # The bit above the letters keeps "a" apart from "a\0".
            above = u64(1) << (end - u64(7))
            return key ^ (letters & (above - u64(1)) | above), at + int(np.intp(end >> u64(3)))
        key, at = scramble(key ^ letters), at + 8


@inline
def _skip_blank_cells(text: np.ndarray, at: int, cell_end: int, row_end: int) -> int:
    while text[at] != row_end and (text[at] <= _SPACE or text[at] == cell_end):
        at += 1
    return at


@kernel
def _split(
    text: np.ndarray, cell_end: int, row_end: int, keys: np.ndarray, starts: np.ndarray
) -> tuple[int, int]:
    """Fill keys (width, rows) and starts (rows, width + 1) from text that ends in `row_end`.

    Skips empty rows and empty cells past the width. Returns the number of rows, and where the
    first ragged row starts, or -1.
    """
    width, row, at = len(keys), 0, 0
    while at < len(text):
        first, filled = at, _skip_blank_cells(text, at, cell_end, row_end)
        if text[filled] == row_end:
            at = filled + 1
            continue
        for cell in range(width):
            starts[u64(row), u64(cell)] = at
            keys[u64(cell), u64(row)], at = _key_and_end(text, at, cell_end, row_end)
            if text[u64(at)] == row_end and cell + 1 < width:
                return row, first
            at += 1
        starts[row, width] = at
        at = _skip_blank_cells(text, at - 1, cell_end, row_end)
        if text[at] != row_end:
            return row, first
        row, at = row + 1, at + 1
    return row, -1


def _unquoted(data: bytes, delimiter: str) -> tuple[np.ndarray, int, int]:
    plain = np.empty(len(data), np.uint8)
    size, rows_end, open_quote = _unquote(np.frombuffer(data, np.uint8), ord(delimiter), plain)
    plain.flags.writeable = False  # as bytes are, so that kernels compile once
    return plain[:size], rows_end, open_quote


def end_of_rows(data: bytes, delimiter: str) -> int:
    """Where the last whole row ends, or 0."""
    return _unquoted(data, delimiter)[1] if b'"' in data else end_of_lines(data)


def split_columns(data: bytes, delimiter: str, positions: Sequence[int]) -> list[Column]:
    """The columns at these positions of UTF-8 rows. No row has cells past the last of them."""
    if b'"' in data or b"\r" in data or not data.endswith(b"\n") or len(data) < 8:
        data += b"\n" * 9  # the kernel needs a last line end, and one word to read
    text, cell_end, row_end = np.frombuffer(data, np.uint8), ord(delimiter), _LF
    if b'"' in data or b"\r" in data:
        (text, _, open_quote), cell_end, row_end = _unquoted(data, delimiter), _CELL_END, _ROW_END
        if open_quote >= 0:
            cause = 'a quote opens a cell and never closes it. Write " in a cell as "".'
            raise BadRowError(count_lines(data[:open_quote]), cause)
    width = max(positions) + 1
    room = min(count_of(text, row_end), len(text) // width + 1)
    keys, starts = np.empty((width, room), np.uint64), np.empty((room, width + 1), np.uint32)
    height, ragged = _split(text, cell_end, row_end, keys, starts)
    if ragged >= 0:
        above, row = text[:ragged].tobytes(), text[ragged:].tobytes().partition(bytes([row_end]))[0]
        found = row.count(cell_end) + 1
        hint = f" Quote any cell that holds {delimiter!r}." if found > width else ""
        raise BadRowError(
            count_lines(above) + above.count(_ROW_END),
            f"the header has {width} cells, but this row has {found}.{hint}",
        )
    codes, firsts = zip(*(number_distinct(keys[at, :height]) for at in positions), strict=True)
    cells = [
        rows.astype(np.int64) * (width + 1) + at for at, rows in zip(positions, firsts, strict=True)
    ]
    values = _strings(take_rows(Rows(starts.ravel(), text), np.concatenate(cells)))
    offsets = starts_of(np.array([*map(len, firsts)])).tolist()
    return [
        Column(values.slice(offset, len(rows)), own)
        for offset, rows, own in zip(offsets, firsts, codes, strict=False)
    ]


def _strings(cells: Rows) -> pl.Series:
    """Runs of bytes that each end in a mark, as text."""
    offsets, lengths = pl.Series(cells.starts[:-1]), pl.Series(np.diff(cells.starts) - 1)
    return pl.select(
        pl.lit(cells.ids.tobytes()).bin.slice(offsets, lengths).cast(pl.String)
    ).to_series()
