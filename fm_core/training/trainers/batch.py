"""The trainer of closed_form, gd and als, which minimise one objective over all the rows."""

from dataclasses import replace
from functools import partial

from fm_core import defaults
from fm_core.data.dataset import Dataset, stack
from fm_core.models.parameters import Parameters
from fm_core.progress import Listener, ignore
from fm_core.solvers.calibration import bias_correction, score_histogram
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.solvers.validation import Validation
from fm_core.training import memory
from fm_core.training.report import validation_report
from fm_core.training.search import CoordinateSearch, Trial
from fm_core.training.trainers.base import FitResult, Trainer


class BatchTrainer(Trainer):
    """Searches for l2 on the validation rows, and then fits again on all the rows."""

    def default_hyperparameters(self) -> Hyperparameters:
        options, spec = self.options, self.spec(defaults.BATCH_RANK)
        epochs = options.epochs or defaults.BATCH_EPOCHS[self.solver]
        l2 = defaults.BATCH_L2 * self.space.mean_weight if options.l2 is None else options.l2
        return Hyperparameters(spec, self.solver, epochs, options.learning_rate, l2)

    def memory_needed(self, hyper: Hyperparameters) -> float:
        """Two trials run at once. The SciPy solvers keep several arrays of doubles for each."""
        copies = 2 if self.solver == "als" else 8
        return memory.batch_bytes(self.space, hyper.spec, self.data.n_rows, copies)

    def fit(self, hyper: Hyperparameters) -> FitResult:
        context, seed, predictions = self.context, self.options.seed, None
        rows = self.data.gather(context.workers)
        if validation := self.validation:
            names = ["l2"] if self.options.l2 is None else []
            trials, threads = defaults.BATCH_TRIALS, context.workers.count
            search = CoordinateSearch(validation, names, trials, threads, context.progress)
            best = search.best(partial(_trial, self.space, rows, seed, validation), hyper)
            hyper, predictions, rows = best.hyper, best.predictions, stack(rows, self.data.held_out)
        parameters = _solve(self.space, hyper, rows, seed, context.progress)
        findings = validation_report(self.data, predictions, None, [])
        return FitResult(parameters, hyper.describe(), findings, predictions)


def _trial(
    space: FeatureSpace, rows: Dataset, seed: int, validation: Validation, hyper: Hyperparameters
) -> Trial:
    return Trial(hyper, validation.predict(_solve(space, hyper, rows, seed, ignore)))


def _solve(
    space: FeatureSpace, hyper: Hyperparameters, rows: Dataset, seed: int, progress: Listener
) -> Parameters:
    # SciPy is slow to import, and the default solvers do without it.
    from fm_core.solvers.batch import closed_form, gradient_descent
    from fm_core.solvers.bayes import als

    solve = {"closed_form": closed_form.solve, "gd": gradient_descent.solve, "als": als.solve}
    # The rows' weights were divided by their mean, so the penalty must be too.
    hyper = replace(hyper, l2=(hyper.l2 or 0) / space.mean_weight)
    found = solve[hyper.solver](space, hyper, rows, seed, progress)
    histograms = map(partial(score_histogram, found, space.loss), [rows])
    return found.shifted(bias_correction(space.loss, histograms))
