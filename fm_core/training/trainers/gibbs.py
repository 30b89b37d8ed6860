"""Fit by Gibbs sampling, with one chain for each thread.

A chain is slow to change the size of its factors, so where it starts matters. Noisy data wants
small factors, and data that interactions nearly decide wants large ones, and more of them. A short
race on the held-out rows chooses. The chains then settle, are measured, and go on with every row.
"""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fm_core.data.dataset import Dataset, stack
from fm_core.jit.simd import LINE
from fm_core.link import NOISE
from fm_core.models.parameters import Parameters
from fm_core.options import ModelKind
from fm_core.parallel.budget import MB
from fm_core.progress import Listener, Progress, ignore
from fm_core.solvers.bayes.draws import empty_draws, keep_certainty, keep_draw
from fm_core.solvers.bayes.gibbs import Chain
from fm_core.solvers.bayes.state import Design
from fm_core.solvers.calibration import ScoreHistogram, bias_correction, histogram_of
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.training.trainers.base import Fitted, Job
from fm_core.training.trainers.batch import require_room


class _Start(NamedTuple):
    rank: int
    boldness: float


_CAUTIOUS, _BOLD = _Start(16, 1.25), _Start(32, 3.5)
_RACE_SWEEPS, _RACE_ROWS = 30, 100
_MARGIN = 0.99  # the bold start, or a linear model, must win by enough to matter
_FEWEST_SWEEPS, _MOST_SWEEPS = 120, 1200
_SWEEP_SCALE = 180_000  # over the cube root of a sweep's work: larger data gets fewer sweeps
_MOST_ENTRIES = 12e6
_MOST_ITEMS = 20_000  # ranking a catalogue costs a pass for each draw
_MOST_CHAINS = 4
_FEWEST_DRAWS, _USUAL_DRAWS, _MOST_DRAWS = 16, 64, 256
_ROW_LINES = 2500  # cache lines that scoring a row may read, where that allows more draws
_MODEL_BYTES = 192 * MB
_LINEAR_SWEEPS = 40
_MEASUREMENTS = 48


def _recipe(job: Job, model: ModelKind, start: _Start) -> Hyperparameters:
    rank = job.options.rank or start.rank if model == "fm" else 0
    affordable = _SWEEP_SCALE / (_entries(job, model) * (rank + 8)) ** (1 / 3)
    sweeps = np.clip(min(affordable, 1.5 * job.data.rows), _FEWEST_SWEEPS, _MOST_SWEEPS)
    return Hyperparameters(model, "gibbs", rank, job.options.epochs or int(sweeps))


def _entries(job: Job, model: ModelKind) -> float:
    return job.data.entries * ((job.data.problem.row_length + 1) / 2 if model == "poly2" else 1)


def _draws_that_fit(job: Job, problem: FeatureSpace, recipe: Hyperparameters) -> int:
    draw_bytes = 4 * (problem.weight_count + problem.features * recipe.shape(problem).width)
    lines = problem.row_length * max(1, recipe.shape(problem).width / LINE)
    wanted = int(np.clip(_ROW_LINES / lines, _USUAL_DRAWS, _MOST_DRAWS))
    return min(wanted, _MODEL_BYTES // draw_bytes, job.budget.times(3 * draw_bytes))


def suits(job: Job, model: ModelKind) -> bool:
    """Whether sampling would end in good time, with enough draws to be worth it."""
    entries, draws = (
        _entries(job, model),
        _draws_that_fit(job, job.data.problem, _recipe(job, model, _CAUTIOUS)),
    )
    small = entries <= _MOST_ENTRIES and job.items <= _MOST_ITEMS
    return (
        small
        and draws >= _FEWEST_DRAWS
        and job.budget.times(50 * entries + 600 * job.data.rows) > 0
    )


def _evenly(count: int, first: int, last: int) -> list[int]:
    """Up to `count` sweeps after `first`, ending at `last`."""
    count = min(count, last - first)
    return [first + (last - first) * step // count for step in range(1, count + 1)]


def _in_pairs(count: int, first: int, last: int) -> list[int]:
    """As `_evenly`, but two successive sweeps at a time.

    Over-relaxation makes those antithetic: the noise of rare features cancels in their mean.
    """
    ends = _evenly(min(count, last - first) // 2, first, last)
    return [sweep for end in ends for sweep in (end - 1, end)] or [last]


@dataclass(frozen=True)
class _Run:
    problem: FeatureSpace
    recipe: Hyperparameters
    chain: Chain
    progress: Listener = ignore

    def until(self, sweeps: int) -> None:
        while self.chain.sweeps < sweeps:
            self.chain.sweep()
            self.progress(Progress("fitting", self.chain.sweeps, self.recipe.epochs))

    def watch(self, held: Dataset, stops: list[int]) -> np.ndarray:
        """Predictions of the held-out rows after each of these sweeps, as a model makes them."""
        predictions = np.empty((len(stops), len(held)))
        for row, stop in zip(predictions, stops, strict=True):
            self.until(stop)
            fit = self.chain.fit
            weights, factors = fit.weights.values[:, 0], fit.factors()[: self.problem.features]
            draw = self.problem.single_draw(self.recipe, fit.bias, weights, factors)
            row[:] = self.problem.predict(draw, held)
        return predictions


def _short_run(run: _Run, held: Dataset) -> np.ndarray:
    sweeps = run.recipe.epochs
    return run.watch(held, _evenly(sweeps, sweeps // 3, sweeps)).mean(axis=0)


def _wins(
    problem: FeatureSpace, predictions: np.ndarray, others: np.ndarray, held: Dataset
) -> bool:
    by_margin = problem.loss(predictions, held) < _MARGIN * problem.loss(others, held)
    return by_margin and problem.clearly_beats(predictions, others, held)


def _race(job: Job, problem: FeatureSpace, design: Design, held: Dataset) -> _Start:
    def predictions(start: _Start) -> np.ndarray:
        recipe = replace(_recipe(job, "fm", start), epochs=_RACE_SWEEPS)
        chain = Chain(problem, recipe.rank, start.boldness, design, [job.options.seed])
        return _short_run(_Run(problem, recipe, chain), held)

    if len(held) < _RACE_ROWS:
        return _CAUTIOUS
    job.progress(Progress("choosing"))
    cautious, bold = job.side_by_side(predictions, [_CAUTIOUS, _BOLD])
    return _BOLD if _wins(problem, bold, cautious, held) else _CAUTIOUS


def _linear_predictions(
    problem: FeatureSpace, data: Dataset, held: Dataset, seed: int
) -> np.ndarray:
    problem, recipe = (
        replace(problem, pairs=None),
        Hyperparameters("linear", "gibbs", 0, _LINEAR_SWEEPS),
    )
    chain = Chain(problem, 0, 1.0, Design.for_problem(problem, data), [seed])
    return _short_run(_Run(problem, recipe, chain), held)


def _measure(
    job: Job, problem: FeatureSpace, runs: list[_Run], held: Dataset, sweeps: int
) -> tuple[np.ndarray, list[tuple[int, float]]]:
    """Held-out predictions after `sweeps`, and the loss on the way. Each skips the first third."""
    stops = _evenly(_MEASUREMENTS, 0, sweeps)
    seen = sum(job.side_by_side(lambda run: run.watch(held, stops), runs)) / len(runs)
    sums, curve = np.vstack([np.zeros(len(held)), np.cumsum(seen, axis=0)]), []
    for count, stop in enumerate(stops, 1):
        predictions = (sums[count] - sums[count // 3]) / (count - count // 3)
        curve.append((stop, problem.loss(predictions, held)))
    return predictions, curve


def _sample(
    job: Job, problem: FeatureSpace, recipe: Hyperparameters, runs: list[_Run], first: int
) -> Parameters:
    """Keep draws evenly from the sweeps after `first`."""
    each = max(1, _draws_that_fit(job, problem, recipe) // len(runs))
    stops = _in_pairs(each, first, max(recipe.epochs, first + 1))
    parameters = empty_draws(problem, recipe.shape(problem), len(stops) * len(runs), len(runs))

    def keep(index: int) -> tuple[list[float], list[ScoreHistogram]]:
        run, variances, histograms = runs[index], [], []
        for draw, stop in enumerate(stops, index * len(stops)):
            run.until(stop)
            fit = run.chain.fit
            keep_draw(parameters, draw, fit)
            variances.append(run.chain.noise_variance())
            if problem.binary:
                histograms.append(histogram_of(fit.scores(), fit.design.data))
        keep_certainty(parameters, index, run.chain.fit)
        return variances, histograms

    variances, histograms = zip(*job.side_by_side(keep, range(len(runs))), strict=True)
    parameters.state[NOISE] = np.array([np.mean(variances)])
    if problem.binary:
        return parameters.shifted(bias_correction(itertools.chain.from_iterable(histograms)))
    return parameters


def fit(job: Job, problem: FeatureSpace, model: ModelKind) -> Fitted:
    held, seed, chains = job.data.held, job.options.seed, min(job.budget.threads, _MOST_CHAINS)
    require_room(job, problem, _recipe(job, model, _BOLD), chains)
    data = job.data.gather(job.workers)
    design, start = Design.for_sweeps(problem, data), _CAUTIOUS
    if held and model == "fm":
        start = _race(job, problem, design, held)
    recipe = _recipe(job, model, start)
    runs = [
        _Run(problem, recipe, Chain(problem, recipe.rank, start.boldness, design, [seed, index]))
        for index in range(chains)
    ]
    runs[0] = replace(runs[0], progress=job.progress)
    job.progress(Progress("fitting", 0, recipe.epochs))
    predictions, linear, settled = None, None, recipe.epochs // 5
    curve: list[tuple[int, float]] = []
    if held:
        measured = max(recipe.epochs * 3 // 10, 1)
        predictions, curve = _measure(job, problem, runs, held, measured)
        if model != "linear":
            linear = _linear_predictions(problem, data, held, seed)
            needless = _wins(problem, linear, predictions, held)
            if needless and job.options.model == "auto" and not job.options.rank:
                return fit(job, problem, "linear")
        design = Design.for_sweeps(problem, stack(data, held))
        for run in runs:
            run.chain.move_to(design)
        settled = measured + recipe.epochs // 40
    parameters = _sample(job, problem, recipe, runs, settled)
    chosen = recipe.describe() | {"chains": chains, "draws": parameters.draws}
    return Fitted(parameters, chosen, predictions, linear, curve)
