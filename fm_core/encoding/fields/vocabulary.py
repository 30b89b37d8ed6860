"""The base classes of field types that look their values up: one-hot fields and bags."""

import re
import unicodedata
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch, row_of_entries
from fm_core.encoding import value_counts
from fm_core.encoding.allocator import NO_FEATURE, FeatureAllocator
from fm_core.encoding.fields.aliases import Aliases
from fm_core.encoding.fields.base import EntryForm, FieldType, all_below
from fm_core.encoding.parsing import cells
from fm_core.encoding.parsing.column_names import quoted_list
from fm_core.encoding.profile import ColumnProfile, sample_of
from fm_core.encoding.string_array import PADDING, StringArray
from fm_core.encoding.value_counts import ValueCounts
from fm_core.errors import quoted
from fm_core.jit.hashing import ABSENT, build_table, find_all, pair_keys
from fm_core.options import Options

_MAX_COMPARED = 2000
"""Larger vocabularies are not searched for look-alikes. They hold ids, where case often counts."""


class Vocabulary(NamedTuple):
    """A field's canonical values, most frequent first.

    Attributes:
        data: The bytes of a `StringArray` of the values.
        features: uint32. Each value's feature. Rare values are pooled in the fallback feature.
        counts: float32. Each value's number of training rows.
    """

    data: np.ndarray = StringArray.of([]).data
    features: np.ndarray = np.empty(0, np.uint32)
    counts: np.ndarray = np.empty(0, np.float32)

    @property
    def texts(self) -> StringArray:
        return StringArray(self.data, len(self.features))


class VocabularyCounts(NamedTuple):
    """A field's old and new values together, most frequent first.

    Attributes:
        values: Their counts cover all rows so far, and their weight sums only the new rows.
        features: Each value's own feature, or ABSENT if it has none yet.
        candidates: The positions of the values that are frequent enough to get one.
        keeps_na: Whether "NA" was counted as a value.
    """

    values: ValueCounts
    features: np.ndarray
    candidates: np.ndarray
    keeps_na: bool


@dataclass(frozen=True, eq=False)
class VocabularyField(FieldType):
    """A field that has a feature for each frequent value.

    The encoders first look a text up as it is written. Only if that fails do they look up its
    canonical spelling, and only if that fails too does it get the fallback feature.

    Attributes:
        vocabulary: The values that training saw.
        keeps_na: Whether "NA" is a value, such as Namibia, rather than a missing one.
    """

    has_vocabulary = True
    stored_keys = f"{FieldType.stored_keys} vocabulary keeps_na"

    vocabulary: Vocabulary = Vocabulary()  # noqa: RUF009 (It is immutable.)
    keeps_na: bool = False

    @property
    def size(self) -> int:
        return len(self.vocabulary.features)

    @property
    def when_absent(self) -> int:
        """The feature of a row that does not mention the field."""
        return self.fallback if self.required else self.missing

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self.vocabulary.texts)

    def canonical(self, text: str) -> str:
        """Return the vocabulary's spelling of a text. Applying this twice changes nothing more."""
        return self._aliases.resolve(cells.canonical(text, self.keeps_na))

    def canonical_all(self, texts: StringArray) -> StringArray:
        """Apply `canonical` to each text."""
        return self._aliases.resolve_all(texts.canonical(self.keeps_na))

    def count_values(self, column: ColumnProfile) -> ValueCounts:
        """Count the column's values as they are written."""
        return column.cells()

    def count(self, column: ColumnProfile) -> VocabularyCounts:
        new, old = self.count_values(column), self.vocabulary
        keeps_na = _are_country_codes(new) if self.fallback == NO_FEATURE else self.keeps_na
        new = new.with_texts(replace(self, keeps_na=keeps_na).canonical_all(new.as_texts))
        if (empty := new.as_texts.are_empty()).any():
            new = new.take(np.flatnonzero(~empty))
        known = ValueCounts.of_texts(old.texts, old.counts.astype(np.float64), np.zeros(self.size))
        values = value_counts.combine([known, new])
        values = values.take(values.by_frequency())
        own = old.features != self.fallback
        features = find_all(build_table(known.keys[own], old.features[own]), values.keys)
        lacking = features == ABSENT
        needed = column.min_count or value_counts.min_count_for_own_feature(values.counts[lacking])
        candidates = lacking & (values.counts >= needed) & (values.weight_sums > 0)
        return VocabularyCounts(values, features, np.flatnonzero(candidates), keeps_na)

    def fit(
        self, counts: VocabularyCounts, allocator: FeatureAllocator, options: Options, limit: int
    ) -> Self:
        values, features, chosen = counts.values, counts.features.copy(), counts.candidates[:limit]
        features[chosen] = allocator.add("value", len(chosen))
        missing, fallback = self.missing, self.fallback
        if fallback == NO_FEATURE:
            missing, fallback = allocator.add("value", 2).tolist()
        pooled = features == ABSENT
        features[pooled] = fallback
        allocator.observe(features, values.weight_sums)
        allocator.observe(fallback, values.pruned_weight)
        gaps = allocator.observe_missing(missing, values.weight_sums.sum() + values.pruned_weight)
        if len(counts.candidates) > limit:
            values = replace(values.take(np.flatnonzero(~pooled)), pruned=True)
            features = features[~pooled]
        allocator.notes += self._notes(values, pooled.all())
        return replace(
            self,
            open=self.open or values.pruned or not len(values),
            required=self.required and not gaps,
            missing=missing,
            fallback=fallback,
            vocabulary=Vocabulary(values.as_texts.data, features, values.counts.astype(np.float32)),
            keeps_na=counts.keeps_na,
        )

    def _notes(self, values: ValueCounts, all_pooled: bool) -> Iterator[str]:
        """Yield what the report should say about the fitted vocabulary."""
        name = quoted(self.name)
        if values.pruned:
            yield (
                f"Field {name} has too many values for the memory budget. It keeps the "
                f"{len(values):,} most frequent, and is open."
            )
        elif not len(values):
            yield f"Column {name} is empty in every row."
        elif all_pooled and not self.open:
            yield (
                f"No value of {name} recurs often enough to learn from. Drop it, or list it in "
                "open so that new values are accepted."
            )
        if alike := _look_alikes(values):
            yield f"Column {name} keeps apart values that look alike: {quoted_list(alike)}."

    def feature_names(self) -> list[tuple[str, int]]:
        values, features = self.vocabulary.texts.to_list(), self.vocabulary.features.tolist()
        return [*zip(values, features, strict=True), *super().feature_names()]

    def decode(self, rows: CSRBatch) -> list[Any]:
        """Return each row's list of values. One rare value stands for all that share a feature."""
        features = self.vocabulary.features
        places = find_all(
            build_table(pair_keys(0, features), np.arange(self.size)), pair_keys(0, rows.indices)
        )
        texts = self.vocabulary.texts.take(places[places != ABSENT]).to_list()
        lists: list[list[str]] = [[] for _ in range(rows.n_rows)]
        for row, text in zip(row_of_entries(rows)[places != ABSENT].tolist(), texts, strict=True):
            lists[row].append(text)
        return lists

    def typical_cells(
        self, levels: np.ndarray, means: np.ndarray, weights: np.ndarray
    ) -> CSRBatch | None:
        """Return the values at those quantiles of the linear weights."""
        own = self.vocabulary.features[self.vocabulary.features != self.fallback]
        if not len(own):
            return None
        by_weight = own[np.argsort(weights[own].mean(axis=1))]
        return CSRBatch(np.arange(len(levels) + 1), by_weight[(levels * len(own)).astype(np.intp)])

    def is_valid(self, n_features: int) -> bool:
        data, features, _ = self.vocabulary
        return (
            len(data) - np.count_nonzero(data) == self.size
            and np.count_nonzero(data[-len(PADDING) :]) == len(PADDING)
            and all_below(n_features, features, [self.missing, self.fallback])
        )


class OneHotField(VocabularyField):
    """A field whose cell is one category. A subclass overrides `canonical` to say which."""

    form = EntryForm.ONE_HOT

    def read_cell(self, cell: Any) -> str:
        """Convert a cell to text. A dict is a category only if the field was trained on dicts."""
        takes_dicts = isinstance(cell, dict) and self.vocabulary.data[0] == ord("{")
        return cells.to_text(cell) if takes_dicts else cells.to_plain_text(cell)

    def canonical_all(self, texts: StringArray) -> StringArray:
        return StringArray.of([self.canonical(text) for text in texts.to_list()])

    def decode(self, rows: CSRBatch) -> list[Any]:
        return [values[0] if values else None for values in super().decode(rows)]

    def example(self) -> str | None:
        return next(iter(self.vocabulary.texts.to_list(1)), None)


class BagField(VocabularyField):
    """A field whose cell is a set of values. Each of n distinct features gets x = 1 / n."""

    form = EntryForm.BAG

    @abstractmethod
    def read_cell(self, cell: Any) -> list[str]:
        """Return a cell's values, which hold no "|" or NUL. Raise UnreadableError for a bad cell.

        A missing cell is None in a dict, and the empty text in a table.
        """

    def as_list_texts(self, texts: StringArray) -> StringArray:
        """Rewrite each of a column's distinct cells as its values joined by "|"."""
        lists = map(self.read_cell, texts.to_list())
        return StringArray.of([cells.LIST_SEPARATOR.join(values) for values in lists])

    def count_values(self, column: ColumnProfile) -> ValueCounts:
        whole = column.cells()
        lists = whole.with_texts(self.as_list_texts(whole.as_texts))
        return value_counts.count_list_values({"texts": lists})


def _are_country_codes(values: ValueCounts) -> bool:
    """Tell whether "NA" more likely means Namibia or North America than a missing value."""
    sample = sample_of(values)
    lengths = [len(text) for text in sample if re.fullmatch("[A-Z]{2,5}", text)]
    return len(lengths) > defaults.MIN_COUNTRY_CODE_SHARE * len(sample) and 2 in lengths


def _look_alikes(values: ValueCounts) -> list[str]:
    """Return the values that differ only in letter case, width, spaces or a closing dot."""
    by_look = defaultdict(list)
    for value in values.as_texts.to_list() if len(values) <= _MAX_COMPARED else ():
        if len(value) <= cells.MAX_NORMALISED_LENGTH:
            look = "".join(unicodedata.normalize("NFKC", value).casefold().split()).rstrip(".")
            by_look[look].append(value)
    return [value for alike in by_look.values() if len(alike) > 1 for value in alike]
