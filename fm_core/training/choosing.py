"""Choose the model and the solver, and hand the job to the way of fitting that goes with them."""

from dataclasses import replace

import numpy as np

from fm_core.errors import OptionError
from fm_core.options import ONLINE_SOLVERS, SOLVERS_OF, Kind, Solver
from fm_core.training import by_anchoring, by_rows, by_sampling, in_full
from fm_core.training.job import Fitted, Job
from fm_core.training.new_fields import with_new_fields
from fm_core.training.pairing import observed_pairs


def _solver(job: Job, model: Kind) -> Solver:
    """Gibbs sampling is the most accurate, so it is used wherever it fits and is not ruled out."""
    options = job.options
    if options.solver != "auto":
        return options.solver
    if options.l1:
        return "ftrl"
    online = options.learning_rate or options.cluster or "gibbs" not in SOLVERS_OF[model]
    if online or not by_sampling.suits(job, model):
        return "adagrad"
    return "gibbs" if options.l2 is None else "als"


def fit(job: Job) -> Fitted:
    options, problem = job.options, job.data.problem
    default: Kind = "linear" if options.solver == "closed_form" else "fm"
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
        return by_rows.fit(job, problem, model, solver)
    if job.base:
        return by_anchoring.update(job, problem, solver)
    if solver == "gibbs":
        return by_sampling.fit(job, problem, model)
    return in_full.fit(job, problem, model, solver)
