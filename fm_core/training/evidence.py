"""Gather what a model stores of its rows, for later updates and for the gate."""

from dataclasses import replace

import numpy as np

from fm_core.data.dataset import Dataset
from fm_core.options import Options
from fm_core.solvers.validation import traffic_weights
from fm_core.storage.artifact import Arrays
from fm_core.training.context import TrainingContext
from fm_core.training.gate.record import Record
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
