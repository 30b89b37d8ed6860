"""Encoding a chunk of a table: read each column's distinct cells once, then gather by code."""

import numpy as np

from fm_core.data.csr import CSRBatch, row_of_entries, stack_rows
from fm_core.data.table import Chunk, Column
from fm_core.encoding.assembly import NO_LISTS, RowAssembler
from fm_core.encoding.fields import Field
from fm_core.encoding.matching import listed, no_fields
from fm_core.encoding.parsing.column_names import pair_up
from fm_core.encoding.parsing.columns import READERS, dialect_of, single_valued
from fm_core.encoding.parsing.dates import with_calendar
from fm_core.encoding.parsing.numbers import Dialect
from fm_core.encoding.string_array import StringArray, read_only
from fm_core.jit.compiler import kernel, u64
from fm_core.jit.hashing import ABSENT, find_all


@kernel
def _gather(features: np.ndarray, codes: np.ndarray, to: np.ndarray) -> None:
    for row in range(len(codes)):
        to[row] = features[codes[row]]


@kernel
def _interleave(by_field: np.ndarray, by_row: np.ndarray) -> None:
    width, n_rows = by_field.shape
    for first in range(0, n_rows, 64):  # a block of rows stays in cache
        for field in range(width):
            for row in range(first, min(first + 64, n_rows)):
                by_row[u64(row * width + field)] = by_field[u64(field), u64(row)]


def _features(
    slots: np.ndarray, space: int, field: Field, texts: StringArray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each text's feature, and which texts are unseen, if any."""
    found = find_all(slots, texts.keys(space))
    if not len(missed := np.flatnonzero(found == ABSENT)):
        return found, None
    respelled = field.aliases.resolve_all(texts.take(missed).canonical(field.keeps_na))
    found[missed] = find_all(slots, respelled.keys(space))
    unseen = found == ABSENT
    found[unseen] = field.fallback
    return found, unseen


def _fill_singles(
    slots: np.ndarray, space: int, field: Field, column: Column, to: np.ndarray
) -> int:
    texts = StringArray.of_series(single_valued(field.name, column).values)
    features, unseen = _features(slots, space, field, texts)
    _gather(features, read_only(column.codes), to)
    return 0 if unseen is None else int(np.count_nonzero(unseen[column.codes]))


def _lists(slots: np.ndarray, space: int, field: Field, column: Column) -> tuple[CSRBatch, int]:
    texts, cells = StringArray.of_series(column.values).split(column.codes, column.indptr)
    features, unseen = _features(slots, space, field, texts)
    unknown = 0 if unseen is None else len(np.unique(row_of_entries(cells)[unseen[cells.indices]]))
    return CSRBatch(cells.indptr, features[cells.indices]), unknown


def _numbers(field: Field, column: Column, dialect: Dialect) -> tuple[np.ndarray, int]:
    cells = single_valued(field.name, column).values
    numbers, strays, _ = READERS[field.kind](field.name, cells, field.notation, dialect)
    new_strays = []
    for at, word in strays.items():
        if (number := field.number_for(word)) is None:
            new_strays.append(at)
        else:
            numbers[at] = number
    unknown = int(np.isin(column.codes, new_strays).sum()) if new_strays else 0
    parts = with_calendar(numbers) if field.kind == "datetime" else numbers[None]
    return parts.take(column.codes, axis=1).ravel(), unknown


def encode_chunk(
    layout: RowAssembler, slots: np.ndarray, chunk: Chunk
) -> tuple[CSRBatch, dict[str, int]]:
    """The rows, and for each field how many of them it could not place."""
    n_rows, dialect = chunk.n_rows, dialect_of(chunk)
    columns = {
        ours: chunk.columns[theirs] for ours, theirs in pair_up(layout.names, chunk.columns).items()
    }
    if n_rows and layout.names and not columns:
        found = (
            "libsvm or libffm entries" if chunk.sparse else listed(chunk.columns) or "no columns"
        )
        raise no_fields(layout.names, found)
    unknown = {name: 0 if name in columns else n_rows for name in layout.names}

    by_field = np.empty((len(layout.singles), n_rows), np.uint32)
    for to, (space, field) in zip(by_field, layout.singles.items(), strict=True):
        if field.name in columns:
            unknown[field.name] = _fill_singles(slots, space, field, columns[field.name], to)
        else:
            to[:] = field.when_absent
    singles = np.empty(by_field.size, np.uint32)
    _interleave(by_field, singles)

    numbers = [np.empty(0)]
    for field in layout.measures:
        if field.name in columns:
            read, unknown[field.name] = _numbers(field, columns[field.name], dialect)
        else:
            read = np.full(len(field.curves) * n_rows, np.nan)
        numbers.append(read)

    lists = [NO_LISTS]
    for space, field in layout.lists.items():
        if field.name in columns:
            cells, unknown[field.name] = _lists(slots, space, field, columns[field.name])
        else:
            cells = CSRBatch(np.arange(n_rows + 1), np.full(n_rows, field.when_absent, np.uint32))
        lists.append(cells)

    rows = layout.assemble(n_rows, singles, np.concatenate(numbers), stack_rows(lists))
    return rows, {name: count for name, count in unknown.items() if count}
