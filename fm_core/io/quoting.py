"""Take the quoting out of CSV bytes.

A quote opens a cell only at its start, after any spaces. The cell is read by the first of these
rules under which its closing quote comes just before a delimiter or a line end:

1. RFC 4180, where "" stands for a quote.
2. Spark's and MySQL's, where a backslash goes before a quote.
3. No quoting: the quote is text, as in `"Weird Al" Yankovic`.
"""

from typing import NamedTuple

import numpy as np

from fm_core.io.blocks import count_lines, end_of_lines
from fm_core.jit.compiler import inline, kernel, u64

CELL_END, ROW_END = 0xFE, 0xFF  # in unquoted text; UTF-8 uses neither
PADDING = b"\n" * 9  # after a block's bytes: kernels need a last line end, and one word to read
_PADDING_BYTES = len(PADDING)
_QUOTE, _BACKSLASH, _LF, _CR, _SPACE, _UNIT_SEPARATOR = b'"\\\n\r \x1f'
# A cell of text may have a few lines with as many commas as a row has, but not this many.
_SURELY_ROWS = 5
# What an opening quote turns out to be. A doubtful cell has lines that look like rows.
_CLOSED, _DOUBTFUL, _TEXT, _OPEN = range(4)


class _Shape(NamedTuple):
    delimiter: int
    width: int  # the cells in a row, or 0 if that is not known yet
    more_follows: bool


class Unquoted(NamedTuple):
    text: np.ndarray  # with CELL_END and ROW_END as marks
    rows_end: int  # where the last whole row ends in the original
    open_quote: int  # where the first quote is that never closes, or -1
    doubtful_quote: int  # where the first quoted cell is whose lines look like rows, or -1


@inline
def _is_line_end(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@kernel
def _copy_doubled(
    text: np.ndarray, at: int, plain: np.ndarray, written: int
) -> tuple[int, int, bool]:
    """Copy a cell by rule 1. Returns its end, the new `written`, and whether it spans lines."""
    size, spans_lines = len(text), False
    while at < size:
        byte = text[u64(at)]
        if byte == _QUOTE:
            if at + 1 == size or text[u64(at + 1)] != _QUOTE:
                break
            at += 1
        plain[u64(written)] = byte
        at, written, spans_lines = at + 1, written + 1, spans_lines | _is_line_end(byte)
    return at, written, spans_lines


@kernel
def _copy_escaped(text: np.ndarray, at: int, plain: np.ndarray, written: int) -> tuple[int, int]:
    """Copy a cell by rule 2. Returns its end, and the new `written`."""
    while at < len(text) and text[at] != _QUOTE:
        if text[at] == _BACKSLASH and at + 1 < len(text):
            at += text[at + 1] == _QUOTE or text[at + 1] == _BACKSLASH
        plain[written] = text[at]
        at, written = at + 1, written + 1
    return at, written


@kernel
def _ends_cell(text: np.ndarray, quote: int, delimiter: int) -> bool:
    at = quote + 1
    while at < len(text) and text[at] == _SPACE and delimiter != _SPACE:
        at += 1
    return quote < len(text) and (
        at == len(text) or text[at] == delimiter or _is_line_end(text[at])
    )


@kernel
def _rows_within(cell: np.ndarray, delimiter: int, column: int, width: int) -> int:
    """The line ends in a quoted cell if each line would be a whole row without quotes, or 0."""
    rows, position = 0, column
    for at in range(len(cell)):
        position += cell[at] == delimiter
        if _is_line_end(cell[at]) and not (at and _is_line_end(cell[at - 1])):
            if width < 2 or not width - 1 <= position <= width:  # a row may end in a delimiter
                return 0
            rows, position = rows + 1, 0
    return rows if position == column else 0


@kernel
def _next_line_end(text: np.ndarray, at: int) -> int:
    """The bytes of the next line end, added up. 0 if the text ends there."""
    while at < len(text) and not _is_line_end(text[at]):
        at += 1
    if at + _PADDING_BYTES >= len(text):
        return 0
    return int(text[at]) + _LF * (text[at] == _CR and text[at + 1] == _LF)


@kernel
def _copy_quoted(
    text: np.ndarray, at: int, cell: int, column: int, shape: _Shape, plain: np.ndarray
) -> tuple[int, int, int]:
    """Copy the cell whose text starts at `at` to plain[cell:], by whichever rule fits.

    Returns where reading goes on, the new `written`, and one of the outcomes above.
    """
    delimiter, width, more_follows = shape
    seldom_quoted = delimiter < _SPACE  # most programs that write tabs or :: never quote
    end, written, spans_lines = _copy_doubled(text, at, plain, cell)
    first_end, closed = end, _ends_cell(text, end, delimiter)
    if not closed:
        end, written = _copy_escaped(text, at, plain, cell)
        closed = _ends_cell(text, end, delimiter)
    rows = _rows_within(text[at:end], delimiter, column, width) if closed and spans_lines else 0
    row_end = _next_line_end(text, end) if rows else -1
    if more_follows and (max(first_end, end) + 1 >= len(text) or not row_end):
        return len(text), cell, _CLOSED  # only the bytes to come can tell
    if row_end > 0 and row_end != _next_line_end(text, at):
        rows = 0  # Excel ends a row with CR LF, and a line within a cell with LF
    if closed and not rows:
        return end + 1, written, _CLOSED
    if closed and not seldom_quoted and (rows < _SURELY_ROWS or width < 3):
        return end + 1, written, _DOUBTFUL
    plain[cell] = _QUOTE
    is_text = seldom_quoted or not (spans_lines or first_end == len(text))
    return at, cell + 1, _TEXT if is_text else _OPEN


@kernel
def _unquote(text: np.ndarray, shape: _Shape, plain: np.ndarray) -> tuple[int, int, int, int]:
    """Copy `text` to `plain`. Returns the bytes written, then the rest of an `Unquoted`."""
    at = written = cell = column = rows_end = 0
    open_quote = doubtful_quote = cell_with_quote = -1
    size, delimiter, blank = len(text), shape.delimiter, True
    while at < size:
        byte = text[u64(at)]
        at += 1
        if byte > _QUOTE and byte != delimiter:  # by far the commonest
            plain[u64(written)], blank = byte, False
        elif byte == delimiter:
            if delimiter == _SPACE and blank:
                continue  # a run of spaces is one delimiter
            plain[u64(written)], cell, column, blank = CELL_END, written + 1, column + 1, True
        elif byte == _QUOTE and blank:
            end, written, blank = at, cell, False
            while end + 1 < size and text[u64(end)] != _QUOTE and text[u64(end)] > _CR:
                plain[u64(written)] = text[u64(end)]
                end, written = end + 1, written + 1
            after = text[u64(end + 1)] if end + 1 < size and text[u64(end)] == _QUOTE else _QUOTE
            if after == delimiter:  # most cells need no further look
                plain[u64(written)], written = CELL_END, written + 1
                at, cell, column, blank = end + 2, written, column + 1, True
                continue
            if _is_line_end(after):
                if end == at and column == 0:  # how a table of one column writes an empty cell
                    plain[u64(written)], written = CELL_END, written + 1
                at = end + 1
                continue
            opening = at - 1
            at, written, outcome = _copy_quoted(text, at, cell, column, shape, plain)
            cell_with_quote = cell
            if outcome == _OPEN and open_quote < 0:
                open_quote = opening
            if outcome == _DOUBTFUL and doubtful_quote < 0:
                doubtful_quote = opening
            continue
        elif _is_line_end(byte):
            at += byte == _CR and at < size and text[at] == _LF
            plain[u64(written)], cell, column, blank, rows_end = ROW_END, written + 1, 0, True, at
        else:
            if byte == _QUOTE and cell_with_quote != cell:
                if text[u64(at - 2)] == _BACKSLASH:  # rule 2 holds outside quotes too
                    written -= 1
                else:
                    cell_with_quote = cell
            plain[u64(written)], blank = byte, blank & (byte == _SPACE)
        written += 1
    return written, rows_end, open_quote, doubtful_quote


def one_byte(data: bytes, delimiter: str) -> tuple[bytes, int]:
    """The rows and their delimiter, which the kernels need as a single byte."""
    if len(delimiter) == 1:
        return data, ord(delimiter)
    return data.replace(delimiter.encode(), bytes([_UNIT_SEPARATOR])), _UNIT_SEPARATOR


def unquoted(data: bytes, delimiter: int, width: int, more_follows: bool = False) -> Unquoted:
    plain, shape = np.empty(len(data), np.uint8), _Shape(delimiter, width, more_follows)
    size, *places = _unquote(np.frombuffer(data, np.uint8), shape, plain)
    plain.flags.writeable = False  # as bytes are, so that kernels compile once
    return Unquoted(plain[:size], *places)


def end_of_rows(data: bytes, delimiter: str, width: int) -> int:
    """Where the last whole row ends, or 0."""
    if b'"' not in data or len(delimiter) > 1:
        return end_of_lines(data)
    return unquoted(data, ord(delimiter), width, more_follows=True).rows_end


def first_rows(data: bytes, delimiter: str, count: int) -> tuple[list[list[str]], list[int]]:
    """The stripped cells of the first rows of UTF-8 text, and how many lines each row takes."""
    text = unquoted(*one_byte(data, delimiter), width=0).text.tobytes()
    rows = text.removesuffix(bytes([ROW_END])).split(bytes([ROW_END]), count)[:count]
    if delimiter == " ":
        rows = [row.removesuffix(bytes([CELL_END])) for row in rows]
    cells = [[cell.decode().strip() for cell in row.split(bytes([CELL_END]))] for row in rows]
    return cells, [count_lines(row) + 1 for row in rows]
