"""The base class of field types whose cells are one or more numbers."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fm_core.data.csr import CSRBatch, row_of_entries, values_of
from fm_core.data.table import Column
from fm_core.encoding.allocator import NO_FEATURE, FeatureAllocator
from fm_core.encoding.assembler import NO_BAGS, NO_IDS, RowAssembler
from fm_core.encoding.basis import Basis, LinearSpline, choose_basis, new_spline
from fm_core.encoding.fields.base import EntryForm, FieldType, all_below
from fm_core.encoding.parsing.cells import UnreadableError, canonical, is_blank, to_plain_text
from fm_core.encoding.parsing.column_names import quoted_list
from fm_core.encoding.parsing.columns import ParsedColumn, require_single_values, unparsed_tokens
from fm_core.encoding.parsing.numbers import DecimalEvidence, Notation
from fm_core.encoding.parsing.scalars import number_text
from fm_core.encoding.profile import ColumnProfile
from fm_core.encoding.string_array import StringArray
from fm_core.encoding.value_counts import NumberCounts
from fm_core.errors import quoted
from fm_core.options import Options

if TYPE_CHECKING:
    import polars as pl

_MAX_MISSING_TOKENS = 20


@dataclass(frozen=True, eq=False)
class SplineField(FieldType):
    """A field whose cell holds a fixed count of numbers, each of which gets a linear spline.

    A cell's value is a float, or a tuple of floats if the type has several `components`. A missing
    value is a single NaN. This is a whole field type:

        class Colour(SplineField):
            kind, components = "colour", ("red", "green", "blue")

            @classmethod
            def infer(cls, column):
                return bool(column.sample) and all(map(HEX_COLOUR.fullmatch, column.sample))

            def parse(self, text):
                return tuple(bytes.fromhex(text[1:])) if HEX_COLOUR.fullmatch(text) else math.nan

            def to_cell(self, value):
                return "#" + bytes(np.clip(value, 0, 255).astype(np.uint8)).hex()

    Attributes:
        splines: One for each of `components`, and then one for each of `derived`.
        missing_tokens: The words that training could not parse and took as missing.
        span: The least, the median and the greatest training value.
    """

    form = EntryForm.SPLINE
    stored_keys = f"{FieldType.stored_keys} curves strays span"
    components: ClassVar[tuple[str, ...]] = ("near",)
    """The word that labels the knots of each number in a value, as in "near 2.5"."""
    derived: ClassVar[tuple[str, ...]] = ()
    """The same for the numbers that `expand` adds. A type that has any overrides `fit_splines`."""
    nouns: ClassVar[tuple[str, str]] = ("a valid value", "values")
    """What messages call one cell, and many."""
    floats_pass_through: ClassVar[bool] = False
    """Whether a finite float is its own value, so encoders may skip `read_cell` and `expand`."""

    splines: tuple[LinearSpline, ...] = ()
    missing_tokens: tuple[str, ...] = ()
    span: tuple[Any, Any, Any] | None = None

    @abstractmethod
    def parse(self, text: str) -> Any:
        """Return the value that a cell's text holds, or NaN if it holds none."""

    @abstractmethod
    def to_cell(self, value: Any) -> Any:
        """Write a value as JSON would hold it. This is the inverse of `parse`."""

    def parse_column(
        self, name: str, cells: "pl.Series", known: Notation, evidence: DecimalEvidence, /
    ) -> ParsedColumn:
        """Parse a column's distinct cells. A type may override this with something faster."""
        numbers = self.expand(list(map(self.parse, StringArray.of_series(cells).to_list())))
        unparsed = unparsed_tokens(cells.cast(str).fill_null(""), numbers[0])
        return ParsedColumn(numbers[: len(self.components)].T, unparsed, known)

    def expand(self, values: Any) -> np.ndarray:
        """Arrange a sequence of values as an array with one row for each spline."""
        width = len(self.components)
        return np.array([np.broadcast_to(v, width) for v in values], float).reshape(-1, width).T

    def token_value(self, token: str) -> float | None:
        """Return what a canonical text that does not parse stands for, or None if it is unknown."""
        return math.nan if token in self.missing_tokens else None

    def read_cell(self, cell: Any) -> Any:
        """Return a Python cell's value. Raises UnreadableError if it has none and is not blank."""
        text = to_plain_text(cell)
        value = self.parse(text)
        if value == value or is_blank(text):
            return value
        if (value := self.token_value(canonical(text))) is None:
            raise UnreadableError(f"{quoted(cell)} is not {self.nouns[0]}.")
        return value

    def read_column(
        self, cells: "pl.Series", evidence: DecimalEvidence
    ) -> tuple[np.ndarray, list[int]]:
        """Return the expanded values of distinct cells, and the positions of unreadable cells."""
        numbers, unparsed, _ = self.parse_column(self.name, cells, self.notation, evidence)
        unreadable = []
        for at, token in unparsed.items():
            if (value := self.token_value(token)) is None:
                unreadable.append(at)
            else:
                numbers[at] = value
        return self.expand(numbers), unreadable

    def read_rows(self, column: Column, evidence: DecimalEvidence) -> tuple[np.ndarray, int]:
        """Return the expanded values of a column's rows, and the count of unreadable cells."""
        cells = require_single_values(self.name, column).values
        distinct, unreadable = self.read_column(cells, evidence)
        n_unreadable = int(np.isin(column.codes, unreadable).sum()) if unreadable else 0
        return distinct.take(column.codes, axis=1), n_unreadable

    def count(self, column: ColumnProfile) -> NumberCounts:
        return column.numbers(self.parse_column)

    def first_spline(self, basis: Basis, allocator: FeatureAllocator) -> LinearSpline:
        """Return the first spline, which is made from `basis` if the field has none yet.

        It alone has a feature for a missing value.
        """
        if self.splines:
            return self.splines[0]
        return new_spline(basis, allocator)._replace(missing=allocator.add_one("knot"))

    def fit_splines(
        self, counts: NumberCounts, allocator: FeatureAllocator, options: Options, limit: int
    ) -> tuple[LinearSpline, ...]:
        """Return a spline for each component. By default an update leaves them as they are."""
        if self.splines:
            return self.splines
        first, *others = (
            choose_basis(NumberCounts.of(numbers, counts.weight_sums, counts.counts), options)
            for numbers in self.expand(counts.values)
        )
        return self.first_spline(first, allocator), *(new_spline(b, allocator) for b in others)

    def fit(
        self, counts: NumberCounts, allocator: FeatureAllocator, options: Options, limit: int
    ) -> Self:
        splines = self.fit_splines(counts, allocator, options, limit)
        if tokens := counts.unparsed_tokens():
            allocator.notes.append(
                f"Column {quoted(self.name)} holds {self.nouns[1]}, so {quoted_list(tokens)} is "
                f"taken as missing ({sum(counts.unparsed.values()):,.0f} of its cells). List the "
                "column in categorical if its values are categories."
            )
        missing_tokens = tuple(dict.fromkeys([*self.missing_tokens, *tokens]))
        gaps = allocator.observe_missing(splines[0].missing, counts.weight_sums.sum())
        fitted = replace(
            self,
            required=self.required and not gaps,
            missing=splines[0].missing,
            notation=counts.notation,
            splines=splines,
            missing_tokens=missing_tokens[:_MAX_MISSING_TOKENS],
            span=self._widened_span(counts) if len(counts.values) else self.span,
        )
        rows = fitted.encode_values(counts.values)
        first = int(rows.indices.min(initial=fitted.missing))
        amounts = values_of(rows) * counts.weight_sums[row_of_entries(rows)]
        sums = np.bincount(rows.indices - first, amounts)
        allocator.observe(first + np.flatnonzero(sums), sums[sums != 0])
        return fitted

    def _widened_span(self, counts: NumberCounts) -> tuple[Any, Any, Any]:
        """Return the span with the new values in it. The median stays that of the first fit."""
        median = np.searchsorted(np.cumsum(counts.weight_sums), counts.weight_sums.sum() / 2)
        low, middle, high = _as_values(counts.values[[0, median, -1]].reshape(3, -1))
        old = self.span or (low, middle, high)
        return min(low, old[0]), old[1], max(high, old[2])

    def encode_values(self, values: Any) -> CSRBatch:
        """Return one row for each value, with this field's entries alone."""
        assembler = RowAssembler(0, [(self.name, spline) for spline in self.splines], [])
        return assembler.assemble(len(values), NO_IDS, self.expand(values).ravel(), NO_BAGS)

    def decode_values(self, rows: CSRBatch) -> np.ndarray:
        """Return the first number of this field's cell in each encoded row, or NaN."""
        return self.splines[0].decode(rows)

    def decode(self, rows: CSRBatch) -> list[Any]:
        others = (spline.decode(rows) for spline in self.splines[1 : len(self.components)])
        numbers = np.transpose([self.decode_values(rows), *others])
        values = zip(_as_values(numbers), np.isnan(numbers).any(axis=1), strict=True)
        return [None if is_missing else self.to_cell(value) for value, is_missing in values]

    def describe(self) -> dict[str, Any]:
        facts = super().describe()
        if self.span:
            facts |= {"low": self.to_cell(self.span[0]), "high": self.to_cell(self.span[2])}
        if len(self.components) == 1 and (trend := self.splines[0].trend):
            facts["trend"] = {"centre": trend.centre, "scale": trend.scale}
        return facts

    def example(self) -> Any:
        return self.to_cell(self.span[1]) if self.span else None

    def point_text(self, word: str, point: float) -> str:
        """Write a knot for the label that begins with `word`."""
        return number_text(point)

    def feature_names(self) -> list[tuple[str, int]]:
        names = []
        for part, spline in zip(self.components + self.derived, self.splines, strict=True):
            if spline.trend:
                names.append(("trend" if part == "near" else f"{part} trend", spline.trend_feature))
            for word, points, features in (
                (part, spline.knots, spline.knot_features),
                ("exactly", spline.exact, spline.exact_features),
            ):
                labels = [f"{word} {self.point_text(word, point)}" for point in points.tolist()]
                names += zip(labels, features.tolist(), strict=True)
        return names + super().feature_names()

    def typical_cells(
        self, levels: np.ndarray, means: np.ndarray, weights: np.ndarray
    ) -> CSRBatch | None:
        """Return the cells at those quantiles of the training values.

        Several components are paired at random, as in Latin hypercube sampling.
        """
        if not self.span:
            return None
        first, *others = (s.quantiles(levels, means) for s in self.splines[: len(self.components)])
        shuffled = map(np.random.default_rng(0).permutation, others)
        values = _as_values(np.transpose([first, *shuffled]))
        return self.encode_values([self.read_cell(self.to_cell(value)) for value in values])

    def is_valid(self, n_features: int) -> bool:
        return len(self.splines) == len(self.components + self.derived) and all(
            spline.knots.shape == spline.knot_features.shape
            and spline.exact.shape == spline.exact_features.shape
            and all_below(n_features, spline.knot_features, spline.exact_features)
            and all(NO_FEATURE <= at < n_features for at in (spline.trend_feature, spline.missing))
            for spline in self.splines
        )


def _as_values(numbers: np.ndarray) -> list[Any]:
    """Convert each row of numbers to a value: a float if it has one, and otherwise a tuple."""
    return [tuple(row) if len(row) > 1 else row[0] for row in numbers.tolist()]
