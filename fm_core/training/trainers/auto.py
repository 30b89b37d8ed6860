"""Choose the model and the solver, and hand the job to the way of fitting that goes with them."""

from dataclasses import replace

import numpy as np

from fm_core.errors import OptionError
from fm_core.options import ONLINE_SOLVERS, SOLVERS_OF, ModelKind, Solver
from fm_core.training.crosses import observed_pairs
from fm_core.training.new_fields import with_new_fields
from fm_core.training.trainers import batch, gibbs, incremental, online
from fm_core.training.trainers.base import Fitted, Job


def _solver(job: Job, model: ModelKind) -> Solver:
    """Gibbs sampling is the most accurate, so it is used wherever it fits and is not ruled out."""
    options = job.options
    if options.solver != "auto":
        return options.solver
    if options.l1:
        return "ftrl"
    online = options.learning_rate or options.cluster or "gibbs" not in SOLVERS_OF[model]
    if online or not gibbs.suits(job, model):
        return "adagrad"
    return "gibbs" if options.l2 is None else "als"


def fit(job: Job) -> Fitted:
    options, problem = job.options, job.data.problem
    default: ModelKind = "linear" if options.solver == "closed_form" else "fm"
    model = default if options.model == "auto" else options.model
    solver = _solver(job, model)
    if solver == "closed_form" and problem.binary:
        raise OptionError(
            "Solver closed_form needs a squared loss, and this target is binary. Use gd or als, "
            "or set task to regression."
        )
    if model == "poly2":
        every = np.ones((problem.fields, problem.fields), bool)
        problem = replace(problem, pairs=observed_pairs(job, every))
    if job.base:
        job = replace(job, base=with_new_fields(job.base, problem))
    if solver in ONLINE_SOLVERS:
        return online.fit(job, problem, model, solver)
    if job.base:
        return incremental.update(job, problem, solver)
    if solver == "gibbs":
        return gibbs.fit(job, problem, model)
    return batch.fit(job, problem, model, solver)
