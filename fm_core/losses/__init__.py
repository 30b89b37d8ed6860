"""What training minimises, one file a loss. `base.Loss` is their interface."""

from fm_core.losses.base import Loss
from fm_core.losses.logistic import Logistic, Probit
from fm_core.losses.squared import Squared
from fm_core.losses.tweedie import Poisson, Tweedie

__all__ = ["Logistic", "Loss", "Poisson", "Probit", "Squared", "Tweedie"]
