"""Squared error, for numeric targets."""

from fm_core.jit.compiler import f32
from fm_core.losses.base import Loss
from fm_core.solver_names import SWEEP_SOLVERS


class Squared(Loss):
    """(score - target)^2 / 2, with the identity link."""

    name = "squared"
    solvers = (*SWEEP_SOLVERS, *Loss.solvers, "closed_form")

    def value_and_gradient(self, score: float, target: float) -> tuple[float, float]:
        return f32(0.5) * (score - target) ** 2, score - target
