"""Continue a Gibbs or ALS model on new rows."""

from dataclasses import replace

import numpy as np

from fm_core.data.dataset import Dataset, stack
from fm_core.models.parameters import Parameters
from fm_core.options import Solver
from fm_core.progress import Progress
from fm_core.solvers.bayes import incremental
from fm_core.solvers.bayes.als import SMALLEST_L2
from fm_core.solvers.bayes.draws import WEIGHT_CERTAINTY
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.training.trainers.base import Fitted, Job
from fm_core.training.trainers.batch import require_room

_SWEEPS = {"gibbs": 4, "als": 16}  # for each draw


def update(job: Job, problem: FeatureSpace, solver: Solver) -> Fitted:
    base, held, options = job.base, job.data.held, job.options
    assert base is not None
    sweeps = options.epochs or _SWEEPS[solver]
    recipe = Hyperparameters(base.shape.kind, solver, base.shape.rank, sweeps, l2=options.l2)
    chains = len(base.state[WEIGHT_CERTAINTY])
    require_room(job, problem, recipe, chains)
    each, l2 = base.draws // chains, max((options.l2 or 0) / problem.mean_weight, SMALLEST_L2)

    def moved(start: Parameters, data: Dataset) -> Parameters:
        model, is_old = incremental.widened(start, problem, l2)
        rows, per_chain = incremental.Update.of(problem, data, is_old), model.draws // chains

        def move(chain: int) -> None:
            draws = range(chain * per_chain, (chain + 1) * per_chain)
            rows.move_chain(model, chain, draws, sweeps, options.seed)

        job.side_by_side(move, range(chains))
        return model

    job.progress(Progress("fitting"))
    data, predictions = job.data.gather(job.workers), None
    if held:  # a few draws are enough to measure by
        few = np.arange(base.draws).reshape(chains, each)[:, ::4].ravel()
        predictions = problem.predict(moved(_only(base, few), data), held)
        data = stack(data, held)
    chosen = recipe.describe() | (
        {"chains": chains, "draws": base.draws} if solver == "gibbs" else {}
    )
    return Fitted(moved(base, data), chosen, predictions)


def _only(parameters: Parameters, draws: np.ndarray) -> Parameters:
    features, width = len(parameters.factors), parameters.shape.width
    factors = parameters.factors.reshape(features, parameters.draws, width)[:, draws]
    return replace(
        parameters,
        bias=parameters.bias[draws],
        linear=parameters.linear[:, draws],
        factors=factors.reshape(features, len(draws) * width),
    )
