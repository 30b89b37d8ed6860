"""Encode JSON rows straight from their bytes, with no Python object for an ordinary cell.

The kernels in `json_cells` read what has one meaning: known values, unseen words and short numbers.
They hand any other cell back, such as a date, and it is read here by its field's own methods.
Nothing is ever refused. A text that may hold an error is declined, and left for
`Encoder.encode_rows`, which gives all other texts the same features and the same unseen cells.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, chain, compress
from types import NoneType
from typing import Any

import numpy as np
from pydantic_core import to_json

from fm_core.data.csr import CSRBatch, stack_rows
from fm_core.encoding.assembler import NO_BAGS
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.base import EntryForm
from fm_core.encoding.fields.numeric import NumericField
from fm_core.encoding.fields.splines import SplineField
from fm_core.encoding.fields.vocabulary import OneHotField, VocabularyField
from fm_core.encoding.parsing import cells
from fm_core.encoding.rows import json_cells
from fm_core.encoding.rows.from_dicts import find_values
from fm_core.encoding.rows.json_entries import JSONEntryEncoder
from fm_core.encoding.rows.json_texts import (
    EncodedTexts,
    JSONEncoder,
    JSONLimits,
    ReadingClock,
    as_number,
    parse_cells,
)
from fm_core.encoding.rows.json_tokens import join_texts
from fm_core.encoding.rows.layout import RowLayout
from fm_core.encoding.string_array import StringArray
from fm_core.errors import DataError
from fm_core.jit.hashing import ABSENT, build_table

_BYTES_PER_CELL = 4
"""Buffers have room for a cell in this many bytes. Only rows that omit most fields need more."""
_BYTES_PER_LISTED_CELL = len('{"row":1234567890null},')


def json_encoder_of(encoder: Encoder, limits: JSONLimits) -> JSONEncoder | None:
    """Return an encoder with its kernels loaded, or None if the model's fields do not allow one."""
    json_encoder: JSONEncoder
    if encoder.sparse_index is not None:
        json_encoder = JSONEntryEncoder(encoder.sparse_index, encoder, limits)
    elif all(map(_is_supported, encoder.fields)):
        json_encoder = JSONRowEncoder(RowLayout(encoder.fields, encoder.hash_table), limits)
    else:
        return None
    with suppress(DataError):
        json_encoder.read([b"{}", b""], fallback=True)
    return json_encoder


def _is_supported(field: Any) -> bool:
    """Tell whether a cell is a single value, a vector, or categories in the standard list."""
    if field.form is EntryForm.BAG:
        return field.json_cell == "list" and field.read_cell is cells.to_text_list
    if field.form in (EntryForm.SPLINE, EntryForm.TERMS):
        return field.json_cell != "list"
    return field.json_cell != "number" and type(field).read_cell is OneHotField.read_cell


def _spelling(field: Any) -> int:
    """Say what the kernel may read in the field's strings. A subclass may have other rules."""
    if type(field) is NumericField:
        return json_cells.INTEGERS if field.notation.decimal == "," else json_cells.DECIMALS
    if field.form in (EntryForm.SPLINE, EntryForm.TERMS):
        return json_cells.CUSTOM_LISTS if field.json_cell == "vector" else json_cells.CUSTOM
    is_standard = type(field).canonical is VocabularyField.canonical
    return json_cells.WORDS if is_standard else json_cells.CUSTOM


def _read_column(field: SplineField, column: list[Any], clock: ReadingClock) -> list[Any]:
    """Return each cell's value. Equal cells are read once, since rows often share their date."""
    if field.json_cell == "number":
        column = list(map(as_number, column))
    can_merge = set(map(type, column)) <= {str, int, NoneType}  # A set takes 1.0 and True for 1.
    distinct, read_cell = list(set(column)) if can_merge else column, field.read_cell
    values = [
        np.nan if cell is None else read_cell(cell)
        for block in clock.blocks(distinct)
        for cell in block
    ]
    return list(map(dict(zip(distinct, values, strict=True)).get, column)) if can_merge else values


def _table_of(numbers: dict[str, int]) -> np.ndarray:
    return build_table(StringArray.of(list(numbers)).keys(), np.array(list(numbers.values())))


class JSONRowEncoder:
    """Encodes JSON texts for a model with named fields."""

    def __init__(self, layout: RowLayout, limits: JSONLimits) -> None:
        self._layout, self._max_listed = layout, limits.max_listed
        self._fields: list[Any] = [*layout.one_hot.values(), *layout.splines]
        self._texts = list(enumerate(layout.texts.items(), len(self._fields)))
        self._fields += [*layout.texts.values(), *layout.bags.values()]
        self._names = [field.name for field in self._fields]
        self._namespaces = [
            *layout.one_hot,
            *[0] * len(layout.splines),
            *layout.texts,
            *layout.bags,
        ]
        widths = [len(f.splines) if isinstance(f, SplineField) else 0 for f in self._fields]
        *first_splines, self._n_splines = accumulate(widths, initial=0)
        self._gathered = [
            (number, field, first_splines[number])
            for number, field in enumerate(self._fields)
            if isinstance(field, SplineField) and _spelling(field) >= json_cells.CUSTOM
        ]
        facts = np.array(list(map(_facts, self._fields, self._namespaces, first_splines)), np.int64)
        names = {  # Clients write a name's letters as they are, or as escapes.
            json.dumps(name, ensure_ascii=escapes)[1:-1]: number
            for number, name in enumerate(self._names)
            for escapes in (False, True)
        }
        respelled = dict.fromkeys([*cells.CANONICAL_SPELLINGS, *cells.BOOLEANS, "0", "1"], 0)
        first_bag = len(self._fields) - len(layout.bags)
        lookups = layout.hash_table, _table_of(names), _table_of(respelled)
        sizes = len(layout.one_hot), first_bag, limits.max_length, limits.max_items
        self._tables = tuple(json_cells.Tables(*lookups, facts, *sizes))
        labels = [b',"field":%b,"value":' % to_json(name) for name in self._names]
        label_starts = np.array([0, *accumulate(map(len, labels))])
        label_bytes = np.frombuffer(b"".join(labels), np.uint8)
        self._listing = facts, first_bag, limits.max_listed, label_bytes, label_starts
        self._listed_bytes = _BYTES_PER_LISTED_CELL + max(map(len, labels))

    def read(self, texts: Sequence[bytes], fallback: bool) -> EncodedTexts:
        text, indptr = join_texts(texts)
        buffers = self._allocate(len(text), len(texts))
        row_counts, spans, _, found, _, numbers, bag_indptr, notes = buffers
        data = np.frombuffer(text, np.uint8)
        n_rows, n_values, n_notes, n_to_read = json_cells.read_texts(
            data, indptr, self._tables, buffers
        )
        notes, numbers = notes[:n_notes], numbers[: self._n_splines * n_rows]
        terms: list[CSRBatch] = []
        if n_to_read or ((self._gathered or self._texts) and n_rows):
            clock = ReadingClock()
            self._read_columns(data, spans, numbers.reshape(self._n_splines, n_rows), clock)
            terms = self._read_terms(data, spans, n_rows, clock)
            if n_to_read:
                text += self._read_cells(text, notes, found, numbers, clock)
        n_one_hot, bags = n_rows * len(self._layout.one_hot), NO_BAGS
        if n_values:
            bag_ids = found[n_one_hot : n_one_hot + n_values]
            bags = CSRBatch(bag_indptr[: n_rows * len(self._layout.bags) + 1], bag_ids)
        if terms:
            bags = terms[0] if len(terms) == 1 and not n_values else stack_rows([bags, *terms])
        rows = self._layout.assembler.assemble(n_rows, found[:n_one_hot], numbers, bags)
        counts = row_counts.tolist()
        if not n_notes and 0 not in counts:
            return EncodedTexts(rows, counts, [0] * len(texts), [b""] * len(texts), {})
        return EncodedTexts(rows, counts, *self._list_unseen(text, notes, row_counts, fallback))

    def _allocate(self, n_bytes: int, n_texts: int) -> tuple[np.ndarray, ...]:
        """Return `json_cells.Buffers` as a plain tuple. A bag may have a value for each byte."""
        max_rows = n_bytes // (_BYTES_PER_CELL * len(self._fields)) + n_texts
        n_cells, n_bags = max_rows * len(self._fields), max_rows * len(self._layout.bags)
        size = n_cells + (n_bags and n_bags + n_bytes)
        return (
            np.empty(n_texts, np.int64),
            np.empty((size, 2), np.int32),
            np.empty(size, np.uint64),
            np.empty(size, np.uint32),
            np.empty(n_cells),
            np.empty(max_rows * self._n_splines),
            np.empty(n_bags + 1, np.int64),
            np.empty((size, 6), np.int32),
        )

    def _read_columns(
        self, text: np.ndarray, spans: np.ndarray, numbers: np.ndarray, clock: ReadingClock
    ) -> None:
        """Fill the rows of `numbers`, (splines, rows), for fields that read all their own cells."""
        for number, field, first in self._gathered:
            values = _read_column(field, self._gather(text, spans, number, numbers.shape[1]), clock)
            numbers[first : first + len(field.splines)] = field.expand(values)

    def _read_terms(
        self, text: np.ndarray, spans: np.ndarray, n_rows: int, clock: ReadingClock
    ) -> list[CSRBatch]:
        """Return the features of the cells of free text, one field after another."""
        return [
            field.look_up(self._layout.hash_table, namespace, list(map(field.read_cell, block)))
            for number, (namespace, field) in self._texts
            for block in clock.blocks(self._gather(text, spans, number, n_rows))
        ]

    def _gather(self, text: np.ndarray, spans: np.ndarray, number: int, n_rows: int) -> list[Any]:
        """Return one field's cell in each row."""
        out, n_fields = np.empty(len(text) + n_rows * len("null,") + 1, np.uint8), len(self._fields)
        size = json_cells.gather_cells(text, spans, (number, n_rows * n_fields, n_fields), out)
        return parse_cells(out[:size].tobytes())

    def _read_cells(
        self,
        text: bytes,
        notes: np.ndarray,
        found: np.ndarray,
        numbers: np.ndarray,
        clock: ReadingClock,
    ) -> bytes:
        """Read the cells that the kernel left, into `found` and `numbers`, and update their notes.

        The notes of unseen ones then point past the text, at the bytes that this returns.
        """
        places = np.flatnonzero(notes[:, json_cells.STATE] == json_cells.TO_READ)
        notes[places, json_cells.STATE] = json_cells.READ
        _, fields, starts, ends, slots, _ = notes[places].T.tolist()
        tokens = [
            b'"%b"' % text[start:end] if text[start - 1] in b'"|' else text[start:end]
            for start, end in zip(starts, ends, strict=True)
        ]
        parsed, categories = parse_cells(b"[%b]" % b",".join(tokens)), []
        unread = list(zip(places.tolist(), fields, slots, parsed, strict=True))
        for note, number, slot, cell in chain.from_iterable(clock.blocks(unread)):
            field = self._fields[number]
            if field.form is EntryForm.SPLINE:
                numbers[slot] = field.read_cell(as_number(cell))
            elif field.form is EntryForm.ONE_HOT:
                categories.append((note, number, field.read_cell(cell), cell))
            elif len(values := field.read_cell(cell)) == 1:
                categories.append((note, number, values[0], values[0]))
            else:
                raise DataError("An escape hides a list's separator.")
        return self._find_categories(categories, len(text), notes, found) if categories else b""

    def _find_categories(
        self, categories: list[Any], offset: int, notes: np.ndarray, found: np.ndarray
    ) -> bytes:
        """Look up categories, each given as its note, its field, its text and the value to list."""
        _, numbers, texts, _ = zip(*categories, strict=True)
        namespaces = np.array([self._namespaces[number] for number in numbers], np.uint32)
        fields = [self._fields[number] for number in numbers]
        features = find_values(self._layout.hash_table, texts, fields, namespaces)
        listed = bytearray()
        for (note, _, _, value), feature in zip(categories, features.tolist(), strict=True):
            if feature != ABSENT:
                found[notes[note, json_cells.PLACE]] = feature
                continue
            start, quotes = offset + len(listed) + 1, isinstance(value, str)
            listed += b" " + to_json(value)
            notes[note, json_cells.START] = start + quotes
            notes[note, json_cells.END] = offset + len(listed) - quotes
            notes[note, json_cells.STATE] = json_cells.UNSEEN
        return bytes(listed)

    def _list_unseen(
        self, text: bytes, notes: np.ndarray, row_counts: np.ndarray, fallback: bool
    ) -> tuple[list[int], list[bytes], dict[str, int]]:
        """Return the last three attributes of `EncodedTexts`."""
        n_listed = min(len(notes), self._max_listed * len(row_counts))
        out = np.empty(n_listed * self._listed_bytes + len(text), np.uint8)
        by_text, by_field = np.empty_like(row_counts), np.zeros(len(self._fields), np.int64)
        data, results = np.frombuffer(text, np.uint8), (out, by_text, by_field)
        size = json_cells.list_unseen(data, notes, row_counts, self._listing, fallback, results)
        counts = by_field.tolist()
        by_name = dict(zip(compress(self._names, counts), filter(None, counts), strict=True))
        return by_text.tolist(), out[: size - 1].tobytes().split(b"\0"), by_name


def _facts(field: Any, namespace: int, first_spline: int) -> tuple[int, ...]:
    """Return a field's row of `json_cells.Tables.fields`."""
    features = field.fallback, field.when_absent if field.has_vocabulary else field.missing
    return namespace, *features, field.required, field.open, _spelling(field), first_spline
