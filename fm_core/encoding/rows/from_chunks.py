"""Encode a chunk of a table: read each column's distinct cells once, then gather by code."""

import numpy as np

from fm_core.data.csr import CSRBatch, row_of_entries, stack_rows, take_rows
from fm_core.data.table import Chunk, Column
from fm_core.encoding.assembler import NO_BAGS
from fm_core.encoding.fields.vocabulary import VocabularyField
from fm_core.encoding.parsing.column_names import match_names, no_field_error, quoted_list
from fm_core.encoding.parsing.columns import evidence_of, require_single_values
from fm_core.encoding.rows.layout import RowLayout
from fm_core.encoding.string_array import StringArray
from fm_core.jit.compiler import kernel, read_only, u64
from fm_core.jit.hashing import ABSENT, find_all

_BLOCK_ROWS = 64


@kernel
def _gather(features: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    """Set `out[row] = features[codes[row]]`, without NumPy's widened copy of the codes."""
    for row in range(len(codes)):
        out[row] = features[codes[row]]


@kernel
def _transpose(by_field: np.ndarray, by_row: np.ndarray) -> None:
    """Copy a (fields, rows) array to the flat `by_row`, in blocks of rows that stay in cache."""
    width, n_rows = by_field.shape
    for first in range(0, n_rows, _BLOCK_ROWS):
        for field in range(width):
            for row in range(first, min(first + _BLOCK_ROWS, n_rows)):
                by_row[u64(row * width + field)] = by_field[u64(field), u64(row)]


def _look_up(
    table: np.ndarray, namespace: int, field: VocabularyField, texts: StringArray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each text's feature, and a mask of the unseen texts if there may be any."""
    found = find_all(table, texts.keys(namespace))
    if not len(missed := np.flatnonzero(found == ABSENT)):
        return found, None
    found[missed] = find_all(table, field.canonical_all(texts.take(missed)).keys(namespace))
    unseen = found == ABSENT
    found[unseen] = field.fallback
    return found, unseen


def encode_chunk(layout: RowLayout, chunk: Chunk) -> tuple[CSRBatch, dict[str, int]]:
    """Return the rows, and for each field the count of its unseen, unreadable or absent cells."""
    n_rows, headings = chunk.n_rows, match_names(layout.names, chunk.columns)
    columns = {name: chunk.columns[heading] for name, heading in headings.items()}
    if n_rows and layout.names and not columns:
        found = quoted_list(chunk.columns) or "no columns"
        raise no_field_error(layout.names, "libsvm or libffm entries" if chunk.sparse else found)
    unknown = {name: 0 if name in columns else n_rows for name in layout.names}
    one_hot = _encode_one_hot(layout, columns, n_rows, unknown)
    numbers = _read_numbers(layout, columns, chunk, unknown)
    bags = _encode_bags(layout, columns, n_rows, unknown)
    rows = layout.assembler.assemble(n_rows, one_hot, numbers, bags)
    return rows, {name: count for name, count in unknown.items() if count}


def _encode_one_hot(
    layout: RowLayout, columns: dict[str, Column], n_rows: int, unknown: dict[str, int]
) -> np.ndarray:
    """Return the one-hot fields' features row by row, and count the unseen ones in `unknown`."""
    by_field = np.empty((len(layout.one_hot), n_rows), np.uint32)
    for out, (namespace, field) in zip(by_field, layout.one_hot.items(), strict=True):
        if (column := columns.get(field.name)) is None:
            out[:] = field.when_absent
            continue
        texts = StringArray.of_series(require_single_values(field.name, column).values)
        features, unseen = _look_up(layout.hash_table, namespace, field, texts)
        _gather(features, read_only(column.codes), out)
        if unseen is not None:
            unknown[field.name] = int(np.count_nonzero(unseen[column.codes]))
    by_row = np.empty(by_field.size, np.uint32)
    _transpose(by_field, by_row)
    return by_row


def _read_numbers(
    layout: RowLayout, columns: dict[str, Column], chunk: Chunk, unknown: dict[str, int]
) -> np.ndarray:
    """Return every spline's number for each row, and count the unreadable cells in `unknown`."""
    numbers, evidence = [np.empty(0)], evidence_of(chunk)
    for field in layout.splines:
        if (column := columns.get(field.name)) is None:
            numbers.append(np.full(len(field.splines) * chunk.n_rows, np.nan))
            continue
        by_spline, unknown[field.name] = field.read_rows(column, evidence)
        numbers.append(by_spline.ravel())
    return np.concatenate(numbers)


def _encode_bags(
    layout: RowLayout, columns: dict[str, Column], n_rows: int, unknown: dict[str, int]
) -> CSRBatch:
    """Return the features of each bag cell, and count the cells with unseen values in `unknown`."""
    bags = [NO_BAGS]
    for namespace, field in layout.bags.items():
        if (column := columns.get(field.name)) is None:
            absent = np.full(n_rows, field.when_absent, np.uint32)
            bags.append(CSRBatch(np.arange(n_rows + 1), absent))
            continue
        lists = field.as_list_texts(StringArray.of_series(column.values))
        texts, cells = lists.split(column.codes, column.indptr)
        features, unseen = _look_up(layout.hash_table, namespace, field, texts)
        bags.append(CSRBatch(cells.indptr, features[cells.indices]))
        if unseen is not None:
            unknown[field.name] = len(np.unique(row_of_entries(cells)[unseen[cells.indices]]))
    for namespace, text in layout.texts.items():
        written, codes = [""], np.zeros(n_rows, np.uint32)
        if (column := columns.get(text.name)) is not None:
            written = StringArray.of_series(
                require_single_values(text.name, column).values
            ).to_list()
            codes = column.codes
        bags.append(take_rows(text.look_up(layout.hash_table, namespace, written), codes))
    return stack_rows(bags)
