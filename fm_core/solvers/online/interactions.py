"""A log of positive rows, seen as pairs of a context and a catalogue item."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fm_core.data.csr import CSRBatch, keep_entries, row_of_entries, take_rows, values_of
from fm_core.data.dataset import Dataset
from fm_core.errors import DataError
from fm_core.jit import hashing


def _row_keys(rows: CSRBatch) -> np.ndarray:
    """A 64-bit key for each row, the same for equal entries in any order."""
    keys = np.zeros(rows.n_rows, np.uint64)
    entry_keys = hashing.pair_keys(rows.indices, values_of(rows).view(np.uint32))
    np.add.at(keys, row_of_entries(rows), entry_keys)
    return keys | np.uint64(1)


def _places_among(known: CSRBatch, rows: CSRBatch) -> np.ndarray:
    table = hashing.build(_row_keys(known), np.arange(known.n_rows))
    return hashing.find_all(table, _row_keys(rows))


@dataclass(frozen=True)
class PairWeights:
    """How much weight each pair of a context and an item has had."""

    keys: np.ndarray  # uint64, distinct
    totals: np.ndarray  # float32

    @classmethod
    def of(cls, keys: np.ndarray, weights: np.ndarray) -> "PairWeights":
        codes, firsts = hashing.number_distinct(keys)
        return cls(keys[firsts], np.bincount(codes, weights).astype(np.float32))

    @cached_property
    def slots(self) -> np.ndarray:
        """A hash table of the totals' bits, which order as the positive totals do."""
        return hashing.build(self.keys, self.totals.view(np.uint32))

    def at(self, keys: np.ndarray) -> np.ndarray:
        """The totals of these pairs, and zero for a pair never seen."""
        bits = hashing.find_all(self.slots, keys)
        bits[bits == hashing.ABSENT] = 0
        return bits.view(np.float32)


NOTHING_SEEN = PairWeights(np.empty(0, np.uint64), np.empty(0, np.float32))


@dataclass(frozen=True)
class Interactions:
    contexts: CSRBatch  # each row without its item
    context_keys: np.ndarray  # uint64
    items: np.ndarray  # uint32 places in the catalogue
    weights: np.ndarray  # float32
    earlier: PairWeights  # what the base model learned from

    @classmethod
    def of(
        cls,
        data: Dataset,
        catalogue: CSRBatch,
        field_of: np.ndarray,
        item_fields: list[int],
        earlier: PairWeights,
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
        if not len(named):
            raise DataError("No row names an item.")
        contexts = keep_entries(data.rows, ~describes_item)
        return cls(contexts, _row_keys(contexts), items, data.weights, earlier).take(named)

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def pair_keys(self) -> np.ndarray:
        return hashing.pair_keys(self.context_keys, self.items)

    @cached_property
    def tally(self) -> PairWeights:
        keys = np.concatenate([self.earlier.keys, self.pair_keys])
        return PairWeights.of(keys, np.concatenate([self.earlier.totals, self.weights]))

    def take(self, chosen: np.ndarray) -> "Interactions":
        contexts, keys = take_rows(self.contexts, chosen), self.context_keys[chosen]
        return Interactions(contexts, keys, self.items[chosen], self.weights[chosen], self.earlier)
