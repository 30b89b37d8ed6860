"""How large the weights are when a chain starts. It is slow to leave that size."""

from typing import NamedTuple

import numpy as np

from fm_core.data.csr import row_of_entries, values_of
from fm_core.solvers.bayes.design import DesignMatrix
from fm_core.solvers.feature_space import FeatureSpace

_LONG_LIST = 8
"""The mean length from which a list would make the other fields start much too small."""
_MOST_SQUARES = 0.5
"""A list's values sum to 1, so their squares sum to much less. Other long fields have more."""


class Start(NamedTuple):
    """The factors start smaller for longer rows, but not every entry should count.

    A long list is the mean of its values' weights, so it counts as one category does. And fields
    that follow from an id mostly repeat it: n of them count as the root of n.

    Attributes:
        row_length: The mean entries in a row, counted in that way.
        variances: For each group, its prior variance relative to a category's.
    """

    row_length: float
    variances: np.ndarray

    @classmethod
    def of(cls, space: FeatureSpace, design: DesignMatrix) -> "Start":
        size, n_groups, n_rows = space.n_features, len(space.role_of), len(design.data)
        lengths, squares = np.zeros((2, n_groups))
        parts = [(design.rest, np.ones(n_rows))]
        parts += [(tuples, np.diff(members.indptr)) for tuples, _, members in design.relations]
        for part, copies in parts:
            counts = np.bincount(space.group_of, np.diff(part.columns.indptr)[:size], n_groups)
            if part is design.rest and counts.max(initial=0) < _LONG_LIST * n_rows:
                continue  # The usual case needs no pass over the entries.
            groups = space.group_of[part.rows.indices]
            shares = copies[row_of_entries(part.rows)] / n_rows
            lengths += np.bincount(groups, shares, n_groups)
            squares += np.bincount(groups, shares * values_of(part.rows) ** 2, n_groups)
        is_long = (lengths >= _LONG_LIST) & (squares > 0) & (squares < _MOST_SQUARES)
        counted = np.where(is_long, 1, lengths)
        for relation in design.relations:
            own = relation.tuples.features
            counted[np.unique(space.group_of[own])] /= np.sqrt(len(np.unique(space.field_of[own])))
        row_length = max(space.row_length - float((lengths - counted).sum()), 1)
        return cls(row_length, 1 / np.where(is_long, squares, 1))
