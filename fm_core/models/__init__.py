"""The forms of the score, one file a model. `base.ModelSpec` is their interface."""

from fm_core.models.base import ModelSpec
from fm_core.models.ffm import FFM
from fm_core.models.fm import FM
from fm_core.models.fwfm import FwFM
from fm_core.models.linear import Linear
from fm_core.models.poly2 import Poly2

__all__ = ["FFM", "FM", "FwFM", "Linear", "ModelSpec", "Poly2"]
