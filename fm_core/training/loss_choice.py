"""Choose the loss for counts and amounts, by a short trial of each on the validation rows."""

from dataclasses import replace

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset, stack
from fm_core.encoding.target import Target
from fm_core.losses import Loss, Poisson, Tweedie
from fm_core.models import FM
from fm_core.progress import Progress
from fm_core.solvers.bayes.gibbs import Chain
from fm_core.solvers.bayes.state import DesignMatrix
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.solvers.validation import Validation
from fm_core.training import memory
from fm_core.training.context import TrainingContext
from fm_core.training.scan import for_log_link
from fm_core.training.split import TrainingData
from fm_core.training.trainers.gibbs import Sampler


def is_skewed(targets: np.ndarray) -> bool:
    centred = targets - targets.mean(dtype=np.float64)
    return bool(np.mean(centred**3) > defaults.MIN_AMOUNT_SKEW * np.mean(centred**2) ** 1.5)


def with_best_loss(data: TrainingData, context: TrainingContext, ceiling: float) -> TrainingData:
    """The data as it is, or for a log link if `auto` may choose one and it does better."""
    options, target, validation = context.options, data.encoder.target, data.validation
    # A learning rate that suits the squared loss can diverge under a log link.
    may_choose = options.loss == "auto" and options.solver != "closed_form"
    may_choose &= options.learning_rate is None
    if not (may_choose and target.is_never_negative and validation):
        return data
    entries = min(defaults.LOSS_TRIAL_ENTRIES, context.budget.count_fitting(4 * memory.ENTRY_BYTES))
    rows = stack(*data.sample(context.workers, int(entries / data.space.row_length) + 1))
    if not is_skewed(rows.targets):
        return data
    context.progress(Progress("choosing"))
    raw = _raw(rows, target)[1]
    losses = [loss.scaled_to(raw.targets, raw.weights) for loss in (Poisson(), Tweedie())]

    def predictions(loss: Loss) -> np.ndarray:
        if loss.standardizes_target:
            return target.decode(_trial(data.space, rows, validation, options.seed))
        space, judge = _space_for(loss, data), _validation_for(loss, validation, target)
        return _trial(space, raw, judge, options.seed).clip(0, ceiling)

    squared, *others = context.map_in_threads(predictions, [data.space.loss, *losses])
    judge = _validation_for(data.space.loss, validation, target)
    errors = list(map(judge.error, others))
    best = int(np.argmin(errors))
    if not np.isfinite(errors[best]) or judge.clearly_beats(squared, others[best]):
        return data
    return _for_log_link(losses[best], data, context, ceiling)


def _trial(space: FeatureSpace, rows: Dataset, validation: Validation, seed: int) -> np.ndarray:
    """Whatever the solver will be, a short Gibbs chain needs no settings."""
    rank, scale = defaults.SMALL_INIT
    hyper = Hyperparameters(FM(rank, int(space.field_of.max()) + 1), "gibbs", defaults.INIT_SWEEPS)
    chain = Chain(space, rank, scale, DesignMatrix.sorted(space, rows), [seed])
    return Sampler(space, hyper, chain).posterior_mean(validation)


def _raw(rows: Dataset, target: Target) -> tuple[None, Dataset]:
    """The rows with their targets in the user's units, as `Workers.persist` wants them."""
    return None, replace(rows, targets=target.outcomes(rows.targets).clip(0).astype(np.float32))


def _space_for(loss: Loss, data: TrainingData) -> FeatureSpace:
    target = data.encoder.target
    return replace(
        data.space, loss=loss, mean_target=data.space.mean_target * target.scale + target.centre
    )


def _validation_for(loss: Loss, validation: Validation, target: Target) -> Validation:
    forecasts = [replace(forecast, loss=loss) for forecast in validation.forecasts]
    return replace(
        validation, data=_raw(validation.data, target)[1], loss=loss, forecasts=forecasts
    )


def _for_log_link(
    loss: Loss, data: TrainingData, context: TrainingContext, ceiling: float
) -> TrainingData:
    target, old = data.encoder.target, data.shards
    calls = ((old.pop(), target) for _ in range(len(old)))
    return replace(
        data,
        encoder=replace(data.encoder, target=for_log_link(target, ceiling)),
        space=_space_for(loss, data),
        shards=[handles[0] for _, handles in context.workers.persist(_raw, calls, 1)],
        holdout=replace(data.holdout, data=_raw(data.holdout.data, target)[1]),
        held_out=_raw(data.held_out, target)[1],
        validation=data.validation and _validation_for(loss, data.validation, target),
    )
