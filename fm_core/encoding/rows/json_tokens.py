"""Read JSON's strings and numbers in kernels.

Each function takes bytes that end in NUL and eight bytes of padding, and the offset `at` to read
from. Most return the offset after what they read, or INVALID. `read_number` knows only the
plainest spellings. For any other it gives UNREAD, and the field's own rules then read the cell.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from fm_core.encoding.string_array import PADDING
from fm_core.jit.compiler import inline, intp, u64
from fm_core.jit.simd import load_u64, trailing_zeros

INVALID = -1
UNREAD = math.inf

QUOTE, BACKSLASH, COLON, COMMA, MINUS, PLUS, POINT, ZERO, NINE = b'"\\:,-+.09'
OPEN_ROW, CLOSE_ROW, OPEN_LIST, CLOSE_LIST, SPACE = b"{}[] "
_TAB, _NEWLINE, _RETURN, _LOWER_E, _UPPER_E = b"\t\n\reE"
_NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))
_ESCAPES = tuple(b'"\\/bfnrtu')
_EVERY_BYTE = 0x0101010101010101
_MAX_NUMBER_BYTES = 64
_EXACT_DIGITS = 15
"""A float holds this many digits and their power of ten exactly, so the quotient rounds right."""


def join_texts(texts: Sequence[bytes]) -> tuple[bytes, np.ndarray]:
    """Join texts for a kernel. Text i starts at `indptr[i] + i`, and is followed by NUL."""
    return b"\0".join([*texts, PADDING.encode()]), np.array([0, *accumulate(map(len, texts))])


@inline
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= NINE


@inline
def skip_space(text: np.ndarray, at: int) -> int:
    while text[u64(at)] <= SPACE and text[u64(at)] in (SPACE, _TAB, _NEWLINE, _RETURN):
        at += 1
    return at


@inline
def _bytes_below(word: int, limit: int) -> int:
    """Set the top bit of the word's first byte that is below `limit`. This is the SWAR test."""
    return (word - u64(_EVERY_BYTE) * u64(limit)) & ~word & (u64(_EVERY_BYTE) << u64(7))


@inline
def string_end(text: np.ndarray, at: int) -> tuple[int, bool]:
    """Return the offset of the closing quote or INVALID, and whether the string has an escape."""
    has_escape = False
    while True:
        word = load_u64(text, at)
        stops = _bytes_below(word, SPACE)
        stops |= _bytes_below(word ^ u64(_EVERY_BYTE) * u64(QUOTE), 1)
        stops |= _bytes_below(word ^ u64(_EVERY_BYTE) * u64(BACKSLASH), 1)
        if not stops:
            at += 8
            continue
        at += trailing_zeros(stops) >> 3
        if text[u64(at)] == QUOTE:
            return at, has_escape
        if text[u64(at)] == BACKSLASH and text[u64(at + 1)] in _ESCAPES:
            at, has_escape = at + 2, True
        else:
            return INVALID, has_escape


@inline
def is_null(text: np.ndarray, at: int) -> bool:
    return load_u64(text, at) & u64(0xFFFFFFFF) == u64(_NULL)


@inline
def bare_end(text: np.ndarray, at: int) -> tuple[int, bool]:
    """Return the end of a value that has no quotes, and whether it is plain.

    Null, booleans and integers are plain, since each has one spelling. Anything else only looks
    like a number, and a real parser must check it.
    """
    word = load_u64(text, at)
    if is_null(text, at) or word & u64(0xFFFFFFFF) == u64(_TRUE):
        return at + 4, True
    if word & u64(0xFFFFFFFFFF) == u64(_FALSE):
        return at + 5, True
    end = first = at + (text[u64(at)] == MINUS)
    while is_digit(text[u64(end)]):
        end += 1
    digits_end = end
    while is_digit(text[u64(end)]) or text[u64(end)] in (POINT, _LOWER_E, _UPPER_E, PLUS, MINUS):
        end += 1
    if digits_end == first or end - at > _MAX_NUMBER_BYTES:
        return INVALID, False
    return end, end == digits_end and (text[u64(first)] != ZERO or end == at + 1)


@inline
def read_number(text: np.ndarray, at: int, end: int, whole: bool) -> float:
    """Read `text[at:end]` as a short decimal with no exponent, or as an integer if `whole`."""
    negative = text[u64(at)] == MINUS
    first, digits, scale, point = at + negative, 0, 1, end
    if end - first > _EXACT_DIGITS:
        return UNREAD
    for place in range(first, end):
        if is_digit(text[u64(place)]):
            digits = 10 * digits + intp(text[u64(place)]) - ZERO
            scale *= 10 if place > point else 1
        elif text[u64(place)] == POINT and point == end and not whole:
            point = place
        else:
            return UNREAD
    has_leading_zero = point > first + 1 and text[u64(first)] == ZERO
    if point <= first or point == end - 1 or has_leading_zero or (negative and not digits):
        return UNREAD
    return (-digits if negative else digits) / scale


@inline
def first_row(text: np.ndarray, at: int) -> int:
    """Return where the first row starts, in a text that is one row or a list of them."""
    return skip_space(text, at + 1) if text[at] == OPEN_LIST else at


@inline
def next_row(text: np.ndarray, at: int, start: int, end: int) -> int:
    """Go on after a row of `text[start:end]`. Return the next row's start, `end` or INVALID."""
    if at == INVALID or text[start] != OPEN_LIST:
        return end if at == end else INVALID
    at = skip_space(text, at)
    if text[at] == COMMA:
        at = skip_space(text, at + 1)
        return at if at < end else INVALID
    return end if text[at] == CLOSE_LIST and at + 1 == end else INVALID


@inline
def read_key(text: np.ndarray, at: int) -> tuple[int, int]:
    """Return the offsets of a key's closing quote and of its value. The first may be INVALID."""
    if text[u64(at)] != QUOTE:
        return INVALID, INVALID
    end, _ = string_end(text, at + 1)
    colon = at if end == INVALID else skip_space(text, end + 1)
    if text[u64(colon)] != COLON:
        return INVALID, INVALID
    return end, skip_space(text, colon + 1)
