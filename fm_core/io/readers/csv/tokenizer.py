"""The CSV tokenizer, which splits a block of rows into dictionary-encoded columns.

Cells are hashed in place, and only the distinct ones ever become strings. That takes half the time
of parsing every cell with Polars, which also pads short rows without saying so.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numba.cpython.unsafe import numbers

from fm_core.data.csr import CSRBatch, indptr_of, take_rows
from fm_core.data.table import Column
from fm_core.io.notes import pluralize
from fm_core.io.readers.csv import quoting
from fm_core.io.text.blocks import TextBlock, count_byte, count_lines
from fm_core.jit.compiler import inline, kernel, u64
from fm_core.jit.hashing import factorize, mix64
from fm_core.jit.simd import load_u64

_LF, _SPACE = b"\n "
_EACH_BYTE = 0x0101010101010101
_trailing_zeros: Any = numbers.trailing_zeros


@inline
def _match_bytes(packed: int, mark: int) -> int:
    """Set the top bit of each of the eight `packed` bytes that equals `mark` (a SWAR test).

    Only the lowest bit that is set is reliable.
    """
    others = packed ^ (u64(mark) * u64(_EACH_BYTE))
    return (others - u64(_EACH_BYTE)) & ~others & (u64(_EACH_BYTE) << u64(7))


@inline
def _hash_cell(text: np.ndarray, at: int, cell_end: int, row_end: int) -> tuple[int, int]:
    """Hash the cell that starts at `at`, and return its key and the offset of its end.

    A bit is set just above the cell's last byte, so that trailing NUL bytes change the key.
    """
    key, last_word = u64(_EACH_BYTE), len(text) - 8
    while True:
        if at <= last_word:
            packed = load_u64(text, at)
        else:
            packed = load_u64(text, last_word) >> u64(8 * (at - last_word))
        ends = _match_bytes(packed, cell_end) | _match_bytes(packed, row_end)
        if ends:
            end = u64(_trailing_zeros(ends))
            above = u64(1) << (end - u64(7))
            return key ^ (packed & (above - u64(1)) | above), at + int(np.intp(end >> u64(3)))
        key, at = mix64(key ^ packed), at + 8


@inline
def _skip_blank_cells(text: np.ndarray, at: int, cell_end: int, row_end: int) -> int:
    """Return the offset of the row's next byte that is neither blank nor a delimiter."""
    while text[at] != row_end and (text[at] <= _SPACE or text[at] == cell_end):
        at += 1
    return at


@kernel
def _tokenize(
    text: np.ndarray, cell_end: int, row_end: int, keys: np.ndarray, offsets: np.ndarray
) -> tuple[int, int, int]:
    """Hash every cell of `text`, which must end in the byte `row_end`.

    Fills `keys`, of shape (width, rows), with the hashes. Fills `offsets`, of shape (rows, width +
    1), with where each cell starts and where the row ends. Empty cells past the width are ignored,
    and so are blank lines with too few delimiters to be rows.

    Returns the number of rows, the offset of the first ragged row or -1, and how many of the
    ignored lines might have been meant as rows.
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
            offsets[u64(row), u64(cell)] = at
            keys[u64(cell), u64(row)], at = _hash_cell(text, at, cell_end, row_end)
            if text[u64(at)] == row_end and cell + 1 < width:
                return row, first, skipped
            at += 1
        offsets[row, width] = at
        at = _skip_blank_cells(text, at - 1, cell_end, row_end)
        if text[at] != row_end:
            return row, first, skipped
        row, at = row + 1, at + 1
    return row, -1, skipped


def tokenize(
    block: TextBlock, delimiter: str, positions: Sequence[int]
) -> tuple[list[Column], list[str]]:
    """Return the block's columns at these positions, and notes about anything doubtful.

    No row may have data past the last position. A block without quotes or carriage returns is
    tokenized as it is. Any other block is first copied without its quoting.
    """
    data, cell_end = quoting.single_byte_delimiter(block.text(), delimiter)
    width, padded_lines, notes = max(positions) + 1, 0, []
    is_plain = b'"' not in data and b"\r" not in data and delimiter != " "
    if not is_plain or not data.endswith(b"\n") or len(data) < 8:
        padded_lines = len(quoting.PADDING) - (data[-1:] not in (b"", b"\n"))
        data += quoting.PADDING
    text, row_end = np.frombuffer(data, np.uint8), _LF
    if not is_plain:
        text, _, open_quote, ambiguous_quote = quoting.unquote(data, cell_end, width)
        cell_end, row_end = quoting.CELL_END, quoting.ROW_END
        if open_quote >= 0:
            cause = 'a quote opens a cell and never closes it. Write " in a cell as "".'
            raise block.error(count_lines(data[:open_quote]), cause)
        if ambiguous_quote >= 0:
            notes.append(
                f"{block.locate(count_lines(data[:ambiguous_quote]))}: read lines that look like "
                'rows as one quoted cell. If they are rows, quote each cell that holds a " and '
                'write that as "".'
            )
    max_rows = min(count_byte(text, row_end), len(text) // width + 1)
    keys = np.empty((width, max_rows), np.uint64)
    offsets = np.empty((max_rows, width + 1), np.uint32)
    n_rows, ragged, skipped = _tokenize(text, cell_end, row_end, keys, offsets)
    if ragged >= 0:
        above, row = text[:ragged].tobytes(), text[ragged:].tobytes().partition(bytes([row_end]))[0]
        count = row.count(cell_end) + 1
        hint = f" Quote any cell that holds {delimiter!r}." if count > width else ""
        cause = f"the header has {width} cells, but this row has {count}.{hint}"
        raise block.error(count_lines(above) + above.count(quoting.ROW_END), cause)
    if skipped := skipped - padded_lines * (width == 1):
        notes.insert(0, f"{block.file.path.name}: skipped {pluralize(skipped, 'blank line')}.")
    return _dictionary_encode(text, keys[:, :n_rows], offsets, positions), notes


def _dictionary_encode(
    text: np.ndarray, keys: np.ndarray, offsets: np.ndarray, positions: Sequence[int]
) -> list[Column]:
    """Turn the output of `_tokenize` into columns, decoding each distinct cell once."""
    codes, firsts = zip(*(factorize(keys[at]) for at in positions), strict=True)
    step = offsets.shape[1]
    cells = [rows.astype(np.int64) * step + at for at, rows in zip(positions, firsts, strict=True)]
    values = _strings(take_rows(CSRBatch(offsets.ravel(), text), np.concatenate(cells)))
    starts = indptr_of(np.array([*map(len, firsts)])).tolist()
    return [
        Column(values.slice(start, len(rows)), column_codes)
        for start, rows, column_codes in zip(starts, firsts, codes, strict=False)
    ]


def _strings(cells: CSRBatch) -> pl.Series:
    """Decode byte ranges as strings, without the delimiter or row end that closes each."""
    offsets, lengths = pl.Series(cells.indptr[:-1]), pl.Series(np.diff(cells.indptr) - 1)
    strings = pl.lit(cells.indices.tobytes()).bin.slice(offsets, lengths).cast(pl.String)
    return pl.select(strings).to_series()
