"""The last changes to fitted parameters, before they become a model."""

import math

import numpy as np

from fm_core.compiled.jit import kernel
from fm_core.encoding.encoder import Encoder
from fm_core.errors import DivergenceError
from fm_core.models.parameters import Parameters


@kernel
def _add_by_field(table: np.ndarray, field_of: np.ndarray, x: np.ndarray, sums: np.ndarray) -> None:
    for feature in range(len(field_of)):
        field = field_of[feature]
        for lane in range(table.shape[1]):
            sums[field, lane] += x[feature] * table[feature, lane]


def fill_stand_ins(parameters: Parameters, encoder: Encoder) -> None:
    """Set each fallback that no row trained to the average of its field, in place."""
    for table in (parameters.linear, parameters.factors):
        averages = np.zeros((encoder.field_count, table.shape[1]), np.float32)
        _add_by_field(table, encoder.field_of, encoder.means.copy(), averages)
        # Every weight is in some sum, even with x = 0, so this finds any that is not a number.
        if not np.isfinite(averages).all() or not np.isfinite(parameters.bias).all():
            raise DivergenceError("Training diverged. Raise l2, or lower learning_rate.")
        table[encoder.stand_ins] = averages[encoder.field_of[encoder.stand_ins]]


def with_odds_scaled(parameters: Parameters, factor: float) -> Parameters:
    """Keeping the share r of the negatives multiplies the odds by 1 / r."""
    return parameters.shifted(math.log(factor))
