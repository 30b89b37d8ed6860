"""Task "ranking": fit an FM to a log of positive rows.

The penalty starts strong and eases with each pass, so one run walks from simple models to
flexible ones. Held-out rows say where to stop, and the final model repeats that walk on all rows.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch
from fm_core.data.dataset import Dataset
from fm_core.encoding.encoder import Encoder
from fm_core.errors import DataError, DivergenceError
from fm_core.models.parameters import ModelSpec, Parameters
from fm_core.options import Options
from fm_core.progress import Listener, Progress
from fm_core.retrieval.catalogue import Catalogue
from fm_core.retrieval.index import reduced
from fm_core.solvers.online.bpr import BPR
from fm_core.solvers.online.interactions import NOTHING_SEEN, Interactions, PairWeights
from fm_core.solvers.online.learner import Learner
from fm_core.solvers.online.optimizers import WEIGHT, make_optimizer
from fm_core.solvers.outcome import Outcome
from fm_core.training.ranking_metrics import NDCG, RankingEvaluator

RANK, _SPREAD = 64, 0.01
_RATES = {"adagrad": 0.15, "ftrl": 0.15, "sgd": 0.05}
_FIRST_L2, _HALVING = 0.06, 24  # the penalty is halved after this many passes
_VALIDATION, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.1, 100, 200_000
_FEWEST_EPOCHS, _USUAL_EPOCHS, _MOST_EPOCHS = 2, 20, 200
_CHECK_EVERY, _PATIENCE = 4, 2  # passes between checks, and checks without a gain
_NOISE = 0.02  # as a share of the best NDCG
_RECENCY = 3  # the average of the passes weighs pass t by about t squared
_DIVERGED_LOSS = 100.0  # a model that knows nothing has log 2


@dataclass(frozen=True)
class _Plan:
    start: Learner
    catalogue: CSRBatch
    field_of: np.ndarray
    options: Options
    solver: str
    rate: float
    progress: Listener

    def l2(self, epoch: int) -> float:
        given = self.options.l2
        return _FIRST_L2 / 2 ** (epoch / _HALVING) if given is None else given

    def walk(self, log: Interactions, epochs: int) -> Iterator[tuple[int, Learner]]:
        """After each pass, its number and a running average of the weights, changed in place."""
        learner, average = self.start.copy(), self.start.copy()
        passes, random = BPR(log, self.catalogue), np.random.default_rng(self.options.seed)
        for epoch in range(1, epochs + 1):
            rule = make_optimizer(self.solver, self.rate, self.l2(epoch), self.options.l1 or 0)
            if not passes.learn(learner, rule, random) < _DIVERGED_LOSS:
                raise DivergenceError(
                    f"Training diverged in pass {epoch}. Lower learning_rate from {self.rate:g}."
                )
            _blend(average, learner, _RECENCY / (epoch + _RECENCY - 1))
            yield epoch, average


def _blend(average: Learner, latest: Learner, share: float) -> None:
    """Move the average's weights towards the latest, and take over its solver state."""
    weights = average.cells[:, WEIGHT] * (1 - share) + latest.cells[:, WEIGHT] * share
    average.cells[:] = latest.cells
    average.cells[:, WEIGHT] = weights
    factors = average.factors
    factors -= latest.factors
    factors *= 1 - share
    factors += latest.factors


def fit(
    data: Dataset, encoder: Encoder, catalogue: Catalogue, options: Options, progress: Listener,
    base: Parameters | None = None,
) -> Outcome:  # fmt: skip
    if catalogue.rows.n_rows < 2:
        raise DataError("Task ranking needs at least two items.")
    item_fields = [encoder.position(name) for name in catalogue.fields]
    earlier = (
        PairWeights(base.state["pair_keys"], base.state["pair_totals"]) if base else NOTHING_SEEN
    )
    log = Interactions.of(data, catalogue.rows, encoder.field_of, item_fields, earlier)
    log = log.take(np.random.default_rng(options.seed).permutation(len(log)))

    solver = options.solver if options.solver != "auto" else "ftrl" if options.l1 else "adagrad"
    rate = options.learning_rate or _RATES[solver]
    start = _start(encoder, options, base)
    plan = _Plan(start, catalogue.rows, encoder.field_of, options, solver, rate, progress)
    epochs, findings = _search(plan, log)
    for epoch, learner in plan.walk(log, epochs):  # noqa: B007 - the last one is the model
        progress(Progress("fitting", epoch, epochs))

    parameters = learner.parameters(encoder.field_of, None)
    # An update must not take an earlier positive for a negative.
    parameters.state.update(pair_keys=log.tally.keys, pair_totals=log.tally.totals)
    chosen = {"model": "fm", "solver": solver, "rank": learner.shape.rank, "epochs": epochs}
    return Outcome(parameters, chosen | {"learning_rate": rate, "l2": plan.l2(epochs)}, **findings)


def _held_out_count(rows: int, share: float | None) -> int:
    if share is not None:
        return min(math.ceil(rows * share), rows - 1)
    count = min(int(rows * _VALIDATION), _MOST_HELD_OUT)
    return count if count >= _FEWEST_HELD_OUT else 0


def _update_epochs(log: Interactions) -> int | None:
    """Few, unless most pairs are new: passes without the old rows wear away what those taught."""
    if not (old := len(log.earlier.keys)):
        return None
    return max(_FEWEST_EPOCHS, round(_USUAL_EPOCHS * (len(log) / (len(log) + old)) ** 2))


def _start(encoder: Encoder, options: Options, base: Parameters | None) -> Learner:
    rank = base.shape.rank if base else options.rank or RANK
    shape = ModelSpec("fm", rank, encoder.n_fields)
    learner = Learner.fresh(shape, encoder.features, _SPREAD, options.seed)
    if base:
        known = len(base.factors)
        learner.factors[:known], learner.cells[:known] = base.factors, base.state["cells"]
    return learner


def _scorer(parameters: Parameters, catalogue: CSRBatch) -> Callable[[CSRBatch], np.ndarray]:
    """From contexts to their scores of all items, without the part that is the context's own."""
    own, sums = reduced(parameters, catalogue)

    def score_items(contexts: CSRBatch) -> np.ndarray:
        scores = reduced(parameters, contexts)[1] @ sums.T
        return np.add(scores, own.T, out=scores)

    return score_items


def _search(plan: _Plan, shuffled: Interactions) -> tuple[int, dict[str, Any]]:
    """How many passes to make, with the outcome's metrics, baselines and curve."""
    options, items = plan.options, plan.catalogue.n_rows
    count = _held_out_count(len(shuffled), options.validation)
    most = options.epochs or _update_epochs(shuffled)
    if not count:
        return most or _USUAL_EPOCHS, {}
    held_out, log = map(shuffled.take, np.split(np.arange(len(shuffled)), [count]))
    exam, most = RankingEvaluator(held_out, log.tally, items), most or _MOST_EPOCHS

    marks: dict[int, dict[str, float]] = {}
    for epoch, learner in plan.walk(log, most):
        if epoch % _CHECK_EVERY and epoch < most:
            continue
        marks[epoch] = exam.marks(_scorer(learner.parameters(plan.field_of, None), plan.catalogue))
        plan.progress(Progress("choosing", epoch, options.epochs, 1 - marks[epoch][NDCG]))
        # Marks are noisy and their peak is flat, so gains and losses within _NOISE do not count.
        bar = max(mark[NDCG] for mark in marks.values()) * (1 - _NOISE)
        good = [step for step, mark in marks.items() if mark[NDCG] >= bar]
        if epoch >= max(good[0] + _PATIENCE * _CHECK_EVERY, _USUAL_EPOCHS):
            break
    best = good[-1]  # the final model has more rows, so it bears more passes
    popularity = np.bincount(log.items, log.weights, items).astype(np.float32)
    baseline = exam.marks(lambda contexts: np.tile(popularity, (contexts.n_rows, 1)))
    curve = [{"step": step, "loss": 1 - mark[NDCG]} for step, mark in marks.items()]
    return best, {"metrics": marks[best], "baselines": {"popularity": baseline}, "curve": curve}
