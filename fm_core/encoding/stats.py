"""Column statistics: the first pass over the training rows counts each column's values."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fm_core.data.csr import CSRBatch, take_rows
from fm_core.data.table import Chunk, Column
from fm_core.encoding import value_counts
from fm_core.encoding.fields.sparse_index import entry_keys
from fm_core.encoding.parsing.column_names import match_names
from fm_core.encoding.parsing.numbers import DecimalEvidence
from fm_core.encoding.parsing.vectors import SAMPLE_NUMBERS, NumberLists
from fm_core.encoding.string_array import StringArray
from fm_core.encoding.target import named_column, select_rows, target_column
from fm_core.encoding.value_counts import CountsByType, ValueCounts, combine, sum_by_code
from fm_core.errors import DataError
from fm_core.jit.hashing import build_table, factorize, find_all
from fm_core.options import Options

_MIN_VALUES_KEPT = 16
"""Pruning keeps this many values of a column, so it never changes what classes a target has."""
_ORDINARY_VALUE_BYTES = 64


@dataclass(frozen=True)
class ColumnStats:
    """The value counts of the rows that have a target and a weight above zero.

    Attributes:
        rows: The number of those rows.
        weight: Their total weight.
        unlabelled: The number of rows that were skipped for an empty target.
        weightless: The number of rows that were skipped for a weight of zero.
        columns: Each column's counts. They are empty for a dropped column and the weights.
        sparse: The counts of libsvm or libffm entries. They are empty for a table.
        decimal_hint: The decimal mark that the files' delimiter suggests.
        categorical: The columns that their source types as categories.
    """

    rows: int = 0
    weight: float = 0.0
    unlabelled: int = 0
    weightless: int = 0
    columns: dict[str, CountsByType] = field(default_factory=dict)
    sparse: CountsByType = field(default_factory=dict)
    decimal_hint: str | None = None
    categorical: frozenset[str] = frozenset()

    def all_counts(self) -> Iterator[ValueCounts]:
        for counts in (*self.columns.values(), self.sparse):
            yield from counts.values()

    @property
    def nbytes(self) -> int:
        return sum(counts.nbytes for counts in self.all_counts())

    def decimal_evidence(self) -> DecimalEvidence:
        texts = [counts["texts"].as_texts for counts in self.columns.values() if "texts" in counts]
        return DecimalEvidence(self.decimal_hint, lambda: map(StringArray.to_series, texts))

    @staticmethod
    def of(chunk: Chunk, options: Options) -> "ColumnStats":
        """Count one chunk. `merge` combines the results."""
        if not chunk.n_rows:
            return ColumnStats()
        target = target_column(options, chunk.columns, chunk.sparse is not None)
        factors = [
            named_column(n, getattr(options, n), chunk.columns) for n in ("weight", "trials")
        ]
        keep, weights, unlabelled = select_rows(chunk, target, factors, options.decimal)
        kept, rows = None if keep.all() else np.flatnonzero(keep), int(keep.sum())
        ignored = {*match_names(options.drop, chunk.columns).values(), *factors}
        ignored -= {named_column("time", options.time, chunk.columns)}  # It still orders the rows.
        named_column("group", options.group, chunk.columns)
        multi = set(match_names(options.multi, chunk.columns).values())
        vector = set(match_names(options.vector, chunk.columns).values())
        columns: dict[str, CountsByType] = {name: {} for name in chunk.columns}
        for name, column in chunk.columns.items():
            if name == target or (name not in ignored and chunk.sparse is None):
                may_be_vectors = name != target and name not in multi
                are_vectors = may_be_vectors and _are_vectors(column, name in vector)
                count = _count_vectors if are_vectors else _count_column
                columns[name] = count(column, kept, weights)
            if name in multi and name != target and columns[name]:
                columns[name] = {"lists": value_counts.count_list_values(columns[name])}
        return ColumnStats(
            rows,
            float(rows if weights is None else weights.sum()),
            unlabelled,
            chunk.n_rows - rows - unlabelled,
            columns,
            {} if chunk.sparse is None else _count_sparse(chunk.sparse, kept, weights),
            chunk.decimal_hint,
            frozenset(name for name, column in chunk.columns.items() if column.categorical),
        )


def _sums(
    codes: np.ndarray, size: int, weights: np.ndarray | None, x: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `counts` and the `weight_sums` of a `ValueCounts`. None stands for all ones."""
    counts = sum_by_code(codes, size, None if weights is None else np.maximum(weights, 1))
    amounts = weights if x is None else x if weights is None else weights * x
    return counts, counts if amounts is None else sum_by_code(codes, size, amounts)


def _count_column(
    column: Column, kept: np.ndarray | None, weights: np.ndarray | None
) -> CountsByType:
    """Count a column's cells in the rows `kept`, or with None in all of them."""
    if column.indptr is not None:
        texts, lists = StringArray.of_series(column.values).split(column.codes, column.indptr)
        lists = lists if kept is None else take_rows(lists, kept)
        weights = np.ones(lists.n_rows) if weights is None else weights
        return {"lists": value_counts.count_lists(texts, lists, np.maximum(weights, 1), weights)}
    sums = _sums(column.codes if kept is None else column.codes[kept], len(column.values), weights)
    if column.values.dtype.is_float():
        bits = (column.values.to_numpy() + 0.0).view(np.uint64)  # Adding zero turns -0 into 0.
        return {"floats": ValueCounts(bits, *sums).without_unused()}
    texts = StringArray.of_series(column.values)
    return {"texts": ValueCounts.of_texts(texts, *sums).without_unused()}


def _are_vectors(column: Column, declared: bool) -> bool:
    if column.indptr is None:
        return False
    return declared or NumberLists.of_lists(column).look_like_vectors()


def _count_vectors(
    column: Column, kept: np.ndarray | None, weights: np.ndarray | None
) -> CountsByType:
    """Count a sample of a column's lists, each as one text that joins its numbers with "|".

    Counting the numbers one by one would lose their places, and they hardly ever recur.
    """
    lists = NumberLists.of_lists(column)
    rows = np.arange(len(lists.indptr) - 1) if kept is None else kept
    is_filled = np.diff(lists.indptr)[rows] > 0
    rows, weights = rows[is_filled], None if weights is None else weights[is_filled]
    codes, firsts = factorize(keys := lists.keys()[rows])
    distinct = ValueCounts(keys[firsts], *_sums(codes, len(firsts), weights))
    sample = distinct.most_frequent(max(SAMPLE_NUMBERS // max(lists.usual_length, 1), 1))
    chosen = find_all(build_table(distinct.keys, rows[firsts]), sample.keys)
    return {"texts": sample.with_texts(StringArray.of_series(lists.take(chosen).to_texts()))}


def _count_sparse(
    rows: CSRBatch, kept: np.ndarray | None, weights: np.ndarray | None
) -> CountsByType:
    """Count libsvm or libffm entries. Small libsvm indices serve as their own codes."""
    rows = rows if kept is None else take_rows(rows, kept)
    if not len(rows.indices):
        return {"libsvm": ValueCounts(np.empty(0, np.uint64), np.empty(0), np.empty(0))}
    if not len(rows.fields) and (size := int(rows.indices.max()) + 1) <= len(rows.indices):
        codes, keys = rows.indices, np.arange(size, dtype=np.uint64)
    else:
        keys = entry_keys(rows)
        codes, firsts = factorize(keys)
        keys = keys[firsts]
    weights = None if weights is None else np.repeat(weights, np.diff(rows.indptr))
    max_abs = np.ones(len(keys), np.float32)
    if rows.values is not None:
        max_abs = value_counts.max_abs_by_code(codes, len(keys), rows.values)
    entries = ValueCounts(keys, *_sums(codes, len(keys), weights, rows.values), max_abs=max_abs)
    return {"libffm" if len(rows.fields) else "libsvm": entries.without_unused()}


def _merge_counts(parts: Sequence[CountsByType]) -> CountsByType:
    by_type = defaultdict(list)
    for part in parts:
        for cell_type, counts in part.items():
            by_type[cell_type].append(counts)
    return {key: same[0] if len(same) == 1 else combine(same) for key, same in by_type.items()}


def _cost(values: ValueCounts) -> int:
    """Return how many ordinary values each of these counts as. Texts and vectors are long."""
    return max(values.nbytes // (_ORDINARY_VALUE_BYTES * max(len(values), 1)), 1)


def merge(parts: Sequence[ColumnStats], max_values: int) -> ColumnStats:
    """Combine statistics, and prune rare values until about `max_values` are left in all."""
    if len({bool(part.sparse) for part in parts if part.rows}) > 1:
        raise DataError("The files mix tables with libsvm or libffm rows.")
    by_name: dict[str, list[CountsByType]] = {}
    categorical: set[str] = set()
    for part in parts:
        earlier = match_names(part.columns, by_name)
        categorical.update(earlier.get(name, name) for name in part.categorical)
        for name, counts in part.columns.items():
            by_name.setdefault(earlier.get(name, name), []).append(counts)
    hints = {part.decimal_hint for part in parts if part.rows}
    merged = ColumnStats(
        sum(part.rows for part in parts),
        sum(part.weight for part in parts),
        sum(part.unlabelled for part in parts),
        sum(part.weightless for part in parts),
        {name: _merge_counts(counts) for name, counts in by_name.items()},
        _merge_counts([part.sparse for part in parts]),
        hints.pop() if len(hints) == 1 else None,
        frozenset(categorical),
    )
    sizes = [len(counts) * _cost(counts) for counts in merged.all_counts()]
    limit = value_counts.fair_limit(sizes, max_values)

    def allowed(values: ValueCounts) -> int:
        return max(limit // _cost(values), _MIN_VALUES_KEPT)

    def prune(counts: CountsByType) -> CountsByType:
        return {key: values.most_frequent(allowed(values)) for key, values in counts.items()}

    columns = {name: prune(counts) for name, counts in merged.columns.items()}
    return replace(merged, columns=columns, sparse=prune(merged.sparse))
