"""Remove the quoting from CSV bytes, so that the tokenizer need not know about quotes.

A quote opens a cell only at the cell's start, after any spaces. The cell is read by the first of
these rules under which its closing quote comes just before a delimiter or a line end:

1. RFC 4180, where "" stands for a quote.
2. Spark's and MySQL's, where a backslash goes before a quote.
3. No quoting, where the quote is text, as in `"Weird Al" Yankovic`.
"""

from typing import NamedTuple

import numpy as np

from fm_core.io.text.blocks import count_lines, last_line_end
from fm_core.jit.compiler import inline, kernel, read_only, u64

CELL_END, ROW_END = 0xFE, 0xFF
"""These bytes mark the ends of cells and rows in unquoted text. UTF-8 uses neither."""
PADDING = b"\n" * 9
"""This follows a block's bytes, as the kernels need a last line end and eight bytes to read."""
_PADDING_BYTES = len(PADDING)
_QUOTE, _BACKSLASH, _LF, _CR, _SPACE, _UNIT_SEPARATOR = b'"\\\n\r \x1f'
_ROW_LIKE_LIMIT = 5
"""A quoted cell with this many lines that look like rows is taken for an unclosed quote."""
_CLOSED, _AMBIGUOUS, _LITERAL, _UNCLOSED = range(4)
"""What an opening quote turns out to be. An ambiguous cell has lines that look like rows."""


class _Context(NamedTuple):
    """What the kernels know about the text, beside its bytes."""

    delimiter: int
    width: int
    """The number of cells in a row, or 0 if that is not known yet."""
    more_follows: bool
    """Whether the text may stop in the middle of a row."""


class UnquotedText(NamedTuple):
    """The result of `unquote`. Its offsets refer to the original bytes."""

    text: np.ndarray
    """The cells' bytes, separated by CELL_END and ROW_END. Like the original, it is read-only."""
    rows_end: int
    """Where the last whole row ends."""
    open_quote: int
    """The offset of the first quote that never closes, or -1."""
    ambiguous_quote: int
    """The offset of the first quoted cell whose lines look like rows, or -1."""


@inline
def _is_line_end(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@kernel
def _copy_doubled(
    text: np.ndarray, at: int, out: np.ndarray, written: int
) -> tuple[int, int, bool]:
    """Copy the cell at `text[at:]` to `out[written:]` by rule 1.

    Returns the offset of its closing quote, the new `written`, and whether the cell spans lines.
    """
    size, spans_lines = len(text), False
    while at < size:
        byte = text[u64(at)]
        if byte == _QUOTE:
            if at + 1 == size or text[u64(at + 1)] != _QUOTE:
                break
            at += 1
        out[u64(written)] = byte
        at, written, spans_lines = at + 1, written + 1, spans_lines | _is_line_end(byte)
    return at, written, spans_lines


@kernel
def _copy_escaped(text: np.ndarray, at: int, out: np.ndarray, written: int) -> tuple[int, int]:
    """Copy a cell by rule 2. Returns the offset of its closing quote, and the new `written`."""
    while at < len(text) and text[at] != _QUOTE:
        if text[at] == _BACKSLASH and at + 1 < len(text):
            at += text[at + 1] == _QUOTE or text[at + 1] == _BACKSLASH
        out[written] = text[at]
        at, written = at + 1, written + 1
    return at, written


@kernel
def _ends_cell(text: np.ndarray, quote: int, delimiter: int) -> bool:
    """Whether only spaces come between the offset `quote` and a delimiter or line end."""
    at = quote + 1
    while at < len(text) and text[at] == _SPACE and delimiter != _SPACE:
        at += 1
    return quote < len(text) and (
        at == len(text) or text[at] == delimiter or _is_line_end(text[at])
    )


@kernel
def _rows_within(cell: np.ndarray, delimiter: int, column: int, width: int) -> int:
    """Count the line ends in a quoted cell if each line would be a whole row, or return 0.

    The cell is in column `column` of `width`. A row may have one extra delimiter at its end.
    """
    rows, position = 0, column
    for at in range(len(cell)):
        position += cell[at] == delimiter
        if _is_line_end(cell[at]) and not (at and _is_line_end(cell[at - 1])):
            if width < 2 or not width - 1 <= position <= width:
                return 0
            rows, position = rows + 1, 0
    return rows if position == column else 0


@kernel
def _next_line_end(text: np.ndarray, at: int) -> int:
    """Identify the next line end (LF, CR or CR LF) by the sum of its bytes, or return 0."""
    while at < len(text) and not _is_line_end(text[at]):
        at += 1
    if at + _PADDING_BYTES >= len(text):
        return 0
    return int(text[at]) + _LF * (text[at] == _CR and text[at + 1] == _LF)


@kernel
def _copy_quoted(
    text: np.ndarray, at: int, cell: int, column: int, context: _Context, out: np.ndarray
) -> tuple[int, int, int]:
    """Copy the quoted cell whose text starts at `at` to `out[cell:]`, by the rule that fits.

    Returns the offsets at which reading and writing go on, and what the opening quote turned out to
    be.
    """
    delimiter, width, more_follows = context
    rarely_quoted = delimiter < _SPACE  # Programs that write tabs or :: seldom quote.
    end, written, spans_lines = _copy_doubled(text, at, out, cell)
    first_end, closed = end, _ends_cell(text, end, delimiter)
    if not closed:
        end, written = _copy_escaped(text, at, out, cell)
        closed = _ends_cell(text, end, delimiter)
    rows = _rows_within(text[at:end], delimiter, column, width) if closed and spans_lines else 0
    row_end = _next_line_end(text, end) if rows else -1
    if more_follows and (max(first_end, end) + 1 >= len(text) or not row_end):
        return len(text), cell, _CLOSED  # Only the bytes that follow can decide.
    if row_end > 0 and row_end != _next_line_end(text, at):
        rows = 0  # Excel ends a row with CR LF, and a line within a cell with LF.
    if closed and not rows:
        return end + 1, written, _CLOSED
    if closed and not rarely_quoted and (rows < _ROW_LIKE_LIMIT or width < 3):
        return end + 1, written, _AMBIGUOUS
    out[cell] = _QUOTE
    is_text = rarely_quoted or not (spans_lines or first_end == len(text))
    return at, cell + 1, _LITERAL if is_text else _UNCLOSED


@kernel
def _unquote(text: np.ndarray, context: _Context, out: np.ndarray) -> tuple[int, int, int, int]:
    """Copy `text` to `out` without quoting.

    Returns the number of bytes written, and then the three offsets of an `UnquotedText`.
    """
    at = written = cell = column = rows_end = 0
    open_quote = ambiguous_quote = cell_with_quote = -1
    size, delimiter, blank = len(text), context.delimiter, True
    while at < size:
        byte = text[u64(at)]
        at += 1
        if byte > _QUOTE and byte != delimiter:  # This is by far the commonest case.
            out[u64(written)], blank = byte, False
        elif byte == delimiter:
            if delimiter == _SPACE and blank:
                continue  # A run of spaces is one delimiter.
            out[u64(written)], cell, column, blank = CELL_END, written + 1, column + 1, True
        elif byte == _QUOTE and blank:
            end, written, blank = at, cell, False
            while end + 1 < size and text[u64(end)] != _QUOTE and text[u64(end)] > _CR:
                out[u64(written)] = text[u64(end)]
                end, written = end + 1, written + 1
            after = text[u64(end + 1)] if end + 1 < size and text[u64(end)] == _QUOTE else _QUOTE
            if after == delimiter:  # Most quoted cells are this simple.
                out[u64(written)], written = CELL_END, written + 1
                at, cell, column, blank = end + 2, written, column + 1, True
                continue
            if _is_line_end(after):
                if end == at and column == 0:  # A table of one column writes an empty cell so.
                    out[u64(written)], written = CELL_END, written + 1
                at = end + 1
                continue
            opening = at - 1
            at, written, outcome = _copy_quoted(text, at, cell, column, context, out)
            cell_with_quote = cell
            if outcome == _UNCLOSED and open_quote < 0:
                open_quote = opening
            if outcome == _AMBIGUOUS and ambiguous_quote < 0:
                ambiguous_quote = opening
            continue
        elif _is_line_end(byte):
            at += byte == _CR and at < size and text[at] == _LF
            out[u64(written)], cell, column, blank, rows_end = ROW_END, written + 1, 0, True, at
        else:
            if byte == _QUOTE and cell_with_quote != cell:
                if text[u64(at - 2)] == _BACKSLASH:  # Rule 2 also holds outside quotes.
                    written -= 1
                else:
                    cell_with_quote = cell
            out[u64(written)], blank = byte, blank & (byte == _SPACE)
        written += 1
    return written, rows_end, open_quote, ambiguous_quote


def single_byte_delimiter(data: bytes, delimiter: str) -> tuple[bytes, int]:
    """Return the data and its delimiter as one byte, replacing a longer delimiter."""
    if len(delimiter) == 1:
        return data, ord(delimiter)
    return data.replace(delimiter.encode(), bytes([_UNIT_SEPARATOR])), _UNIT_SEPARATOR


def unquote(data: bytes, delimiter: int, width: int, more_follows: bool = False) -> UnquotedText:
    """Remove the quoting from rows of `width` cells. See `_Context` for the arguments."""
    out, context = np.empty(len(data), np.uint8), _Context(delimiter, width, more_follows)
    size, *places = _unquote(np.frombuffer(data, np.uint8), context, out)
    return UnquotedText(read_only(out[:size]), *places)


def last_row_end(data: bytes, delimiter: str, width: int) -> int:
    """Return the offset at which the last whole row ends, or 0 if there is none."""
    if b'"' not in data or len(delimiter) > 1:
        return last_line_end(data)
    return unquote(data, ord(delimiter), width, more_follows=True).rows_end


def first_rows(data: bytes, delimiter: str, count: int) -> tuple[list[list[str]], list[int]]:
    """Return the stripped cells of the first `count` rows, and how many lines each row takes."""
    text = unquote(*single_byte_delimiter(data, delimiter), width=0).text.tobytes()
    rows = text.removesuffix(bytes([ROW_END])).split(bytes([ROW_END]), count)[:count]
    if delimiter == " ":
        rows = [row.removesuffix(bytes([CELL_END])) for row in rows]
    cells = [[cell.decode().strip() for cell in row.split(bytes([CELL_END]))] for row in rows]
    return cells, [count_lines(row) + 1 for row in rows]
