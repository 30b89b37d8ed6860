"""Encoding plain JSON rows straight from their bytes, with no Python object for any cell.

Rows are plain when each gives every field once, every category is in its vocabulary as written,
no text has an escape, and no number has an exponent or over 15 digits. Nothing is ever refused
here: what is not plain is left for `Encoder.encode_rows`, which gives plain rows the same features.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from fm_core.data.csr import CSRBatch
from fm_core.encoding.assembly import NO_LISTS, RowAssembler
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.string_array import ENDING, StringArray
from fm_core.jit import hashing
from fm_core.jit.compiler import inline, kernel, u64
from fm_core.jit.hashing import ABSENT, fill_found, fill_text_keys, find

NOT_PLAIN = -1

_QUOTE, _BACKSLASH, _COLON, _COMMA, _MINUS, _POINT, _ZERO, _NINE = b'"\\:,-.09'
_OPEN_ROW, _CLOSE_ROW, _OPEN_LIST, _CLOSE_LIST, _SPACE, _TAB, _NEWLINE, _RETURN = b"{}[] \t\n\r"
_NULL, _TRUE, _FALSE = (tuple(word) for word in (b"null", b"true", b"false"))
_EXACT_DIGITS = 15  # a float holds these, and a power of ten, exactly; so their ratio is right
_SHORTEST_CELL = len('"":1,')


class _Work(NamedTuple):
    """The kernel's tables, then what it fills. Cells lie row by row."""

    names: np.ndarray  # a hash table from a field's name to its position
    spaces: np.ndarray  # uint32: 0, 1, 2...
    columns: np.ndarray  # by position: the place among a row's categories, or ~place among numbers
    categories: int
    longest: int
    last_row_of: np.ndarray  # by position; tells a repeated key
    keys: np.ndarray  # uint64, with a spare at the end for the key of a name
    numbers: np.ndarray


@inline
def _after_space(text: np.ndarray, at: int) -> int:
    while text[u64(at)] <= _SPACE and text[u64(at)] in (_SPACE, _TAB, _NEWLINE, _RETURN):
        at += 1
    return at


@inline
def _end_of_text(text: np.ndarray, at: int) -> int:
    """The closing quote, or whatever makes the text not plain."""
    while text[u64(at)] >= _SPACE and text[u64(at)] != _QUOTE and text[u64(at)] != _BACKSLASH:
        at += 1
    return at


@inline
def _spells(text: np.ndarray, at: int, word: tuple[int, ...]) -> bool:
    for offset in range(len(word)):  # noqa: SIM110 (kernels have no generators)
        if text[at + offset] != word[offset]:
            return False
    return True


@inline
def _read_number(text: np.ndarray, at: int, whole: bool) -> tuple[float, int]:
    """A number and its end, or NOT_PLAIN."""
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
def _put_key(text: np.ndarray, start: int, end: int, space: int, work: _Work, place: int) -> None:
    ending, text[end] = text[end], 0
    fill_text_keys(text[start:], work.spaces[space : space + 1], work.keys[place : place + 1])
    text[end] = ending


@inline
def _read_category(text: np.ndarray, at: int, field: int, work: _Work, place: int) -> int:
    if text[at] == _QUOTE:
        start, end = at + 1, _end_of_text(text, at + 1)
        after = end + 1 if text[end] == _QUOTE and end - start <= work.longest else NOT_PLAIN
    elif _spells(text, at, _NULL):
        start, end, after = at, at, at + len(_NULL)  # the empty text is the missing value
    elif _spells(text, at, _TRUE) or _spells(text, at, _FALSE):
        start = at
        end = after = at + (len(_TRUE) if text[at] == _TRUE[0] else len(_FALSE))
    else:
        start = at
        end = after = _read_number(text, at, True)[1]
    if after != NOT_PLAIN:
        _put_key(text, start, end, field, work, place)
    return after


@inline
def _read_cell(text: np.ndarray, at: int, work: _Work, row: int) -> int:
    """Read one key with its value, and return where they end."""
    if text[at] != _QUOTE:
        return NOT_PLAIN
    end, spare = _end_of_text(text, at + 1), len(work.keys) - 1
    _put_key(text, at + 1, end, 0, work, spare)
    found = find(work.names, work.keys[spare])
    if text[end] != _QUOTE or found == ABSENT or work.last_row_of[found] == row:
        return NOT_PLAIN
    field, at = int(found), _after_space(text, end + 1)
    if text[at] != _COLON:
        return NOT_PLAIN
    work.last_row_of[field], column, at = row, work.columns[field], _after_space(text, at + 1)
    if column >= 0:
        return _read_category(text, at, field, work, row * work.categories + column)
    place = row * (len(work.columns) - work.categories) + ~column
    if _spells(text, at, _NULL):
        work.numbers[place] = np.nan
        return at + len(_NULL)
    work.numbers[place], at = _read_number(text, at, False)
    return at


@inline
def _read_row(text: np.ndarray, at: int, work: _Work, row: int) -> int:
    for cell in range(len(work.columns)):
        if text[at] != (_COMMA if cell else _OPEN_ROW):
            return NOT_PLAIN
        at = _read_cell(text, _after_space(text, at + 1), work, row)
        if at == NOT_PLAIN:
            return at
        at = _after_space(text, at)
    return at + 1 if text[at] == _CLOSE_ROW else NOT_PLAIN


@inline
def _read_rows(text: np.ndarray, at: int, work: _Work, first_row: int) -> int:
    """Read one row or a list of them, up to a NUL, and return how many there were."""
    is_list, row = text[at] == _OPEN_LIST, first_row
    while True:
        at = _read_row(text, _after_space(text, at + is_list), work, row)
        if at == NOT_PLAIN:
            return at
        at, row = _after_space(text, at), row + 1
        if not is_list or text[at] != _COMMA:
            is_closed = not is_list or text[at] == _CLOSE_LIST
            return row - first_row if is_closed and text[at + is_list] == 0 else NOT_PLAIN


@kernel
def _read(
    text: np.ndarray, indptr: np.ndarray, names: np.ndarray, slots: np.ndarray, spaces: np.ndarray,
    columns: np.ndarray, categories: int, longest: int, last_row_of: np.ndarray, keys: np.ndarray,
    numbers: np.ndarray, found: np.ndarray, row_counts: np.ndarray,
) -> int:  # fmt: skip
    """Fill `heights`, and `found` and `numbers` for the plain texts; return their rows in all."""
    work = _Work(names, spaces, columns, categories, longest, last_row_of, keys, numbers)
    row = 0
    for index in range(len(row_counts)):
        last_row_of[:] = NOT_PLAIN
        n_rows = _read_rows(text, indptr[index] + index, work, row)
        cells = slice(row * categories, (row + max(n_rows, 0)) * categories)
        if fill_found(slots, keys[cells], found[cells]):
            n_rows = NOT_PLAIN
        row_counts[index] = n_rows
        row += max(n_rows, 0)
    return row


class JSONRowEncoder:
    """For a model whose fields are all categorical or numeric."""

    def __init__(self, encoder: Encoder, longest_text: int) -> None:
        self._layout = RowAssembler(dict(enumerate(encoder.fields)))
        is_number = np.array([field.kind == "numeric" for field in encoder.fields])
        columns = np.where(is_number, -np.cumsum(is_number), np.cumsum(~is_number) - 1)
        self._numbers, self._categories = int(is_number.sum()), int((~is_number).sum())
        spaces = np.arange(len(columns), dtype=np.uint32)
        names = hashing.build(StringArray.of(self._layout.names).keys(), spaces)
        self._tables = names, encoder.slots, spaces, columns, self._categories, longest_text

    @classmethod
    def of(cls, encoder: Encoder, longest_text: int) -> Self | None:
        """One that is warm, if the model's fields allow it."""
        if any(f.kind not in ("categorical", "numeric") or "\0" in f.name for f in encoder.fields):
            return None
        plain_rows = cls(encoder, longest_text)
        plain_rows.encode([b"{}"])
        return plain_rows

    def encode(self, texts: Sequence[bytes]) -> tuple[CSRBatch, list[int]]:
        """The rows of the plain texts, and each text's number of rows, or NOT_PLAIN.

        A text is one JSON row or a list of them, and holds no NUL.
        """
        text = np.frombuffer(bytearray(b"\0").join([*texts, ENDING.encode()]), np.uint8)
        indptr = np.array([0, *accumulate(map(len, texts))])
        fields = self._numbers + self._categories
        most = len(text) // (_SHORTEST_CELL * fields) + 1
        keys = np.empty(most * self._categories + 1, np.uint64)
        numbers, found = np.empty(most * self._numbers), np.empty(len(keys), np.uint32)
        row_counts, last_row_of = np.empty(len(texts), np.int64), np.empty(fields, np.int64)
        n_rows = _read(text, indptr, *self._tables, last_row_of, keys, numbers, found, row_counts)
        by_field = numbers[: n_rows * self._numbers].reshape(n_rows, self._numbers).T.ravel()
        rows = self._layout.assemble(n_rows, found[: n_rows * self._categories], by_field, NO_LISTS)
        return rows, row_counts.tolist()
