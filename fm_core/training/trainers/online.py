"""The trainer of the online solvers. It searches on a sample, and then learns from every shard."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset, stack
from fm_core.errors import DivergenceError
from fm_core.models import Linear
from fm_core.models.parameters import Parameters
from fm_core.parallel.workers import Handle, Workers
from fm_core.progress import Listener, ignore
from fm_core.solvers.calibration import bias_correction, score_histogram
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.solvers.online.epochs import BestEpoch, OnlineFit, sequential_epoch
from fm_core.solvers.online.optimizers import STATE_WIDTH, WEIGHT
from fm_core.solvers.online.parallel_sgd import ParallelSGD
from fm_core.solvers.validation import Validation
from fm_core.training import memory
from fm_core.training.report import validation_report
from fm_core.training.search import CoordinateSearch, Trial
from fm_core.training.trainers.base import FitResult, Trainer

Result = TypeVar("Result")


def _rounded(number: float) -> float:
    """To two significant digits, so that the report is easy to read and to copy."""
    return float(f"{number:.2g}")


def _learner_bytes(space: FeatureSpace, hyper: Hyperparameters) -> int:
    """The weights that are being learned, and those of the best epoch."""
    return 2 * memory.table_bytes(space, hyper.spec, STATE_WIDTH)


def _refit_bias(
    space: FeatureSpace, best: BestEpoch, shards: list[Handle], workers: Workers | None = None
) -> Parameters:
    """Refit the learner's bias on the shards in place. Without `workers`, they are in memory."""
    parameters, loss = best.learner.parameters(space.field_of, space.crosses), space.loss
    if not shards:
        return parameters
    if workers:
        shared = workers.broadcast(replace(parameters, state={}))
        histograms = workers.starmap(score_histogram, [(shared, loss, shard) for shard in shards])
    else:
        histograms = (score_histogram(parameters, loss, shard) for shard in shards)
    correction = bias_correction(loss, histograms)
    best.learner.shared[0, WEIGHT] += correction
    return parameters.shifted(correction)


def _fit_in_memory(
    fit: OnlineFit, shards: list[Dataset], validation: Validation | None, progress: Listener
) -> tuple[BestEpoch, Parameters]:
    best = fit.run(sequential_epoch(list(map(fit.prepared, shards))), validation, progress)
    return best, _refit_bias(fit.space, best, [] if fit.base else shards)


def _trial(
    fit: OnlineFit,
    shards: list[Dataset],
    validation: Validation,
    room: float,
    hyper: Hyperparameters,
) -> Trial:
    if _learner_bytes(fit.space, hyper) > room:
        return Trial(hyper)
    best, parameters = _fit_in_memory(replace(fit, hyper=hyper), shards, validation, ignore)
    return Trial(best.hyper, validation.predict(parameters), best.errors)


def _prepare(shard: Dataset, fit: OnlineFit) -> tuple[None, Dataset]:
    return None, fit.prepared(shard)


class OnlineTrainer(Trainer):
    """Streams its shards, so only the weights must fit in memory."""

    memory_advice = "Lower rank, use model fm, set min_count"

    @property
    def _continued(self) -> Parameters | None:
        """The weights to start from. An update that has all the rows starts afresh."""
        return None if self.data.has_all_rows else self.base

    @property
    def _new_share(self) -> float:
        """The share of all the rows that the base of an update has not learned."""
        base = self.context.base
        return 1 - base.encoder.weight / self.data.encoder.weight if base else 1

    @property
    def _known_epochs(self) -> int | None:
        """A refit takes its base's epochs, unless most rows are new and can choose them again."""
        if not (base := self.context.base) or self._continued:
            return None
        if self.validation and self._new_share > 0.5:
            return None
        return int(base.report["chosen"]["epochs"])

    def _most_epochs(self) -> int:
        epochs = defaults.MAX_ONLINE_EPOCHS
        if not self.validation:
            epochs = defaults.UNVALIDATED_ROWS // self.data.n_rows
            epochs = min(max(epochs, 1), defaults.MAX_UNVALIDATED_EPOCHS)
        if self._continued:  # Many passes over a few new rows would undo what the others taught.
            fewest = defaults.CONTINUED_EPOCHS[bool(self.validation)]
            return min(epochs, max(fewest, round(epochs * self._new_share)))
        return self._known_epochs or epochs

    def default_hyperparameters(self) -> Hyperparameters:
        options, space, epochs = self.options, self.space, self._most_epochs()
        rate = defaults.ONLINE_RATES[self.solver] / max(space.row_length, 4) ** 0.5
        l2 = defaults.ONLINE_L2 * space.loss.information(space.mean_target)
        return Hyperparameters(
            self.spec(self.model.online_rank),
            self.solver,
            epochs=options.epochs or epochs,
            learning_rate=options.learning_rate or _rounded(rate),
            l2=_rounded(l2) if options.l2 is None else options.l2,
            l1=options.l1,
        )

    def memory_needed(self, hyper: Hyperparameters) -> float:
        return _learner_bytes(self.space, hyper)

    def fit(self, hyper: Hyperparameters) -> FitResult:
        validation, context, linear = self.validation, self.context, None
        if validation and self.model is not Linear and self.options.solver == "auto":
            linear = self._linear_baseline(hyper, validation)
        work = min(defaults.SEARCH_WORK, context.budget.count_fitting(memory.ENTRY_BYTES))
        sample_rows = int(work / hyper.spec.learning_cost(self.space.row_length)) + 1
        if self._known_epochs:
            trial, best = self._stream_and_finish(hyper, stops_early=False)
        elif validation and self.data.n_rows <= sample_rows / 4 and not context.on_cluster:
            trial, best = self._search_and_refit(hyper, validation, sample_rows)
        else:
            if validation and self._open_names(hyper):
                hyper = self._search_on_sample(hyper, validation, sample_rows)
            trial, best = self._stream_and_finish(hyper, stops_early=True)
        parameters = best.learner.parameters(self.space.field_of, self.space.crosses)
        curve = list(enumerate(trial.errors, 1))
        findings = validation_report(self.data, trial.predictions, linear, curve)
        return FitResult(parameters, best.hyper.describe(), findings, trial.predictions)

    def _search_and_refit(
        self, hyper: Hyperparameters, validation: Validation, sample_rows: int
    ) -> tuple[Trial, BestEpoch]:
        """With few rows, start again after the search, with the validation rows mixed in."""
        trial = self._with_retries(partial(self._search, validation, sample_rows), hyper)
        rows = self._shuffled(stack(self.data.gather(self.context.workers), self.data.held_out))

        def refit(hyper: Hyperparameters) -> BestEpoch:
            fit = self._online_fit(hyper, len(rows))
            return _fit_in_memory(fit, [rows], None, self.context.progress)[0]

        return trial, self._with_retries(refit, trial.hyper)

    def _stream_and_finish(
        self, hyper: Hyperparameters, stops_early: bool
    ) -> tuple[Trial, BestEpoch]:
        """With many rows, learn the shards once, and then go on with the validation rows.

        The latest rows and whole groups hold values that no other row does, and one last pass would
        not learn those. So they are mixed into the shards for a second fit.
        """
        data, workers, progress = self.data, self.context.workers, self.context.progress
        refits = bool(data.held_out) and data.split.kind != "random"
        shards, own = self._calibration_shards(), data.shards[:] if refits else data.shards
        best = self._stream(
            hyper, own, data.n_parallel, self.validation if stops_early else None, progress
        )
        parameters = _refit_bias(self.space, best, shards, workers)
        if not self.validation:
            return Trial(best.hyper), best
        trial = Trial(best.hyper, self.validation.predict(parameters), best.errors)
        if refits:
            del best, parameters  # Their memory is needed for the second fit.
            whole = data.with_held_out(workers)
            again = OnlineTrainer(self.context, whole, self.model, self.solver)
            again.space = self.space
            return trial, again._stream_and_finish(trial.hyper, stops_early=False)[1]
        if rows := data.held_out:
            self._online_fit(best.hyper, data.n_rows).finish(best.learner, self._shuffled(rows))
            _refit_bias(self.space, best, shards and [*shards, rows], workers)
        return trial, best

    def _linear_baseline(self, hyper: Hyperparameters, validation: Validation) -> np.ndarray:
        """A linear model's predictions of the validation rows, after a short fit to the others."""
        epochs = defaults.LINEAR_BASELINE_ROWS // self.data.n_rows
        epochs = min(max(epochs, 1), defaults.MAX_ONLINE_EPOCHS)
        linear = OnlineTrainer(self.context, self.data, Linear, self.solver)
        hyper = replace(hyper, spec=linear.spec(0), epochs=epochs)
        n_parallel = self.data.n_parallel if self.context.on_cluster else 1
        best = linear._stream(hyper, self.data.shards[:], n_parallel, validation, ignore)
        shards = self._calibration_shards()
        return validation.predict(_refit_bias(linear.space, best, shards, self.context.workers))

    def _search(self, validation: Validation, sample_rows: int, start: Hyperparameters) -> Trial:
        """Search on a sample, in the hyperparameters that the user left open."""
        context, size = self.context, self.memory_needed(start)
        sample = self.data.sample(context.workers, sample_rows)
        threads = max(1, min(context.workers.count, context.budget.count_fitting(2 * size)))
        trials = int(np.clip(2 * sample_rows // self.data.n_rows, *defaults.ONLINE_TRIALS))
        fit = self._online_fit(start, sum(map(len, sample)))
        room, names = max(context.budget.count_fitting(2 * threads), size), self._open_names(start)
        search = CoordinateSearch(validation, names, trials, threads, context.progress)
        return search.best(partial(_trial, fit, sample, validation, room), start)

    def _search_on_sample(
        self, start: Hyperparameters, validation: Validation, sample_rows: int
    ) -> Hyperparameters:
        """Since l2 is charged for each row, the same prior needs more of it on fewer rows."""
        is_open = self.options.l2 is None
        ratio = max(1, self.data.n_rows / sample_rows) if is_open else 1
        scaled = replace(start, l2=(start.l2 or 0) * ratio)
        best = self._search(validation, sample_rows, scaled).hyper
        l2 = _rounded((best.l2 or 0) / ratio) if is_open else start.l2
        return replace(best, epochs=start.epochs, l2=l2)

    def _open_names(self, hyper: Hyperparameters) -> list[str]:
        names = defaults.SEARCH_STEPS
        return [n for n in names if getattr(self.options, n) is None and getattr(hyper, n)]

    def _stream(
        self,
        hyper: Hyperparameters,
        shards: list[Handle],
        n_parallel: int,
        validation: Validation | None,
        progress: Listener,
    ) -> BestEpoch:
        """Learn from the shards where they are. This may empty the list `shards`."""
        workers, fit = self.context.workers, self._online_fit(hyper, self.data.n_rows)
        if self.space.crosses or hyper.spec.is_field_aware:
            shared, raw = workers.broadcast(replace(fit, base=None)), shards
            calls = ((raw.pop(), shared) for _ in range(len(raw)))
            shards = [handles[0] for _, handles in workers.persist(_prepare, calls, 1)]
        sgd = ParallelSGD(workers, self.context.local, n_parallel, shards, self.space.n_weights)

        def run(hyper: Hyperparameters) -> BestEpoch:
            attempt = replace(fit, hyper=hyper)
            return attempt.run(sgd.epochs(), validation, progress, sgd.spare_rows)

        return self._with_retries(run, hyper)

    def _with_retries(
        self, run: Callable[[Hyperparameters], Result], hyper: Hyperparameters
    ) -> Result:
        """A rate that we chose or inherited is lowered if it diverges. The user's own is not."""
        is_users = self.options.learning_rate and "learning_rate" in self.options.model_fields_set
        for _ in range(0 if is_users else defaults.DIVERGENCE_RETRIES):
            try:
                return run(hyper)
            except DivergenceError:
                hyper = replace(hyper, learning_rate=(hyper.learning_rate or 0) / 4)
        return run(hyper)

    def _calibration_shards(self) -> list[Handle]:
        """Enough shards to refit the bias on. An update gets none, as its rows must not set it."""
        data, rate = self.data, self.space.mean_target
        if self._continued or not self.space.loss.refits_bias:
            return []
        events = max(data.n_rows * min(rate, 1 - rate), 1)
        return data.shards[: math.ceil(len(data.shards) * defaults.CALIBRATION_EVENTS / events)]

    def _online_fit(self, hyper: Hyperparameters, n_rows: int) -> OnlineFit:
        return OnlineFit(self.space, hyper, n_rows, self.options.seed, self._continued)

    def _shuffled(self, rows: Dataset) -> Dataset:
        return rows.take(np.random.default_rng(self.options.seed).permutation(len(rows)))
