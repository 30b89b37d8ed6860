"""The numeric field type."""

import re
from decimal import Decimal
from typing import Any

import numpy as np

from fm_core import defaults
from fm_core.encoding.allocator import FeatureAllocator
from fm_core.encoding.basis import LinearSpline, choose_basis
from fm_core.encoding.fields.splines import SplineField
from fm_core.encoding.parsing.cells import BOOLEANS, to_plain_text
from fm_core.encoding.parsing.column_names import words_of
from fm_core.encoding.parsing.columns import parse_number_column
from fm_core.encoding.parsing.numbers import parse_number
from fm_core.encoding.parsing.scalars import MAX_EXACT_INTEGER
from fm_core.encoding.profile import ColumnProfile
from fm_core.encoding.value_counts import NumberCounts
from fm_core.options import Options

_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "code", "sku", "zip", "zipcode", "postcode"}
_ENTITY = re.compile(r"(user|item|customer|product|movie|session|order|store|ad|row)(id)?")


class NumericField(SplineField):
    """One number in each cell. It gets a spline, and frequent values get an indicator too."""

    kind = option = "numeric"
    json_cell = "number"
    priority = -3
    nouns = "a finite number", "numbers"
    floats_pass_through = True

    parse_column = staticmethod(parse_number_column)

    @classmethod
    def infer(cls, column: ColumnProfile) -> bool:
        """Accept a column of numbers, unless they are whole and something says they are ids."""
        if column.declared:
            return column.parses_with(parse_number_column)
        if column.has_category_dtype or not column.looks_like_numbers:
            return False
        numbers = column.numbers(parse_number_column)
        if not len(numbers.values) or (numbers.are_whole and _are_ids(column, numbers)):
            return False
        are_open_ids = column.is_open and numbers.are_whole
        return column.parses_with(parse_number_column) and not are_open_ids

    def parse(self, text: str) -> float:
        return parse_number(text, self.notation.decimal)

    def to_cell(self, value: float) -> float:
        return int(value) if value.is_integer() and abs(value) < MAX_EXACT_INTEGER else value

    def expand(self, values: Any) -> np.ndarray:
        return np.asarray(values, np.float64)[None]

    def token_value(self, token: str) -> float | None:
        """Booleans are 1 and 0 in a field that runs from 0 to 1. In a price they are a mistake."""
        value, is_flag = super().token_value(token), self.span and {*self.span[::2]} <= {0, 1}
        return BOOLEANS.get(token) if value is None and is_flag else value

    def read_cell(self, cell: Any) -> float:
        """A typed number, such as a Decimal, has a decimal point whatever the training file had."""
        if type(cell) in (int, float) and abs(cell) <= MAX_EXACT_INTEGER:
            return cell
        if not isinstance(cell, str | bytes):
            number = parse_number(to_plain_text(cell), ".")
            if number == number:
                return number
        return super().read_cell(cell)

    def count(self, column: ColumnProfile) -> NumberCounts:
        takes_booleans = self.token_value("true") == 1
        return super().count(column.with_booleans_as_bits(True) if takes_booleans else column)

    def fit_splines(
        self, counts: NumberCounts, allocator: FeatureAllocator, options: Options, limit: int
    ) -> tuple[LinearSpline, ...]:
        """An update keeps the knots and the trend, and adds only indicators for new values.

        The rare values of a count matter far less than 0 or 1 do, so they get a prior of their own.
        """
        basis = choose_basis(counts, options)
        spline = self.first_spline(basis, allocator)
        new = np.setdiff1d(basis.exact, spline.exact)
        if self.splines and len(spline.knots) and len(basis.knots) == len(counts.values):
            new = np.setdiff1d(basis.knots, np.union1d(spline.exact, spline.knots))
        n_rows = counts.counts[np.searchsorted(counts.values, new)]
        chosen = np.argsort(-n_rows, kind="stable")[:limit]
        new, is_rare = new[chosen], n_rows[chosen] < defaults.MIN_EXACT_VALUE_ROWS
        spline = spline.with_exact(new[~is_rare], allocator, "exact")
        return (spline.with_exact(new[is_rare], allocator, "rare"),)


def is_id_name(name: str) -> bool:
    words = words_of(name) or [""]
    return words[-1] in _ID_WORDS or words[0] == "id" or bool(_ENTITY.fullmatch("".join(words)))


def _are_ids(column: ColumnProfile, numbers: NumberCounts) -> bool:
    """Tell whether whole numbers name things, by the column's name, leading zeros or length.

    Long floats and long decimals are both written with a point. Only a decimal has digits that a
    float would lose, so only a decimal is taken for an id.
    """
    if is_id_name(column.name):
        return True
    if "texts" not in column.counts:
        return False
    cells = column.counts["texts"].as_texts.to_series().str.strip_chars()
    if cells.str.contains("^0[0-9]+$").any():
        return True
    if np.abs(numbers.values[[0, -1]]).max() < MAX_EXACT_INTEGER:
        return False
    if cells.str.contains("^[-+]?[0-9]{16,}$").any():
        return True
    digits = cells.str.extract(r"^[-+]?([0-9]{16,300})[.,]0+$").drop_nulls()
    return any(Decimal(text) != Decimal(repr(float(text))) for text in digits)
