"""The terms that join two fields, measured from the average training row.

Such a term is bilinear, B(x_f, x_g). With m the average row and d = x - m, it splits into

    B(m_f, m_g)  +  B(d_f, m_g) + B(m_f, d_g)  +  B(d_f, d_g).

Each class here gives the first part as `average` (fields, fields). Its `split` gives the second,
summed over g (rows, fields), and the third (rows, fields, fields). Diagonals are zero, because
pairs inside a field belong to that field alone. All are means over the posterior draws.
"""

from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch, entries, indptr_of, row_of_entries, value_at, values_of
from fm_core.jit.compiler import kernel
from fm_core.jit.simd import LINE, load, store, zeros
from fm_core.models.parameters import Parameters, with_fields
from fm_core.models.poly2 import FeatureCrosses


def by_field(rows: CSRBatch, fields: int) -> CSRBatch:
    """Row r x fields + f holds the entries that row r has in field f."""
    places = row_of_entries(rows) * fields + rows.fields
    order = np.argsort(places, kind="stable")
    indptr = indptr_of(np.bincount(places, minlength=rows.n_rows * fields))
    return CSRBatch(indptr, rows.indices[order], values_of(rows)[order], rows.fields[order])


@kernel
def _sum_factors(factors: np.ndarray, rows: CSRBatch, sums: np.ndarray) -> None:
    """Fill sums (rows, width) with each row's sum of v x."""
    width = factors.shape[1]
    for row in range(len(sums)):
        for lane in range(0, width, LINE):
            summed = zeros(LINE)
            for entry in entries(rows, row):
                term = load(factors, rows.indices[entry] * width + lane, LINE)
                summed += term * value_at(rows.values, entry)
            store(sums, row * width + lane, summed)


class FactorTerms:
    """Terms that are products of two fields' factor sums."""

    def __init__(self, parameters: Parameters, means: np.ndarray, fields: int) -> None:
        self._spec, self._fields = parameters.spec, fields
        self._factors = parameters.tables[0]
        self._scales = (1 - np.eye(fields)) / parameters.draws
        self._scales *= self._spec.field_weight_matrix(parameters.field_weights)
        features = np.arange(len(means), dtype=np.uint32)
        average_row = CSRBatch(np.array([0, len(means)]), features, means, parameters.field_of)
        self._centre = self._sums(by_field(average_row, fields))
        self.average = self._products(self._centre, self._centre)[0]

    def split(self, rows: CSRBatch, parts: CSRBatch) -> tuple[np.ndarray, np.ndarray]:
        offsets = self._sums(parts)
        offsets -= self._centre
        return self._products(offsets, self._centre).sum(axis=2), self._products(offsets, offsets)

    def _sums(self, parts: CSRBatch) -> np.ndarray:
        sums = np.empty((parts.n_rows, self._factors.shape[1]), np.float32)
        _sum_factors(self._factors, parts, sums)
        return sums.reshape(-1, self._fields, sums.shape[1])

    def _products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """B(left[f], right[g]) for each row."""
        return self._spec.field_products(left, right) * self._scales


class CrossTerms:
    """Terms that have one weight for each pair of features."""

    def __init__(
        self, crosses: FeatureCrosses, parameters: Parameters, means: np.ndarray, fields: int
    ) -> None:
        self._crosses, self._field_of, self._fields = crosses, parameters.field_of, fields
        low, high = crosses.members()
        self._weights = parameters.linear[crosses.first :].mean(axis=1)
        self._weights[self._field_of[low] == self._field_of[high]] = 0

        # What feature i gains from the average of field g, under the sorted key i x fields + g.
        own, other = np.concatenate([low, high]), np.concatenate([high, low])
        self._keys, key_of = np.unique(own * fields + self._field_of[other], return_inverse=True)
        self._gains = np.bincount(key_of, np.tile(self._weights, 2) * means[other])
        features, facing = np.divmod(self._keys, fields)
        self.average = self._tables(1, 0, features, facing, self._gains * means[features])[0]

    def split(self, rows: CSRBatch, parts: CSRBatch) -> tuple[np.ndarray, np.ndarray]:
        against_average, joint = self._against_average(rows), self._between_fields(rows)
        joint += self.average - against_average - against_average.swapaxes(1, 2)
        return (against_average - self.average).sum(axis=2), joint

    def _against_average(self, rows: CSRBatch) -> np.ndarray:
        """B(x_f, m_g) for each row."""
        lowest = rows.indices.astype(np.int64) * self._fields
        firsts, ends = np.searchsorted(self._keys, [lowest, lowest + self._fields])
        entry = np.repeat(np.arange(len(lowest)), ends - firsts)
        at = np.arange(len(entry)) + (firsts - indptr_of(ends - firsts)[:-1])[entry]
        features, facing = np.divmod(self._keys[at], self._fields)
        amounts = self._gains[at] * values_of(rows)[entry]
        return self._tables(rows.n_rows, row_of_entries(rows)[entry], features, facing, amounts)

    def _between_fields(self, rows: CSRBatch) -> np.ndarray:
        """B(x_f, x_g) for each row."""
        found = self._crosses.of(with_fields(rows, self._field_of))
        pair = found.indices - self._crosses.first
        low, high = np.divmod(self._crosses.codes[pair], 1 << 32)
        amounts = self._weights[pair] * values_of(found)
        half = self._tables(rows.n_rows, row_of_entries(found), low, self._field_of[high], amounts)
        return half + half.swapaxes(1, 2)

    def _tables(
        self, n_rows: int, row: Any, features: Any, facing: Any, amounts: Any
    ) -> np.ndarray:
        """The amounts summed by row, by their feature's field and by the field that it faces."""
        tables = np.zeros((n_rows, self._fields, self._fields))
        cells = np.ravel_multi_index((row, self._field_of[features], facing), tables.shape)
        np.add.at(tables.ravel(), cells, amounts.astype(np.float64))
        return tables
