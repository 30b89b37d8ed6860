"""A trained model's numbers, and the one kernel that scores rows with them."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, join_rows, take_rows, values_of
from fm_core.jit.compiler import inline, kernel
from fm_core.jit.simd import LINE, aligned_zeros, padded
from fm_core.models.ffm import FFM, QUAD
from fm_core.models.fm import FM
from fm_core.models.fwfm import FwFM
from fm_core.models.linear import Linear, linear_term
from fm_core.models.poly2 import FeatureCrosses
from fm_core.options import ModelKind

IDENTITY, LOGISTIC, PROBIT = range(3)
PREDICTION, SCORE, VARIANCE = range(3)  # the rows of what `Parameters.score` returns
FIELD_AWARE = ("ffm", "fwfm")


class ModelSpec(NamedTuple):
    """What decides the layout of a model's factors."""

    kind: ModelKind
    rank: int
    fields: int

    @property
    def width(self) -> int:
        """Floats in a feature's row, for one draw."""
        if self.kind == "ffm":
            return padded(self.fields * padded(self.rank, QUAD))
        return padded(self.rank)

    def live_lanes(self) -> np.ndarray:
        """Which floats of a row are factors. The others are padding and stay zero."""
        lanes = np.arange(self.width)
        if self.kind != "ffm":
            return lanes < self.rank
        block = padded(self.rank, QUAD)
        return (lanes % block < self.rank) & (lanes < self.fields * block)

    def bind(
        self, factors: np.ndarray, couplings: np.ndarray, learning: CSRBatch | None = None
    ) -> Any:
        """The model over these tables, with scratch space for one thread that learns those rows."""
        width, fields = self.width, self.fields
        if self.kind == "fm":
            context, sums = aligned_zeros(factors.shape[1]), aligned_zeros(width + 1)
            return FM(factors, None if width == LINE else width, context, sums)
        if self.kind == "ffm":
            longest = 0 if learning is None else np.diff(learning.indptr).max(initial=0)
            block = padded(self.rank, QUAD)
            return FFM(factors, None if block == QUAD else block, aligned_zeros(2 * longest + 2))
        if self.kind == "fwfm":
            sums, mixed = aligned_zeros(2, fields, width)
            return FwFM(factors, width, couplings, sums, mixed, aligned_zeros(fields))
        return Linear()


@inline
def linked(link: int, score: float) -> float:
    if link == LOGISTIC:
        return 1 / (1 + math.exp(-score))
    return 0.5 * math.erfc(-score / math.sqrt(2)) if link == PROBIT else score


@kernel
def _score(
    model: Any, linear: np.ndarray, bias: np.ndarray, rows: CSRBatch, pairs: CSRBatch | None,
    link: int, out: np.ndarray,
) -> None:  # fmt: skip
    """Fill out (3, rows): over the draws, the mean of link(score), the mean score, its variance."""
    draws = len(bias)
    for row in range(out.shape[1]):
        predictions = scores = squares = 0.0
        for draw in range(draws):
            score = bias[draw] + model.score(linear, draws, rows, row, draw)
            if pairs is not None:
                score += linear_term(linear, draws, draw, pairs, row)
            predictions += linked(link, score)
            scores += score
            squares += score * score
        out[PREDICTION, row], out[SCORE, row] = predictions / draws, scores / draws
        out[VARIANCE, row] = max(squares / draws - (scores / draws) ** 2, 0.0)


@kernel
def _score_draws(
    model: Any,
    linear: np.ndarray,
    rows: CSRBatch,
    pairs: CSRBatch | None,
    draws: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add each row's score under its own draw, but for the bias, to `scores`."""
    for row in range(len(scores)):
        scores[row] += model.score(linear, linear.shape[1], rows, row, draws[row])
        if pairs is not None:
            scores[row] += linear_term(linear, linear.shape[1], draws[row], pairs, row)


def _read_only(array: np.ndarray) -> np.ndarray:
    # Mapped arrays are read-only, and Numba would compile a second kernel for writable ones.
    view = array.view()
    view.flags.writeable = False
    return view


def with_fields(rows: CSRBatch, field_of: np.ndarray) -> CSRBatch:
    return rows if len(rows.fields) else rows._replace(fields=field_of[rows.indices])


@dataclass(frozen=True)
class Parameters:
    """One set of weights for each posterior draw. Every solver but Gibbs leaves one draw."""

    shape: ModelSpec
    field_of: np.ndarray  # uint16 (features)
    bias: np.ndarray  # float64 (draws)
    linear: np.ndarray  # (features + pairs, draws)
    factors: np.ndarray  # (features, draws x width)
    couplings: np.ndarray = field(default_factory=lambda: np.empty((0, 1), np.float32))
    pairs: FeatureCrosses | None = None
    state: dict[str, np.ndarray] = field(default_factory=dict)  # what a solver needs to go on

    @property
    def draws(self) -> int:
        return len(self.bias)

    @cached_property
    def tables(self) -> tuple[np.ndarray, ...]:
        return tuple(map(_read_only, (self.factors, self.couplings, self.linear)))

    def shifted(self, amount: float) -> "Parameters":
        """The same tables, with `amount` added to every score."""
        return replace(self, bias=self.bias + amount)

    def score(
        self, rows: CSRBatch, link: int = IDENTITY, context: CSRBatch | None = None
    ) -> np.ndarray:
        """Rows PREDICTION, SCORE and VARIANCE, of each row joined to the one row `context`."""
        if context is not None and self.shape.kind in FIELD_AWARE:
            rows = join_rows(take_rows(context, np.zeros(rows.n_rows, np.intp)), rows)
            context = None
        if self.pairs or self.shape.kind in FIELD_AWARE:
            rows = with_fields(rows, self.field_of)
        model, bias = self._for_any_thread
        if context is not None or self.shape.kind == "fwfm":
            model, bias = self._bind()
        if context is None:
            pairs = self.pairs.of(rows) if self.pairs else None
        else:
            context = with_fields(context, self.field_of)
            pairs = self.pairs.of(rows, context) if self.pairs else None
            self._absorb(context, model, bias)
        out = np.empty((3, len(rows.indptr) - 1))
        _score(model, self.tables[2], bias, rows, pairs, link, out)
        return out

    def score_draws(self, rows: CSRBatch, draws: np.ndarray) -> np.ndarray:
        """The score of row r under the one draw `draws[r]`."""
        if self.pairs or self.shape.kind in FIELD_AWARE:
            rows = with_fields(rows, self.field_of)
        pairs, (model, bias) = self.pairs.of(rows) if self.pairs else None, self._bind()
        scores = bias[draws]
        _score_draws(model, self.tables[2], rows, pairs, draws, scores)
        return scores

    def _bind(self) -> tuple[Any, np.ndarray]:
        factors, couplings, _ = self.tables
        return self.shape.bind(factors, couplings), self.bias.copy()

    @cached_property
    def _for_any_thread(self) -> tuple[Any, np.ndarray]:
        """Only an FwFM reads its scratch space while it scores, so threads can share the others."""
        return self._bind()

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}  # not the caches

    def _absorb(self, context: CSRBatch, model: Any, bias: np.ndarray) -> None:
        """Add the context's own score to `bias`, and give the model its factor sums."""
        own = self.pairs.expand(context) if self.pairs else context
        bias += values_of(own).astype(np.float64) @ self.linear[own.indices]
        if self.shape.kind == "fm":
            terms = self.factors[context.indices] * values_of(context)[:, None]
            model.context[:] = terms.sum(axis=0)
            pairs = model.context.astype(np.float64) ** 2 - (terms.astype(np.float64) ** 2).sum(0)
            bias += pairs.reshape(self.draws, -1).sum(axis=1) / 2
