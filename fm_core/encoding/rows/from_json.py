"""Encode plain JSON rows straight from their bytes, with no Python object for any cell.

Rows are plain when each gives every field once, every category is in its vocabulary as written,
no text has an escape, and no number has an exponent or over 15 digits. Nothing is ever refused
here. What is not plain is left for `Encoder.encode_rows`, which gives plain rows the same features.

The parser is a recursive descent. Its functions take the bytes and the offset `at` to read from,
and most return the offset after what they read, or NOT_PLAIN.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from fm_core.data.csr import CSRBatch
from fm_core.encoding.assembler import NO_BAGS
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.rows.layout import RowLayout
from fm_core.encoding.string_array import ENDING, StringArray
from fm_core.jit import hashing
from fm_core.jit.compiler import inline, kernel, u64
from fm_core.jit.hashing import ABSENT, find, find_into, hash_strings

NOT_PLAIN = -1

_QUOTE, _BACKSLASH, _COLON, _COMMA, _MINUS, _POINT, _ZERO, _NINE = b'"\\:,-.09'
_OPEN_ROW, _CLOSE_ROW, _OPEN_LIST, _CLOSE_LIST, _SPACE, _TAB, _NEWLINE, _RETURN = b"{}[] \t\n\r"
_NULL, _TRUE, _FALSE = (tuple(word) for word in (b"null", b"true", b"false"))
_EXACT_DIGITS = 15
"""A float holds this many digits and their power of ten exactly, so the quotient rounds right."""
_SHORTEST_CELL = len('"":1,')


class _Parser(NamedTuple):
    """The parser's lookup tables, and then the buffers that it fills row by row.

    Attributes:
        names: A hash table from a field's name to its position.
        namespaces: uint32. The numbers 0, 1, 2 and so on, one for each field.
        columns: For each field, its place among a row's categories, or ~place among its numbers.
        n_categories: The number of one-hot fields.
        max_length: The most bytes that a category may have.
        last_row_of: For each field, the last row that gave it. This detects a repeated key.
        keys: uint64. Each category's hash, with a spare element at the end for that of a name.
        numbers: Each number, or NaN for null.
    """

    names: np.ndarray
    namespaces: np.ndarray
    columns: np.ndarray
    n_categories: int
    max_length: int
    last_row_of: np.ndarray
    keys: np.ndarray
    numbers: np.ndarray


@inline
def _skip_space(text: np.ndarray, at: int) -> int:
    while text[u64(at)] <= _SPACE and text[u64(at)] in (_SPACE, _TAB, _NEWLINE, _RETURN):
        at += 1
    return at


@inline
def _end_of_text(text: np.ndarray, at: int) -> int:
    """Return the offset of the closing quote, or of whatever makes the text not plain."""
    while text[u64(at)] >= _SPACE and text[u64(at)] != _QUOTE and text[u64(at)] != _BACKSLASH:
        at += 1
    return at


@inline
def _starts_with(text: np.ndarray, at: int, word: tuple[int, ...]) -> bool:
    for offset in range(len(word)):  # noqa: SIM110 (Kernels have no generators.)
        if text[at + offset] != word[offset]:
            return False
    return True


@inline
def _read_number(text: np.ndarray, at: int, whole: bool) -> tuple[float, int]:
    """Return a number and its end, which is NOT_PLAIN if the number is not plain."""
    negative = text[at] == _MINUS
    first = at = at + negative
    digits, scale, point = 0.0, 1.0, NOT_PLAIN
    while _ZERO <= text[at] <= _NINE or (text[at] == _POINT and point < 0 and not whole):
        if text[at] == _POINT:
            point = at
        else:
            digits = 10 * digits + (text[at] - _ZERO)
            scale *= 10 if point >= 0 else 1
        at += 1
    before_point = (at if point < 0 else point) - first
    if before_point < 1 or point == at - 1 or (before_point > 1 and text[first] == _ZERO):
        return 0.0, NOT_PLAIN
    if at - first - (point >= 0) > _EXACT_DIGITS or (negative and digits == 0):
        return 0.0, NOT_PLAIN
    return (-digits if negative else digits) / scale, at


@inline
def _put_key(
    text: np.ndarray, start: int, end: int, field: int, state: _Parser, place: int
) -> None:
    """Hash `text[start:end]` in a field's namespace, and write the hash to `state.keys[place]`."""
    ending, text[end] = text[end], 0
    hash_strings(text[start:], state.namespaces[field : field + 1], state.keys[place : place + 1])
    text[end] = ending


@inline
def _read_category(text: np.ndarray, at: int, field: int, state: _Parser, place: int) -> int:
    """Read a string, null, boolean or integer, and write its hash to `state.keys[place]`."""
    if text[at] == _QUOTE:
        start, end = at + 1, _end_of_text(text, at + 1)
        after = end + 1 if text[end] == _QUOTE and end - start <= state.max_length else NOT_PLAIN
    elif _starts_with(text, at, _NULL):
        start, end, after = at, at, at + len(_NULL)  # The empty text is the missing value.
    elif _starts_with(text, at, _TRUE) or _starts_with(text, at, _FALSE):
        start = at
        end = after = at + (len(_TRUE) if text[at] == _TRUE[0] else len(_FALSE))
    else:
        start = at
        end = after = _read_number(text, at, True)[1]
    if after != NOT_PLAIN:
        _put_key(text, start, end, field, state, place)
    return after


@inline
def _read_cell(text: np.ndarray, at: int, state: _Parser, row: int) -> int:
    """Read one key with its value, and return where they end."""
    if text[at] != _QUOTE:
        return NOT_PLAIN
    end, spare = _end_of_text(text, at + 1), len(state.keys) - 1
    _put_key(text, at + 1, end, 0, state, spare)
    found = find(state.names, state.keys[spare])
    if text[end] != _QUOTE or found == ABSENT or state.last_row_of[found] == row:
        return NOT_PLAIN
    field, at = int(found), _skip_space(text, end + 1)
    if text[at] != _COLON:
        return NOT_PLAIN
    state.last_row_of[field], column, at = row, state.columns[field], _skip_space(text, at + 1)
    if column >= 0:
        return _read_category(text, at, field, state, row * state.n_categories + column)
    place = row * (len(state.columns) - state.n_categories) + ~column
    if _starts_with(text, at, _NULL):
        state.numbers[place] = np.nan
        return at + len(_NULL)
    state.numbers[place], at = _read_number(text, at, False)
    return at


@inline
def _read_row(text: np.ndarray, at: int, state: _Parser, row: int) -> int:
    """Read one JSON object that has as many keys as there are fields."""
    for cell in range(len(state.columns)):
        if text[at] != (_COMMA if cell else _OPEN_ROW):
            return NOT_PLAIN
        at = _read_cell(text, _skip_space(text, at + 1), state, row)
        if at == NOT_PLAIN:
            return at
        at = _skip_space(text, at)
    return at + 1 if text[at] == _CLOSE_ROW else NOT_PLAIN


@inline
def _read_rows(text: np.ndarray, at: int, state: _Parser, first_row: int) -> int:
    """Read one row or a list of them, up to a NUL, and return how many there were."""
    is_list, row = text[at] == _OPEN_LIST, first_row
    while True:
        at = _read_row(text, _skip_space(text, at + is_list), state, row)
        if at == NOT_PLAIN:
            return at
        at, row = _skip_space(text, at), row + 1
        if not is_list or text[at] != _COMMA:
            is_closed = not is_list or text[at] == _CLOSE_LIST
            return row - first_row if is_closed and text[at + is_list] == 0 else NOT_PLAIN


@kernel
def _read_texts(
    text: np.ndarray, indptr: np.ndarray, table: np.ndarray, parts: Any, out: tuple[Any, Any]
) -> int:
    """Parse the NUL-ended JSON texts in `text`, and return the number of rows in the plain ones.

    Text i starts at `indptr[i] + i`. `parts` holds the attributes of `_Parser` as a plain
    tuple, which Numba unboxes faster. The kernel fills the state's buffers and both arrays of
    `out`: each category's feature, and each text's number of rows or NOT_PLAIN.
    """
    state, (found, row_counts), row = _Parser(*parts), out, 0
    for index in range(len(row_counts)):
        state.last_row_of[:] = NOT_PLAIN
        n_rows = _read_rows(text, indptr[index] + index, state, row)
        cells = slice(row * state.n_categories, (row + max(n_rows, 0)) * state.n_categories)
        if find_into(table, state.keys[cells], found[cells]):
            n_rows = NOT_PLAIN
        row_counts[index] = n_rows
        row += max(n_rows, 0)
    return row


class JSONRowEncoder:
    """Encodes JSON bytes for a model whose cells are all one category or one plain number."""

    def __init__(self, layout: RowLayout, max_length: int) -> None:
        self._table, self._assembler = layout.hash_table, layout.assembler
        self._n_numbers, self._n_categories = len(layout.splines), len(layout.one_hot)
        positions = np.arange(len(layout.names), dtype=np.uint32)
        is_number = np.array([at not in layout.one_hot for at in range(len(positions))])
        columns = np.where(is_number, -np.cumsum(is_number), np.cumsum(~is_number) - 1)
        names = hashing.build_table(StringArray.of(layout.names).keys(), positions)
        self._lookups = names, positions, columns, self._n_categories, max_length

    @classmethod
    def of(cls, encoder: Encoder, longest_text: int) -> Self | None:
        """Return one with its kernels loaded, or None if the model's fields do not allow it."""
        layout = RowLayout(encoder.fields, encoder.hash_table)
        n_plain = len(layout.one_hot) + sum(field.floats_pass_through for field in layout.splines)
        if n_plain < encoder.n_fields or "\0" in "".join(layout.names):
            return None
        json_encoder = cls(layout, longest_text)
        json_encoder.encode([b"{}"])
        return json_encoder

    def encode(self, texts: Sequence[bytes]) -> tuple[CSRBatch, list[int]]:
        """Return the rows of the plain texts, and each text's number of rows or NOT_PLAIN.

        A text is one JSON row or a list of them, and holds no NUL.
        """
        text = np.frombuffer(bytearray(b"\0").join([*texts, ENDING.encode()]), np.uint8)
        indptr = np.array([0, *accumulate(map(len, texts))])
        n_numbers, n_categories = self._n_numbers, self._n_categories
        max_rows = len(text) // (_SHORTEST_CELL * (n_numbers + n_categories)) + 1
        keys = np.empty(max_rows * n_categories + 1, np.uint64)
        numbers, found = np.empty(max_rows * n_numbers), np.empty(len(keys), np.uint32)
        row_counts = np.empty(len(texts), np.int64)
        state = (*self._lookups, np.empty(n_numbers + n_categories, np.int64), keys, numbers)
        n_rows = _read_texts(text, indptr, self._table, state, (found, row_counts))
        by_field = numbers[: n_rows * n_numbers].reshape(n_rows, n_numbers).T.ravel()
        rows = self._assembler.assemble(n_rows, found[: n_rows * n_categories], by_field, NO_BAGS)
        return rows, row_counts.tolist()
