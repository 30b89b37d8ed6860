"""Task "ranking": fit an FM to a log of positive rows.

The penalty starts strong and eases with each pass, so one run walks from simple models to
flexible ones. Held-out rows say where to stop, and the last passes are then made again on all rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fm_core.dataset import Dataset, Rows
from fm_core.errors import DataError, DivergenceError, OptionError
from fm_core.models.parameters import Parameters, Shape
from fm_core.options import Options
from fm_core.progress import Listener, Progress
from fm_core.ranking.catalogue import Catalogue
from fm_core.ranking.digest import Digest
from fm_core.ranking.log import NOTHING_SEEN, Log, Tally
from fm_core.ranking.quality import NDCG, Exam
from fm_core.ranking.steps import Passes
from fm_core.solvers.learner import Learner
from fm_core.solvers.outcome import Outcome
from fm_core.solvers.rules import WEIGHT, make_rule

if TYPE_CHECKING:
    from fm_core.encoding.encoder import Encoder

_RANK, _SPREAD = 64, 0.01
_RATES = {"adagrad": 0.15, "ftrl": 0.15, "sgd": 0.05}
_FIRST_L2, _HALVING = 0.055, 20  # the penalty is halved after this many passes
_VALIDATION, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.1, 100, 200_000
_USUAL_EPOCHS, _MOST_EPOCHS, _CHECK_EVERY, _PATIENCE = 20, 200, 4, 2
_REPEATED = 0.25  # the share of the passes that is made again once the held-out rows are back
_RECENCY = 3  # the average of the passes weighs pass t by about t squared
_DIVERGED_LOSS = 100.0  # a model that knows nothing has log 2


@dataclass(frozen=True)
class _Plan:
    catalogue: Rows
    field_of: np.ndarray
    options: Options
    solver: str
    rate: float
    progress: Listener

    def l2(self, epoch: int) -> float:
        given = self.options.l2
        return _FIRST_L2 / 2 ** (epoch / _HALVING) if given is None else given

    def walk(self, learner: Learner, log: Log, epochs: range) -> Iterator[tuple[int, Learner]]:
        """Train `learner`. After each pass, give its number and a running average of the weights."""
        passes, average = Passes(log, self.catalogue), learner.copy()
        for done, epoch in enumerate(epochs):
            random = np.random.default_rng([self.options.seed, epoch])
            rule = make_rule(self.solver, self.rate, self.l2(epoch), self.options.l1 or 0)
            if not passes.learn(learner, rule, random) < _DIVERGED_LOSS:
                raise DivergenceError(
                    f"Training diverged in pass {epoch}. Lower learning_rate from {self.rate:g}."
                )
            _blend(average, learner, _RECENCY / (done + _RECENCY))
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
    data: Dataset, encoder: "Encoder", catalogue: Catalogue, options: Options, progress: Listener,
    base: Parameters | None = None,
) -> Outcome:  # fmt: skip
    if catalogue.rows.height < 2:
        raise DataError("Task ranking needs at least two items.")
    names = [field.name for field in encoder.fields]
    item_fields = [names.index(name) for name in catalogue.fields]
    earlier = Tally(base.state["pair_keys"], base.state["pair_totals"]) if base else NOTHING_SEEN
    log = Log.of(data, catalogue.rows, encoder.field_of, item_fields, earlier)
    log = log.take(np.random.default_rng(options.seed).permutation(len(log)))

    solver = options.solver if options.solver != "auto" else "ftrl" if options.l1 else "adagrad"
    rate = options.learning_rate or _RATES[solver]
    plan = _Plan(catalogue.rows, encoder.field_of, options, solver, rate, progress)
    learner, last, first = _start(encoder, options, base), options.epochs or _USUAL_EPOCHS, 1
    findings: dict[str, Any] = {}
    if count := _held_out_count(len(log), options.validation):
        held_out, rest = map(log.take, np.split(np.arange(len(log)), [count]))
        learner, last, findings = _search(plan, learner, rest, held_out)
        repeated = max(_CHECK_EVERY, last * _REPEATED, 2 * last * count / len(log))
        first = max(1, last + 1 - math.ceil(repeated))
    for epoch, average in plan.walk(learner, log, range(first, last + 1)):
        learner = average
        progress(Progress("fitting", epoch + 1 - first, last + 1 - first))

    parameters = learner.parameters(encoder.field_of, None)
    # An update must not take an earlier positive for a negative.
    parameters.state.update(pair_keys=log.tally.keys, pair_totals=log.tally.totals)
    chosen = {"model": "fm", "solver": solver, "rank": learner.shape.rank, "epochs": last}
    return Outcome(parameters, chosen | {"learning_rate": rate, "l2": plan.l2(last)}, **findings)


def _held_out_count(rows: int, share: float | None) -> int:
    if share is not None:
        return min(math.ceil(rows * share), rows - 1)
    count = min(int(rows * _VALIDATION), _MOST_HELD_OUT)
    return count if count >= _FEWEST_HELD_OUT else 0


def _start(encoder: "Encoder", options: Options, base: Parameters | None) -> Learner:
    rank = options.rank or (base.shape.rank if base else _RANK)
    shape = Shape("fm", rank, encoder.field_count)
    learner = Learner.fresh(shape, encoder.features, _SPREAD, options.seed)
    if base:
        if rank != base.shape.rank:
            raise OptionError(f"An update keeps the base's rank, which is {base.shape.rank}.")
        known = len(base.factors)
        learner.factors[:known], learner.cells[:known] = base.factors, base.state["cells"]
    return learner


def _search(
    plan: _Plan, learner: Learner, log: Log, held_out: Log
) -> tuple[Learner, int, dict[str, Any]]:
    """The best weights, the pass that made them, and the outcome's metrics, baselines and curve."""
    items, most = plan.catalogue.height, plan.options.epochs or _MOST_EPOCHS
    exam = Exam(held_out, log.tally, items)
    marks: dict[int, dict[str, float]] = {}
    for epoch, average in plan.walk(learner, log, range(1, most + 1)):
        if epoch % _CHECK_EVERY and epoch < most:
            continue
        digest = Digest(average.parameters(plan.field_of, None), plan.catalogue)
        marks[epoch] = exam.marks(digest.table)
        plan.progress(Progress("choosing", epoch, plan.options.epochs, 1 - marks[epoch][NDCG]))
        best = max(marks, key=lambda step: marks[step][NDCG])
        if best == epoch:
            kept = average.copy()
        elif epoch >= max(best + _PATIENCE * _CHECK_EVERY, _USUAL_EPOCHS):
            break
    popularity = np.bincount(log.items, log.weights, items).astype(np.float32)
    baseline = exam.marks(lambda contexts: np.tile(popularity, (contexts.height, 1)))
    curve = [{"step": step, "loss": 1 - mark[NDCG]} for step, mark in marks.items()]
    return (
        kept,
        best,
        {"metrics": marks[best], "baselines": {"popularity": baseline}, "curve": curve},
    )
