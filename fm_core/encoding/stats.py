"""The first pass over training rows: which values each column holds, and how often."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from fm_core.data.csr import CSRBatch, row_of_entries, take_rows
from fm_core.data.table import Chunk, Column
from fm_core.encoding.parsing.column_names import pair_up
from fm_core.encoding.sparse import entry_keys
from fm_core.encoding.string_array import StringArray
from fm_core.encoding.target import select_rows, target_column
from fm_core.encoding.value_counts import ValueCounts, add_up, combine, fair_limit, peaks_of
from fm_core.errors import DataError
from fm_core.jit.hashing import number_distinct, pair_keys
from fm_core.options import Options

Form = Literal["texts", "floats", "entries", "libsvm", "libffm"]
CountsByForm = dict[Form, ValueCounts]  # a column may come in another form in each chunk

_FEWEST_VALUES = 16  # so that pruning never changes what a target's classes seem to be


@dataclass(frozen=True)
class ColumnStats:
    """Counts over the rows that have a target and a weight above zero."""

    rows: int = 0
    weight: float = 0.0
    skipped: int = 0  # rows with an empty target
    weightless: int = 0  # rows of weight zero
    columns: dict[str, CountsByForm] = field(default_factory=dict)  # empty for those not tallied
    sparse: CountsByForm = field(default_factory=dict)
    decimal_hint: str | None = None
    categorical: frozenset[str] = frozenset()  # the columns whose source's type says so

    def tallies(self) -> Iterator[ValueCounts]:
        for forms in (*self.columns.values(), self.sparse):
            yield from forms.values()

    @property
    def nbytes(self) -> int:
        return sum(tally.nbytes for tally in self.tallies())

    @staticmethod
    def of(chunk: Chunk, options: Options) -> "ColumnStats":
        if not chunk.n_rows:
            return ColumnStats()
        target = target_column(options, chunk.columns, chunk.sparse is not None)
        selection = select_rows(chunk, target, options.weight, options.decimal)
        kept = None if selection.keep.all() else np.flatnonzero(selection.keep)
        weights = selection.weights
        ignored = {*pair_up(options.drop, chunk.columns).values(), selection.weight_column}
        multi = set(pair_up(options.multi, chunk.columns).values())
        columns: dict[str, CountsByForm] = {name: {} for name in chunk.columns}
        for name, column in chunk.columns.items():
            if name == target or (name not in ignored and chunk.sparse is None):
                columns[name] = _tally_column(column, kept, weights)
            if name in multi and name != target and columns[name]:
                columns[name] = {"entries": entries_in(columns[name])}
        rows = int(selection.keep.sum())
        return ColumnStats(
            rows,
            float(rows if weights is None else weights.sum()),
            selection.unlabelled,
            chunk.n_rows - rows - selection.unlabelled,
            columns,
            {} if chunk.sparse is None else _tally_sparse(chunk.sparse, kept, weights),
            chunk.decimal_hint,
            frozenset(name for name, column in chunk.columns.items() if column.categorical),
        )


def _sums(
    codes: np.ndarray, size: int, weights: np.ndarray | None, x: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    counts = add_up(codes, size, None if weights is None else np.maximum(weights, 1))
    mass = weights if x is None else x if weights is None else weights * x
    return counts, counts if mass is None else add_up(codes, size, mass)


def _used(tally: ValueCounts) -> ValueCounts:
    return tally if tally.counts.all() else tally.take(np.flatnonzero(tally.counts))


def _tally_column(
    column: Column, kept: np.ndarray | None, weights: np.ndarray | None
) -> CountsByForm:
    if column.indptr is not None:
        texts, lists = StringArray.of_series(column.values).split(column.codes, column.indptr)
        lists = lists if kept is None else take_rows(lists, kept)
        mass = np.ones(lists.n_rows) if weights is None else weights
        return {"entries": _tally_entries(texts, lists, np.maximum(mass, 1), mass)}
    codes = column.codes if kept is None else column.codes[kept]
    counts, mass = _sums(codes, len(column.values), weights)
    if column.values.dtype.is_float():
        bits = (column.values.to_numpy() + 0.0).view(np.uint64)  # adding zero clears the sign of -0
        return {"floats": _used(ValueCounts(bits, counts, mass))}
    return {
        "texts": _used(ValueCounts.of_texts(StringArray.of_series(column.values), counts, mass))
    }


def _tally_entries(
    texts: StringArray, lists: CSRBatch, counts: np.ndarray, mass: np.ndarray
) -> ValueCounts:
    """Each list shares its mass among its distinct entries. An empty list is left out."""
    rows, spelling = row_of_entries(lists), texts.canonical(keeps_na=True)
    _, firsts = number_distinct(pair_keys(0, rows) ^ spelling.keys()[lists.indices])
    firsts = firsts[~spelling.are_empty()[lists.indices[firsts]]]
    rows, codes = rows[firsts], lists.indices[firsts]
    shares = mass[rows] / np.bincount(rows)[rows]
    sums = add_up(codes, len(texts), counts[rows]), add_up(codes, len(texts), shares)
    return combine([_used(ValueCounts.of_texts(spelling, *sums))])


def cells_in(forms: CountsByForm) -> ValueCounts:
    """A column's single cells, all as text."""
    parts = [forms[form] for form in ("texts", "floats") if form in forms]
    parts = [part.respelled(part.words) for part in parts]
    parts = parts or [ValueCounts.of_texts(StringArray.of([]), np.empty(0), np.empty(0))]
    return parts[0] if len(parts) == 1 else combine(parts)


def entries_in(forms: CountsByForm) -> ValueCounts:
    """A column's list entries, with its text cells split into entries too."""
    cells = cells_in(forms)
    texts, lists = cells.words.split(np.arange(len(cells), dtype=np.uint32), None)
    split = _tally_entries(texts, lists, cells.counts, cells.mass)
    split = replace(split, dropped=cells.dropped, pruned=cells.pruned)
    return combine([split, forms["entries"]]) if "entries" in forms else split


def _tally_sparse(
    rows: CSRBatch, kept: np.ndarray | None, weights: np.ndarray | None
) -> CountsByForm:
    rows = rows if kept is None else take_rows(rows, kept)
    if not len(rows.indices):
        return {"libsvm": ValueCounts(np.empty(0, np.uint64), np.empty(0), np.empty(0))}
    if not len(rows.fields) and (size := int(rows.indices.max()) + 1) <= len(rows.indices):
        codes, keys = (
            rows.indices,
            np.arange(size, dtype=np.uint64),
        )  # small indices need no hashing
    else:
        keys = entry_keys(rows)
        codes, firsts = number_distinct(keys)
        keys = keys[firsts]
    weights = None if weights is None else np.repeat(weights, np.diff(rows.indptr))
    peaks = np.ones(len(keys), np.float32)
    if rows.values is not None:
        peaks = peaks_of(codes, len(keys), rows.values)
    tally = _used(ValueCounts(keys, *_sums(codes, len(keys), weights, rows.values), peaks=peaks))
    return {"libffm" if len(rows.fields) else "libsvm": tally}


def _merge_forms(parts: Sequence[CountsByForm]) -> CountsByForm:
    by_form = defaultdict(list)
    for forms in parts:
        for form, tally in forms.items():
            by_form[form].append(tally)
    return {form: same[0] if len(same) == 1 else combine(same) for form, same in by_form.items()}


def merge(surveys: Sequence[ColumnStats], max_values: int) -> ColumnStats:
    """One survey of all the rows, with about `max_values` values at most over all its columns."""
    if len({bool(survey.sparse) for survey in surveys if survey.rows}) > 1:
        raise DataError("The files mix tables with libsvm or libffm rows.")
    by_name: dict[str, list[CountsByForm]] = {}
    categorical: set[str] = set()
    for survey in surveys:
        earlier = pair_up(survey.columns, by_name)
        categorical.update(earlier.get(name, name) for name in survey.categorical)
        for name, forms in survey.columns.items():
            by_name.setdefault(earlier.get(name, name), []).append(forms)
    hints = {survey.decimal_hint for survey in surveys if survey.rows}
    merged = ColumnStats(
        sum(survey.rows for survey in surveys),
        sum(survey.weight for survey in surveys),
        sum(survey.skipped for survey in surveys),
        sum(survey.weightless for survey in surveys),
        {name: _merge_forms(parts) for name, parts in by_name.items()},
        _merge_forms([survey.sparse for survey in surveys]),
        hints.pop() if len(hints) == 1 else None,
        frozenset(categorical),
    )
    limit = max(fair_limit([len(tally) for tally in merged.tallies()], max_values), _FEWEST_VALUES)

    def prune(forms: CountsByForm) -> CountsByForm:
        return {form: tally.most_frequent(limit) for form, tally in forms.items()}

    columns = {name: prune(forms) for name, forms in merged.columns.items()}
    return replace(merged, columns=columns, sparse=prune(merged.sparse))
