"""One weight for each observed pair of features: sum_{i<j} w_ij x_i x_j.

A pair is one more linear feature, so every solver of the linear model trains it unchanged, and
an FM can carry the weights of chosen pairs beside its factors.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fm_core.data.csr import CSRBatch, entries, join_rows, value_at
from fm_core.jit import hashing
from fm_core.jit.compiler import inline, kernel
from fm_core.jit.hashing import ABSENT, find, pair_key

_NO_ROW = CSRBatch(np.zeros(2, np.int64), np.empty(0, np.uint32))


@inline
def _pairs_with(
    rows: CSRBatch, entry: int, others: CSRBatch, candidates: range, crossed: np.ndarray,
    codes: np.ndarray, products: np.ndarray, count: int,
) -> int:  # fmt: skip
    for other in candidates:
        if crossed[rows.fields[entry], others.fields[other]]:
            if count < len(codes):
                one, two = np.int64(rows.indices[entry]), np.int64(others.indices[other])
                codes[count] = min(one, two) << 32 | max(one, two)
                products[count] = value_at(rows.values, entry) * value_at(others.values, other)
            count += 1
    return count


@kernel
def _list_pairs(
    rows: CSRBatch, context: CSRBatch, crossed: np.ndarray,
    indptr: np.ndarray, codes: np.ndarray, products: np.ndarray,
) -> None:  # fmt: skip
    """Fill CSR rows of (low << 32 | high) pair codes. With no room for codes, only count."""
    count = 0
    for row in range(len(indptr) - 1):
        for entry in entries(rows, row):
            earlier = range(np.uint64(rows.indptr[row]), entry)
            count = _pairs_with(rows, entry, rows, earlier, crossed, codes, products, count)
            shared = entries(context, 0)
            count = _pairs_with(rows, entry, context, shared, crossed, codes, products, count)
        indptr[row + 1] = count


@kernel
def _keep_known(
    slots: np.ndarray, first: int,
    indptr: np.ndarray, codes: np.ndarray, products: np.ndarray, ids: np.ndarray,
) -> int:  # fmt: skip
    """Turn codes into feature ids, closing the gaps that unseen pairs leave."""
    kept, begin = 0, 0
    for row in range(len(indptr) - 1):
        for entry in range(begin, indptr[row + 1]):
            index = find(slots, pair_key(codes[entry] >> 32, codes[entry] & 0xFFFFFFFF))
            if index != ABSENT:
                ids[kept], products[kept] = first + index, products[entry]
                kept += 1
        begin, indptr[row + 1] = indptr[row + 1], kept
    return kept


def count_pairs(rows: CSRBatch, crossed: np.ndarray, context: CSRBatch = _NO_ROW) -> np.ndarray:
    """The CSR starts of each row's pairs among the crossed fields."""
    indptr = np.zeros(rows.n_rows + 1, np.int64)
    _list_pairs(rows, context, crossed, indptr, np.empty(0, np.int64), np.empty(0, np.float32))
    return indptr


def list_pairs(
    rows: CSRBatch, crossed: np.ndarray, context: CSRBatch = _NO_ROW
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Starts, codes and products x_i x_j of the pairs inside each row and with the context."""
    indptr = count_pairs(rows, crossed, context)
    codes, products = np.empty(indptr[-1], np.int64), np.empty(indptr[-1], np.float32)
    _list_pairs(rows, context, crossed, indptr, codes, products)
    return indptr, codes, products


@dataclass(frozen=True)
class FeatureCrosses:
    """The pairs that have a weight. Pair p is linear feature `first + p`."""

    first: int
    crossed: np.ndarray  # bool (fields, fields): which fields form pairs
    codes: np.ndarray  # int64: low feature << 32 | high feature

    @cached_property
    def slots(self) -> np.ndarray:
        return hashing.build(hashing.pair_keys(*self.members()), np.arange(len(self.codes)))

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        return self.codes >> 32, self.codes & 0xFFFFFFFF

    def of(self, rows: CSRBatch, context: CSRBatch = _NO_ROW) -> CSRBatch:
        """The pair features of rows whose entries carry their fields."""
        indptr, codes, products = list_pairs(rows, self.crossed, context)
        ids = np.empty(len(codes), np.uint32)
        kept = _keep_known(self.slots, self.first, indptr, codes, products, ids)
        return CSRBatch(indptr, ids[:kept], products[:kept])

    def expand(self, rows: CSRBatch) -> CSRBatch:
        """The rows with their pair features appended."""
        pairs = self.of(rows)
        return join_rows(rows._replace(fields=pairs.fields), pairs)
