"""Fit with an online solver: choose settings on a sample, then learn from every shard."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from fm_core.data.dataset import Dataset, stack
from fm_core.errors import DivergenceError
from fm_core.jit.simd import LINE
from fm_core.models.parameters import FIELD_AWARE, Parameters
from fm_core.options import ModelKind, Solver
from fm_core.progress import Listener, ignore
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.solvers.online import epochs
from fm_core.solvers.online.epochs import Learned
from fm_core.solvers.online.optimizers import STATE_WIDTH
from fm_core.solvers.online.parallel_sgd import ParallelSGD
from fm_core.training.recalibration import calibration_shards, recalibrated
from fm_core.training.search import Trial, climb
from fm_core.training.trainers.base import Fitted, Job

Result = TypeVar("Result")

_RANKS = {"fm": 16, "fwfm": 16, "ffm": 4}
_RATES = {"adagrad": 0.25, "ftrl": 0.25, "sgd": 0.03}  # over the root of the entries in a row
_L2 = 0.005
_STEPS = {"learning_rate": 2.0, "l2": 4.0, "rank": 2.0}
_MOST_EPOCHS = 50
_UNCHECKED_ROWS, _UNCHECKED_EPOCHS = 1_000_000, 10  # to learn from, when no rows are held out
_BASELINE_ROWS = 3_000_000
_SAMPLE_WORK = 40e6  # cache lines that a trial's epoch touches
_FEWEST_TRIALS, _MOST_TRIALS = 6, 24
_RETRIES = 6


def _information(problem: FeatureSpace) -> float:
    """How much a row tells, beside a row of balanced labels. Its penalty must be in proportion."""
    return 4 * problem.mean_target * (1 - problem.mean_target) if problem.binary else 1


def _first_guess(job: Job, model: ModelKind, solver: Solver) -> Hyperparameters:
    options, data = job.options, job.data
    unchecked = int(np.clip(_UNCHECKED_ROWS // data.rows, 1, _UNCHECKED_EPOCHS))
    rate = _RATES[solver] / max(data.problem.row_length, 4) ** 0.5
    return Hyperparameters(
        model,
        solver,
        rank=options.rank or _RANKS[model] if model in _RANKS else 0,
        epochs=options.epochs or (_MOST_EPOCHS if data.held else unchecked),
        learning_rate=options.learning_rate or float(f"{rate:.2g}"),
        l2=float(f"{_L2 * _information(data.problem):.2g}") if options.l2 is None else options.l2,
        l1=options.l1,
    )


def _table_bytes(problem: FeatureSpace, recipe: Hyperparameters) -> int:
    """Of the weights being learned, and of the best epoch's."""
    return 2 * 4 * problem.weight_count * (STATE_WIDTH + recipe.shape(problem).width)


def _sample_rows(job: Job, problem: FeatureSpace, recipe: Hyperparameters) -> int:
    work = problem.row_length * max(1, recipe.shape(problem).width / LINE)
    if recipe.model in ("poly2", "fwfm"):
        work *= max(1, problem.row_length / 2)
    return int(min(_SAMPLE_WORK, job.budget.times(40)) / work) + 1


def _learn_in_memory(
    recipe: Hyperparameters, problem: FeatureSpace, shards: list[Dataset], held: Dataset | None,
    base: Parameters | None, seed: int, progress: Listener = ignore,
) -> Learned:  # fmt: skip
    epoch = epochs.over([epochs.prepared(problem, recipe, shard) for shard in shards])
    learner, rows = epochs.start(problem, recipe, seed, base), sum(map(len, shards))
    learned = epochs.learn(problem, recipe, learner, epoch, rows, held, seed, progress)
    return learned if base else recalibrated(problem, learned, shards, held)


def _try(
    recipe: Hyperparameters,
    room: int,
    problem: FeatureSpace,
    held: Dataset,
    learn: Callable[..., Learned],
) -> Trial:
    if _table_bytes(problem, recipe) > room:
        return Trial(recipe)
    learned = learn(recipe, problem, held=held)
    assert learned.predictions is not None
    loss = problem.loss(learned.predictions, held)
    return Trial(learned.recipe, loss, learned.predictions, learned.curve)


def _search(job: Job, problem: FeatureSpace, start: Hyperparameters, sample_rows: int) -> Trial:
    """Climb in the settings that the user left open."""
    size, sample = _table_bytes(problem, start), job.data.sample(job.workers, sample_rows)
    threads = max(1, min(job.workers.count, job.budget.times(2 * size)))
    held, room = job.data.held, max(job.budget.times(2 * threads), size)
    assert held is not None
    learn = partial(_learn_in_memory, shards=sample, base=job.base, seed=job.options.seed)
    run = partial(_try, room=room, problem=problem, held=held, learn=learn)
    trials = int(np.clip(2 * sample_rows // job.data.rows, _FEWEST_TRIALS, _MOST_TRIALS))
    beats = partial(problem.clearly_beats, data=held)
    return climb(run, beats, start, _open_steps(job, start), trials, threads, job.progress)


def _search_on_sample(
    job: Job, problem: FeatureSpace, start: Hyperparameters, sample_rows: int
) -> Hyperparameters:
    """l2 is charged for each row, so the same prior needs more of it on fewer rows."""
    ratio = 1 if job.options.l2 is not None else max(1, job.data.rows / sample_rows)
    best = _search(job, problem, replace(start, l2=(start.l2 or 0) * ratio), sample_rows).recipe
    l2 = start.l2 if job.options.l2 is not None else float(f"{(best.l2 or 0) / ratio:.2g}")
    return replace(best, epochs=start.epochs, l2=l2)


def _open_steps(job: Job, recipe: Hyperparameters) -> dict[str, float]:
    return {
        name: step
        for name, step in _STEPS.items()
        if getattr(job.options, name) is None and getattr(recipe, name)
    }


def _backing_off(
    job: Job, recipe: Hyperparameters, learn: Callable[[Hyperparameters], Result]
) -> Result:
    """A rate that we chose or inherited, unlike the user's, is lowered if it diverges."""
    is_users = job.options.learning_rate and "learning_rate" in job.options.model_fields_set
    for _ in range(0 if is_users else _RETRIES):
        try:
            return learn(recipe)
        except DivergenceError:
            recipe = replace(recipe, learning_rate=(recipe.learning_rate or 0) / 4)
    return learn(recipe)


def _prepare(
    shard: Dataset, problem: FeatureSpace, recipe: Hyperparameters
) -> tuple[None, Dataset]:
    return None, epochs.prepared(problem, recipe, shard)


def _stream(job: Job, problem: FeatureSpace, recipe: Hyperparameters, lanes: int) -> Learned:
    """Learn from the shards where they are, and use them up."""
    data, shards, seed = job.data, job.data.shards, job.options.seed
    if problem.pairs or recipe.model in FIELD_AWARE:
        shared = job.workers.share(problem)
        calls = ((shards.pop(), shared, recipe) for _ in range(len(shards)))
        shards = [handles[0] for _, handles in job.workers.keep(_prepare, calls, 1)]
    rounds = ParallelSGD(job.workers, job.here, lanes, shards, problem.weight_count)

    def learn(recipe: Hyperparameters) -> Learned:
        learner = epochs.start(problem, recipe, seed, job.base, rounds.spare_rows)
        return epochs.learn(
            problem, recipe, learner, rounds.epochs(), data.rows, data.held, seed, job.progress
        )

    return _backing_off(job, recipe, learn)


def _linear_predictions(job: Job, solver: Solver) -> np.ndarray | None:
    """What a linear model makes of the held-out rows, after learning from all the others."""
    recipe = _first_guess(job, "linear", solver)
    recipe = replace(recipe, epochs=int(np.clip(_BASELINE_ROWS // job.data.rows, 1, _MOST_EPOCHS)))
    aside = replace(job, data=replace(job.data, shards=job.data.shards[:]), progress=ignore)
    lanes = 1 if job.workers is job.here else job.lanes
    problem, shards = job.data.problem, calibration_shards(job)
    learned = _stream(aside, problem, recipe, lanes)
    return recalibrated(problem, learned, shards, job.data.held, job.workers).predictions


def _shuffled(data: Dataset, seed: int) -> Dataset:
    return data.take(np.random.default_rng(seed).permutation(len(data)))


def fit(job: Job, problem: FeatureSpace, model: ModelKind, solver: Solver) -> Fitted:
    data, held, seed = job.data, job.data.held, job.options.seed
    recipe = _first_guess(job, model, solver)
    what = f"Model {model} with {problem.features:,} features, {problem.fields} fields and rank"
    advice = "Lower rank, use model fm, set min_count"
    job.budget.require(_table_bytes(problem, recipe), f"{what} {recipe.rank}", advice)
    compares = held and model != "linear" and job.options.solver == "auto" and not job.base
    linear = _linear_predictions(job, solver) if compares else None
    sample_rows = _sample_rows(job, problem, recipe)

    if held and data.rows <= sample_rows / 4 and job.workers is job.here:
        # Few enough rows to start again at the end, with the held-out ones mixed in.
        best = _backing_off(job, recipe, partial(_search, job, problem, sample_rows=sample_rows))
        everything = [_shuffled(stack(data.gather(job.workers), held), seed)]
        again = partial(
            _learn_in_memory, problem=problem, shards=everything, held=None, base=job.base,
            seed=seed, progress=job.progress,
        )  # fmt: skip
        learned = _backing_off(job, best.recipe, again)
        predictions, curve = best.predictions, best.curve
    else:
        if held and _open_steps(job, recipe):
            recipe = _search_on_sample(job, problem, recipe, sample_rows)
        shards = calibration_shards(job)  # first, because streaming uses the job's shards up
        learned = _stream(job, problem, recipe, job.lanes)
        learned = recalibrated(problem, learned, shards, held, job.workers)
        predictions, curve = learned.predictions, learned.curve
        if held:
            epochs.finish(problem, learned, _shuffled(held, seed), data.rows, seed)
            learned = recalibrated(problem, learned, shards and [*shards, held], None, job.workers)
    parameters = learned.learner.parameters(problem.field_of, problem.pairs)
    steps = list(enumerate(curve, 1))
    return Fitted(parameters, learned.recipe.describe(), predictions, linear, steps)
