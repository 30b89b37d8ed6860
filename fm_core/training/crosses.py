"""Which pairs of features get a weight of their own."""

import numpy as np

from fm_core.data.csr import distinct
from fm_core.data.dataset import Dataset
from fm_core.models.parameters import with_fields
from fm_core.models.poly2 import FeatureCrosses, count_pairs, list_pairs
from fm_core.solvers.feature_space import FeatureSpace
from fm_core.training.trainers.base import Job

_PAIR_BYTES = 48  # for each time that a row holds a pair, while pairs are listed and learned


def _count(data: Dataset, problem: FeatureSpace, crossed: np.ndarray) -> int:
    return int(count_pairs(with_fields(data.rows, problem.field_of), crossed)[-1])


def _pairs_in(data: Dataset, problem: FeatureSpace, crossed: np.ndarray) -> np.ndarray:
    return distinct(list_pairs(with_fields(data.rows, problem.field_of), crossed)[1])


def observed_pairs(job: Job, crossed: np.ndarray) -> FeatureCrosses:
    """Every pair of the crossed fields that some row holds. A base's pairs keep their places."""
    data, problem = job.data, job.data.problem
    calls = [(shard, problem, crossed) for shard in [*data.shards, *filter(None, [data.held])]]
    count = sum(job.workers.fetch(_count, calls))
    job.budget.require(count * _PAIR_BYTES, f"A weight for each of {count:,} pairs", "Use model fm")
    codes = distinct(np.concatenate(list(job.workers.fetch(_pairs_in, calls))))
    if job.base and job.base.pairs:
        old = job.base.pairs.codes
        codes = np.concatenate([old, np.setdiff1d(codes, old, assume_unique=True)])
    return FeatureCrosses(problem.features, crossed, codes)
