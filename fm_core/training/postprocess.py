"""The last changes to fitted parameters, before they become a model."""

import math
from dataclasses import replace

import numpy as np

from fm_core.data.dataset import Dataset
from fm_core.encoding.encoder import Encoder, Field
from fm_core.errors import DivergenceError
from fm_core.jit.compiler import kernel
from fm_core.losses import sigmoid
from fm_core.models.parameters import Parameters
from fm_core.solvers.calibration import bias_correction, histogram_of

_CALIBRATION_ENTRIES = 4_000_000  # that are scored, over all the fields
_FEWEST_ROWS, _MOST_ROWS = 200, 20_000  # with too many fields for that, each matters little


@kernel
def _add_by_field(table: np.ndarray, field_of: np.ndarray, x: np.ndarray, sums: np.ndarray) -> None:
    for feature in range(len(field_of)):
        field = field_of[feature]
        for lane in range(table.shape[1]):
            sums[field, lane] += x[feature] * table[feature, lane]


def fill_untrained_fallbacks(parameters: Parameters, encoder: Encoder) -> None:
    """Set each fallback that no row trained to the average of its field, in place."""
    for table in (parameters.linear, parameters.factors):
        averages = np.zeros((encoder.n_fields, table.shape[1]), np.float32)
        _add_by_field(table, encoder.field_of, encoder.means.copy(), averages)
        # Every weight is in some sum, even with x = 0, so this finds any that is not a number.
        if not np.isfinite(averages).all() or not np.isfinite(parameters.bias).all():
            raise DivergenceError("Training diverged. Raise l2, or lower learning_rate.")
        table[encoder.untrained_fallbacks] = averages[encoder.field_of[encoder.untrained_fallbacks]]


def _uncalibrated_fields(encoder: Encoder) -> list[Field]:
    untrained = set(encoder.untrained_fallbacks.tolist()) if encoder.target.binary else set()
    return [f for f in encoder.fields if f.kind == "categorical" and f.fallback in untrained]


def fallback_calibration_rows(encoder: Encoder) -> int:
    """How many training rows `calibrate_untrained_fallbacks` wants."""
    if not (fields := _uncalibrated_fields(encoder)):
        return 0
    affordable = _CALIBRATION_ENTRIES // (len(fields) * encoder.n_fields)
    return min(affordable, _MOST_ROWS) if affordable >= _FEWEST_ROWS else 0


def calibrate_untrained_fallbacks(
    parameters: Parameters, encoder: Encoder, sample: Dataset
) -> None:
    """Make a classifier's untrained fallbacks predict their field's mean probability, in place.

    With rare positives, the probability at the mean score is far below the mean probability. So
    each such weight is moved until putting it in every sampled row keeps their mean prediction.
    """
    if not (rows := fallback_calibration_rows(encoder)):
        return
    # Small data is repeated, so that its rows meet many of the draws.
    data = sample.take(np.arange(min(rows, len(sample) * parameters.draws)) % len(sample))
    draws = np.random.default_rng(0).integers(parameters.draws, size=len(data))
    data = replace(data, targets=sigmoid(parameters.score_draws(data.rows, draws)))
    owners = encoder.field_of[data.rows.indices]
    for field in _uncalibrated_fields(encoder):
        ids = np.where(
            owners == encoder.field_of[field.fallback], field.fallback, data.rows.indices
        )
        scores = parameters.score_draws(data.rows._replace(indices=ids), draws)
        features = np.intersect1d([field.fallback, field.missing], encoder.untrained_fallbacks)
        parameters.linear[features] += bias_correction([histogram_of(scores, data)])


def with_odds_scaled(parameters: Parameters, factor: float) -> Parameters:
    """Keeping the share r of the negatives multiplies the odds by 1 / r."""
    return parameters.shifted(math.log(factor))
