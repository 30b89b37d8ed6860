"""What training minimises, one file a loss. `base.Loss` is their interface."""

from fm_core.losses.base import Loss
from fm_core.losses.logistic import Logistic, Probit
from fm_core.losses.squared import Squared

__all__ = ["Logistic", "Loss", "Probit", "Squared"]
