"""Epochs of an online solver over shuffled shards, with early stopping."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset
from fm_core.errors import DivergenceError
from fm_core.losses import Loss
from fm_core.models.parameters import Parameters, with_fields
from fm_core.progress import Listener, Progress, ignore
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.solvers.online.learner import Learner
from fm_core.solvers.online.optimizers import (
    FACTOR_SQUARES,
    FTRL_SUM,
    SGD,
    WEIGHT,
    WEIGHT_SQUARES,
    make_optimizer,
)
from fm_core.solvers.validation import Validation

Epoch = Callable[[Learner, SGD, Loss, np.random.Generator], float]
"""One pass over all the training rows. It returns the weighted sum of the losses."""


class BestEpoch(NamedTuple):
    """The learner after its best epoch, whose number is `hyper.epochs`.

    `errors` has the validation error after each epoch that ran.
    """

    learner: Learner
    hyper: Hyperparameters
    errors: list[float]


def sequential_epoch(shards: list[Dataset]) -> Epoch:
    """An epoch on one thread, over prepared shards in memory."""

    def epoch(learner: Learner, optimizer: SGD, loss: Loss, rng: np.random.Generator) -> float:
        shuffled = [shards[at] for at in rng.permutation(len(shards))]
        return sum(learner.learn(s, optimizer, loss, int(rng.integers(2**32))) for s in shuffled)

    return epoch


def diverged(hyper: Hyperparameters, when: str) -> DivergenceError:
    return DivergenceError(
        f"Training diverged in {when}: the loss grew without bound at learning_rate "
        f"{hyper.learning_rate:g}. Lower it, or omit it."
    )


@dataclass(frozen=True)
class OnlineFit:
    """One fit with fixed hyperparameters to `n_rows` rows. With a `base`, it continues that."""

    space: FeatureSpace
    hyper: Hyperparameters
    n_rows: int
    seed: int
    base: Parameters | None = None

    def prepared(self, data: Dataset) -> Dataset:
        """The rows as this model's kernel reads them."""
        rows = self.space.with_crosses(data.rows)
        if self.hyper.spec.is_field_aware:
            rows = with_fields(rows, self.space.field_of)
        return replace(data, rows=rows)

    def run(
        self,
        epoch: Epoch,
        validation: Validation | None,
        progress: Listener = ignore,
        spare_rows: int = 0,
    ) -> BestEpoch:
        """Run up to `hyper.epochs` epochs. Without validation rows, run exactly that many.

        The tables get `spare_rows` more rows, in which parallel SGD keeps its copies.
        """
        space, hyper, learner = self.space, self.hyper, self._initial_learner(spare_rows)
        rng, errors = np.random.default_rng(self.seed), list[float]()
        patience = min(defaults.MAX_PATIENCE, math.ceil(defaults.PATIENCE_ROWS / self.n_rows))
        best = BestEpoch(learner, hyper, errors)
        progress(Progress("fitting", 0, hyper.epochs))
        for done in range(1, hyper.epochs + 1):
            mean_loss = epoch(learner, self._optimizer(done), space.loss, rng) / self.n_rows
            if not mean_loss < defaults.DIVERGED_LOSS:
                raise diverged(hyper, f"epoch {done}")
            if validation:
                parameters = learner.parameters(space.field_of, space.crosses)
                errors.append(validation.error(validation.predict(parameters)))
                if not math.isfinite(errors[-1]):
                    raise diverged(hyper, f"epoch {done}")
                if errors[-1] < min(errors[:-1], default=math.inf):
                    del best  # This frees the older copy before the new one is made.
                    kept = learner.copy(space.n_weights) if done < hyper.epochs else learner
                    best = BestEpoch(kept, replace(hyper, epochs=done), errors)
            progress(Progress("fitting", done, hyper.epochs, errors[-1] if errors else None))
            if done - best.hyper.epochs >= patience:
                break
        return best

    def finish(self, learner: Learner, data: Dataset) -> None:
        """Learn from some last rows, at a low rate so that their steps leave little noise."""
        optimizer = self._optimizer(2 * self.hyper.epochs + 1)
        learner.learn(self.prepared(data), optimizer, self.space.loss, self.seed)

    def _initial_learner(self, spare_rows: int) -> Learner:
        space = self.space
        scale = defaults.ONLINE_INIT_SCALE / math.sqrt(space.row_length)
        learner = Learner.initial(self.hyper.spec, space.n_weights + spare_rows, scale, self.seed)
        learner.state[:, FACTOR_SQUARES] = defaults.SUPERVISED_FACTOR_SQUARES
        learner.shared[0, WEIGHT] = space.initial_score
        learner.shared[1:, WEIGHT_SQUARES] = defaults.FIELD_WEIGHT_SQUARES
        if self.base:
            learner.continue_from(self.base, space.n_features)
        # FTRL derives each weight from its sum, so the bias keeps its start only if that agrees.
        bias = learner.shared[0]
        bias[FTRL_SUM] = -bias[WEIGHT] * math.sqrt(bias[WEIGHT_SQUARES]) / self._optimizer(1).rate
        return learner

    def _optimizer(self, epoch: int) -> SGD:
        hyper, decay = self.hyper, min(1, self.n_rows / defaults.RATE_DECAY_ROWS)
        rate = (hyper.learning_rate or 0) / (1 + (epoch - 1) * decay)
        return make_optimizer(hyper.solver, rate, hyper.l2 or 0, hyper.l1 or 0)
