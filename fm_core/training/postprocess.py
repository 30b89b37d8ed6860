"""The last changes to fitted parameters, before they become a model."""

import math
from dataclasses import replace

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.base import FieldType
from fm_core.encoding.fields.vocabulary import OneHotField
from fm_core.errors import DivergenceError
from fm_core.jit.compiler import kernel
from fm_core.losses import Loss
from fm_core.models.parameters import Parameters
from fm_core.solvers.calibration import ScoreHistogram, bias_correction
from fm_core.solvers.forecast import Forecast, forecast_fields


def with_odds_scaled(parameters: Parameters, factor: float) -> Parameters:
    """The prior correction. Keeping the share r of the negatives multiplies the odds by 1 / r."""
    return parameters.shifted(math.log(factor))


@kernel
def _add_by_field(table: np.ndarray, field_of: np.ndarray, x: np.ndarray, sums: np.ndarray) -> None:
    """Add each feature's row of `table`, times its x, to its field's row of `sums`."""
    for feature in range(len(field_of)):
        field = field_of[feature]
        for column in range(table.shape[1]):
            sums[field, column] += x[feature] * table[feature, column]


def finish(
    parameters: Parameters, encoder: Encoder, loss: Loss, traffic: Dataset, negative_rate: float
) -> Parameters:
    """Undo downsampling, and give weights to the features that no training row holds.

    `traffic` is a shuffled sample of the training rows, weighted as if none had been left out.
    """
    parameters = with_odds_scaled(parameters, negative_rate)
    _set_untrained_fallbacks(parameters, encoder, loss, traffic)
    for field in forecast_fields(encoder):
        if forecast := Forecast.fit(
            encoder, field, loss, traffic.head(defaults.FORECAST_ROWS), field.end
        ):
            forecast.apply(parameters)
    return parameters


def _set_untrained_fallbacks(
    parameters: Parameters, encoder: Encoder, loss: Loss, sample: Dataset
) -> None:
    """Give each fallback that no row trained the average weights of its field, in place."""
    untrained = encoder.untrained_fallbacks
    for table in (parameters.linear, parameters.factors):
        averages = np.zeros((encoder.n_fields, table.shape[1]), np.float32)
        _add_by_field(table, encoder.field_of, encoder.means.copy(), averages)
        # Every weight is in some sum, even with x = 0, so this finds any that is not a number.
        if not np.isfinite(averages).all() or not np.isfinite(parameters.bias).all():
            raise DivergenceError("Training diverged. Raise l2, or lower learning_rate.")
        table[untrained] = averages[encoder.field_of[untrained]]
    if _calibration_rows(encoder, loss):
        _calibrate(parameters, encoder, loss, sample)


def _fields_to_calibrate(encoder: Encoder) -> list[FieldType]:
    untrained = set(encoder.untrained_fallbacks.tolist())
    return [f for f in encoder.fields if isinstance(f, OneHotField) and f.fallback in untrained]


def _calibration_rows(encoder: Encoder, loss: Loss) -> int:
    """How many training rows `_set_untrained_fallbacks` wants."""
    if not loss.refits_bias or not (fields := _fields_to_calibrate(encoder)):
        return 0
    fewest, most = defaults.FALLBACK_ROWS
    affordable = defaults.FALLBACK_ENTRIES // (len(fields) * encoder.n_fields)
    return min(affordable, most) if affordable >= fewest else 0


def _calibrate(parameters: Parameters, encoder: Encoder, loss: Loss, sample: Dataset) -> None:
    """Make each untrained fallback predict its field's mean prediction.

    With rare positives, the probability at the mean score is far below the mean probability. So
    each such weight is moved until putting it in every sampled row keeps their mean prediction.
    """
    # Small data is repeated, so that its rows meet many of the draws.
    n_rows = min(_calibration_rows(encoder, loss), len(sample) * parameters.draws)
    data = sample.take(np.arange(n_rows) % len(sample))
    draws = np.random.default_rng(0).integers(parameters.draws, size=n_rows)
    data = replace(data, targets=loss.predictions(parameters.score_draws(data.rows, draws)))
    rows, owners = data.rows, encoder.field_of[data.rows.indices]
    for field in _fields_to_calibrate(encoder):
        indices = np.where(owners == encoder.field_of[field.fallback], field.fallback, rows.indices)
        scores = parameters.score_draws(rows._replace(indices=indices), draws)
        features = np.intersect1d([field.fallback, field.missing], encoder.untrained_fallbacks)
        parameters.linear[features] += bias_correction(loss, [ScoreHistogram.of(scores, data)])
