"""Fit by Gibbs sampling, with one chain for each thread, and continue such a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from fm_core.dataset import Dataset, stack
from fm_core.link import NOISE
from fm_core.losses import sigmoid
from fm_core.metrics import headline
from fm_core.models.parameters import Parameters
from fm_core.options import Kind, Solver
from fm_core.progress import Listener, Progress, ignore
from fm_core.solvers import anchored
from fm_core.solvers.als import SMALLEST_L2
from fm_core.solvers.draws import WEIGHT_CERTAINTY, empty_draws, keep_certainty, keep_draw
from fm_core.solvers.gibbs import Chain
from fm_core.solvers.recipe import Problem, Recipe
from fm_core.solvers.residuals import Design
from fm_core.training.budget import MB
from fm_core.training.in_full import require_room
from fm_core.training.job import Fitted, Job

_RANK = 16
_SWEEPS = 300
_MOST_ENTRIES = 12e6
_MOST_CHAINS = 4
_MOST_DRAWS, _FEWEST_DRAWS = 64, 16
_MODEL_BYTES = 256 * MB
_LINEAR_SWEEPS = 40
_UPDATE_SWEEPS = 4


def _draws_that_fit(job: Job, problem: Problem, recipe: Recipe) -> int:
    draw_bytes = 4 * (problem.weight_count + problem.features * recipe.shape(problem).width)
    return min(_MODEL_BYTES // draw_bytes, job.budget.times(3 * draw_bytes))


def _recipe(job: Job, model: Kind) -> Recipe:
    rank = job.options.rank or _RANK if model == "fm" else 0
    return Recipe(model, "gibbs", rank, job.options.epochs or _SWEEPS)


def suits(job: Job, model: Kind) -> bool:
    """Whether sampling would end in good time, with enough draws to be worth it."""
    problem, entries = job.data.problem, job.data.entries
    entries *= problem.row_length / 4 if model == "poly2" else 1
    fits = job.budget.times(80 * entries) and entries <= _MOST_ENTRIES
    return bool(fits) and _draws_that_fit(job, problem, _recipe(job, model)) >= _FEWEST_DRAWS


def _each(count: int, threads: int, work: Callable[[int], Any]) -> list[Any]:
    parallel = Parallel(min(count, threads), require="sharedmem")
    return parallel(delayed(work)(index) for index in range(count))


def _evenly(count: int, first: int, last: int) -> list[int]:
    """`count` sweeps after `first`, ending at `last`."""
    return np.linspace(first, last, count + 1)[1:].round().astype(int).tolist()


@dataclass(frozen=True)
class _Run:
    """The sweeps of one chain."""

    chain: Chain
    total: int
    progress: Listener

    def until(self, sweeps: int) -> None:
        while self.chain.sweeps < sweeps:
            self.chain.sweep()
            self.progress(Progress("fitting", self.chain.sweeps, self.total))

    def watch(self, held: Design, stops: list[int]) -> np.ndarray:
        """Predictions of the held-out rows at each of these sweeps."""
        scores = []
        for stop in stops:
            self.until(stop)
            scores.append(self.chain.fit.on(held).scores())
        return sigmoid(np.array(scores)) if self.chain.fit.binary else np.array(scores)


def _linear_predictions(problem: Problem, data: Dataset, held: Dataset, seed: int) -> np.ndarray:
    problem = replace(problem, pairs=None)
    chain = Chain(problem, 0, Design.for_problem(problem, data), len(data), [seed])
    stops = list(range(_LINEAR_SWEEPS // 3, _LINEAR_SWEEPS))
    run = _Run(chain, _LINEAR_SWEEPS, ignore)
    return run.watch(Design.for_problem(problem, held), stops).mean(axis=0, dtype=np.float64)


def fit(job: Job, problem: Problem, model: Kind) -> Fitted:
    """Chains settle and are measured without the held-out rows, then go on with every row."""
    recipe, held, seed = _recipe(job, model), job.data.held, job.options.seed
    threads, total = job.budget.threads, recipe.epochs
    count = min(threads, _MOST_CHAINS)
    require_room(job, problem, recipe, count)
    data = job.data.gather(job.workers)
    everything = stack(data, held) if held else data
    design = Design.for_problem(problem, data)
    runs = [
        _Run(Chain(problem, recipe.rank, design, len(everything), [seed, index]), total, listener)
        for index, listener in enumerate([job.progress] + [ignore] * (count - 1))
    ]
    job.progress(Progress("fitting", 0, total))
    predictions, linear, curve, settled = None, None, [], total // 5
    if held:
        measured = max(total * 2 // 5, 1)
        stops = sorted({*_evenly(32, 0, measured)} - {0})
        held_design = Design.for_problem(problem, held)
        seen = np.mean(_each(count, threads, lambda at: runs[at].watch(held_design, stops)), axis=0)
        for at, stop in enumerate(stops):
            predictions = seen[at // 3 : at + 1].mean(axis=0, dtype=np.float64)
            curve.append((stop, headline(problem.measure(predictions, held))))
        if model != "linear":
            linear = _linear_predictions(problem, data, held, seed)
        design, settled = Design.for_problem(problem, everything), measured + total // 30
        total = max(total, settled + 1)

    draws = min(_draws_that_fit(job, problem, recipe), _MOST_DRAWS)
    each = max(1, min(draws // count, total - settled))
    parameters = empty_draws(problem, recipe.shape(problem), each * count, count)

    def sample(index: int) -> float:
        run, variances = runs[index], []
        if held:
            run.chain.fit = run.chain.fit.on(design)
        for draw, stop in enumerate(_evenly(each, settled, total), index * each):
            run.until(stop)
            keep_draw(parameters, draw, run.chain.fit)
            variances.append(run.chain.noise_variance)
        keep_certainty(parameters, index, run.chain.fit)
        return float(np.mean(variances))

    parameters.state[NOISE] = np.mean(_each(count, threads, sample), keepdims=True)
    chosen = recipe.describe() | {"chains": count, "draws": parameters.draws}
    return Fitted(parameters, chosen, predictions, linear, curve)


def update(job: Job, problem: Problem, solver: Solver) -> Fitted:
    base, held, options = job.base, job.data.held, job.options
    assert base is not None
    sweeps = options.epochs or _UPDATE_SWEEPS * (1 if solver == "gibbs" else 4)
    recipe = Recipe(base.shape.kind, solver, base.shape.rank, sweeps, l2=options.l2)
    chains = len(base.state[WEIGHT_CERTAINTY])
    require_room(job, problem, recipe, chains)
    each, l2 = base.draws // chains, max((options.l2 or 0) / problem.mean_weight, SMALLEST_L2)

    def moved(start: Parameters, data: Dataset) -> Parameters:
        model, is_old = anchored.widened(start, problem, l2)
        rows, per_chain = anchored.Update.of(problem, data, is_old), model.draws // chains

        def move(chain: int) -> None:
            draws = range(chain * per_chain, (chain + 1) * per_chain)
            rows.move_chain(model, chain, draws, sweeps, options.seed)

        _each(chains, job.budget.threads, move)
        return model

    job.progress(Progress("fitting"))
    data, predictions = job.data.gather(job.workers), None
    if held:  # a few draws are enough to measure by
        few = np.arange(base.draws).reshape(chains, each)[:, ::4].ravel()
        predictions = problem.predict(moved(_only(base, few), data), held)
        data = stack(data, held)
    chosen = recipe.describe() | ({"chains": chains, "draws": base.draws} if solver == "gibbs" else {})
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
