"""From a model's scores to the predictions and intervals that users see."""

from statistics import NormalDist

import numpy as np

from fm_core.dataset import Rows
from fm_core.encoding.target import Target
from fm_core.errors import OptionError
from fm_core.losses import sigmoid
from fm_core.models.parameters import PREDICTION, SCORE, VARIANCE, Parameters

NOISE = "noise"  # in a Gibbs model's state: the variance of outcomes round the score


def in_target_units(target: Target, linked: np.ndarray) -> np.ndarray:
    if target.task != "regression":
        return linked
    values = linked * target.scale + target.centre
    return values if target.bounds is None else values.clip(*target.bounds, out=values)


def predictions(target: Target, parameters: Parameters, link: int, rows: Rows) -> np.ndarray:
    return in_target_units(target, parameters.score(rows, link)[PREDICTION])


def intervals(target: Target, parameters: Parameters, rows: Rows, level: float) -> np.ndarray:
    """Low and high ends, taking the posterior of each row's score as normal."""
    if NOISE not in parameters.state:
        raise OptionError("Only a Gibbs model gives intervals. Train with solver gibbs.")
    if not 0 < level < 1:
        raise OptionError("interval must lie between 0 and 1, such as 0.9.")
    scored = parameters.score(rows)
    reach = NormalDist().inv_cdf((1 + level) / 2)
    spread = reach * np.sqrt(scored[VARIANCE] + parameters.state[NOISE][0])
    ends = scored[SCORE][:, None] + spread[:, None] * [-1, 1]
    return sigmoid(ends) if target.binary else in_target_units(target, ends)


def outcomes(target: Target, targets: np.ndarray) -> np.ndarray:
    """Encoded targets back in the user's units."""
    return targets if target.binary else targets.astype(np.float64) * target.scale + target.centre
