"""Rows that are already sparse: libsvm and libffm files, and SciPy matrices."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from fm_core.data.csr import NO_FIELDS, CSRBatch
from fm_core.data.table import SPARSE_LABEL, Chunk, Part
from fm_core.errors import DataError, quoted
from fm_core.io import blocks
from fm_core.io.blocks import Block, TextFile
from fm_core.io.columns import column_of_series
from fm_core.io.frames import row_ranges
from fm_core.jit.compiler import inline, kernel, u64

MAX_INDEX = 2**32 - 2
MAX_FIELD = 2**16 - 2
_MAX_VALUE = float(np.finfo(np.float32).max)
_LF, _CR, _TAB, _SPACE, _HASH, _COLON, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\n\r\t #:+-.0e"
_Q, _I, _D = b"qid"
_SPARSE_LINE = re.compile(
    rb"[ \t]*(?:[-+.\d][^\s:;]*[ \t]+)?(?:qid:\d+[ \t]+)?\d+:(\d+:)?[-+.\d][^\s,;]*(?:\s|#|$)"
)
_LABEL_ONLY = re.compile(rb"\s*([-+.\d]+\s*)?(#.*)?")


def sparse_form(head: bytes) -> str | None:
    """ "libsvm" or "libffm" if the first line with more than a label has that form."""
    line = next((line for line in head.splitlines() if not _LABEL_ONLY.fullmatch(line)), b"")
    entry = _SPARSE_LINE.match(line)
    return entry and ("libffm" if entry[1] else "libsvm")


@inline
def _digits(text: np.ndarray, at: int, number: Any) -> tuple[Any, int]:
    """Append the digits at `at` to an integer or a float, and say where they end."""
    while u64(text[u64(at)]) - u64(_ZERO) < u64(10):
        number, at = number * 10 + (text[u64(at)] - _ZERO), at + 1
    return number, at


@inline
def _ends_token(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _LF) | (byte == _TAB) | (byte == _CR) | (byte == _HASH)


@inline
def _sign(text: np.ndarray, at: int) -> tuple[float, int]:
    return -1.0 if text[at] == _MINUS else 1.0, at + ((text[at] == _MINUS) | (text[at] == _PLUS))


@inline
def _decimal(text: np.ndarray, at: int) -> tuple[float, int]:
    """The number that fills the rest of this token, or NaN, and where it ends."""
    sign, start = _sign(text, at)
    number, at = _digits(text, start, 0.0)
    digits, exponent = at - start, 0.0
    if text[at] == _POINT:
        number, end = _digits(text, at + 1, number)
        digits, exponent, at = digits + end - at - 1, float(at + 1 - end), end
    if text[at] | 32 == _E:
        direction, start = _sign(text, at + 1)
        power, at = _digits(text, start, 0.0)
        digits, exponent = digits * (at > start), exponent + direction * power
    if exponent:
        scale = 10.0 ** int(min(abs(exponent), 308.0))
        number = number * scale if exponent > 0 else number / scale
    readable = digits > 0 and _ends_token(text[at]) and number <= _MAX_VALUE
    return sign * number if readable else np.nan, at


@inline
def _index(text: np.ndarray, at: int, limit: int) -> tuple[int, int]:
    """The index before a colon, or -1, and where the rest starts."""
    index, end = _digits(text, at, 0)
    readable = (end > at) & (end - at < 19) & (text[u64(end)] == _COLON) & (index <= limit)
    return (index, end + 1) if readable else (-1, at)


@kernel
def _parse(
    text: np.ndarray, with_fields: bool, labels: np.ndarray, rows: CSRBatch
) -> tuple[int, int]:
    """Fill labels and rows from text that ends in a line feed.

    Returns the number of rows, and the place of the first bad token or -1.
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
        index, at = _index(text, at, MAX_FIELD if with_fields else MAX_INDEX)
        if index >= 0:
            field = index
            if with_fields:
                index, at = _index(text, at, MAX_INDEX)
            if text[u64(at)] == _ZERO + 1 and text[u64(at + 1)] == _SPACE:  # by far the commonest
                value, at = 1.0, at + 2
            else:
                value, at = _decimal(text, at)
            if index < 0 or value != value:
                return row, token
            if with_fields:
                rows.fields[u64(entry)] = field
            rows.indices[u64(entry)], rows.values[u64(entry)] = index, value  # type: ignore[index]
            entry += 1
        elif byte == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON:
            at = _digits(text, at + 4, 0)[1]
        else:
            labels[row], at = _decimal(text, at)
            if started or labels[row] != labels[row]:
                return row, token
        started = True
    return row, -1


def sparse_file_parts(file: TextFile, form: str, block_bytes: int) -> Iterator[Part]:
    for block in blocks.blocks(file, block_bytes):
        yield partial(_read_block, block, form == "libffm")


def _read_block(block: Block, with_fields: bool) -> Chunk:
    data = block.read()
    text = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
    lines = blocks.count_of(text, _LF) + (_CR in data and blocks.count_of(text, _CR))
    colons = blocks.count_of(text, _COLON)
    labels, room = np.full(lines, np.nan), colons // (1 + with_fields)
    indptr, ids = np.zeros(lines + 1, np.int64), np.empty(room, np.uint32)
    values, fields = np.empty(room, np.float32), np.empty(room * with_fields, np.uint16)
    n_rows, bad = _parse(text, with_fields, labels, CSRBatch(indptr, ids, values, fields))
    if bad >= 0:
        token = quoted(re.split(rb"[ \t\r\n]", data[bad : bad + 80])[0].decode(errors="replace"))
        form = (
            f"field:index:value, with fields up to {MAX_FIELD:,},"
            if with_fields
            else "index:value, with"
        )
        raise block.error(
            blocks.count_lines(data[:bad]),
            f"cannot read {token}. A row is a numeric label, then entries of the form {form} "
            f"indices from 0 to {MAX_INDEX:,} and finite values.",
        )
    size = indptr[n_rows]
    rows = _compact(indptr[: n_rows + 1], ids[:size], values[:size], fields[:size])
    column = column_of_series(pl.Series(labels[:n_rows]))
    unlabelled = n_rows and np.isnan(labels[:n_rows]).all()
    return Chunk(n_rows, {} if unlabelled else {SPARSE_LABEL: column}, rows)


def _compact(
    indptr: np.ndarray, ids: np.ndarray, values: np.ndarray, fields: np.ndarray
) -> CSRBatch:
    return CSRBatch(indptr, ids, None if (values == 1).all() else values, fields)


def matrix_parts(matrix: Any, block_bytes: int) -> Iterator[Part]:
    if matrix.ndim != 2 or matrix.shape[1] > MAX_INDEX:
        raise DataError(f"A sparse matrix needs two axes and at most {MAX_INDEX:,} columns.")
    matrix, n_rows = matrix.tocsr(), matrix.shape[0]
    for rows in row_ranges(n_rows, matrix.nnz // max(n_rows, 1), block_bytes):
        yield partial(chunk_of_matrix, matrix[rows])


def chunk_of_matrix(matrix: Any) -> Chunk:
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    if not (np.abs(matrix.data) <= _MAX_VALUE).all():
        raise DataError("The sparse matrix holds NaN, infinity or a value too large for float32.")
    indptr, ids = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
    return Chunk(
        matrix.shape[0], {}, _compact(indptr, ids, matrix.data.astype(np.float32), NO_FIELDS)
    )
