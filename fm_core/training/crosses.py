"""Find the pairs of features that get a weight of their own."""

import numpy as np

from fm_core.data.csr import sorted_unique
from fm_core.data.dataset import Dataset
from fm_core.models.parameters import with_fields
from fm_core.models.poly2 import FeatureCrosses, count_pairs, list_pairs
from fm_core.training.context import TrainingContext
from fm_core.training.memory import PAIR_BYTES
from fm_core.training.split import TrainingData


def _count(data: Dataset, field_of: np.ndarray, crossed: np.ndarray) -> int:
    return count_pairs(with_fields(data.rows, field_of), crossed)


def _codes_in(data: Dataset, field_of: np.ndarray, crossed: np.ndarray) -> np.ndarray:
    return sorted_unique(list_pairs(with_fields(data.rows, field_of), crossed).indices)


def observed_crosses(context: TrainingContext, data: TrainingData) -> FeatureCrosses:
    """Every pair of features that some row holds. A base model's crosses keep their places."""
    crossed = np.ones((data.encoder.n_fields, data.encoder.n_fields), bool)
    parts = [*data.shards, data.held_out]
    calls = [(part, data.space.field_of, crossed) for part in parts]
    count = sum(context.workers.starmap(_count, calls))
    what = f"A weight for each of {count:,} pairs"
    context.budget.require(count * PAIR_BYTES, what, "Use model fm")
    codes = sorted_unique(np.concatenate(list(context.workers.starmap(_codes_in, calls))))
    if context.base and (old := context.base.parameters.crosses):
        codes = np.concatenate([old.codes, np.setdiff1d(codes, old.codes, assume_unique=True)])
    return FeatureCrosses(data.space.n_features, crossed, codes)
