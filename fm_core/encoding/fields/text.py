"""The text field type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fm_core.data.csr import CSRBatch, row_of_entries, stack_rows, values_of
from fm_core.encoding import value_counts
from fm_core.encoding.allocator import NO_FEATURE, FeatureAllocator
from fm_core.encoding.assembler import NO_IDS, RowAssembler
from fm_core.encoding.fields.base import EntryForm
from fm_core.encoding.fields.vocabulary import Vocabulary, VocabularyField
from fm_core.encoding.parsing import words
from fm_core.encoding.parsing.cells import to_plain_text
from fm_core.encoding.profile import ColumnProfile
from fm_core.encoding.value_counts import ValueCounts, sum_by_code
from fm_core.errors import quoted
from fm_core.jit.hashing import ABSENT, build_table, factorize, find_all, pair_keys
from fm_core.options import Options

MIN_DISTINCT_CELLS = 30
"""Fewer distinct cells are categories, however long they are."""
MIN_WORDS, MIN_UNIQUE_ROW_SHARE = 3, 0.5
"""Short cells are text only if most rows have their own. Job titles and cities recur."""
MIN_SENTENCE_WORDS = 10
"""No category has a name this long, so such cells are text even if they recur with their item."""
MIN_TERM_ROWS = 2
"""A term of one row says nothing of any other row."""
MEAN_SQUARE_X = 2.0
"""In a text of the usual length. Solvers start with weights that suit x near 1, and the prior of
many rare terms moves far too slowly to make up for a norm of 1."""
_BLOCK_CELLS = 2000
"""Cells are split this many at a time, since their terms take many times their memory."""
_EXAMPLE_TERMS = 5


class TermCounts(NamedTuple):
    """A column's cells, and the field's old and new terms together, most frequent first.

    Attributes:
        features: Each term's feature, or ABSENT if it has none yet.
        candidates: The positions of the terms that are frequent enough to get one.
    """

    cells: ValueCounts
    terms: ValueCounts
    features: np.ndarray
    candidates: np.ndarray


@dataclass(frozen=True, eq=False)
class TextField(VocabularyField):
    """Free text, as TF-IDF over its words and word pairs, where a term counts once in a text.

    Unknown terms are left out, and a text without a known term is missing.

    Attributes:
        idf: float32. Each term's inverse document frequency when it got its feature.
        norm: The L2 norm of a text's entries.
    """

    kind = option = "text"
    form = EntryForm.TERMS
    json_cell = "text"
    priority = -3.5
    stored_keys = f"{VocabularyField.stored_keys} idf norm"

    idf: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    norm: float = 1.0

    read_cell = staticmethod(to_plain_text)

    @classmethod
    def infer(cls, column: ColumnProfile) -> bool:
        if column.declared:
            return True
        sample = [text for text in column.sample if not text.startswith(("{", "["))]
        if column.has_category_dtype or not sample:
            return False
        n_words, cells = np.mean(list(map(words.count_words, sample))), column.counts["texts"]
        if len(sample) < MIN_DISTINCT_CELLS and not cells.pruned:
            return False
        counts = cells.counts[~cells.as_texts.are_empty()]
        are_unique = np.count_nonzero(counts < 2) >= MIN_UNIQUE_ROW_SHARE * counts.sum()
        return bool(n_words >= (MIN_WORDS if are_unique else MIN_SENTENCE_WORDS))

    @property
    def when_absent(self) -> int:
        return self.missing

    def term_scales(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms' features and their idf, and last the missing feature and the norm."""
        return np.append(self.vocabulary.features, self.missing), np.append(self.idf, self.norm)

    def look_up(self, table: np.ndarray, namespace: int, texts: Sequence[str]) -> CSRBatch:
        """Return the features of each text's terms. The assembler drops `missing` among others."""
        if len(texts) > _BLOCK_CELLS:
            return stack_rows([self.look_up(table, namespace, texts[b]) for b in _blocks(texts)])
        terms = words.find_terms(texts, namespace)
        features = find_all(table, terms.keys)
        features[features == ABSENT] = self.missing
        return CSRBatch(terms.indptr, features)

    def count(self, column: ColumnProfile) -> TermCounts:  # type: ignore[override]
        cells, old = column.cells(), self.vocabulary
        known = ValueCounts.of_texts(old.texts, old.counts.astype(np.float64), np.zeros(self.size))
        texts = cells.as_texts.to_list()
        parts = [_count_terms(texts[block], cells.counts[block]) for block in _blocks(texts)]
        terms = value_counts.combine([known, *parts])
        terms = terms.take(terms.by_frequency())
        features = find_all(build_table(known.keys, old.features), terms.keys)
        are_frequent = terms.counts >= (column.min_count or MIN_TERM_ROWS)
        candidates = np.flatnonzero((features == ABSENT) & are_frequent)
        return TermCounts(cells, terms, features, candidates)

    def fit(  # type: ignore[override]
        self, counts: TermCounts, allocator: FeatureAllocator, options: Options, limit: int
    ) -> Self:
        """Words and pairs share a prior. With one each, pairs are shrunk too much."""
        features, chosen = counts.features.copy(), counts.candidates[:limit]
        features[chosen] = allocator.add("term", len(chosen))
        missing = allocator.add_one("value") if self.missing == NO_FEATURE else self.missing
        kept = np.flatnonzero(features != ABSENT)
        terms = counts.terms.take(kept)
        vocabulary = Vocabulary(terms.as_texts.data, features[kept], terms.counts.astype("f4"))
        idf = np.empty(allocator.n_features, np.float32)
        n_rows = max(allocator.weight, counts.cells.counts.sum(), terms.counts.max(initial=0))
        idf[vocabulary.features] = 1 + np.log((1 + n_rows) / (1 + terms.counts))
        idf[self.vocabulary.features] = self.idf
        fitted = replace(self, vocabulary=vocabulary, idf=idf[vocabulary.features])
        fitted = replace(fitted, open=True, required=False, missing=missing)
        if not self.size:
            mean_terms = terms.counts.sum() / max(counts.cells.counts.sum(), 1)
            fitted = replace(fitted, norm=float(np.sqrt(max(MEAN_SQUARE_X * mean_terms, 1))))
        fitted._observe(counts.cells, allocator)
        if len(counts.candidates) > limit:
            allocator.notes.append(
                f"Field {quoted(self.name)} has too many words and word pairs for the memory "
                f"budget. It keeps the {fitted.size:,} most frequent."
            )
        elif not fitted.size:
            allocator.notes.append(f"No word of {quoted(self.name)} recurs, so it is of no use.")
        return fitted

    def _observe(self, cells: ValueCounts, allocator: FeatureAllocator) -> None:
        """Tell the allocator each feature's weight sum over these cells."""
        table = build_table(self.vocabulary.texts.keys(), self.vocabulary.features)
        assembler = RowAssembler(0, [], [self.missing], [self.term_scales()])
        texts, weights = cells.as_texts.to_list(), cells.estimated_weight_sums()
        sums = np.zeros(allocator.n_features)
        for block in _blocks(texts):
            bags = self.look_up(table, 0, texts[block])
            rows = assembler.assemble(bags.n_rows, NO_IDS, np.empty(0), bags)
            np.add.at(sums, rows.indices, values_of(rows) * weights[block][row_of_entries(rows)])
        allocator.observe(np.flatnonzero(sums), sums[sums != 0])
        allocator.observe_missing(self.missing, weights.sum())

    def decode(self, rows: CSRBatch) -> list[Any]:
        """Return each row's terms between stops, so that they form no other pairs."""
        return ["".join(t + words.STOP for t in terms) or None for terms in super().decode(rows)]

    def example(self) -> str:
        return " ".join(self.vocabulary.texts.to_list(_EXAMPLE_TERMS))

    def is_valid(self, n_features: int) -> bool:
        has_scales = (
            self.idf.shape == (self.size,) and bool((self.idf >= 1).all()) and self.norm >= 1
        )
        return has_scales and VocabularyField.is_valid(
            replace(self, fallback=self.missing), n_features
        )


def _blocks(cells: Sequence[str]) -> Iterator[slice]:
    return (slice(at, at + _BLOCK_CELLS) for at in range(0, len(cells), _BLOCK_CELLS))


def _count_terms(texts: Sequence[str], n_rows: np.ndarray) -> ValueCounts:
    """Count the rows that hold each term, given the rows of each text."""
    terms = words.find_terms(texts)
    owners = np.repeat(np.arange(len(texts)), np.diff(terms.indptr))
    _, once = factorize(pair_keys(owners, terms.keys))
    codes, firsts = factorize(terms.keys[once])
    counts = sum_by_code(codes, len(firsts), n_rows[owners[once]])
    return ValueCounts(terms.keys[once[firsts]], counts, counts, terms.texts(once[firsts]))
