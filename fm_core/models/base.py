"""The interface of a model. Every score is a bias, a linear term and the model's interactions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fm_core.jit.simd import LINE, padded
from fm_core.solver_names import ONLINE_SOLVERS, Solver


@dataclass(frozen=True)
class ModelSpec(ABC):
    """A model's form at one size: the shapes of its tables, its kernel and its pair terms.

    Defining a subclass registers it under its `name`. Its kernel is a named tuple over the tables
    and scratch space, with two compiled methods:

    - `score(weights, stride, rows, row, draw)` returns one row's score under one posterior draw,
      without the bias. The linear weights are column `draw` of a table with `stride` columns.
    - `learn(rows, row, gradient, optimizer, state)` takes one step on the weights and factors of
      the row just scored. `gradient` is the loss's derivative by the score, and `state` holds the
      linear weights with their optimizer state.
    """

    rank: int
    n_fields: int

    by_name: ClassVar[dict[str, type["ModelSpec"]]] = {}

    name: ClassVar[str]
    solvers: ClassVar[tuple[Solver, ...]] = ONLINE_SOLVERS
    has_factors: ClassVar[bool] = True
    online_rank: ClassVar[int] = 16
    """The rank at which an online solver's search starts."""
    is_field_aware: ClassVar[bool] = False
    """Whether the kernel reads each entry's field."""
    crosses_features: ClassVar[bool] = False
    """Whether each pair of features that training saw becomes one more linear feature."""
    scores_each_pair: ClassVar[bool] = False
    """Whether the cost of a row grows with the square of its entries."""
    is_thread_safe: ClassVar[bool] = True
    """Whether threads can score with one kernel, because it never reads its scratch space."""

    def __init_subclass__(cls) -> None:
        ModelSpec.by_name[cls.name] = cls

    @abstractmethod
    def bind(self, factors: np.ndarray, field_weights: np.ndarray, longest_row: int = 0) -> Any:
        """The kernel over these tables, with scratch space for one thread.

        To learn, and not only to score, it needs the number of entries in the longest row.
        """

    @property
    def width(self) -> int:
        """The floats in a feature's row of the factor table, for one draw and with padding."""
        return padded(self.rank)

    @property
    def factor_shape(self) -> tuple[int, ...]:
        """The shape in which users see one feature's factors."""
        return (-1,)

    @property
    def n_field_weights(self) -> int:
        """The rows of the table of weights for pairs of fields."""
        return 0

    def factor_mask(self) -> np.ndarray:
        """Which floats of a row are factors. The others are padding, and stay zero."""
        return np.arange(self.width) < self.rank

    def field_weight_matrix(self, field_weights: np.ndarray) -> np.ndarray:
        """The number that scales the pair terms of each two fields."""
        return np.ones((self.n_fields, self.n_fields))

    def field_products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The pair terms (rows, fields, fields) of two sums of v x (rows, fields, floats)."""
        return left @ right.swapaxes(1, 2)

    def cache_lines(self, row_length: float) -> float:
        """The cache lines that scoring a row of so many entries reads."""
        return row_length * max(1, self.width / LINE)

    def learning_cost(self, row_length: float) -> float:
        """The cost of one online step, in the units of `cache_lines`."""
        return self.cache_lines(row_length)

    def set_context(self, kernel: Any, terms: np.ndarray) -> np.ndarray:
        """Make the kernel score every row as if it also held some shared entries.

        `terms` (entries, floats) holds their v x. The result is the sum of the pairs among those
        entries, for each float. Field-aware models are instead given rows that hold the entries.
        """
        return np.zeros(0)
