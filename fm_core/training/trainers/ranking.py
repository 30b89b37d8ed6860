"""The trainer of task ranking, which fits an FM to a log of positive rows by BPR.

The penalty starts strong and falls with each epoch, so one run follows a regularisation path from
simple models to flexible ones. NDCG on validation rows says where to stop. The final model then
follows the same path on all the rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch
from fm_core.data.dataset import Dataset, stack
from fm_core.errors import DataError, DivergenceError
from fm_core.progress import Progress
from fm_core.solvers.feature_space import Hyperparameters
from fm_core.solvers.online.bpr import BPR
from fm_core.solvers.online.interactions import Interactions, PairWeights
from fm_core.solvers.online.learner import STATE, Learner
from fm_core.solvers.online.optimizers import STATE_WIDTH, WEIGHT, make_optimizer
from fm_core.training import memory
from fm_core.training.ranking_metrics import (
    NDCG,
    PAIR_KEYS,
    PAIR_TOTALS,
    Ranked,
    RankingEvaluator,
    interactions_of,
    item_scorer,
)
from fm_core.training.report import no_findings
from fm_core.training.trainers.base import FitResult, Trainer


def _move_average(average: Learner, latest: Learner, share: float) -> None:
    """Polyak averaging: move the weights towards the latest, and take over its optimizer state."""
    weights = average.state[:, WEIGHT] * (1 - share) + latest.state[:, WEIGHT] * share
    average.state[:] = latest.state
    average.state[:, WEIGHT] = weights
    factors = average.factors
    factors -= latest.factors
    factors *= 1 - share
    factors += latest.factors


class RankingTrainer(Trainer):
    """Holds all the interactions in memory, and learns on one thread."""

    memory_advice = "Use fewer rows, lower rank"

    def default_hyperparameters(self) -> Hyperparameters:
        spec, options = self.spec(defaults.RANKING_RANK), self.options
        rate = options.learning_rate or defaults.RANKING_RATES[self.solver]
        return Hyperparameters(spec, self.solver, defaults.MAX_RANKING_EPOCHS, rate)

    def memory_needed(self, hyper: Hyperparameters) -> float:
        tables = 4 * memory.table_bytes(self.space, hyper.spec, STATE_WIDTH)
        return memory.INTERACTION_ENTRY_BYTES * self.data.n_entries + tables

    def fit(self, hyper: Hyperparameters) -> FitResult:
        rows, findings, gains = self.data.gather(self.context.workers), no_findings(), None
        log = self._interactions(stack(rows, self.data.held_out))
        if not len(log):
            raise DataError("No row names an item.")
        epochs = self.options.epochs or _update_epochs(log)
        validation, rest = self._interactions(self.data.holdout.data), self._interactions(rows)
        if len(validation) and len(rest):
            longest = replace(hyper, epochs=epochs or hyper.epochs)
            epochs, findings, found = self._validate(longest, validation, rest)
            gains = np.full(len(self.data.holdout.data), np.nan)
            gains[validation.sources] = found
        hyper = replace(hyper, epochs=epochs or defaults.USUAL_RANKING_EPOCHS)
        for epoch, learner in self._path(hyper, log):  # noqa: B007 (the last one is the model)
            self.context.progress(Progress("fitting", epoch, hyper.epochs))
        parameters, pairs = learner.parameters(self.space.field_of), log.pair_weights
        parameters.state.update({PAIR_KEYS: pairs.keys, PAIR_TOTALS: pairs.totals})
        return FitResult(
            parameters, replace(hyper, l2=self._l2(hyper.epochs)).describe(), findings, gains
        )

    @cached_property
    def _items(self) -> CSRBatch:
        if not self.data.catalogue or self.data.catalogue.rows.n_rows < 2:
            raise DataError("Task ranking needs at least two items.")
        return self.data.catalogue.rows

    def _interactions(self, rows: Dataset) -> Interactions:
        """The rows that name an item, shuffled."""
        assert self.data.catalogue is not None
        log = interactions_of(rows, self.data.catalogue, self.data.encoder)
        if self.base:
            earlier = PairWeights(self.base.state[PAIR_KEYS], self.base.state[PAIR_TOTALS])
            log = replace(log, earlier=earlier)
        return log.take(np.random.default_rng(self.options.seed).permutation(len(log)))

    def _l2(self, epoch: int) -> float:
        falling = defaults.RANKING_L2 / 2 ** (epoch / defaults.RANKING_L2_HALF_LIFE)
        return falling if self.options.l2 is None else self.options.l2

    def _path(self, hyper: Hyperparameters, log: Interactions) -> Iterator[tuple[int, Learner]]:
        """After each epoch, its number and a running average of the weights, changed in place."""
        seed, rate, l1 = self.options.seed, hyper.learning_rate or 0, self.options.l1 or 0
        n_features, scale = self.space.n_features, defaults.RANKING_INIT_SCALE
        learner = Learner.initial(hyper.spec, n_features, scale, seed)
        if base := self.base:
            known = len(base.factors)
            learner.factors[:known], learner.state[:known] = base.factors, base.state[STATE]
        average, bpr, rng = learner.copy(), BPR(log, self._items), np.random.default_rng(seed)
        for epoch in range(1, hyper.epochs + 1):
            optimizer = make_optimizer(self.solver, rate, self._l2(epoch), l1)
            if not bpr.learn(learner, optimizer, rng) < defaults.RANKING_DIVERGED_LOSS:
                message = f"Training diverged in pass {epoch}. Lower learning_rate from {rate:g}."
                raise DivergenceError(message)
            recency = defaults.RANKING_RECENCY
            _move_average(average, learner, recency / (epoch + recency - 1))
            yield epoch, average

    def _validate(
        self, hyper: Hyperparameters, validation: Interactions, log: Interactions
    ) -> tuple[int, dict[str, Any], np.ndarray]:
        """The best number of epochs, with the report's entries and each validation row's gain."""
        evaluator = RankingEvaluator(validation, log.pair_weights, self._items.n_rows)
        every, results, ndcg = (
            defaults.RANKING_CHECK_EPOCHS,
            dict[int, Ranked](),
            dict[int, float](),
        )
        for epoch, learner in self._path(hyper, log):
            if epoch % every and epoch < hyper.epochs:
                continue
            results[epoch] = evaluator.measure(
                item_scorer(learner.parameters(self.space.field_of), self._items)
            )
            ndcg[epoch] = results[epoch].metrics[NDCG]
            self.context.progress(Progress("choosing", epoch, self.options.epochs, 1 - ndcg[epoch]))
            bar = max(ndcg.values()) * (1 - defaults.NDCG_TOLERANCE)
            good = [step for step, found in ndcg.items() if found >= bar]
            if epoch >= max(
                good[0] + defaults.RANKING_PATIENCE * every, defaults.USUAL_RANKING_EPOCHS
            ):
                break
        best = results[good[-1]]  # The final model has more rows, so it bears more epochs.
        popularity = np.bincount(log.items, log.weights, self._items.n_rows).astype(np.float32)
        baseline = evaluator.measure(lambda contexts: np.tile(popularity, (contexts.n_rows, 1)))
        findings = {
            "held_out_rows": len(validation),
            "metrics": best.metrics,
            "standard_errors": best.standard_errors,
            "excludes_seen": evaluator.excludes_seen,
            "baselines": {"popularity": baseline.metrics},
            "curve": [{"step": step, "loss": 1 - found} for step, found in ndcg.items()],
        }
        return good[-1], findings, best.gains


def _update_epochs(log: Interactions) -> int | None:
    """Few, unless most pairs are new. Epochs without the old rows wear away what those taught."""
    if not (old := len(log.earlier.keys)):
        return None
    epochs = round(defaults.USUAL_RANKING_EPOCHS * (len(log) / (len(log) + old)) ** 2)
    return max(defaults.MIN_RANKING_EPOCHS, epochs)
