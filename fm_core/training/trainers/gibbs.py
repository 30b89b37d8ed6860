"""The trainer of Gibbs sampling, with one chain for each thread.

A chain is slow to change the size of its factors, so where it starts matters. A short trial of a
small start and a large one chooses between them. After burn-in, the trainer computes the validation
metrics, adds the validation rows, and keeps sampling.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fm_core import defaults
from fm_core.compaction.distiller import Distiller
from fm_core.data.dataset import Dataset, stack
from fm_core.models import Linear
from fm_core.models.parameters import NOISE, Parameters
from fm_core.progress import Listener, Progress, ignore
from fm_core.solvers.bayes.draws import empty_draws, keep_draw, keep_precisions
from fm_core.solvers.bayes.gibbs import Chain
from fm_core.solvers.bayes.state import DesignMatrix
from fm_core.solvers.calibration import ScoreHistogram, bias_correction
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.solvers.validation import Validation
from fm_core.training import memory
from fm_core.training.report import Curve, validation_report
from fm_core.training.trainers.base import FitResult, Trainer


def _evenly(count: int, first: int, last: int) -> list[int]:
    """Up to `count` evenly spaced sweeps after `first`, which end at `last`."""
    count = min(count, last - first)
    return [first + (last - first) * step // count for step in range(1, count + 1)]


def _in_pairs(count: int, first: int, last: int) -> list[int]:
    """As `_evenly`, but two successive sweeps at a time.

    Over-relaxation makes those antithetic, so the noise of rare features cancels in their mean.
    """
    ends = _evenly(min(count, last - first) // 2, first, last)
    return [sweep for end in ends for sweep in (end - 1, end)] or [last]


@dataclass(frozen=True)
class Sampler:
    """A chain with what it takes to turn its state into predictions."""

    space: FeatureSpace
    hyper: Hyperparameters
    chain: Chain
    progress: Listener = ignore

    def run_until(self, sweeps: int) -> None:
        while self.chain.sweeps < sweeps:
            self.chain.sweep()
            self.progress(Progress("fitting", self.chain.sweeps, self.hyper.epochs))

    def predictions_at(self, stop: int, validation: Validation) -> np.ndarray:
        """The predictions of the validation rows after this sweep."""
        self.run_until(stop)
        state = self.chain.state
        weights = state.bias, state.weights.values[:, 0], state.factors()
        return validation.predict(self.space.point_estimate(self.hyper.spec, *weights))

    def posterior_mean(self, validation: Validation) -> np.ndarray:
        """The mean predictions over all the sweeps, after a third of them as burn-in."""
        stops = _evenly(self.hyper.epochs, self.hyper.epochs // 3, self.hyper.epochs)
        return np.mean([self.predictions_at(stop, validation) for stop in stops], axis=0)


def _wins(validation: Validation, predictions: np.ndarray, others: np.ndarray) -> bool:
    """Whether `predictions` are better by enough to matter, and by more than chance."""
    by_margin = validation.error(predictions) < defaults.GIBBS_MARGIN * validation.error(others)
    return by_margin and validation.clearly_beats(predictions, others)


class GibbsTrainer(Trainer):
    """Keeps as many posterior draws as it can afford, and usually distils them into one FM."""

    _sweep_share = 1.0
    """What a sweep costs with the rows' relations, as a share of its cost without them."""

    @property
    def _is_compact(self) -> bool:
        return self.options.compact and not self.model.crosses_features

    @property
    def _chains(self) -> int:
        return min(self.context.budget.threads, defaults.MAX_CHAINS)

    @property
    def _n_entries(self) -> float:
        """The entries that a sweep visits, crosses included."""
        growth = (self.space.row_length + 1) / 2 if self.model.crosses_features else 1
        return self.data.n_entries * growth * self._sweep_share

    def default_hyperparameters(self) -> Hyperparameters:
        """Those of the larger start, which decides the memory."""
        return self._hyperparameters(defaults.LARGE_INIT[0])

    def _hyperparameters(self, rank: int) -> Hyperparameters:
        spec = self.spec(rank)
        # Aggregated rows get the sweeps that they would get if they were written out.
        trials = self.space.mean_weight if self.space.weights_are_counts else 1
        work = self._n_entries * min(trials, defaults.MAX_SWEEP_TRIALS) * (spec.rank + 8)
        affordable = defaults.GIBBS_SWEEP_SCALE / work ** (1 / 3)
        useful = defaults.GIBBS_SWEEPS_PER_ROW * self.data.n_rows * trials
        sweeps = int(np.clip(min(affordable, useful), *defaults.GIBBS_SWEEPS))
        return Hyperparameters(spec, "gibbs", self.options.epochs or sweeps)

    def memory_needed(self, hyper: Hyperparameters, chains: int | None = None) -> float:
        return memory.batch_bytes(self.space, hyper.spec, self.data.n_rows, chains or self._chains)

    def is_affordable(self) -> bool:
        """Whether sampling would end in good time, with enough draws, on any number of threads."""
        catalogue, largest = self.data.catalogue, self.default_hyperparameters()
        smallest = self._hyperparameters(defaults.SMALL_INIT[0])
        n_items = catalogue.rows.n_rows if catalogue and not self._is_compact else 0
        fits = (
            n_items <= defaults.GIBBS_MAX_ITEMS
            and self._n_draws(smallest, defaults.GIBBS_MODEL_BYTES) >= defaults.MIN_DRAWS
            and self.context.budget.count_fitting(self.memory_needed(largest, defaults.MAX_CHAINS))
            > 0
        )
        excess = self._n_entries / defaults.GIBBS_MAX_ENTRIES
        if fits and 1 < excess <= defaults.GIBBS_MAX_EXCESS and not self.model.crosses_features:
            rows = self.data.gather(self.context.workers)
            excess *= DesignMatrix.sorted(self.space, rows).sweep_share
        return fits and excess <= 1

    def _n_draws(self, hyper: Hyperparameters, most_bytes: float | None = None) -> int:
        usual_bytes = defaults.TEACHER_BYTES if self._is_compact else defaults.GIBBS_MODEL_BYTES
        size = memory.table_bytes(self.space, hyper.spec)
        length = self.space.row_length * (self._sweep_share if self._is_compact else 1)
        quick = defaults.DRAW_CACHE_LINES / hyper.spec.cache_lines(length)
        wanted = np.clip(quick, defaults.USUAL_DRAWS, defaults.MAX_DRAWS)
        fitting = self.context.budget.count_fitting(3 * size)
        return int(min(wanted, (most_bytes or usual_bytes) // size, fitting))

    def fit(self, hyper: Hyperparameters) -> FitResult:
        context, space, validation = self.context, self.space, self.validation
        rows = self.data.gather(context.workers)
        design = DesignMatrix.sorted(space, rows)
        self._sweep_share = design.sweep_share
        rank, scale = self._select_init(design)
        hyper, seed = self._hyperparameters(rank), self.options.seed
        samplers = [
            Sampler(space, hyper, Chain(space, hyper.rank, scale, design, [seed, index]))
            for index in range(self._chains)
        ]
        samplers[0] = replace(samplers[0], progress=context.progress)
        context.progress(Progress("fitting", 0, hyper.epochs))
        predictions, linear, curve, burn_in = None, None, Curve(), hyper.epochs // 5
        student = None
        if validation:
            validated = max(hyper.epochs * 3 // 10, 1)
            predictions, curve, teacher = self._validate(samplers, validation, validated)
            if self.model is not Linear:
                linear = self._linear_baseline(design, validation)
                may_change = self.options.model == "auto" and not self.options.rank
                if may_change and _wins(validation, linear, predictions):
                    del teacher
                    return GibbsTrainer(context, self.data, Linear, "gibbs").train()
            if teacher:
                student = self._distiller(rows, validated).choose(teacher, validation)
                predictions, teacher = validation.predict(student), None
            rows = stack(rows, self.data.held_out)
            design = DesignMatrix.sorted(space, rows)
            for sampler in samplers:
                sampler.chain.move_to(design)
            burn_in = validated + hyper.epochs // 40
        parameters, chosen = self._finish(samplers, hyper, burn_in, rows, student)
        findings = validation_report(self.data, predictions, linear, curve)
        return FitResult(parameters, chosen, findings, predictions)

    def _finish(
        self,
        samplers: list[Sampler],
        hyper: Hyperparameters,
        burn_in: int,
        rows: Dataset,
        student: Parameters | None,
    ) -> tuple[Parameters, dict[str, Any]]:
        """Sample to the end. Return the model, at any earlier student's rank, and its settings."""
        draws = self._sample(samplers, hyper, burn_in)
        chosen = hyper.describe() | {"chains": self._chains, "draws": draws.draws}
        if not self._is_compact:
            return draws, chosen
        distiller = self._distiller(rows, hyper.epochs)
        student = distiller.refit(draws, student) if student else distiller.choose(draws, None)
        return student, chosen | {"compact_rank": student.spec.rank}

    def _distiller(self, rows: Dataset, sweeps: int) -> Distiller:
        budget, seed = self.context.budget, self.options.seed + len(rows)
        entries = min(defaults.RECOMBINED_ENTRIES, budget.count_fitting(memory.ENTRY_BYTES))
        threads = self._chains, self.context.map_in_threads
        return Distiller(self.space, rows, sweeps, seed, entries, *threads)

    def _select_init(self, design: DesignMatrix) -> tuple[int, float]:
        """The rank and the scale of the first factors."""
        validation, starts = self.validation, (defaults.SMALL_INIT, defaults.LARGE_INIT)
        has_rows = validation and len(validation.data) >= defaults.INIT_MIN_ROWS
        if not (validation and has_rows and self.model.has_factors):
            return defaults.SMALL_INIT

        def predictions(start: tuple[int, float]) -> np.ndarray:
            hyper = replace(self._hyperparameters(start[0]), epochs=defaults.INIT_SWEEPS)
            chain = Chain(self.space, hyper.rank, start[1], design, [self.options.seed])
            return Sampler(self.space, hyper, chain).posterior_mean(validation)

        self.context.progress(Progress("choosing"))
        small, large = self.context.map_in_threads(predictions, starts)
        return defaults.LARGE_INIT if _wins(validation, large, small) else defaults.SMALL_INIT

    def _linear_baseline(self, design: DesignMatrix, validation: Validation) -> np.ndarray:
        space, spec = self.data.space, Linear(0, self.data.encoder.n_fields)
        if self.space.crosses:
            design = DesignMatrix.sorted(space, design.data)
        hyper = Hyperparameters(spec, "gibbs", defaults.LINEAR_BASELINE_SWEEPS)
        chain = Chain(space, 0, 1.0, design, [self.options.seed])
        return Sampler(space, hyper, chain).posterior_mean(validation)

    def _validate(
        self, samplers: list[Sampler], validation: Validation, sweeps: int
    ) -> tuple[np.ndarray, Curve, Parameters | None]:
        """The posterior mean after `sweeps`, and its errors on the way. A third is burn-in.

        If the model is to be compact, the draws behind that mean are returned too.
        """
        stops, hyper = _evenly(defaults.VALIDATION_POINTS, 0, sweeps), samplers[0].hyper
        most = max(1, self._n_draws(hyper) // len(samplers))
        kept = stops[len(stops) // 3 :][-most:] if self._is_compact else []
        teacher = empty_draws(self.space, hyper.spec, len(kept) * len(samplers), len(samplers))

        def run(index: int) -> list[np.ndarray]:
            predictions = []
            for stop in stops:
                predictions.append(samplers[index].predictions_at(stop, validation))
                if stop in kept:
                    keep_draw(
                        teacher, index * len(kept) + kept.index(stop), samplers[index].chain.state
                    )
            return predictions

        each = self.context.map_in_threads(run, range(len(samplers)))
        teacher.state[NOISE] = np.mean([s.chain.noise_variance() for s in samplers], keepdims=True)
        sums, curve = np.cumsum([np.zeros(len(validation.data)), *np.mean(each, 0)], axis=0), []
        for count, stop in enumerate(stops, 1):
            predictions = (sums[count] - sums[count // 3]) / (count - count // 3)
            curve.append((stop, validation.error(predictions)))
        return predictions, curve, teacher if kept else None

    def _sample(self, samplers: list[Sampler], hyper: Hyperparameters, burn_in: int) -> Parameters:
        """Keep draws evenly from the sweeps after the burn-in."""
        each, loss = max(1, self._n_draws(hyper) // len(samplers)), self.space.loss
        stops = _in_pairs(each, burn_in, max(hyper.epochs, burn_in + 1))
        parameters = empty_draws(self.space, hyper.spec, len(stops) * len(samplers), len(samplers))
        variances, histograms = np.empty(parameters.draws), dict[int, ScoreHistogram]()

        def keep(index: int) -> None:
            chain, state = samplers[index].chain, samplers[index].chain.state
            for draw, stop in enumerate(stops, index * len(stops)):
                samplers[index].run_until(stop)
                keep_draw(parameters, draw, state)
                variances[draw] = chain.noise_variance()
                if loss.refits_bias:
                    histograms[draw] = ScoreHistogram.of(state.scores(), state.design.data)
            keep_precisions(parameters, index, state)

        self.context.map_in_threads(keep, range(len(samplers)))
        parameters.state[NOISE] = variances.mean(keepdims=True)
        in_order = (histograms[draw] for draw in range(parameters.draws))
        return parameters.shifted(bias_correction(loss, in_order))
