"""One training column as the field types see it, when they are inferred and fitted."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fm_core import defaults
from fm_core.encoding.basis import MAX_NUMBER
from fm_core.encoding.parsing import columns
from fm_core.encoding.parsing.cells import BOOLEANS, is_blank
from fm_core.encoding.parsing.column_names import quoted_list
from fm_core.encoding.parsing.dates import parse_date
from fm_core.encoding.parsing.numbers import DecimalEvidence, Notation, parse_number
from fm_core.encoding.parsing.scalars import number_text
from fm_core.encoding.string_array import StringArray
from fm_core.encoding.value_counts import CountsByType, NumberCounts, ValueCounts, count_cells
from fm_core.errors import DataError, quoted

_MAX_BOOLEAN_SPELLINGS = 64
"""A column with more distinct cells holds something beside true, false, 0, 1 and missing."""


@dataclass
class ColumnProfile:
    """A column's distinct cells with their counts, and what else is known about it.

    Attributes:
        name: The column's name.
        counts: Its value counts, by the type that the cells came in.
        notation: How its numbers and dates are written, as far as options or training said.
        evidence: What the rest of the table shows about the decimal mark.
        min_count: The rows that a category needs for a feature of its own. None is automatic.
        declared: The option that lists the column as a type, if one does.
        is_open: Whether the option `open` lists it.
        is_time: Whether the option `time` names it.
        has_category_dtype: Whether its source, such as a pandas frame, types it as categories.
        notes: Inference appends its remarks for the training report here.
    """

    name: str
    counts: CountsByType
    notation: Notation
    evidence: DecimalEvidence
    min_count: int | None = None
    declared: str | None = None
    is_open: bool = False
    is_time: bool = False
    has_category_dtype: bool = False
    notes: list[str] = field(default_factory=list)
    _parsed: dict[columns.ColumnParser, NumberCounts] = field(default_factory=dict, init=False)

    @cached_property
    def sample(self) -> list[str]:
        """Some distinct text cells that are not blank. The order of the rows does not matter."""
        return sample_of(self.counts["texts"]) if "texts" in self.counts else []

    def share_parsed(self, parse: Callable[[str], float]) -> float:
        """Return the share of the sample for which `parse` does not give NaN."""
        return sum(not math.isnan(parse(text)) for text in self.sample) / max(len(self.sample), 1)

    @cached_property
    def _has_number_texts(self) -> bool:
        return self.share_parsed(lambda text: parse_number(text, ".")) >= defaults.MIN_PARSED_SHARE

    @cached_property
    def looks_like_dates(self) -> bool:
        return not self._has_number_texts and (
            self.share_parsed(lambda text: parse_date(text, True)) > defaults.MIN_PARSED_SHARE
        )

    @property
    def looks_like_numbers(self) -> bool:
        return self._has_number_texts or ("floats" in self.counts and not self.looks_like_dates)

    def cells(self) -> ValueCounts:
        """Count the cells as text. Raises DataError if they are lists."""
        if "lists" in self.counts:
            raise columns.holds_lists_error(self.name)
        return count_cells(self.counts)

    def numbers(self, parser: columns.ColumnParser) -> NumberCounts:
        """Count the numbers that `parser` finds. Inference and fitting share the result."""
        if parser not in self._parsed:
            self._parsed[parser] = self._count_numbers(parser)
        return self._parsed[parser]

    def _count_numbers(self, parser: columns.ColumnParser) -> NumberCounts:
        if "lists" in self.counts:
            raise columns.holds_lists_error(self.name)
        parts, notation = [], self.notation
        unparsed: dict[str, float] = {}
        for cell_type, cells in self.counts.items():
            if cell_type == "floats" and parser is columns.parse_number_column:
                parsed = columns.parse_floats(cells.keys.view(np.float64), notation)
            else:
                parsed = parser(self.name, cells.as_texts.to_series(), self.notation, self.evidence)
            notation = parsed.notation
            for at, token in parsed.unparsed.items():
                unparsed[token] = unparsed.get(token, 0) + cells.counts[at]
            numbers = np.clip(parsed.numbers, -MAX_NUMBER, MAX_NUMBER) + 0.0
            parts.append((numbers, cells.estimated_weight_sums(), cells.counts))
        joined = map(np.concatenate, zip(*parts, strict=True)) if parts else np.empty((3, 0))
        return NumberCounts.of(*joined)._replace(unparsed=unparsed, notation=notation)

    def parses_with(self, parser: columns.ColumnParser) -> bool:
        """Tell whether so much of the column parses that the rest can be taken as missing.

        If only some of it parses, a note says why the column is taken as categories. A column that
        is declared numeric always passes, unless nothing in it parses, which is an error.
        """
        numbers, name = self.numbers(parser), quoted(self.name)
        tokens = quoted_list(numbers.unparsed_tokens())
        if self.declared and numbers.unparsed and not len(numbers.values):
            raise DataError(f"Column {name} is listed in numeric, but holds {tokens}.")
        if self.declared or numbers.unparsed_are_few():
            return True
        if len(numbers.values):
            self.notes.append(
                f"Column {name} is taken as categories, because it also holds {tokens}. "
                "List it in numeric to take those as missing."
            )
        return False

    def with_booleans_as_bits(self, always: bool) -> "ColumnProfile":
        """Write true and false as 1 and 0 in a column that holds nothing but those four.

        Unless `always` is set, a column without any 1 or 0 stays as it is.
        """
        if "lists" in self.counts or sum(map(len, self.counts.values())) > _MAX_BOOLEAN_SPELLINGS:
            return self
        cells = self.cells()
        texts = cells.as_texts.canonical().to_list()
        others = set(texts) - {"", *BOOLEANS}
        if BOOLEANS.keys().isdisjoint(texts) or not others <= {"0", "1"} or not (others or always):
            return self
        bits = [number_text(BOOLEANS[text]) if text in BOOLEANS else text for text in texts]
        return replace(self, counts={"texts": cells.with_texts(StringArray.of(bits))})


def sample_of(cells: ValueCounts) -> list[str]:
    """Return the values with the smallest hashes, which is a uniform sample, without blank ones."""
    chosen, size = np.arange(len(cells)), defaults.INFERENCE_SAMPLE_SIZE
    if len(cells) > size:
        chosen = np.argpartition(cells.keys, size)[:size]
    return [text.strip() for text in cells.as_texts.take(chosen).to_list() if not is_blank(text)]
