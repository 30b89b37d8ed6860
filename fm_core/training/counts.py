"""Tell weights that count trials from weights that only say how much a row matters.

A hundred trials are a hundred times the evidence of one. A row that matters a hundred times as much
is still one observation, and a model that took it for more would trust noise.
"""

import numpy as np

from fm_core import defaults
from fm_core.encoding.target import Target
from fm_core.training.encode import RowSample


def weights_are_counts(sample: RowSample, target: Target) -> bool:
    """They are with `trials`, with rates, and where cells have one row for each label."""
    if not target.binary:
        return False
    if target.trials:
        return target.weight is None
    if (sample.weights % 1).any() or not (sample.weights > 1).any():
        return False
    if target.is_rate:
        return True
    rarer, other = sorted((sample.keys[sample.targets == label] for label in (0, 1)), key=len)
    n_distinct = len(np.unique(rarer)) + len(np.unique(other))
    is_aggregated = n_distinct >= defaults.MIN_AGGREGATED_SHARE * len(sample.keys)
    return bool(
        len(rarer)
        and is_aggregated
        and np.isin(rarer, other).mean() >= defaults.MIN_AGGREGATED_SHARE
    )
