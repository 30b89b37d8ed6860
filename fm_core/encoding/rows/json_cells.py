"""The kernels that read JSON rows of named fields. `from_json` prepares and calls them.

`read_texts` first parses each text, by recursive descent. It then looks all categories up in one
pass, which lets the hash table be prefetched, and notes each cell that was not found or not read.
`list_unseen` writes those notes as JSON. `gather_cells` collects the cells of a field, such as a
date, that only the field itself can read.

Fields are numbered in this order: one-hot fields, splines, free texts, bags. A span is the start
and end of a value in the text, without its quotes.
"""

from typing import Any, NamedTuple

import numpy as np

from fm_core.encoding.parsing.cells import LIST_SEPARATOR
from fm_core.encoding.rows import json_tokens as tokens
from fm_core.encoding.rows.json_tokens import (
    CLOSE_LIST,
    CLOSE_ROW,
    COLON,
    COMMA,
    INVALID,
    MINUS,
    OPEN_LIST,
    OPEN_ROW,
    POINT,
    QUOTE,
    SPACE,
    UNREAD,
    ZERO,
    skip_space,
)
from fm_core.jit.compiler import inline, intp, kernel, u64
from fm_core.jit.hashing import ABSENT, find, find_into, hash_span

NAMESPACE, FALLBACK, WHEN_ABSENT, IS_REQUIRED, IS_OPEN, SPELLING, FIRST_SPLINE = range(7)
"""These are the columns of `Tables.fields`."""
WORDS, INTEGERS, DECIMALS, CUSTOM, CUSTOM_LISTS = range(5)
"""What the kernel may read in a field's strings. In a CUSTOM field, it only finds known values. A
CUSTOM_LISTS field takes lists too."""
ROW, FIELD, START, END, PLACE, STATE = range(6)
"""These are the columns of `Buffers.notes`. PLACE is an index of `found` or of `numbers`."""
UNSEEN, ABSENT_KEY, TO_READ, READ = range(4)
"""A note's states. The caller turns each TO_READ into READ or UNSEEN."""

_SEPARATOR, _LAST_PRINTABLE = ord(LIST_SEPARATOR), ord("~")
_NO_KEY = 0
"""No table holds this key."""
_ROW_IS, _NULL = np.frombuffer(b'{"row":', np.uint8), np.frombuffer(b"null", np.uint8)
_CELL_END = np.frombuffer(b"},", np.uint8)


class Tables(NamedTuple):
    """What the kernels know of a model.

    Attributes:
        values: The encoder's hash table.
        names: A hash table from each field's name, as JSON spells it, to its number.
        respelled: A hash table of the words that may stand for another value, such as "NA".
        fields: (fields, 7). Each field's facts.
        n_one_hot, first_bag: The numbers of the first spline field and of the first bag field.
        max_length: The most bytes that a string may have.
        max_items: The most items that a list may have.
    """

    values: np.ndarray
    names: np.ndarray
    respelled: np.ndarray
    fields: np.ndarray
    n_one_hot: int
    first_bag: int
    max_length: int
    max_items: int


class Buffers(NamedTuple):
    """What `read_texts` fills. `row_counts`, `found`, `numbers` and `bag_indptr` are its results.

    Attributes:
        row_counts: Each text's number of rows, which is 0 if it was not read.
        spans: (cells, 2). The span of each row's cells, and then of the bags' values.
        keys: uint64. The hash of each row's one-hot cells, and then of the bags' values.
        found: uint32. The feature for each of `keys`.
        cell_numbers: The number in each row's cells, for spline fields.
        numbers: The same spline by spline. Those of CUSTOM fields are left to the caller.
        bag_indptr: Where each bag's values start among all of them, field by field.
        notes: (cells, 6). The cells that were not found or not read, row by row.
    """

    row_counts: np.ndarray
    spans: np.ndarray
    keys: np.ndarray
    found: np.ndarray
    cell_numbers: np.ndarray
    numbers: np.ndarray
    bag_indptr: np.ndarray
    notes: np.ndarray


@inline
def _read_scalar(text: np.ndarray, at: int, max_length: int) -> tuple[int, int, int, bool]:
    """Return a value's span, the offset after it or INVALID, and whether it is spelled plainly."""
    if text[u64(at)] != QUOTE:
        end, is_plain = tokens.bare_end(text, at)
        return at, end, end, is_plain
    end, has_escape = tokens.string_end(text, at + 1)
    is_valid = end != INVALID and end - at - 1 <= max_length
    return at + 1, end, end + 1 if is_valid else INVALID, not has_escape


@inline
def _is_quoted(text: np.ndarray, start: int) -> bool:
    """Tell whether a span is a string, or a part of one."""
    return text[u64(start - 1)] == QUOTE or text[u64(start - 1)] == _SEPARATOR


@inline
def _category_key(text: np.ndarray, start: int, end: int, is_plain: bool, namespace: int) -> int:
    """Hash a value as it is written. Null is the empty text, which is the missing value."""
    is_missing = tokens.is_null(text, start) and not _is_quoted(text, start)
    key = hash_span(text, start, start if is_missing else end, namespace)
    return key if is_plain else u64(_NO_KEY)


@inline
def _cell_number(text: np.ndarray, start: int, end: int, spelling: int) -> float:
    """Return a spline cell's number, UNREAD, or NaN if it is missing or will be gathered."""
    is_quoted = _is_quoted(text, start)
    if spelling >= CUSTOM or start == end or (not is_quoted and tokens.is_null(text, start)):
        return np.nan
    return tokens.read_number(text, start, end, is_quoted and spelling == INTEGERS)


@inline
def _skip_list(text: np.ndarray, at: int, tables: Tables) -> int:
    at = skip_space(text, at + 1)
    if text[at] == CLOSE_LIST:
        return at + 1
    for _ in range(tables.max_items):
        at = _read_scalar(text, at, tables.max_length)[2]
        if at == INVALID:
            break
        at = skip_space(text, at)
        if text[at] != COMMA:
            return at + 1 if text[at] == CLOSE_LIST else INVALID
        at = skip_space(text, at + 1)
    return INVALID


@inline
def _read_cell(text: np.ndarray, at: int, row: int, tables: Tables, out: Buffers) -> int:
    """Read one key with its value. An unknown or a repeated key is INVALID."""
    key_end, value = tokens.read_key(text, at)
    if key_end == INVALID:
        return INVALID
    field = intp(find(tables.names, hash_span(text, at + 1, key_end, 0)))
    cell = u64(row * len(tables.fields) + field)
    if field == ABSENT or out.spans[cell, 0] != INVALID:
        return INVALID
    if field >= tables.first_bag and text[u64(value)] == OPEN_LIST:
        out.spans[cell, 0] = value
        return _skip_list(text, value, tables)
    if text[u64(value)] == OPEN_LIST and tables.fields[u64(field), SPELLING] == CUSTOM_LISTS:
        out.spans[cell, 0], out.spans[cell, 1] = value, _skip_list(text, value, tables)
        return intp(out.spans[cell, 1])
    start, end, after, is_plain = _read_scalar(text, value, tables.max_length)
    if after == INVALID:
        return INVALID
    out.spans[cell, 0], out.spans[cell, 1] = start if field < tables.first_bag else value, end
    if field < tables.n_one_hot:
        key = _category_key(text, start, end, is_plain, tables.fields[u64(field), NAMESPACE])
        out.keys[u64(row * tables.n_one_hot + field)] = key
    elif field < tables.first_bag:
        out.cell_numbers[cell] = _cell_number(text, start, end, tables.fields[u64(field), SPELLING])
    return after


@inline
def _read_row(text: np.ndarray, at: int, row: int, tables: Tables, out: Buffers) -> int:
    """Read one JSON object. The span of each field that it leaves out starts at INVALID."""
    n_fields = len(tables.fields)
    if text[at] != OPEN_ROW or (row + 1) * n_fields > len(out.cell_numbers):
        return INVALID
    for cell in range(row * n_fields, (row + 1) * n_fields):
        out.spans[u64(cell), 0] = INVALID
    for cell in range(row * tables.n_one_hot, (row + 1) * tables.n_one_hot):
        out.keys[u64(cell)] = _NO_KEY
    at = skip_space(text, at + 1)
    if text[at] == CLOSE_ROW:
        return at + 1
    while True:
        at = _read_cell(text, at, row, tables, out)
        if at == INVALID:
            return INVALID
        at = skip_space(text, at)
        if text[u64(at)] != COMMA:
            return at + 1 if text[u64(at)] == CLOSE_ROW else INVALID
        at = skip_space(text, at + 1)


@inline
def _split_bag(
    text: np.ndarray, at: int, field: int, count: int, n_rows: int, tables: Tables, out: Buffers
) -> int:
    """Add a bag's values to the `count` before them, and return the new count.

    The bag is a list or one value, and "|" divides any string. An absent or empty bag gets one
    value, which is not in the text.
    """
    keys, spans = out.keys[n_rows * tables.n_one_hot :], out.spans[n_rows * len(tables.fields) :]
    namespace, is_list = tables.fields[field, NAMESPACE], at != INVALID and text[at] == OPEN_LIST
    if is_list:
        at = skip_space(text, at + 1)
    if at == INVALID or text[at] == CLOSE_LIST:
        keys[count], spans[count, 0] = _NO_KEY, INVALID
        return count + 1
    while True:
        start, end, at, is_plain = _read_scalar(text, at, tables.max_length)
        for stop in range(start, end + 1):
            if stop == end or text[u64(stop)] == _SEPARATOR:
                keys[count] = _category_key(text, start, stop, is_plain, namespace)
                spans[count, 0], spans[count, 1] = start, stop
                start, count = stop + 1, count + 1
        at = skip_space(text, at)
        if not is_list or text[at] != COMMA:
            return count
        at = skip_space(text, at + 1)


@inline
def _is_canonical(text: np.ndarray, start: int, end: int, respelled: np.ndarray) -> bool:
    """Tell whether a text surely has no other spelling, so that `canonical` need not be asked.

    Such a text is ASCII with no outer space, and is not like "7.0", a date, a time or "NA".
    """
    has_mark = False
    for at in range(start, end):
        if text[u64(at)] > _LAST_PRINTABLE:
            return False
        has_mark |= (text[u64(at)] == POINT) | (text[u64(at)] == COMMA)
    if text[start] == SPACE or text[end - 1] == SPACE or (has_mark and text[end - 1] == ZERO):
        return False
    if end - start > 4 and (
        text[start + 2] == COLON or text[start + 4] == text[start + 7] == MINUS
    ):
        return False
    return find(respelled, hash_span(text, start, end, 0)) == ABSENT


@inline
def _note(out: Buffers, count: int, row: int, field: int, cell: int, place: int, state: int) -> int:
    note = out.notes[count]
    note[ROW], note[FIELD], note[PLACE], note[STATE] = row, field, place, state
    note[START], note[END] = out.spans[cell, 0], out.spans[cell, 1]
    return count + 1


@inline
def _miss_state(
    text: np.ndarray, field: int, cell: int, place: int, tables: Tables, out: Buffers
) -> int:
    """Give the fallback feature to a value that was not found, and return its note's state."""
    out.found[place] = tables.fields[field, FALLBACK]
    is_comparable = out.keys[place] != _NO_KEY and tables.fields[field, SPELLING] == WORDS
    start, end = intp(out.spans[cell, 0]), intp(out.spans[cell, 1])
    is_unseen = is_comparable and _is_canonical(text, start, end, tables.respelled)
    return UNSEEN if is_unseen else TO_READ


@inline
def _finish_row(
    text: np.ndarray, row: int, n_rows: int, count: int, tables: Tables, out: Buffers
) -> int:
    """Settle a row's misses and numbers, and return the new count of notes.

    The notes are in the order in which `DictRowEncoder` lists unseen cells.
    """
    facts, first_cell = tables.fields, row * len(tables.fields)
    for field in range(tables.n_one_hot):
        cell, place = first_cell + field, row * tables.n_one_hot + field
        if out.found[u64(place)] == ABSENT and out.spans[cell, 0] != INVALID:
            state = _miss_state(text, field, cell, place, tables, out)
            count = _note(out, count, row, field, cell, place, state)
    for field in range(tables.first_bag):
        cell = first_cell + field
        is_absent = out.spans[u64(cell), 0] == INVALID
        if is_absent and facts[field, IS_REQUIRED]:
            count = _note(out, count, row, field, cell, 0, ABSENT_KEY)
        if field < tables.n_one_hot:
            if is_absent:
                out.found[row * tables.n_one_hot + field] = facts[field, WHEN_ABSENT]
        elif facts[u64(field), SPELLING] < CUSTOM:
            place = facts[u64(field), FIRST_SPLINE] * n_rows + row
            number = np.nan if is_absent else out.cell_numbers[u64(cell)]
            out.numbers[u64(place)] = np.nan if number == UNREAD else number
            if number == UNREAD:
                count = _note(out, count, row, field, cell, place, TO_READ)
    for field in range(tables.first_bag, len(facts)):
        bag = (field - tables.first_bag) * n_rows + row
        for value in range(out.bag_indptr[bag], out.bag_indptr[bag + 1]):
            cell, place = n_rows * len(facts) + value, n_rows * tables.n_one_hot + value
            if out.spans[first_cell + field, 0] == INVALID:
                out.found[place] = facts[field, WHEN_ABSENT]
                if facts[field, IS_REQUIRED]:
                    count = _note(out, count, row, field, cell, place, ABSENT_KEY)
            elif out.spans[cell, 0] == INVALID:
                out.found[place] = find(
                    tables.values, hash_span(text, 0, 0, facts[field, NAMESPACE])
                )
            elif out.found[place] == ABSENT:
                state = _miss_state(text, field, cell, place, tables, out)
                count = _note(out, count, row, field, cell, place, state)
    return count


@kernel
def read_texts(
    text: np.ndarray, indptr: np.ndarray, table_parts: Any, buffer_parts: Any
) -> tuple[int, int, int, int]:
    """Read the texts that `join_texts` joined, leaving out those that are not plainly valid.

    The parts are `Tables` and `Buffers` as plain tuples, which Numba unboxes faster. A text whose
    cells would overflow `cell_numbers` is left out too. Returns the numbers of rows, of values in
    bags, of notes, and of notes that are TO_READ.
    """
    tables, out, n_rows = Tables(*table_parts), Buffers(*buffer_parts), 0
    for index in range(len(out.row_counts)):
        start, end, row = indptr[index] + index, indptr[index + 1] + index, n_rows
        at = tokens.first_row(text, start)
        while start <= at < end:
            at = tokens.next_row(text, _read_row(text, at, row, tables, out), start, end)
            row += 1
        out.row_counts[index] = 0 if at == INVALID else row - n_rows
        n_rows += out.row_counts[index]
    n_values = n_notes = n_to_read = out.bag_indptr[0] = 0
    for field in range(tables.first_bag, len(tables.fields)):
        for row in range(n_rows):
            at = intp(out.spans[row * len(tables.fields) + field, 0])
            n_values = _split_bag(text, at, field, n_values, n_rows, tables, out)
            out.bag_indptr[(field - tables.first_bag) * n_rows + row + 1] = n_values
    n_keys = n_rows * tables.n_one_hot + n_values
    find_into(tables.values, out.keys[:n_keys], out.found[:n_keys])
    for row in range(n_rows):
        n_notes = _finish_row(text, row, n_rows, n_notes, tables, out)
    for note in range(n_notes):
        n_to_read += out.notes[note, STATE] == TO_READ
    return n_rows, n_values, n_notes, n_to_read


@inline
def _write(out: np.ndarray, at: int, source: np.ndarray) -> int:
    for offset in range(len(source)):
        out[u64(at + offset)] = source[offset]
    return at + len(source)


@kernel
def gather_cells(text: np.ndarray, spans: np.ndarray, cells: Any, out: np.ndarray) -> int:
    """Write the cells in `range(*cells)` to `out` as a JSON list, and return its length.

    There must be at least one, and none may be a bag. An absent cell is written as null.
    """
    out[0], at = OPEN_LIST, 1
    for cell in range(cells[0], cells[1], cells[2]):
        start, end = spans[cell, 0], spans[cell, 1]
        if start == INVALID:
            at = _write(out, at, _NULL)
        else:
            n_quotes = intp(_is_quoted(text, start))
            at = _write(out, at, text[start - n_quotes : end + n_quotes])
        out[at], at = COMMA, at + 1
    out[at - 1] = CLOSE_LIST
    return at


@inline
def _write_integer(out: np.ndarray, at: int, number: int) -> int:
    end, rest = at + 1, number // 10
    while rest:
        end, rest = end + 1, rest // 10
    for place in range(end - 1, at - 1, -1):
        out[place], number = ZERO + number % 10, number // 10
    return end


@inline
def _write_value(out: np.ndarray, at: int, text: np.ndarray, note: np.ndarray, in_bag: bool) -> int:
    """Write a cell's value as it was sent. A bag's values are always text."""
    if note[STATE] == ABSENT_KEY:
        return _write(out, at, _NULL)
    n_quotes = intp(in_bag or _is_quoted(text, note[START]))
    out[at] = QUOTE
    at = _write(out, at + n_quotes, text[note[START] : note[END]])
    out[at] = QUOTE
    return at + n_quotes


@kernel
def list_unseen(
    text: np.ndarray,
    notes: np.ndarray,
    row_counts: np.ndarray,
    model: Any,
    fallback: bool,
    results: Any,
) -> int:
    """Write each text's unseen cells as JSON objects between commas, and then a NUL.

    Args:
        model: `Tables.fields`, `Tables.first_bag`, the most cells to list for a text, the bytes
            that stand between a row's number and its value, and each field's offset in those.
        fallback: Whether closed fields may have unseen cells too.
        results: The bytes to write to, each text's number of unseen cells or INVALID if it has an
            error, and zeros in which to count each field's unseen cells in the other texts.

    Returns:
        The number of bytes written.
    """
    facts, first_bag, max_listed, labels, label_starts = model
    out, text_counts, field_counts = results
    at = first = first_row = 0
    for index in range(len(row_counts)):
        last, count, is_valid = first, 0, row_counts[index] > 0
        while last < len(notes) and notes[last, ROW] < first_row + row_counts[index]:
            state, accepts = notes[last, STATE], fallback or facts[notes[last, FIELD], IS_OPEN] != 0
            is_valid &= state == READ or accepts
            last += 1
        for number in range(first, last if is_valid else first):
            note, field = notes[number], notes[number, FIELD]
            if note[STATE] == READ:
                continue
            field_counts[field], count = field_counts[field] + 1, count + 1
            if count <= max_listed:
                at = _write_integer(out, _write(out, at, _ROW_IS), note[ROW] - first_row)
                at = _write(out, at, labels[label_starts[field] : label_starts[field + 1]])
                at = _write(out, _write_value(out, at, text, note, field >= first_bag), _CELL_END)
        at -= count > 0  # The NUL takes the place of the last comma.
        out[at], text_counts[index] = 0, count if is_valid else INVALID
        at, first, first_row = at + 1, last, first_row + row_counts[index]
    return at
