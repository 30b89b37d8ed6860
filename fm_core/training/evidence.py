"""Gather what a model stores of its rows, for intervals, later updates and the gate."""

from dataclasses import replace

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset
from fm_core.explain.outcome_quantiles import OutcomeQuantiles
from fm_core.models.parameters import NOISE, PREDICTION, Parameters
from fm_core.options import Options
from fm_core.predictor import Predictor
from fm_core.solvers.validation import traffic_weights
from fm_core.storage.artifact import Arrays
from fm_core.training.context import TrainingContext
from fm_core.training.gate.record import Record
from fm_core.training.loss_choice import is_skewed
from fm_core.training.replay import Replay
from fm_core.training.split import TrainingData


def gate_arrays(
    data: TrainingData, seen: np.ndarray, predictions: np.ndarray | None, context: TrainingContext
) -> Arrays:
    """`seen` is the sketch of the new rows. `predictions` are in the user's units."""
    record, rows = Record(seen), data.holdout.data
    if predictions is not None:
        weights = traffic_weights(rows, context.options.negative_rate).astype(np.float32)
        record = Record.of_validation(
            seen, replace(rows, weights=weights), data.holdout.keys, predictions
        )
        if not data.held_out:  # The model never learned these rows, so it can predict them again.
            record = record._replace(
                held_keys=seen[:0], held_predictions=record.held_predictions[:0]
            )
    if base := context.base:
        record = record.after(
            Record.of(base.parameters), 1 - base.encoder.weight / data.encoder.weight
        )
    return record.arrays(with_rows=context.options.keep_rows)


def replay_of(sample: Dataset, data: TrainingData, options: Options) -> Replay:
    """A shuffled sample of all that the model has learned from. `sample` is drawn from `data`."""
    n_rows, mean_weight = data.n_rows + len(data.held_out), data.space.mean_weight
    replay = Replay.of_sample(sample, n_rows, mean_weight, options.negative_rate)
    return replay if data.has_all_rows else replay.joined(data.replay)


def interval_arrays(
    parameters: Parameters,
    data: TrainingData,
    sample: Dataset,
    predictions: np.ndarray | None,
    base: Predictor | None,
) -> Arrays:
    """For a count or an amount, how outcomes spread round the predictions of validation rows.

    With too few of those, an update keeps its base's table, and a new model uses `sample`.
    """
    target, loss, old = (
        data.encoder.target,
        data.space.loss,
        base and OutcomeQuantiles.of(base.parameters.state),
    )
    is_amount = loss.is_never_negative or (target.is_never_negative and is_skewed(sample.targets))
    if NOISE not in parameters.state or not (old or is_amount):
        return {}
    rows = data.holdout.data
    if (
        isinstance(old, OutcomeQuantiles)
        and len(rows) < len(old.ratios) * defaults.ROWS_PER_INTERVAL_BIN
    ):
        return old.arrays()
    if predictions is None:
        rows = sample.head(defaults.MAX_INTERVAL_BINS * defaults.ROWS_PER_INTERVAL_BIN)
        predictions = target.decode(parameters.score(rows.rows, loss)[PREDICTION])
    return OutcomeQuantiles.fit(predictions, target.outcomes(rows.targets)).arrays()
