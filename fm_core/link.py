"""From a model's scores to the predictions that users see."""

import numpy as np

from fm_core.data.csr import CSRBatch
from fm_core.encoding.target import Target
from fm_core.models.parameters import PREDICTION, Parameters

NOISE = "noise"  # in a Gibbs model's state: the variance of outcomes round the score


def in_target_units(target: Target, linked: np.ndarray) -> np.ndarray:
    if target.task != "regression":
        return linked
    values = linked * target.scale + target.centre
    return values if target.bounds is None else values.clip(*target.bounds, out=values)


def predictions(target: Target, parameters: Parameters, link: int, rows: CSRBatch) -> np.ndarray:
    return in_target_units(target, parameters.score(rows, link)[PREDICTION])


def outcomes(target: Target, targets: np.ndarray) -> np.ndarray:
    """Encoded targets back in the user's units."""
    return targets if target.binary else targets.astype(np.float64) * target.scale + target.centre
