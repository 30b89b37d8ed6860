"""The training rows as a sweep reads them: by feature, and with repeated parts stored once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, entries, indptr_of, keep_entries, take_rows, value_at
from fm_core.data.dataset import Dataset
from fm_core.jit.compiler import kernel
from fm_core.solvers.bayes.dependencies import find_dependencies, is_first, relation_cost
from fm_core.solvers.feature_space import FeatureSpace


@kernel
def _transpose(
    rows: CSRBatch, cursors: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> None:
    """Fill the columns by counting sort. `cursors` starts as each column's first position."""
    for row in range(len(rows.indptr) - 1):
        for entry in entries(rows, row):
            at = cursors[rows.indices[entry]]
            cursors[rows.indices[entry]] += 1
            indices[at], values[at] = row, value_at(rows.values, entry)


def _transposed(rows: CSRBatch, n_columns: int) -> CSRBatch:
    indptr = indptr_of(np.bincount(rows.indices, minlength=n_columns))
    indices, values = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32)
    _transpose(rows, indptr[:-1].copy(), indices, values)
    return CSRBatch(indptr, indices, None if rows.values is None else values)


class Part(NamedTuple):
    """Some of the features, with their entries. Row j of `columns` lists the rows that hold j."""

    features: np.ndarray
    rows: CSRBatch
    columns: CSRBatch

    def below(self, n_features: int) -> np.ndarray:
        """Its features without the crosses, which come last and have no factors."""
        return self.features[: np.searchsorted(self.features, np.uint32(n_features))]

    def holds_any(self, features: Sequence[int]) -> np.ndarray:
        """Whether each of its rows holds one of these features."""
        holds, (indptr, indices, *_) = np.zeros(self.rows.n_rows, bool), self.columns
        for feature in features:
            holds[indices[indptr[feature] : indptr[feature + 1]]] = True
        return holds


class Relation(NamedTuple):
    """Fields that follow from an id, as in libFM's relation blocks.

    Attributes:
        tuples: One row for each distinct combination of those fields' entries.
        tuple_of: Each training row's tuple.
        members: Row t lists the training rows of tuple t.
    """

    tuples: Part
    tuple_of: np.ndarray
    members: CSRBatch

    @classmethod
    def of(cls, rows: CSRBatch, is_own: np.ndarray, firsts: np.ndarray) -> "Relation":
        """`is_own` is a mask over the features, and `firsts` has the first row of each's tuple."""
        is_new = is_first(firsts)
        tuples = take_rows(rows, np.flatnonzero(is_new))
        tuples = keep_entries(tuples, is_own[tuples.indices])
        features = np.flatnonzero(is_own).astype(np.uint32)
        tuple_of = (np.cumsum(is_new) - 1).astype(np.uint32)[firsts]
        members = _transposed(CSRBatch(np.arange(len(firsts) + 1), tuple_of), tuples.n_rows)
        return cls(Part(features, tuples, _transposed(tuples, len(is_own))), tuple_of, members)


@dataclass(frozen=True)
class DesignMatrix:
    """Each feature belongs to one of the `relations`, or else to the `rest`."""

    data: Dataset
    rest: Part
    relations: tuple[Relation, ...] = ()

    @classmethod
    def of(cls, data: Dataset, expanded: CSRBatch, n_weights: int) -> "DesignMatrix":
        """With no relations. `expanded` is the data's rows with their feature crosses."""
        features = np.arange(n_weights, dtype=np.uint32)
        return cls(data, Part(features, data.rows, _transposed(expanded, n_weights)))

    @classmethod
    def sorted(cls, space: FeatureSpace, data: Dataset) -> "DesignMatrix":
        """With the relations that the rows show.

        The rows are put in order of their first feature, so that a sweep reads more in order.
        """
        firsts = np.append(data.rows.indices, np.uint32(0))[data.rows.indptr[:-1]]
        data = data.take(np.argsort(firsts, kind="stable"))
        rows, expanded = data.rows, space.with_crosses(data.rows)
        relations = tuple(
            Relation.of(rows, found.fields[space.field_of], found.firsts)
            for found in find_dependencies(rows, space.field_of)
        )
        if not relations:
            return cls.of(data, expanded, space.n_weights)
        is_left = np.ones(space.n_weights, bool)
        for relation in relations:
            is_left[relation.tuples.features] = False
        rows = keep_entries(rows, is_left[rows.indices])
        expanded = keep_entries(expanded, is_left[expanded.indices]) if space.crosses else rows
        features = np.flatnonzero(is_left).astype(np.uint32)
        return cls(data, Part(features, rows, _transposed(expanded, space.n_weights)), relations)

    @property
    def sweep_share(self) -> float:
        """What a sweep costs, as a share of its cost without the relations."""
        plain = cost = float(len(self.rest.columns.indices))
        for tuples, _, members in self.relations:
            plain += int(np.diff(tuples.rows.indptr) @ np.diff(members.indptr))
            cost += relation_cost(len(self.data), len(tuples.rows.indices))
        return cost / plain if self.relations else 1.0

    def holds_any(self, features: Sequence[int]) -> np.ndarray:
        """Whether each row holds one of these features."""
        holds = self.rest.holds_any(features)
        for tuples, tuple_of, _ in self.relations:
            holds |= tuples.holds_any(features)[tuple_of]
        return holds
