"""SGD, AdaGrad and FTRL, written once for every model.

Each linear weight lies beside its optimizer state in a row of `STATE_WIDTH` floats, so that one
cache line serves both. All the factors of a feature share one sum of squared gradients, which
halves the memory that a step touches. `l2` is charged each time that a row uses a weight.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.jit.compiler import compiled_methods, f32, inline
from fm_core.jit.simd import approx_rsqrt, clamp, extract_lane, item, load, pair, sqrt, store

STATE_WIDTH = 4
WEIGHT, WEIGHT_SQUARES, FACTOR_SQUARES, FTRL_SUM = range(STATE_WIDTH)
INITIAL_STATE = 0.0, defaults.INITIAL_WEIGHT_SQUARES, defaults.INITIAL_FACTOR_SQUARES, 0.0


@inline
def _add_squares(state: np.ndarray, at: int, gradient: float, mean_square: float) -> Any:
    """Add to both sums of squared gradients. They return as one vector, to share their root."""
    squares = load(state, at + WEIGHT_SQUARES, 2) + pair(gradient * gradient, mean_square)
    store(state, at + WEIGHT_SQUARES, squares)
    return squares


@inline
def _descend(state: np.ndarray, at: int, gradient: float, l2: float, step: float) -> None:
    store(state, at, item(state, at) - (gradient + item(state, at) * l2) * step)


@inline
def _stepped(factors: Any, pull: Any, shrink: float, step: Any) -> Any:
    return factors - (pull + factors * shrink) * extract_lane(step, 1)


@compiled_methods
class SGD(NamedTuple):
    """Stochastic gradient descent with a constant step. The others override its methods."""

    rate: float
    l2: float
    l1: float

    def weighted(self, weight: float) -> "SGD":
        """The optimizer for a row of this weight, which scales the row's share of the penalty."""
        return SGD(self.rate, self.l2 * weight, self.l1)

    def step(self, state: np.ndarray, index: int, gradient: float, mean_square: float) -> Any:
        """Update one linear weight in `state`, and return the step of that feature's factors.

        `mean_square` is the mean squared gradient of those factors. SGD keeps the sums of squares
        only because parallel SGD averages by them.
        """
        _add_squares(state, index * STATE_WIDTH, gradient, mean_square)
        _descend(state, index * STATE_WIDTH, gradient, self.l2, self.rate)
        return pair(self.rate, self.rate)

    def moved(self, factors: Any, pull: Any, own: float, step: Any) -> Any:
        """A vector of factors after that step. Their gradient is pull - own x factors."""
        return _stepped(factors, pull, self.l2 - own, step)


class AdaGrad(SGD):
    """The step is the rate over the root of the summed squared gradients."""

    def weighted(self, weight: float) -> "AdaGrad":
        return AdaGrad(self.rate, self.l2 * weight, self.l1)

    def step(self, state: np.ndarray, index: int, gradient: float, mean_square: float) -> Any:
        at = index * STATE_WIDTH
        steps = self.rate * approx_rsqrt(_add_squares(state, at, gradient, mean_square))
        _descend(state, at, gradient, self.l2, extract_lane(steps, 0))
        return steps


class FTRL(SGD):
    """FTRL-Proximal (McMahan and others, 2013) for weights, and proximal AdaGrad for factors."""

    def weighted(self, weight: float) -> "FTRL":
        return FTRL(self.rate, self.l2 * weight, self.l1)

    def step(self, state: np.ndarray, index: int, gradient: float, mean_square: float) -> Any:
        """The factors' step also holds an l1 threshold, for this row's share of their squares."""
        at = index * STATE_WIDTH
        weight, before = item(state, at), math.sqrt(item(state, at + WEIGHT_SQUARES))
        gradient += self.l2 * weight
        squares = _add_squares(state, at, gradient, mean_square)
        roots = sqrt(squares)
        steps = self.rate / roots
        pull = item(state, at + FTRL_SUM) + gradient
        pull -= (extract_lane(roots, 0) - before) * weight / self.rate
        store(state, at + FTRL_SUM, pull)
        store(state, at, (max(-self.l1, min(self.l1, pull)) - pull) * extract_lane(steps, 0))
        step = extract_lane(steps, 1)
        return pair(step * self.l1 * mean_square / extract_lane(squares, 1), step)

    def moved(self, factors: Any, pull: Any, own: float, step: Any) -> Any:
        factors = _stepped(factors, pull, self.l2 - own, step)
        return factors - clamp(factors, extract_lane(step, 0))


def make_optimizer(solver: str, rate: float, l2: float, l1: float = 0.0) -> SGD:
    return {"sgd": SGD, "adagrad": AdaGrad, "ftrl": FTRL}[solver](f32(rate), f32(l2), f32(l1))
