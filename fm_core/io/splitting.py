"""Split CSV bytes into columns.

Cells are hashed where they lie, and only the distinct ones ever become strings. That takes half
the time of parsing every cell with Polars, which also pads short rows without saying so.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numba.cpython.unsafe import numbers

from fm_core.data.csr import CSRBatch, indptr_of, take_rows
from fm_core.data.table import Column
from fm_core.io.blocks import count_lines, count_of
from fm_core.io.quoting import CELL_END, PADDING, ROW_END, one_byte, unquoted
from fm_core.jit.compiler import inline, kernel, u64
from fm_core.jit.hashing import number_distinct, scramble
from fm_core.jit.simd import word

_LF, _SPACE = b"\n "
_EACH_BYTE = 0x0101010101010101
_trailing_zeros: Any = numbers.trailing_zeros


class BadRowError(Exception):
    def __init__(self, lines_before: int, cause: str) -> None:
        self.lines_before, self.cause = lines_before, cause


class Split(NamedTuple):
    columns: list[Column]
    skipped: int  # empty lines that might have been meant as rows
    doubtful_line: int | None  # where a quoted cell starts whose lines all look like rows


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
    text: np.ndarray, cell_end: int, row_end: int, keys: np.ndarray, indptr: np.ndarray
) -> tuple[int, int, int]:
    """Fill keys (width, rows) and starts (rows, width + 1) from text that ends in `row_end`.

    Skips empty cells past the width, and empty lines with too few delimiters to be rows. Returns
    the number of rows, where the first ragged row starts or -1, and how many of the skipped lines
    might have been rows.
    """
    width, row, at, skipped = len(keys), 0, 0, 0
    while at < len(text):
        first, filled = at, _skip_blank_cells(text, at, cell_end, row_end)
        if text[filled] == row_end:
            delimiters = 0
            for place in range(at, filled):
                delimiters += text[place] == cell_end
            if delimiters < max(width - 1, 1):
                at, skipped = filled + 1, skipped + (delimiters > 0 or width == 1)
                continue
        for cell in range(width):
            indptr[u64(row), u64(cell)] = at
            keys[u64(cell), u64(row)], at = _key_and_end(text, at, cell_end, row_end)
            if text[u64(at)] == row_end and cell + 1 < width:
                return row, first, skipped
            at += 1
        indptr[row, width] = at
        at = _skip_blank_cells(text, at - 1, cell_end, row_end)
        if text[at] != row_end:
            return row, first, skipped
        row, at = row + 1, at + 1
    return row, -1, skipped


def split_columns(data: bytes, delimiter: str, positions: Sequence[int]) -> Split:
    """The columns at these positions of UTF-8 rows. No row has cells past the last of them."""
    data, cell_end = one_byte(data, delimiter)
    width, padded_lines, doubtful_line = max(positions) + 1, 0, None
    is_plain = b'"' not in data and b"\r" not in data and delimiter != " "
    if not is_plain or not data.endswith(b"\n") or len(data) < 8:
        padded_lines = len(PADDING) - (data[-1:] not in (b"", b"\n"))
        data += PADDING
    text, row_end = np.frombuffer(data, np.uint8), _LF
    if not is_plain:
        found = unquoted(data, cell_end, width)
        text, cell_end, row_end = found.text, CELL_END, ROW_END
        if found.open_quote >= 0:
            cause = 'a quote opens a cell and never closes it. Write " in a cell as "".'
            raise BadRowError(count_lines(data[: found.open_quote]), cause)
        if found.doubtful_quote >= 0:
            doubtful_line = count_lines(data[: found.doubtful_quote])
    room = min(count_of(text, row_end), len(text) // width + 1)
    keys, indptr = np.empty((width, room), np.uint64), np.empty((room, width + 1), np.uint32)
    n_rows, ragged, skipped = _split(text, cell_end, row_end, keys, indptr)
    if ragged >= 0:
        above, row = text[:ragged].tobytes(), text[ragged:].tobytes().partition(bytes([row_end]))[0]
        count = row.count(cell_end) + 1
        hint = f" Quote any cell that holds {delimiter!r}." if count > width else ""
        raise BadRowError(
            count_lines(above) + above.count(ROW_END),
            f"the header has {width} cells, but this row has {count}.{hint}",
        )
    codes, firsts = zip(*(number_distinct(keys[at, :n_rows]) for at in positions), strict=True)
    cells = [
        rows.astype(np.int64) * (width + 1) + at for at, rows in zip(positions, firsts, strict=True)
    ]
    values = _strings(take_rows(CSRBatch(indptr.ravel(), text), np.concatenate(cells)))
    offsets = indptr_of(np.array([*map(len, firsts)])).tolist()
    columns = [
        Column(values.slice(offset, len(rows)), own)
        for offset, rows, own in zip(offsets, firsts, codes, strict=False)
    ]
    return Split(columns, skipped - padded_lines * (width == 1), doubtful_line)


def _strings(cells: CSRBatch) -> pl.Series:
    """Runs of bytes that each end in a mark, as text."""
    offsets, lengths = pl.Series(cells.indptr[:-1]), pl.Series(np.diff(cells.indptr) - 1)
    return pl.select(
        pl.lit(cells.indices.tobytes()).bin.slice(offsets, lengths).cast(pl.String)
    ).to_series()
