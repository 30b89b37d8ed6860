"""Weighted counts of distinct values, which add up across chunks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fm_core.encoding.string_array import StringArray, read_only
from fm_core.jit.compiler import kernel
from fm_core.jit.hashing import number_distinct, pair_keys


@kernel
def _count(codes: np.ndarray, counts: np.ndarray) -> None:
    for index in range(len(codes)):
        counts[codes[index]] += 1


def add_up(codes: np.ndarray, size: int, amounts: np.ndarray | None = None) -> np.ndarray:
    """np.bincount as floats. The plain count takes a third of its time, and frees the GIL."""
    if amounts is not None:
        return np.bincount(codes, amounts, size).astype(np.float64, copy=False)
    counts = np.zeros(size, np.uint32)
    _count(read_only(codes), counts)
    return counts.astype(np.float64)


def peaks_of(codes: np.ndarray, size: int, values: np.ndarray) -> np.ndarray:
    peaks = np.zeros(size, np.float32)
    np.maximum.at(peaks, codes, np.abs(values))
    return peaks


@dataclass(frozen=True)
class ValueCounts:
    keys: np.ndarray  # uint64: a text's key, a float's bits, or a sparse field and index
    counts: np.ndarray  # rows; one of weight 3 counts as three, one of weight 0.1 as one
    mass: np.ndarray  # the sum of weight times x
    texts: StringArray | None = None
    peaks: np.ndarray | None = None  # of sparse indices: the largest |x|
    dropped: float = 0.0  # the mass of values that were pruned
    pruned: bool = False

    def __len__(self) -> int:
        return len(self.keys)

    @staticmethod
    def of_texts(texts: StringArray, counts: np.ndarray, mass: np.ndarray) -> "ValueCounts":
        return ValueCounts(texts.keys(), counts, mass, texts)

    @property
    def words(self) -> StringArray:
        """The values as text, which typed floats are not until it is asked for."""
        return (
            StringArray.of_numbers(self.keys.view(np.float64)) if self.texts is None else self.texts
        )

    @property
    def nbytes(self) -> int:
        arrays = self.keys, self.counts, self.mass, self.peaks, self.texts and self.texts.data
        return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))

    def respelled(self, texts: StringArray) -> "ValueCounts":
        """The same counts under other spellings, of which some may now be equal."""
        if texts is self.texts:
            return self
        return combine([replace(self, keys=texts.keys(), texts=texts)])

    def take(self, chosen: np.ndarray) -> "ValueCounts":
        return replace(
            self,
            keys=self.keys[chosen],
            counts=self.counts[chosen],
            mass=self.mass[chosen],
            texts=None if self.texts is None else self.texts.take(chosen),
            peaks=None if self.peaks is None else self.peaks[chosen],
        )

    def by_frequency(self) -> np.ndarray:
        """Positions, most frequent first. Ties fall by hash, whatever order the rows had."""
        rarity = ~self.counts.astype(np.float32).view(np.uint32)
        return np.argsort(rarity.astype(np.uint64) << 32 | pair_keys(0, self.keys) >> 32)

    def most_frequent(self, limit: int) -> "ValueCounts":
        if len(self) <= limit:
            return self
        order = self.by_frequency()
        dropped = self.dropped + float(self.mass[order[limit:]].sum())
        return replace(self.take(order[:limit]), dropped=dropped, pruned=True)

    def estimated_mass(self) -> np.ndarray:
        """`mass`, with the rarer half of the values standing in for those that were pruned."""
        if not self.pruned:
            return self.mass
        rare = self.counts <= np.median(self.counts)
        return self.mass + rare * (self.dropped / rare.sum())


def combine(tallies: Sequence[ValueCounts]) -> ValueCounts:
    """One tally in which equal keys are added up."""
    keys = np.concatenate([tally.keys for tally in tallies])
    codes, firsts = number_distinct(keys)
    texts = [tally.texts for tally in tallies if tally.texts is not None]
    peaks = [tally.peaks for tally in tallies if tally.peaks is not None]
    return ValueCounts(
        keys[firsts],
        add_up(codes, len(firsts), np.concatenate([tally.counts for tally in tallies])),
        add_up(codes, len(firsts), np.concatenate([tally.mass for tally in tallies])),
        StringArray.joined(texts).take(firsts) if texts else None,
        peaks_of(codes, len(firsts), np.concatenate(peaks)) if peaks else None,
        sum(tally.dropped for tally in tallies),
        any(tally.pruned for tally in tallies),
    )


def fair_limit(sizes: Sequence[int], budget: int) -> int:
    """The largest limit on each of `sizes` that keeps their sum within the budget."""
    for done, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - done) > budget:
            return max(budget // (len(sizes) - done), 0)
        budget -= size
    return max(sizes, default=0)
