"""Count distinct values with their weights, in a form that can be merged across chunks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch, row_of_entries
from fm_core.encoding.parsing.numbers import Notation
from fm_core.encoding.string_array import StringArray
from fm_core.jit.compiler import kernel, read_only
from fm_core.jit.hashing import factorize, pair_keys


@kernel
def _count(codes: np.ndarray, counts: np.ndarray) -> None:
    """Add one to `counts[code]` for each code."""
    for index in range(len(codes)):
        counts[codes[index]] += 1


def sum_by_code(codes: np.ndarray, size: int, amounts: np.ndarray | None = None) -> np.ndarray:
    """Return `np.bincount` as floats. A plain count uses a faster kernel that releases the GIL."""
    if amounts is not None:
        return np.bincount(codes, amounts, size).astype(np.float64, copy=False)
    counts = np.zeros(size, np.uint32)
    _count(read_only(codes), counts)
    return counts.astype(np.float64)


def max_abs_by_code(codes: np.ndarray, size: int, values: np.ndarray) -> np.ndarray:
    """Return the largest absolute value for each code."""
    max_abs = np.zeros(size, np.float32)
    np.maximum.at(max_abs, codes, np.abs(values))
    return max_abs


@dataclass(frozen=True)
class ValueCounts:
    """The distinct values of a column. Each array has one element for each value.

    Attributes:
        keys: uint64. A text's hash, a float's bits, or a sparse entry's field and index.
        counts: The number of rows. A row of weight 3 counts as three, and one of 0.1 as one.
        weight_sums: The sum over those rows of the row's weight times the value's x.
        texts: The values themselves, if they are text.
        max_abs: The largest absolute x, if the values are sparse indices.
        pruned_weight: The total weight sum of the values that were pruned to save memory.
        pruned: Whether any were.
    """

    keys: np.ndarray
    counts: np.ndarray
    weight_sums: np.ndarray
    texts: StringArray | None = None
    max_abs: np.ndarray | None = None
    pruned_weight: float = 0.0
    pruned: bool = False

    def __len__(self) -> int:
        return len(self.keys)

    @staticmethod
    def of_texts(texts: StringArray, counts: np.ndarray, weight_sums: np.ndarray) -> "ValueCounts":
        return ValueCounts(texts.keys(), counts, weight_sums, texts)

    @property
    def as_texts(self) -> StringArray:
        """The values as text. Floats are converted on demand."""
        if self.texts is None:
            return StringArray.of_numbers(self.keys.view(np.float64))
        return self.texts

    @property
    def nbytes(self) -> int:
        arrays = self.keys, self.counts, self.weight_sums, self.max_abs
        text_bytes = self.texts.data.nbytes if self.texts else 0
        return text_bytes + sum(array.nbytes for array in arrays if array is not None)

    def with_texts(self, texts: StringArray) -> "ValueCounts":
        """Replace each value by the text at its position, and merge those that become equal."""
        if texts is self.texts:
            return self
        return combine([replace(self, keys=texts.keys(), texts=texts)])

    def take(self, chosen: np.ndarray) -> "ValueCounts":
        """Return the values at these positions."""
        return replace(
            self,
            keys=self.keys[chosen],
            counts=self.counts[chosen],
            weight_sums=self.weight_sums[chosen],
            texts=None if self.texts is None else self.texts.take(chosen),
            max_abs=None if self.max_abs is None else self.max_abs[chosen],
        )

    def without_unused(self) -> "ValueCounts":
        return self if self.counts.all() else self.take(np.flatnonzero(self.counts))

    def by_frequency(self) -> np.ndarray:
        """Return positions, most frequent first. Ties go by hash, so row order never matters."""
        rarity = ~self.counts.astype(np.float32).view(np.uint32)
        return np.argsort(rarity.astype(np.uint64) << 32 | pair_keys(0, self.keys) >> 32)

    def most_frequent(self, limit: int) -> "ValueCounts":
        """Prune all but the `limit` most frequent values."""
        if len(self) <= limit:
            return self
        order = self.by_frequency()
        lost = self.pruned_weight + float(self.weight_sums[order[limit:]].sum())
        return replace(self.take(order[:limit]), pruned_weight=lost, pruned=True)

    def estimated_weight_sums(self) -> np.ndarray:
        """Return the weight sums, with the pruned weight spread over the rarer half of the values.

        Pruned values were rare too, so this roughly preserves the distribution of a number.
        """
        if not self.pruned:
            return self.weight_sums
        rare = self.counts <= np.median(self.counts)
        return self.weight_sums + rare * (self.pruned_weight / rare.sum())


CountsByType = dict[Literal["texts", "floats", "lists", "libsvm", "libffm"], ValueCounts]
"""A column's counts by the type of its cells, which may differ from chunk to chunk."""


class NumberCounts(NamedTuple):
    """A column that has been parsed as numbers.

    Attributes:
        values: The distinct numbers, sorted. Where a cell holds several, each value is a row.
        weight_sums: The total weight of each value's rows.
        counts: Each value's number of rows.
        unparsed: The number of rows of each token that could not be parsed.
        notation: How the column turned out to be written.
    """

    values: np.ndarray
    weight_sums: np.ndarray
    counts: np.ndarray
    unparsed: dict[str, float] = {}  # noqa: RUF012 (It is never changed.)
    notation: Notation = Notation()

    @staticmethod
    def of(numbers: np.ndarray, weight_sums: np.ndarray, counts: np.ndarray) -> "NumberCounts":
        """Merge equal numbers, and leave out the missing ones."""
        is_flat = numbers.ndim == 1
        kept = ~np.isnan(numbers if is_flat else numbers[:, 0])
        values, codes = np.unique(numbers[kept], return_inverse=True, axis=None if is_flat else 0)
        sums = np.bincount(codes, weight_sums[kept]), np.bincount(codes, counts[kept])
        return NumberCounts(values, *sums)

    @property
    def are_whole(self) -> bool:
        return not (self.values % 1).any()

    def mean_and_deviation(self) -> tuple[float, float]:
        """Return the weighted mean and standard deviation, which is exactly 0 for one value."""
        shares = self.weight_sums / self.weight_sums.sum()
        mean = float((shares * self.values).sum())
        variance = (shares * (self.values - mean) ** 2).sum() if len(self.values) > 1 else 0
        return mean, float(np.sqrt(variance))

    def unparsed_tokens(self) -> list[str]:
        """Return the tokens that could not be parsed, most frequent first."""
        return sorted(self.unparsed, key=lambda token: (-self.unparsed[token], token))

    def unparsed_are_few(self) -> bool:
        """Tell whether there are numbers, and the other tokens are few enough to be missing ones.

        They must fill few rows, or else have few spellings beside many distinct numbers.
        """
        n_rows, unparsed_rows = self.counts.sum(), sum(self.unparsed.values())
        if unparsed_rows <= defaults.MAX_UNPARSED_ROW_SHARE * n_rows:
            return bool(n_rows)
        most = defaults.MAX_UNPARSED_TOKENS
        allowed = min(len(self.values) // most, most)
        return len(self.unparsed) <= (max(allowed, 1) if n_rows > unparsed_rows else allowed - 1)


def combine(parts: Sequence[ValueCounts]) -> ValueCounts:
    """Merge counts, adding up those of equal keys."""
    keys = np.concatenate([part.keys for part in parts])
    codes, firsts = factorize(keys)
    texts = [part.texts for part in parts if part.texts is not None]
    max_abs = [part.max_abs for part in parts if part.max_abs is not None]
    return ValueCounts(
        keys[firsts],
        sum_by_code(codes, len(firsts), np.concatenate([part.counts for part in parts])),
        sum_by_code(codes, len(firsts), np.concatenate([part.weight_sums for part in parts])),
        StringArray.concatenate(texts).take(firsts) if texts else None,
        max_abs_by_code(codes, len(firsts), np.concatenate(max_abs)) if max_abs else None,
        sum(part.pruned_weight for part in parts),
        any(part.pruned for part in parts),
    )


def count_cells(counts: CountsByType) -> ValueCounts:
    """Count a column's single cells, all as text."""
    parts = [counts[cell_type] for cell_type in ("texts", "floats") if cell_type in counts]
    parts = [part.with_texts(part.as_texts) for part in parts]
    parts = parts or [ValueCounts.of_texts(StringArray.of([]), np.empty(0), np.empty(0))]
    return parts[0] if len(parts) == 1 else combine(parts)


def count_lists(
    texts: StringArray, lists: CSRBatch, counts: np.ndarray, weights: np.ndarray
) -> ValueCounts:
    """Count the values in lists, given each list's positions in `texts`, its rows and its weight.

    A list shares its weight equally among its distinct values. An empty list is left out.
    """
    rows, spellings = row_of_entries(lists), texts.canonical(keeps_na=True)
    _, firsts = factorize(pair_keys(0, rows) ^ spellings.keys()[lists.indices])
    firsts = firsts[~spellings.are_empty()[lists.indices[firsts]]]
    rows, codes = rows[firsts], lists.indices[firsts]
    shares = weights[rows] / np.bincount(rows)[rows]
    sums = sum_by_code(codes, len(texts), counts[rows]), sum_by_code(codes, len(texts), shares)
    return combine([ValueCounts.of_texts(spellings, *sums).without_unused()])


def count_list_values(counts: CountsByType) -> ValueCounts:
    """Count the values in a column's lists, and in its text cells split at "|"."""
    cells = count_cells(counts)
    texts, lists = cells.as_texts.split(np.arange(len(cells), dtype=np.uint32), None)
    split = count_lists(texts, lists, cells.counts, cells.weight_sums)
    split = replace(split, pruned_weight=cells.pruned_weight, pruned=cells.pruned)
    return combine([split, counts["lists"]]) if "lists" in counts else split


def min_count_for_own_feature(counts: np.ndarray) -> int:
    """Return how often a category must occur. Those seen once are pooled if there are enough."""
    return 2 if np.count_nonzero(counts < 2) >= defaults.MIN_SINGLETONS_TO_POOL else 1


def fair_limit(sizes: Sequence[int], budget: int) -> int:
    """Return the largest cap on each size that keeps their sum within budget (max-min fairness)."""
    for done, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - done) > budget:
            return max(budget // (len(sizes) - done), 0)
        budget -= size
    return max(sizes, default=0)
