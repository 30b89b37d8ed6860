"""Refit the bias of an online solver's classifier, on shards wherever they are."""

import math
from dataclasses import replace

from fm_core.data.dataset import Dataset
from fm_core.parallel.workers import Handle, Workers
from fm_core.solvers.calibration import bias_correction, score_histogram
from fm_core.solvers.feature_space import FeatureSpace
from fm_core.solvers.online.epochs import Learned
from fm_core.solvers.online.optimizers import WEIGHT
from fm_core.training.trainers.base import Job

_EVENTS = 40_000  # rows of the rarer class, which fix its rate to within 0.5%


def calibration_shards(job: Job) -> list[Handle]:
    """Enough shards to refit the bias on. An update gets none: its rows must not set it alone."""
    data, rate = job.data, job.data.problem.mean_target
    if job.base or not data.problem.binary:
        return []
    events = max(data.rows * min(rate, 1 - rate), 1)
    return data.shards[: math.ceil(len(data.shards) * _EVENTS / events)]


def recalibrated(
    problem: FeatureSpace,
    learned: Learned,
    shards: list[Handle],
    held: Dataset | None,
    workers: Workers | None = None,
) -> Learned:
    """Change the learner's bias in place, and predict the held-out rows again.

    Without `workers`, the shards are in memory.
    """
    if not (problem.binary and shards):
        return learned
    parameters = learned.learner.parameters(problem.field_of, problem.pairs)
    if workers is None:
        correction = bias_correction(score_histogram(parameters, shard) for shard in shards)
    else:
        shared = workers.share(replace(parameters, state={}))
        calls = [(shared, shard) for shard in shards]
        correction = bias_correction(workers.fetch(score_histogram, calls))
    learned.learner.shared[0, WEIGHT] += correction
    predictions = problem.predict(parameters.shifted(correction), held) if held else None
    return replace(learned, predictions=predictions)
