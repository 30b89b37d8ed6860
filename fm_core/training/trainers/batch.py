"""Fit with a solver that minimises one objective over all the rows: closed_form, gd or als."""

from dataclasses import replace
from functools import partial

from fm_core.data.dataset import Dataset, stack
from fm_core.models.parameters import Parameters
from fm_core.options import ModelKind, Solver
from fm_core.progress import Listener, ignore
from fm_core.solvers.calibration import bias_correction, score_histogram
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.training.search import Trial, climb
from fm_core.training.trainers.base import Fitted, Job

_EPOCHS = {"closed_form": 10_000, "gd": 300, "als": 30}
_RANK, _L2, _L2_STEP, _TRIALS = 8, 4.0, 4.0, 7


def _solve(
    problem: FeatureSpace, recipe: Hyperparameters, data: Dataset, seed: int, progress: Listener
) -> Parameters:
    # SciPy is slow to import, and the default solvers do without it.
    from fm_core.solvers.batch import closed_form, gradient_descent
    from fm_core.solvers.bayes import als

    solve = {"closed_form": closed_form.solve, "gd": gradient_descent.descend, "als": als.alternate}
    # The rows' weights were divided by their mean, so the penalty must be too.
    recipe = replace(recipe, l2=(recipe.l2 or 0) / problem.mean_weight)
    parameters = solve[recipe.solver](problem, recipe, data, seed, progress)
    if problem.binary:
        return parameters.shifted(bias_correction([score_histogram(parameters, data)]))
    return parameters


def _try(
    recipe: Hyperparameters, problem: FeatureSpace, data: Dataset, held: Dataset, seed: int
) -> Trial:
    predictions = problem.predict(_solve(problem, recipe, data, seed, ignore), held)
    return Trial(recipe, problem.loss(predictions, held), predictions)


def require_room(job: Job, problem: FeatureSpace, recipe: Hyperparameters, copies: int) -> None:
    """Refuse rows that do not fit in memory beside `copies` of the solver's working tables."""
    tables = 4 * (recipe.rank + 4) * (job.data.rows + 4 * problem.features) * copies
    job.budget.require(
        40 * job.data.entries + tables,
        f"Solver {recipe.solver} on {job.data.rows:,} rows at rank {recipe.rank}",
        "Use solver adagrad, which streams its rows",
    )


def fit(job: Job, problem: FeatureSpace, model: ModelKind, solver: Solver) -> Fitted:
    options, held = job.options, job.data.held
    recipe = Hyperparameters(
        model,
        solver,
        rank=options.rank or _RANK if model == "fm" else 0,
        epochs=options.epochs or _EPOCHS[solver],
        learning_rate=options.learning_rate,
        l2=_L2 * problem.mean_weight if options.l2 is None else options.l2,
    )
    require_room(job, problem, recipe, copies=2 if solver == "als" else 8)
    data, predictions = job.data.gather(job.workers), None
    if held:
        run = partial(_try, problem=problem, data=data, held=held, seed=options.seed)
        steps = {"l2": _L2_STEP} if options.l2 is None else {}
        beats = partial(problem.clearly_beats, data=held)
        best = climb(run, beats, recipe, steps, _TRIALS, job.workers.count, job.progress)
        recipe, predictions, data = best.recipe, best.predictions, stack(data, held)
    parameters = _solve(problem, recipe, data, options.seed, job.progress)
    return Fitted(parameters, recipe.describe(), predictions)
