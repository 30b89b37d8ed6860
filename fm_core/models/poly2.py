"""One weight for each pair of features that training saw: sum_{i<j} w_ij x_i x_j.

Such a feature cross is one more linear feature, so every solver of the linear model trains it
unchanged, and an FM can carry the weights of chosen crosses beside its factors.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fm_core.data.csr import CSRBatch, entries, join_rows, value_at
from fm_core.jit import hashing
from fm_core.jit.compiler import inline, kernel
from fm_core.jit.hashing import ABSENT, find, pair_key
from fm_core.models.linear import Linear

_NO_CONTEXT = CSRBatch(np.zeros(2, np.int64), np.empty(0, np.uint32))


class Poly2(Linear):
    name = "poly2"
    crosses_features = scores_each_pair = True

    def learning_cost(self, row_length: float) -> float:
        return row_length * max(1, row_length / 2)


@inline
def _put_pair(
    rows: CSRBatch, entry: int, others: CSRBatch, other: int, out: CSRBatch, count: int
) -> None:
    if count < len(out.indices):
        one, two = np.int64(rows.indices[entry]), np.int64(others.indices[other])
        out.indices[count] = min(one, two) << 32 | max(one, two)
        product = value_at(rows.values, entry) * value_at(others.values, other)
        out.values[count] = product  # type: ignore[index]


@kernel
def _list_pairs(rows: CSRBatch, context: CSRBatch, crossed: np.ndarray, out: CSRBatch) -> None:
    """Fill `out` with the code and x_i x_j of each pair. If it has no room, fill only `indptr`."""
    count = 0
    for row in range(len(out.indptr) - 1):
        for entry in entries(rows, row):
            for other in range(np.uint64(rows.indptr[row]), entry):
                if crossed[rows.fields[entry], rows.fields[other]]:
                    _put_pair(rows, entry, rows, other, out, count)
                    count += 1
            for other in entries(context, 0):
                if crossed[rows.fields[entry], context.fields[other]]:
                    _put_pair(rows, entry, context, other, out, count)
                    count += 1
        out.indptr[row + 1] = count


@kernel
def _keep_known(slots: np.ndarray, first: int, pairs: CSRBatch, indices: np.ndarray) -> int:
    """Fill `indices` with the pairs' features, drop unseen pairs in place, and count the rest."""
    indptr, codes, products, _ = pairs
    kept, begin = 0, 0
    for row in range(len(indptr) - 1):
        for entry in range(begin, indptr[row + 1]):
            index = find(slots, pair_key(codes[entry] >> 32, codes[entry] & 0xFFFFFFFF))
            if index != ABSENT:
                indices[kept], products[kept] = first + index, products[entry]  # type: ignore[index]
                kept += 1
        begin, indptr[row + 1] = indptr[row + 1], kept
    return kept


def count_pairs(rows: CSRBatch, crossed: np.ndarray, context: CSRBatch = _NO_CONTEXT) -> int:
    """How many pairs `list_pairs` would give."""
    return int(_pairs_with_room(0, rows, crossed, context).indptr[-1])


def list_pairs(rows: CSRBatch, crossed: np.ndarray, context: CSRBatch = _NO_CONTEXT) -> CSRBatch:
    """The pairs inside each row and with the context. Their indices are `FeatureCrosses.codes`."""
    return _pairs_with_room(count_pairs(rows, crossed, context), rows, crossed, context)


def _pairs_with_room(room: int, rows: CSRBatch, crossed: np.ndarray, context: CSRBatch) -> CSRBatch:
    indptr = np.zeros(rows.n_rows + 1, np.int64)
    out = CSRBatch(indptr, np.empty(room, np.int64), np.empty(room, np.float32))
    _list_pairs(rows, context, crossed, out)
    return out


@dataclass(frozen=True)
class FeatureCrosses:
    """The pairs of features that have a weight.

    Attributes:
        first: Cross number p is the linear feature `first + p`.
        crossed: bool (fields, fields). It says which fields form pairs.
        codes: int64. Each is the lower feature << 32 | the higher one.
    """

    first: int
    crossed: np.ndarray
    codes: np.ndarray

    @cached_property
    def slots(self) -> np.ndarray:
        """A hash table from a pair to its number."""
        return hashing.build_table(hashing.pair_keys(*self.members()), np.arange(len(self.codes)))

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the higher feature of each cross."""
        return self.codes >> 32, self.codes & 0xFFFFFFFF

    def of(self, rows: CSRBatch, context: CSRBatch = _NO_CONTEXT) -> CSRBatch:
        """The crosses that the rows hold, as features. The entries must carry their fields."""
        pairs = list_pairs(rows, self.crossed, context)
        indices = np.empty(len(pairs.indices), np.uint32)
        kept = _keep_known(self.slots, self.first, pairs, indices)
        return CSRBatch(pairs.indptr, indices[:kept], pairs.values[:kept])  # type: ignore[index]

    def expand(self, rows: CSRBatch) -> CSRBatch:
        """The rows with their crosses appended."""
        crosses = self.of(rows)
        return join_rows(rows._replace(fields=crosses.fields), crosses)
