"""Update rules, written once for every model.

A weight lives in a cell of four floats beside its solver state, so one cache line serves both.
A feature's factors share one sum of squared gradients, which halves the memory that a step
touches. A rule has two compiled methods:

- `step(cells, index, gradient, energy)` moves one weight, and returns two lanes that say how
  far to move that feature's factors, whose gradient has the mean square `energy`;
- `moved(factors, pull, own, step)` returns a vector of factors after that step, for the gradient
  pull - own x factors.

`l2` is charged each time a row uses a weight, in proportion to the row's weight.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fm_core.jit.compiler import compiled_methods, f32, inline
from fm_core.jit.simd import clamp, item, lane_of, load, pair, root, rough_inverse_root, store

STATE_WIDTH = 4
WEIGHT, WEIGHT_HISTORY, FACTOR_HISTORY, FTRL_SUM = range(STATE_WIDTH)
INITIAL_STATE = (
    0.0,
    1.0,
    0.1,
    0.0,
)  # histories start above zero, so one row cannot move a weight far


@inline
def _remember(cells: np.ndarray, at: int, gradient: float, energy: float) -> Any:
    """Add to both histories, as one vector so that they share the work of their roots."""
    histories = load(cells, at + WEIGHT_HISTORY, 2) + pair(gradient * gradient, energy)
    store(cells, at + WEIGHT_HISTORY, histories)
    return histories


@inline
def _descend(cells: np.ndarray, at: int, gradient: float, l2: float, step: float) -> None:
    store(cells, at, item(cells, at) - (gradient + item(cells, at) * l2) * step)


@inline
def _stepped(factors: Any, pull: Any, shrink: float, step: Any) -> Any:
    return factors - (pull + factors * shrink) * lane_of(step, 1)


@compiled_methods
class SGD(NamedTuple):
    """A constant step."""

    rate: float
    l2: float
    l1: float

    def weighted(self, weight: float) -> "SGD":
        return SGD(self.rate, self.l2 * weight, self.l1)

    def step(self, cells: np.ndarray, index: int, gradient: float, energy: float) -> Any:
        _remember(cells, index * STATE_WIDTH, gradient, energy)  # for merging
        _descend(cells, index * STATE_WIDTH, gradient, self.l2, self.rate)
        return pair(self.rate, self.rate)

    def moved(self, factors: Any, pull: Any, own: float, step: Any) -> Any:
        return _stepped(factors, pull, self.l2 - own, step)


@compiled_methods
class AdaGrad(NamedTuple):
    """The step is the rate over the root of the summed squared gradients."""

    rate: float
    l2: float
    l1: float

    def weighted(self, weight: float) -> "AdaGrad":
        return AdaGrad(self.rate, self.l2 * weight, self.l1)

    def step(self, cells: np.ndarray, index: int, gradient: float, energy: float) -> Any:
        steps = self.rate * rough_inverse_root(
            _remember(cells, index * STATE_WIDTH, gradient, energy)
        )
        _descend(cells, index * STATE_WIDTH, gradient, self.l2, lane_of(steps, 0))
        return steps

    def moved(self, factors: Any, pull: Any, own: float, step: Any) -> Any:
        return _stepped(factors, pull, self.l2 - own, step)


@compiled_methods
class FTRL(NamedTuple):
    """FTRL-Proximal (McMahan and others, 2013) for weights; proximal AdaGrad for factors."""

    rate: float
    l2: float
    l1: float

    def weighted(self, weight: float) -> "FTRL":
        return FTRL(self.rate, self.l2 * weight, self.l1)

    def step(self, cells: np.ndarray, index: int, gradient: float, energy: float) -> Any:
        """Factors get a threshold for this row's share of their history, and a step."""
        at = index * STATE_WIDTH
        weight, before = item(cells, at), math.sqrt(item(cells, at + WEIGHT_HISTORY))
        gradient += self.l2 * weight
        histories = _remember(cells, at, gradient, energy)
        roots = root(histories)
        steps = self.rate / roots
        pull = item(cells, at + FTRL_SUM) + gradient
        pull -= (lane_of(roots, 0) - before) * weight / self.rate
        store(cells, at + FTRL_SUM, pull)
        store(cells, at, (max(-self.l1, min(self.l1, pull)) - pull) * lane_of(steps, 0))
        step = lane_of(steps, 1)
        return pair(step * self.l1 * energy / lane_of(histories, 1), step)

    def moved(self, factors: Any, pull: Any, own: float, step: Any) -> Any:
        factors = _stepped(factors, pull, self.l2 - own, step)
        return factors - clamp(factors, lane_of(step, 0))


def make_optimizer(solver: str, rate: float, l2: float, l1: float = 0.0) -> Any:
    return {"sgd": SGD, "adagrad": AdaGrad, "ftrl": FTRL}[solver](f32(rate), f32(l2), f32(l1))
