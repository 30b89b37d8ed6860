"""The vector field type."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch, row_of_entries, values_of
from fm_core.data.table import Column
from fm_core.encoding.allocator import FeatureAllocator
from fm_core.encoding.basis import MAX_NUMBER, Basis, LinearSpline, choose_basis, new_spline
from fm_core.encoding.fields.base import FieldType
from fm_core.encoding.fields.splines import SplineField
from fm_core.encoding.parsing import scalars, vectors
from fm_core.encoding.parsing.cells import UnreadableError, is_blank, to_plain_text
from fm_core.encoding.parsing.numbers import DecimalEvidence
from fm_core.encoding.parsing.vectors import NumberLists
from fm_core.encoding.profile import ColumnProfile
from fm_core.encoding.string_array import StringArray
from fm_core.encoding.value_counts import NumberCounts, count_cells
from fm_core.errors import DataError, quoted
from fm_core.options import Options

MAX_LENGTH = 10_000
"""It is the most columns that a table may have, too."""
MAX_SPLINE_LENGTH = 128
"""A longer vector is an embedding, whose numbers each say too little to pay for a spline."""
_INFERENCE_CELLS = 50


class VectorField(SplineField):
    """A list of numbers of one length. Each number gets the features that its own column would.

    A value is an array. A vector that lacks any of its numbers is missing as a whole.
    """

    kind = option = "vector"
    json_cell = "vector"
    priority = -0.5

    @cached_property
    def components(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"[{at}]" for at in range(self.length))

    @property
    def length(self) -> int:
        return len(self.splines)

    @classmethod
    def infer(cls, column: ColumnProfile) -> bool:
        """Lists of numbers arrive as text joined by "|". A date or "1.5 2" is not a vector."""
        if column.declared:
            return True
        sample = sorted(column.sample, key=lambda text: text[::-1])[:_INFERENCE_CELLS]
        if 2 * sum(text[0] in "[({" or "|" in text for text in sample) <= len(sample):
            return False
        if "lists" in column.counts and column.counts["lists"].weight_sums.sum() > (
            column.counts["texts"].estimated_weight_sums().sum()
        ):
            return False
        return NumberLists.of_texts(StringArray.of(sample).to_series()).look_like_vectors()

    def parse(self, text: str) -> Any:
        return math.nan if is_blank(text) else self._read_items(vectors.split_text(text))

    def to_cell(self, value: Any) -> list[float]:
        return list(map(float, np.atleast_1d(value)))

    def read_cell(self, cell: Any) -> Any:
        if isinstance(cell, np.ndarray) and cell.dtype.kind == "f" and cell.dtype.itemsize < 8:
            cell = cell.astype(str)  # As in a frame, a float32 stands for its shortest decimal.
        if isinstance(cell, list | tuple | np.ndarray):
            return self._read_items(scalars.as_list(cell))
        return self.parse(to_plain_text(cell))

    def _read_items(self, items: Any) -> Any:
        if not len(items):
            return math.nan
        if len(items) != self.length:
            raise UnreadableError(f"{self.length} numbers are expected, not {len(items)}.")
        try:
            return np.fromiter(items, np.float64, len(items))
        except (ValueError, TypeError, OverflowError):
            return np.array(list(map(_read_number, items)))

    def expand(self, values: Any) -> np.ndarray:
        matrix = np.empty((len(values), self.length))
        for row, value in enumerate(values):
            matrix[row] = value
        if not (are_finite := np.isfinite(matrix)).all():
            matrix[~are_finite.all(axis=1)] = np.nan
        return matrix.T

    def read_rows(self, column: Column, evidence: DecimalEvidence) -> tuple[np.ndarray, int]:
        if column.indptr is not None:
            lists, codes = NumberLists.of_lists(column), np.arange(len(column.indptr) - 1)
        else:
            lists, codes = NumberLists.of_texts(column.values), column.codes
        matrix = lists.to_matrix(self.length)
        are_unreadable = np.isnan(matrix[:, 0]) & _have_numbers(lists)
        return matrix.T.take(codes, axis=1), int(are_unreadable[codes].sum())

    def count(self, column: ColumnProfile) -> NumberCounts:
        """Read a sample of the cells, whose weights then stand for all of them."""
        cells = count_cells(column.counts)
        cells = cells.take(np.flatnonzero(~cells.as_texts.canonical().are_empty()))
        first = cells.most_frequent(_INFERENCE_CELLS).as_texts.to_series()
        length = self.length or NumberLists.of_texts(first).usual_length or 1
        if length > MAX_LENGTH:
            raise DataError(
                f"Column {quoted(self.name)} holds vectors of {length:,} numbers; the limit is "
                f"{MAX_LENGTH:,}."
            )
        cells = cells.most_frequent(vectors.SAMPLE_NUMBERS // length)
        lists = NumberLists.of_texts(cells.as_texts.to_series())
        matrix = lists.to_matrix(length).clip(-MAX_NUMBER, MAX_NUMBER)
        fits = ~np.isnan(matrix[:, 0])
        if not fits.any() and (not self.splines or _have_numbers(lists).any()):
            wanted = f"{length} numbers" if self.splines else "numbers"
            found = quoted(first[0]) if len(first) else "no values"
            raise DataError(
                f"Column {quoted(self.name)} needs lists of {wanted}, but holds {found}."
            )
        misfits = np.flatnonzero(~fits & (np.diff(lists.indptr) > 0))
        texts = cells.as_texts.take(misfits).to_list()
        unparsed = dict(zip(texts, cells.counts[misfits].tolist(), strict=True))
        weights = cells.estimated_weight_sums()
        return NumberCounts(
            matrix[fits], weights[fits], cells.counts[fits], unparsed, self.notation
        )

    def fit(
        self, counts: NumberCounts, allocator: FeatureAllocator, options: Options, limit: int
    ) -> "VectorField":
        if counts.unparsed:
            allocator.notes.append(
                f"Some cells of {quoted(self.name)} are not {counts.values.shape[1]} finite "
                f"numbers, and are taken as missing, such as {quoted(counts.unparsed_tokens()[0])}."
            )
        fitted = super().fit(counts._replace(unparsed={}), allocator, options, limit)
        return replace(fitted, span=None)

    def fit_splines(
        self, counts: NumberCounts, allocator: FeatureAllocator, options: Options, limit: int
    ) -> tuple[LinearSpline, ...]:
        if self.splines:
            return self.splines
        splines = []
        for at, numbers in enumerate(counts.values.T):
            basis = choose_basis(NumberCounts.of(numbers, *counts[1:3]), options)
            if counts.values.shape[1] > MAX_SPLINE_LENGTH:
                splines.append(new_spline(Basis(trend=basis.trend), allocator))
            else:
                splines.append(new_spline(basis, allocator, f"[{at}]"))
        return splines[0]._replace(missing=allocator.add_one("knot")), *splines[1:]

    @cached_property
    def _trends(self) -> np.ndarray:
        """(2, length). The centre and the scale of each number. A constant one has no trend."""
        pairs = [s.trend[:2] if s.trend else (s.knots.sum(), 0) for s in self.splines]
        return np.array(pairs).T

    def decode(self, rows: CSRBatch) -> list[Any]:
        """Trends alone are read in one pass, where each spline would take a pass of its own."""
        if len(self.splines[0].knots):
            return super().decode(rows)
        places = {spline.trend_feature: at for at, spline in enumerate(self.splines)}
        place_of = np.full(max(self.missing, int(rows.indices.max(initial=0))) + 1, -1)
        place_of[[at for at in places if at >= 0]] = [places[at] for at in places if at >= 0]
        owners, own = row_of_entries(rows), place_of[rows.indices] >= 0
        x = np.zeros((rows.n_rows, self.length))
        x[owners[own], place_of[rows.indices[own]]] = values_of(rows)[own]
        cells = (self._trends[0] + x * self._trends[1]).tolist()
        for row in owners[rows.indices == self.missing].tolist():
            cells[row] = None
        return cells

    def describe(self) -> dict[str, Any]:
        return FieldType.describe(self) | {"length": self.length}

    def example(self) -> list[float]:
        return [float(f"{centre:.4g}") for centre in self._trends[0]]

    def typical_cells(
        self, levels: np.ndarray, means: np.ndarray, weights: np.ndarray
    ) -> CSRBatch | None:
        """Each number takes its quantiles in an order of its own. Long vectors would be slow."""
        if self.length > MAX_SPLINE_LENGTH:
            return None
        quantiles = [spline.quantiles(levels, means) for spline in self.splines]
        return self.encode_values(np.random.default_rng(0).permuted(quantiles, axis=1).T)

    def is_valid(self, n_features: int) -> bool:
        return self.length > 0 and super().is_valid(n_features)


def _read_number(item: Any) -> float:
    text = to_plain_text(item)
    try:
        return math.nan if is_blank(text) else float(text)
    except ValueError:
        raise UnreadableError(f"{quoted(item)} is not a number.") from None


def _have_numbers(lists: NumberLists) -> np.ndarray:
    """Tell which lists hold any number. The others, such as "NA", are plainly missing."""
    return np.diff(np.append(0, np.cumsum(~np.isnan(lists.numbers)))[lists.indptr]) > 0
