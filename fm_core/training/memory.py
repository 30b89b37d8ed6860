"""The estimates from which every trainer works out the memory that it needs, in bytes."""

from fm_core.models import ModelSpec
from fm_core.solvers.feature_space import FeatureSpace

ENTRY_BYTES = 40
"""For an entry of rows that are all in memory, with their sorted and transposed copies."""
INTERACTION_ENTRY_BYTES = 64
"""The same for task ranking, which also keeps the rows' contexts and hashes."""
PAIR_BYTES = 48
"""For each time that a row holds a pair of features, while crosses are listed and learned."""


def table_bytes(space: FeatureSpace, spec: ModelSpec, floats_per_weight: int = 1) -> int:
    """One copy of the weights. An online solver keeps its state beside each linear weight."""
    return 4 * (space.n_weights * floats_per_weight + space.n_features * spec.width)


def batch_bytes(space: FeatureSpace, spec: ModelSpec, n_rows: int, copies: int) -> float:
    """All the rows, with `copies` of a chain's or a gradient's tables for rows and for features."""
    tables = 4 * (spec.rank + 4) * (n_rows + 4 * space.n_features)
    return ENTRY_BYTES * n_rows * space.row_length + tables * copies
