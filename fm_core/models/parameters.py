"""A trained model's numbers, and the kernels that score rows with them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch, join_rows, take_rows, values_of
from fm_core.jit.compiler import inline, kernel, read_only
from fm_core.losses import Loss, Squared
from fm_core.models.base import ModelSpec
from fm_core.models.linear import linear_term
from fm_core.models.poly2 import FeatureCrosses

PREDICTION, SCORE, VARIANCE = range(3)
"""The rows of what `Parameters.score` returns."""
NOISE = "noise"
"""In a Gibbs model's solver state, the variance of the outcomes round the score."""
FEATURE_VARIANCES = "feature_variances"
"""In a compact model's state, the variance that each feature adds at x = 1, and then the bias's."""

_IDENTITY = Squared()
_Batch = tuple[CSRBatch, CSRBatch | None]
"""Rows, and their feature crosses if the model has any."""


@inline
def _crosses_term(linear: np.ndarray, crosses: CSRBatch | None, row: int, draw: int) -> float:
    if crosses is None:
        return 0.0
    return linear_term(linear, linear.shape[1], draw, crosses, row)


@kernel
def _score(
    model: Any, loss: Loss, linear: np.ndarray, bias: np.ndarray, batch: _Batch, out: np.ndarray
) -> None:
    """Fill `out` (3, rows) with the draws' mean prediction, and their scores' mean and variance."""
    rows, crosses = batch
    draws = len(bias)
    for row in range(out.shape[1]):
        predictions = scores = squares = 0.0
        for draw in range(draws):
            score = bias[draw] + model.score(linear, draws, rows, row, draw)
            score += _crosses_term(linear, crosses, row, draw)
            predictions += loss.inverse_link(score)
            scores += score
            squares += score * score
        out[PREDICTION, row], out[SCORE, row] = predictions / draws, scores / draws
        out[VARIANCE, row] = max(squares / draws - (scores / draws) ** 2, 0.0)


@kernel
def _score_draws(
    model: Any, linear: np.ndarray, batch: _Batch, draws: np.ndarray, scores: np.ndarray
) -> None:
    """Add to `scores` each row's score under its own draw, without the bias."""
    rows, crosses = batch
    for row in range(len(scores)):
        scores[row] += model.score(linear, linear.shape[1], rows, row, draws[row])
        scores[row] += _crosses_term(linear, crosses, row, draws[row])


def with_fields(rows: CSRBatch, field_of: np.ndarray) -> CSRBatch:
    """The rows with a field for each entry. A libffm row keeps those that it was written with."""
    return rows if len(rows.fields) else rows._replace(fields=field_of[rows.indices])


@dataclass(frozen=True)
class Parameters:
    """One set of weights for each posterior draw. Every solver but Gibbs leaves one draw.

    Attributes:
        spec: The model's form and size.
        field_of: uint16 (features). Each feature's field.
        bias: float64 (draws).
        linear: float32 (features + crosses, draws).
        factors: float32 (features, draws x width).
        field_weights: float32 (`spec.n_field_weights`, 1).
        crosses: The pairs of features that have a linear weight.
        state: What the solver needs to continue from here, by name.
    """

    spec: ModelSpec
    field_of: np.ndarray
    bias: np.ndarray
    linear: np.ndarray
    factors: np.ndarray
    field_weights: np.ndarray = field(default_factory=lambda: np.empty((0, 1), np.float32))
    crosses: FeatureCrosses | None = None
    state: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def draws(self) -> int:
        return len(self.bias)

    @property
    def is_compact(self) -> bool:
        """Whether this one draw was distilled from many."""
        return FEATURE_VARIANCES in self.state

    @cached_property
    def tables(self) -> tuple[np.ndarray, ...]:
        """The factors, field weights and linear weights, as kernels take them."""
        return tuple(map(read_only, (self.factors, self.field_weights, self.linear)))

    def shifted(self, amount: float) -> "Parameters":
        """The same tables, with `amount` added to every score."""
        return replace(self, bias=self.bias + amount)

    def score(
        self, rows: CSRBatch, loss: Loss = _IDENTITY, context: CSRBatch | None = None
    ) -> np.ndarray:
        """An array (3, rows) of each row's PREDICTION, SCORE and VARIANCE.

        The loss gives the link. With a `context` of one row, every row is scored as if it also
        held those entries.
        """
        if context is not None and self.spec.is_field_aware:
            rows = join_rows(take_rows(context, np.zeros(rows.n_rows, np.intp)), rows)
            context = None
        model, bias = self._shared_kernel, self.bias
        if context is not None or not self.spec.is_thread_safe:
            model = self._new_kernel()
        if context is not None:
            context = with_fields(context, self.field_of)
            bias = self._absorb(context, model)
        out = np.empty((3, len(rows.indptr) - 1))
        _score(model, loss, self.tables[2], bias, self._batch(rows, context), out)
        return out

    def score_draws(self, rows: CSRBatch, draws: np.ndarray) -> np.ndarray:
        """The score of each row r under the one draw `draws[r]`."""
        scores = self.bias[draws]
        _score_draws(self._new_kernel(), self.tables[2], self._batch(rows, None), draws, scores)
        return scores

    def _batch(self, rows: CSRBatch, context: CSRBatch | None) -> _Batch:
        if self.crosses or self.spec.is_field_aware:
            rows = with_fields(rows, self.field_of)
        if not self.crosses:
            return rows, None
        return rows, self.crosses.of(rows) if context is None else self.crosses.of(rows, context)

    def _new_kernel(self) -> Any:
        return self.spec.bind(self.tables[0], self.tables[1])

    _shared_kernel = cached_property(_new_kernel)

    def _absorb(self, context: CSRBatch, model: Any) -> np.ndarray:
        """Give the kernel the context, and return the bias plus the context's own score."""
        own = self.crosses.expand(context) if self.crosses else context
        bias = self.bias + values_of(own).astype(np.float64) @ self.linear[own.indices]
        terms = self.factors[context.indices] * values_of(context)[:, None]
        return bias + self.spec.set_context(model, terms).reshape(self.draws, -1).sum(axis=1)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached kernel behind when the parameters are sent to a Dask worker."""
        return {name: vars(self)[name] for name in self.__dataclass_fields__}
