"""A log of positive rows, seen as pairs of a context and a catalogue item."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fm_core.data.csr import CSRBatch, keep_entries, row_of_entries, take_rows, values_of
from fm_core.data.dataset import Dataset
from fm_core.jit import hashing


def _row_keys(rows: CSRBatch) -> np.ndarray:
    """A 64-bit key for each row, the same for equal entries in any order."""
    keys = np.zeros(rows.n_rows, np.uint64)
    entry_keys = hashing.pair_keys(rows.indices, values_of(rows).view(np.uint32))
    np.add.at(keys, row_of_entries(rows), entry_keys)
    return keys | np.uint64(1)


def _places_among(known: CSRBatch, rows: CSRBatch) -> np.ndarray:
    table = hashing.build_table(_row_keys(known), np.arange(known.n_rows))
    return hashing.find_all(table, _row_keys(rows))


@dataclass(frozen=True)
class PairWeights:
    """The total weight, in float32, of each pair of a context and an item, by its uint64 key."""

    keys: np.ndarray
    totals: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, weights: np.ndarray) -> "PairWeights":
        codes, firsts = hashing.factorize(keys)
        return cls(keys[firsts], np.bincount(codes, weights).astype(np.float32))

    @cached_property
    def slots(self) -> np.ndarray:
        """A hash table of the totals' bits, which sort in the same order as positive floats."""
        return hashing.build_table(self.keys, self.totals.view(np.uint32))

    def at(self, keys: np.ndarray) -> np.ndarray:
        """The totals of these pairs, and zero for a pair never seen."""
        bits = hashing.find_all(self.slots, keys)
        bits[bits == hashing.ABSENT] = 0
        return bits.view(np.float32)


NOTHING_SEEN = PairWeights(np.empty(0, np.uint64), np.empty(0, np.float32))


@dataclass(frozen=True)
class Interactions:
    """Positive rows, each split into a context and an item.

    Attributes:
        contexts: Each row without its item.
        context_keys: uint64. Equal contexts have equal keys.
        items: uint32. Each row's place in the catalogue.
        weights: float32.
        sources: Each row's number in the data that it came from.
        earlier: What the base model of an update learned from.
    """

    contexts: CSRBatch
    context_keys: np.ndarray
    items: np.ndarray
    weights: np.ndarray
    sources: np.ndarray
    earlier: PairWeights = NOTHING_SEEN

    @classmethod
    def of(
        cls, data: Dataset, catalogue: CSRBatch, field_of: np.ndarray, item_fields: list[int]
    ) -> "Interactions":
        """The rows that name an item. `item_fields` starts with the field of the item's id."""

        def ids_alone(rows: CSRBatch) -> CSRBatch:
            return keep_entries(rows, field_of[rows.indices] == item_fields[0])

        describes_item = np.isin(field_of, item_fields)[data.rows.indices]
        # Rare items may share one id feature, and an item's description may change over time.
        by_description = _places_among(catalogue, keep_entries(data.rows, describes_item))
        by_id = _places_among(ids_alone(catalogue), ids_alone(data.rows))
        items = np.where(by_description == hashing.ABSENT, by_id, by_description)
        named = np.flatnonzero(items != hashing.ABSENT)
        contexts = keep_entries(data.rows, ~describes_item)
        return cls(contexts, _row_keys(contexts), items, data.weights, np.arange(len(data))).take(
            named
        )

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def pair_keys(self) -> np.ndarray:
        return hashing.pair_keys(self.context_keys, self.items)

    @cached_property
    def pair_weights(self) -> PairWeights:
        """Of these rows and the earlier ones together."""
        keys = np.concatenate([self.earlier.keys, self.pair_keys])
        return PairWeights.of(keys, np.concatenate([self.earlier.totals, self.weights]))

    def take(self, chosen: np.ndarray) -> "Interactions":
        contexts, keys = take_rows(self.contexts, chosen), self.context_keys[chosen]
        return Interactions(
            contexts,
            keys,
            self.items[chosen],
            self.weights[chosen],
            self.sources[chosen],
            self.earlier,
        )
