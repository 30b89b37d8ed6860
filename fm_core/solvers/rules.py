"""Update rules, written once for every model.

A weight lives in a cell of four floats beside its solver state, so one cache line serves both.
A feature's factors share one sum of squared gradients, which halves the memory that a step
touches. A rule has three compiled methods:

- `move_weight(cells, index, gradient)` updates one weight;
- `factor_step(cells, feature, energy)` gives the step for a feature's factors, from the mean
  square of their gradient;
- `moved(factors, gradient, step)` returns a vector of factors after that step.

`l2` is charged each time a row uses a weight, in proportion to the row's weight.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fm_core.compiled.jit import compiled_methods, f32, inline
from fm_core.compiled.lanes import clamp, item, store

CELL = 4
WEIGHT, WEIGHT_HISTORY, FACTOR_HISTORY, FTRL_SUM = range(CELL)
FIRST_CELL = (0.0, 1.0, 0.1, 0.0)  # histories start above zero, so one row cannot move a weight far


@inline
def _accumulate(cells: np.ndarray, at: int, amount: float) -> float:
    history = item(cells, at) + amount
    store(cells, at, history)
    return history


@compiled_methods
class Sgd(NamedTuple):
    """A constant step."""

    rate: float
    l2: float
    l1: float

    def weighted(self, weight: float) -> "Sgd":
        return Sgd(self.rate, self.l2 * weight, self.l1)

    def move_weight(self, cells: np.ndarray, index: int, gradient: float) -> None:
        store(cells, index * CELL, self.moved(item(cells, index * CELL), gradient, self.rate))

    def factor_step(self, cells: np.ndarray, feature: int, energy: float) -> float:
        return self.rate

    def moved(self, factors: Any, gradient: Any, step: float) -> Any:
        return factors - (gradient + factors * self.l2) * step


@compiled_methods
class AdaGrad(NamedTuple):
    """The step is the rate over the root of the summed squared gradients."""

    rate: float
    l2: float
    l1: float

    def weighted(self, weight: float) -> "AdaGrad":
        return AdaGrad(self.rate, self.l2 * weight, self.l1)

    def move_weight(self, cells: np.ndarray, index: int, gradient: float) -> None:
        history = _accumulate(cells, index * CELL + WEIGHT_HISTORY, gradient * gradient)
        step = self.rate / math.sqrt(history)
        store(cells, index * CELL, self.moved(item(cells, index * CELL), gradient, step))

    def factor_step(self, cells: np.ndarray, feature: int, energy: float) -> float:
        return self.rate / math.sqrt(_accumulate(cells, feature * CELL + FACTOR_HISTORY, energy))

    moved = Sgd.moved


@compiled_methods
class Ftrl(NamedTuple):
    """FTRL-Proximal (McMahan and others, 2013) for weights; proximal AdaGrad for factors."""

    rate: float
    l2: float
    l1: float

    def weighted(self, weight: float) -> "Ftrl":
        return Ftrl(self.rate, self.l2 * weight, self.l1)

    def move_weight(self, cells: np.ndarray, index: int, gradient: float) -> None:
        at = index * CELL
        weight, before = item(cells, at), math.sqrt(item(cells, at + WEIGHT_HISTORY))
        gradient += self.l2 * weight
        after = math.sqrt(_accumulate(cells, at + WEIGHT_HISTORY, gradient * gradient))
        pull = _accumulate(cells, at + FTRL_SUM, gradient - (after - before) / self.rate * weight)
        store(cells, at, (max(-self.l1, min(self.l1, pull)) - pull) * self.rate / after)

    def factor_step(self, cells: np.ndarray, feature: int, energy: float) -> tuple[float, float]:
        """The step, and the threshold for this row's share of the feature's history."""
        history = _accumulate(cells, feature * CELL + FACTOR_HISTORY, energy)
        step = self.rate / math.sqrt(history)
        return step, step * self.l1 * energy / history

    def moved(self, factors: Any, gradient: Any, step: tuple[float, float]) -> Any:
        factors = factors - (gradient + factors * self.l2) * step[0]
        return factors - clamp(factors, step[1])


def make_rule(solver: str, rate: float, l2: float, l1: float = 0.0) -> Any:
    return {"sgd": Sgd, "adagrad": AdaGrad, "ftrl": Ftrl}[solver](f32(rate), f32(l2), f32(l1))
