"""SGD, AdaGrad and FTRL: epochs over shuffled shards, stopping at the best one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fm_core.data.dataset import Dataset
from fm_core.errors import DivergenceError
from fm_core.models.parameters import FIELD_AWARE, Parameters, with_fields
from fm_core.progress import Listener, Progress
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.solvers.online.learner import Learner
from fm_core.solvers.online.optimizers import FACTOR_HISTORY, WEIGHT, WEIGHT_HISTORY, make_optimizer

Epoch = Callable[[Learner, Any, bool, np.random.Generator], float]

_HOPELESS_LOSS = 5.0  # a constant's mean loss is at most 0.7 on either task
_PATIENT_ROWS = 500_000  # without a better epoch, stop after this many rows
_MOST_PATIENCE = 5
_COOLING_ROWS = 1_000_000
_FIRST_SPREAD = 0.05
_FIRST_FACTOR_HISTORY = 8.0  # keeps the factors of rare features from memorising their few rows
_FIRST_COUPLING_HISTORY = 1e-5  # an FwFM's gradients by them are products of small factors


@dataclass(frozen=True)
class Learned:
    learner: Learner
    recipe: Hyperparameters  # with the epochs that did best
    curve: list[float]  # held-out loss after each epoch that ran
    predictions: np.ndarray | None  # of the held-out rows, at the best epoch


def prepared(problem: FeatureSpace, recipe: Hyperparameters, data: Dataset) -> Dataset:
    """The rows as this model's kernel reads them."""
    rows = problem.with_pairs(data.rows)
    if recipe.model in FIELD_AWARE:
        rows = with_fields(rows, problem.field_of)
    return Dataset(rows, data.targets, data.weights)


def start(
    problem: FeatureSpace,
    recipe: Hyperparameters,
    seed: int,
    base: Parameters | None = None,
    spare_rows: int = 0,
) -> Learner:
    """Fresh weights, but for those that `base` has learned."""
    spread = _FIRST_SPREAD / math.sqrt(problem.row_length)
    learner = Learner.fresh(recipe.shape(problem), problem.weight_count + spare_rows, spread, seed)
    learner.cells[:, FACTOR_HISTORY] = _FIRST_FACTOR_HISTORY
    learner.shared[0, WEIGHT] = problem.constant_score
    learner.shared[1:, WEIGHT_HISTORY] = _FIRST_COUPLING_HISTORY
    if base:
        old = len(base.field_of)
        learner.factors[:old], learner.shared[:] = base.factors, base.state["shared"]
        learner.shared[0, WEIGHT] = base.bias[0]
        cells = base.state["cells"]
        learner.cells[:old] = cells[:old]
        learner.cells[problem.features :][: len(cells) - old] = cells[old:]
    return learner


def _rule(recipe: Hyperparameters, epoch: float, rows: int) -> Any:
    """On large data the rate falls as 1 / epoch, since later epochs only refine what is known."""
    rate = (recipe.learning_rate or 0) / (1 + (epoch - 1) * min(1, rows / _COOLING_ROWS))
    return make_optimizer(recipe.solver, rate, recipe.l2 or 0, recipe.l1 or 0)


def over(shards: list[Dataset]) -> Epoch:
    """An epoch on one thread, over prepared shards in memory."""

    def epoch(learner: Learner, rule: Any, binary: bool, rng: np.random.Generator) -> float:
        order = rng.permutation(len(shards))
        return sum(
            learner.learn(shards[at], rule, binary, int(rng.integers(2**32))) for at in order
        )

    return epoch


def learn(
    problem: FeatureSpace, recipe: Hyperparameters, learner: Learner, epoch: Epoch, rows: int,
    held: Dataset | None, seed: int, progress: Listener,
) -> Learned:  # fmt: skip
    """Run up to `recipe.epochs`; exactly that many without held-out rows."""
    rng = np.random.default_rng(seed)
    patience = min(_MOST_PATIENCE, -(-_PATIENT_ROWS // rows))
    curve: list[float] = []
    best = Learned(learner, recipe, curve, None)
    progress(Progress("fitting", 0, recipe.epochs))
    for done in range(1, recipe.epochs + 1):
        loss = epoch(learner, _rule(recipe, done, rows), problem.binary, rng) / rows
        if not loss < _HOPELESS_LOSS:
            raise diverged(recipe, f"epoch {done}")
        if held:
            predictions = problem.predict(learner.parameters(problem.field_of, problem.pairs), held)
            curve.append(loss := problem.loss(predictions, held))
            if not math.isfinite(loss):
                raise diverged(recipe, f"epoch {done}")
            if loss < min(curve[:-1], default=math.inf):
                del best  # frees the older copy first
                kept = learner.copy(problem.weight_count) if done < recipe.epochs else learner
                best = Learned(kept, replace(recipe, epochs=done), curve, predictions)
        progress(Progress("fitting", done, recipe.epochs, loss if held else None))
        if held and done - best.recipe.epochs >= patience:
            break
    return best


def finish(problem: FeatureSpace, learned: Learned, held: Dataset, rows: int, seed: int) -> None:
    """Learn from the held-out rows too, gently, so that the last steps leave little noise."""
    recipe = learned.recipe
    rule = _rule(recipe, 2 * recipe.epochs + 1, rows)
    learned.learner.learn(prepared(problem, recipe, held), rule, problem.binary, seed)


def diverged(recipe: Hyperparameters, when: str) -> DivergenceError:
    return DivergenceError(
        f"Training diverged in {when}: the loss grew without bound at learning_rate "
        f"{recipe.learning_rate:g}. Lower it, or omit it."
    )
