"""Fit with an online solver: choose settings on a sample, then stream every shard."""

from dataclasses import replace
from functools import partial

import numpy as np

from fm_core.dataset import Dataset, stack
from fm_core.models.parameters import FIELD_AWARE, Parameters
from fm_core.options import Kind, Solver
from fm_core.progress import Listener, ignore
from fm_core.solvers import online
from fm_core.solvers.recipe import Problem, Recipe
from fm_core.solvers.rounds import Rounds
from fm_core.solvers.rules import CELL
from fm_core.training.job import Fitted, Job
from fm_core.training.search import Trial, climb

_RANKS = {"fm": 16, "fwfm": 16, "ffm": 4}
_RATES = {"adagrad": 0.25, "ftrl": 0.25, "sgd": 0.03}  # over the root of the entries in a row
_L2 = 0.005
_STEPS = {"learning_rate": 2.0, "l2": 4.0, "rank": 2.0}
_MOST_EPOCHS = 50
_EPOCHS_UNCHECKED = (
    5_000_000  # rows to learn from in all, when none are held out to say when to stop
)
_SAMPLE_WORK = 40e6  # entries, times the cache lines that each touches, in a trial's epoch
_FEWEST_TRIALS, _MOST_TRIALS = 8, 24


def _first_guess(job: Job, model: Kind, solver: Solver) -> tuple[Recipe, dict[str, float]]:
    """A recipe, and the steps of the settings that the user left open."""
    options = job.options
    unchecked = int(np.clip(_EPOCHS_UNCHECKED // (20 * job.data.rows), 1, 10))
    rate = _RATES[solver] / max(job.data.problem.row_length, 4) ** 0.5
    recipe = Recipe(
        model,
        solver,
        rank=options.rank or _RANKS[model] if model in _RANKS else 0,
        epochs=options.epochs or (_MOST_EPOCHS if job.data.held else unchecked),
        learning_rate=options.learning_rate or float(f"{rate:.2g}"),
        l2=_L2 if options.l2 is None else options.l2,
        l1=options.l1,
    )
    steps = {name: step for name, step in _STEPS.items() if getattr(options, name) is None}
    return recipe, {name: step for name, step in steps.items() if getattr(recipe, name)}


def _table_bytes(problem: Problem, recipe: Recipe) -> int:
    """Of the weights being learned, and of the best epoch's."""
    return 2 * 4 * problem.weight_count * (CELL + recipe.shape(problem).width)


def _learn_in_memory(
    problem: Problem, recipe: Recipe, shards: list[Dataset], held: Dataset | None,
    base: Parameters | None, seed: int, progress: Listener = ignore,
) -> online.Learned:  # fmt: skip
    epoch = online.over([online.prepared(problem, recipe, shard) for shard in shards])
    learner, rows = online.start(problem, recipe, seed, base), sum(map(len, shards))
    return online.learn(problem, recipe, learner, epoch, rows, held, seed, progress)


def _try(
    recipe: Recipe, problem: Problem, sample: list[Dataset], held: Dataset,
    base: Parameters | None, seed: int, room: int,
) -> Trial:  # fmt: skip
    if _table_bytes(problem, recipe) > room:
        return Trial(recipe)
    learned = _learn_in_memory(problem, recipe, sample, held, base, seed)
    return Trial(
        replace(recipe, epochs=learned.epochs), learned.loss, learned.predictions, learned.curve
    )


def _prepare(shard: Dataset, problem: Problem, recipe: Recipe) -> tuple[None, Dataset]:
    return None, online.prepared(problem, recipe, shard)


def _stream(job: Job, problem: Problem, recipe: Recipe) -> online.Learned:
    """Learn from the shards where they are, and use them up."""
    data, shards, seed = job.data, job.data.shards, job.options.seed
    if problem.pairs or recipe.model in FIELD_AWARE:
        shared = job.workers.share(problem)
        calls = ((shards.pop(), shared, recipe) for _ in range(len(shards)))
        shards = [handles[0] for _, handles in job.workers.keep(_prepare, calls, 1)]
    rounds = Rounds(job.workers, job.here, job.lanes, shards, problem.weight_count)
    learner = online.start(problem, recipe, seed, job.base, rounds.spare_rows)
    return online.learn(
        problem, recipe, learner, rounds.epoch, data.rows, data.held, seed, job.progress
    )


def fit(job: Job, problem: Problem, model: Kind, solver: Solver) -> Fitted:
    data, held, seed = job.data, job.data.held, job.options.seed
    recipe, steps = _first_guess(job, model, solver)
    table_bytes = _table_bytes(problem, recipe)
    job.budget.require(
        table_bytes,
        f"Model {model} with {problem.features:,} features, {problem.fields} fields and rank "
        f"{recipe.rank}",
        "Lower rank, use model fm, set min_count",
    )
    if held is None:
        learner = _stream(job, problem, recipe).learner
        return Fitted(learner.parameters(problem.field_of, problem.pairs), recipe.describe())

    row_work = problem.row_length * max(1, recipe.shape(problem).width / 16)
    row_work *= problem.row_length / 2 if problem.pairs or model == "fwfm" else 1
    sample_rows = int(min(_SAMPLE_WORK, job.budget.times(40)) / row_work) + 1
    whole = data.rows <= sample_rows / 4 and job.workers is job.here
    compares = model != "linear" and job.options.solver == "auto" and not job.base
    sample = data.sample(job.workers, sample_rows) if steps or whole or compares else []
    threads = max(1, min(job.workers.count, job.budget.times(2 * table_bytes)))
    room = max(job.budget.times(2 * threads), table_bytes)
    run = partial(
        _try, problem=problem, sample=sample, held=held, base=job.base, seed=seed, room=room
    )
    trials = int(np.clip(2 * sample_rows // data.rows, _FEWEST_TRIALS, _MOST_TRIALS))
    if steps or whole:
        best = climb(run, recipe, steps, trials, threads, job.progress)
        recipe = replace(best.recipe, epochs=recipe.epochs)
    linear = None
    if compares:
        plain = replace(problem, pairs=None)
        guess, _ = _first_guess(job, "linear", solver)
        linear = _linear_predictions(job, plain, guess)

    if whole:  # cheap enough to start again, with the held-out rows mixed in
        recipe, predictions, curve = best.recipe, best.predictions, best.curve
        everything = stack(*sample, held)
        everything = everything.take(np.random.default_rng(seed).permutation(len(everything)))
        learner = _learn_in_memory(
            problem, recipe, [everything], None, job.base, seed, job.progress
        ).learner
    else:
        sample.clear()
        learned = _stream(job, problem, recipe)
        learner, predictions, curve = learned.learner, learned.predictions, learned.curve
        recipe = replace(recipe, epochs=learned.epochs)
        last = online.prepared(
            problem, recipe, held.take(np.random.default_rng(seed).permutation(len(held)))
        )
        learner.learn(last, online.rule_of(recipe), problem.binary, seed)
    parameters = learner.parameters(problem.field_of, problem.pairs)
    return Fitted(parameters, recipe.describe(), predictions, linear, list(enumerate(curve, 1)))


def _linear_predictions(job: Job, problem: Problem, recipe: Recipe) -> np.ndarray | None:
    """What a linear model makes of the held-out rows, after learning from all the others."""
    data, seed = job.data, job.options.seed
    rounds = Rounds(job.workers, job.here, 1, data.shards[:], problem.weight_count)
    learner = online.start(problem, recipe, seed, None, rounds.spare_rows)
    recipe = replace(recipe, epochs=min(recipe.epochs, max(1, _EPOCHS_UNCHECKED // data.rows)))
    return online.learn(
        problem, recipe, learner, rounds.epoch, data.rows, data.held, seed, ignore
    ).predictions
