"""Read libsvm and libffm files.

Each line is an optional label and then entries, which are `index:value` in libsvm and
`field:index:value` in libffm. A `qid:` token is ignored, and `#` starts a comment.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fm_core.data.csr import CSRBatch, implicit_ones
from fm_core.data.table import SPARSE_LABEL, Chunk, Part
from fm_core.errors import quoted
from fm_core.io.columns import column_from_series
from fm_core.io.text.blocks import TextBlock, TextFile, count_byte, count_lines, read_blocks
from fm_core.jit.compiler import inline, kernel, u64

MAX_INDEX = 2**32 - 2
MAX_FIELD = 2**16 - 2
MAX_VALUE = float(np.finfo(np.float32).max) * (1 + 2**-26)  # These still round to the largest.
_LF, _CR, _TAB, _SPACE, _HASH, _COLON, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\n\r\t #:+-.0e"
_Q, _I, _D = b"qid"
_SPARSE_LINE = re.compile(
    rb"[ \t]*(?:[-+.\d][^\s:;]*[ \t]+)?(?:qid:\d+[ \t]+)?\d+:(\d+:)?[-+.\d][^\s,;]*(?:\s|#|$)"
)
_LABEL_ONLY = re.compile(rb"\s*([-+.\d]+\s*)?(#.*)?")


def detect_format(head: bytes) -> str | None:
    """Return "libsvm" or "libffm" if the first line with more than a label has that form."""
    line = next((line for line in head.splitlines() if not _LABEL_ONLY.fullmatch(line)), b"")
    entry = _SPARSE_LINE.match(line)
    return entry and ("libffm" if entry[1] else "libsvm")


@inline
def _parse_digits(text: np.ndarray, at: int, number: Any) -> tuple[Any, int]:
    """Append the digits at `at` to `number`. Returns the result and the offset after them."""
    while u64(text[u64(at)]) - u64(_ZERO) < u64(10):
        number, at = number * 10 + (text[u64(at)] - _ZERO), at + 1
    return number, at


@inline
def _ends_token(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _LF) | (byte == _TAB) | (byte == _CR) | (byte == _HASH)


@inline
def _parse_sign(text: np.ndarray, at: int) -> tuple[float, int]:
    """Return the sign at `at` as 1 or -1, and the offset after any sign."""
    return -1.0 if text[at] == _MINUS else 1.0, at + ((text[at] == _MINUS) | (text[at] == _PLUS))


@inline
def _parse_float(text: np.ndarray, at: int) -> tuple[float, int]:
    """Return the number that fills the rest of this token, or NaN, and the offset after it."""
    sign, start = _parse_sign(text, at)
    number, at = _parse_digits(text, start, 0.0)
    digits, exponent = at - start, 0.0
    if text[at] == _POINT:
        number, end = _parse_digits(text, at + 1, number)
        digits, exponent, at = digits + end - at - 1, float(at + 1 - end), end
    if text[at] | 32 == _E:
        direction, start = _parse_sign(text, at + 1)
        power, at = _parse_digits(text, start, 0.0)
        digits, exponent = digits * (at > start), exponent + direction * power
    if exponent:
        scale = 10.0 ** int(min(abs(exponent), 308.0))
        number = number * scale if exponent > 0 else number / scale
    readable = digits > 0 and _ends_token(text[at]) and number <= MAX_VALUE
    return sign * number if readable else np.nan, at


@inline
def _parse_index(text: np.ndarray, at: int, limit: int) -> tuple[int, int]:
    """Return the integer before a colon and the offset after the colon, or else -1 and `at`."""
    index, end = _parse_digits(text, at, 0)
    readable = (end > at) & (end - at < 19) & (text[u64(end)] == _COLON) & (index <= limit)
    return (index, end + 1) if readable else (-1, at)


@kernel
def _parse_rows(
    text: np.ndarray, with_fields: bool, labels: np.ndarray, rows: CSRBatch
) -> tuple[int, int]:
    """Fill `labels` and the arrays of `rows` from `text`, which must end in a line feed.

    The arrays need room for a row for each line, and an entry for each colon (two in libffm).
    Returns the number of rows, and the offset of the first bad token or -1.
    """
    at = row = entry = 0
    started = False
    while at < len(text):
        token, byte = at, text[u64(at)]
        if (byte == _SPACE) | (byte == _TAB):
            at += 1
            continue
        if _ends_token(byte):
            while (text[at] != _LF) & (text[at] != _CR):
                at += 1
            row, at, started = row + started, at + 1, False
            rows.indptr[row] = entry
            continue
        index, at = _parse_index(text, at, MAX_FIELD if with_fields else MAX_INDEX)
        if index >= 0:
            field = index
            if with_fields:
                index, at = _parse_index(text, at, MAX_INDEX)
            if text[u64(at)] == _ZERO + 1 and text[u64(at + 1)] == _SPACE:  # Most values are 1.
                value, at = 1.0, at + 2
            else:
                value, at = _parse_float(text, at)
            if index < 0 or value != value:
                return row, token
            if with_fields:
                rows.fields[u64(entry)] = field
            rows.indices[u64(entry)], rows.values[u64(entry)] = index, value  # type: ignore[index]
            entry += 1
        elif byte == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON:
            at = _parse_digits(text, at + 4, 0)[1]
        else:
            labels[row], at = _parse_float(text, at)
            if started or labels[row] != labels[row]:
                return row, token
        started = True
    return row, -1


def libsvm_parts(file: TextFile, form: str, block_bytes: int) -> Iterator[Part]:
    """Yield a part for each block of lines. `form` is "libsvm" or "libffm"."""
    for block in read_blocks(file, block_bytes):
        yield partial(_read_block, block, form == "libffm")


def _read_block(block: TextBlock, with_fields: bool) -> Chunk:
    """Parse a block. The chunk has a label column unless none of its rows has a label."""
    data = block.read()
    text = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
    lines = count_byte(text, _LF) + (_CR in data and count_byte(text, _CR))
    colons = count_byte(text, _COLON)
    labels, capacity = np.full(lines, np.nan), colons // (1 + with_fields)
    indptr, indices = np.zeros(lines + 1, np.int64), np.empty(capacity, np.uint32)
    values, fields = np.empty(capacity, np.float32), np.empty(capacity * with_fields, np.uint16)
    n_rows, bad = _parse_rows(text, with_fields, labels, CSRBatch(indptr, indices, values, fields))
    if bad >= 0:
        token = quoted(re.split(rb"[ \t\r\n]", data[bad : bad + 80])[0].decode(errors="replace"))
        libffm_form = f"field:index:value, with fields up to {MAX_FIELD:,},"
        form = libffm_form if with_fields else "index:value, with"
        raise block.error(
            count_lines(data[:bad]),
            f"cannot read {token}. A row is a numeric label, then entries of the form {form} "
            f"indices from 0 to {MAX_INDEX:,} and finite values.",
        )
    size = indptr[n_rows]
    indptr, labels = indptr[: n_rows + 1], labels[:n_rows]
    rows = CSRBatch(indptr, indices[:size], implicit_ones(values[:size]), fields[:size])
    column = column_from_series(pl.Series(labels))
    unlabelled = n_rows and np.isnan(labels).all()
    return Chunk(n_rows, {} if unlabelled else {SPARSE_LABEL: column}, rows)
