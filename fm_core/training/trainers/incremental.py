"""The trainer that continues a Gibbs or ALS model on new rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fm_core import defaults
from fm_core.compaction.laplace import LaplacePosterior
from fm_core.data.dataset import Dataset, stack
from fm_core.models.parameters import Parameters
from fm_core.progress import Progress
from fm_core.solvers.bayes.als import SMALLEST_L2
from fm_core.solvers.bayes.draws import WEIGHT_PRECISIONS
from fm_core.solvers.bayes.incremental import IncrementalUpdate
from fm_core.solvers.feature_space import Hyperparameters
from fm_core.training import memory
from fm_core.training.report import validation_report
from fm_core.training.trainers.base import FitResult, Trainer

_THINNING = 4  # Every fourth draw is enough to validate with.


class IncrementalTrainer(Trainer):
    """Validates an update of some of the draws, and then updates all of them on all the rows."""

    base: Parameters

    @property
    def _chains(self) -> int:
        return len(self.base.state[WEIGHT_PRECISIONS])

    def default_hyperparameters(self) -> Hyperparameters:
        spec, sweeps = self.spec(self.base.spec.rank), defaults.UPDATE_SWEEPS[self.solver]
        return Hyperparameters(spec, self.solver, self.options.epochs or sweeps, l2=self.options.l2)

    def memory_needed(self, hyper: Hyperparameters) -> float:
        return memory.batch_bytes(self.space, hyper.spec, self.data.n_rows, self._chains)

    def fit(self, hyper: Hyperparameters) -> FitResult:
        self.context.progress(Progress("fitting"))
        rows, predictions = self.data.gather(self.context.workers), None
        if self.validation:
            predictions = self.validation.predict(self._updated(self._thinned(), hyper, rows))
            rows = stack(rows, self.data.held_out)
        findings = validation_report(self.data, predictions, None, [])
        parameters = self._updated(self.base, hyper, rows)
        return FitResult(parameters, self._chosen(hyper), findings, predictions)

    def _chosen(self, hyper: Hyperparameters) -> dict[str, Any]:
        sampling = {"chains": self._chains, "draws": self.base.draws}
        return hyper.describe() | (sampling if self.solver == "gibbs" else {})

    def _updated(self, base: Parameters, hyper: Hyperparameters, rows: Dataset) -> Parameters:
        l2 = max((hyper.l2 or 0) / self.space.mean_weight, SMALLEST_L2)
        update = IncrementalUpdate(base, self.space, hyper.spec, l2, rows)
        move = partial(update.move_chain, sweeps=hyper.epochs, seed=self.options.seed)
        self.context.map_in_threads(move, range(self._chains))
        return update.parameters

    def _thinned(self) -> Parameters:
        base, n_features, width = self.base, len(self.base.factors), self.base.spec.width
        draws = np.arange(base.draws).reshape(self._chains, -1)[:, ::_THINNING].ravel()
        factors = base.factors.reshape(n_features, base.draws, width)[:, draws]
        factors = factors.reshape(n_features, len(draws) * width)
        return replace(base, bias=base.bias[draws], linear=base.linear[:, draws], factors=factors)


class CompactIncrementalTrainer(IncrementalTrainer):
    """A compact model has no draws to move, so ALS moves its one FM to the posterior's mode."""

    _chains = 1

    def default_hyperparameters(self) -> Hyperparameters:
        spec = self.model(self.base.spec.rank, self.data.encoder.n_fields)
        return Hyperparameters(
            spec, self.solver, self.options.epochs or defaults.COMPACT_UPDATE_SWEEPS
        )

    def _chosen(self, hyper: Hyperparameters) -> dict[str, Any]:
        assert self.context.base is not None
        return self.context.base.report["chosen"] | {"epochs": hyper.epochs}

    def _thinned(self) -> Parameters:
        return self.base

    def _updated(self, base: Parameters, hyper: Hyperparameters, rows: Dataset) -> Parameters:
        posterior = LaplacePosterior(base, self.space)
        return posterior.compact(super()._updated(posterior.start, hyper, rows), rows)
