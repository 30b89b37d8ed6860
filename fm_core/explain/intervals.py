"""Intervals from a Gibbs model's draws, or from the variances that a compact model keeps of them.

A fallback scores an unseen value as a typical one, but the real value could be like any other of
its field. So the variance of such a row is a Monte Carlo estimate: each sample takes one posterior
draw, and puts one of the field's known values in the fallback's place.
"""

from statistics import NormalDist

import numpy as np

from fm_core import defaults
from fm_core.compaction.uncertainty import SWAP_VARIANCES, posterior_means, score_variances
from fm_core.data.csr import (
    CSRBatch,
    entries,
    row_of_entries,
    stack_rows,
    take_rows,
    value_at,
    values_of,
)
from fm_core.encoding.encoder import Encoder
from fm_core.errors import OptionError
from fm_core.explain.outcome_quantiles import OutcomeQuantiles
from fm_core.jit.compiler import kernel
from fm_core.losses import Loss
from fm_core.models.parameters import (
    FEATURE_VARIANCES,
    NOISE,
    PREDICTION,
    SCORE,
    VARIANCE,
    Parameters,
)

_SAMPLES = defaults.INTERVAL_SAMPLES
_BLOCK_ENTRIES = 1 << 18  # The samples that are held at once have this many entries.
_QUANTILES = (np.arange(_SAMPLES) + 0.5) / _SAMPLES


@kernel
def _substitute(
    rows: CSRBatch, first_substitute: np.ndarray, substitutes: CSRBatch, out: CSRBatch
) -> None:
    """Write each row `_SAMPLES` times, with a different substitute for its fallbacks each time."""
    at, values = 0, out.values
    for row in range(len(rows.indptr) - 1):
        for sample in range(_SAMPLES):
            for entry in entries(rows, row):
                first, x = first_substitute[rows.indices[entry]], value_at(rows.values, entry)
                if first < 0:
                    out.indices[at], values[at] = rows.indices[entry], x  # type: ignore[index]
                    at += 1
                    continue
                for part in entries(substitutes, first + sample):
                    out.indices[at] = substitutes.indices[part]
                    values[at] = x * value_at(substitutes.values, part)  # type: ignore[index]
                    at += 1
            out.indptr[row * _SAMPLES + sample + 1] = at


class Intervals:
    """Prediction intervals for a regression, and credible intervals for a probability."""

    def __init__(self, encoder: Encoder, parameters: Parameters, loss: Loss) -> None:
        if NOISE not in parameters.state:
            raise OptionError("Only a Gibbs model gives intervals. Train with solver gibbs.")
        self._target, self._parameters, self._loss = encoder.target, parameters, loss
        self._first_substitute = np.full(encoder.n_features, -1, np.int32)
        parts = [CSRBatch(np.zeros(1, np.int64), np.empty(0, np.uint32))]
        rng, untrained = np.random.default_rng(0), set(encoder.untrained_fallbacks.tolist())
        for field in encoder.fields:
            # A missing value that training saw has a weight of its own, like any other value.
            unseen = [field.fallback] * (field.fallback >= 0)
            unseen += [field.missing] * (field.missing in untrained)
            if unseen and (
                cells := field.typical_cells(_QUANTILES, encoder.means, parameters.linear)
            ):
                self._first_substitute[unseen] = (len(parts) - 1) * _SAMPLES
                parts.append(take_rows(cells, rng.permutation(_SAMPLES)))
        substitutes = stack_rows(parts)
        self._substitutes = substitutes._replace(values=values_of(substitutes))
        self._longest = int(np.diff(substitutes.indptr).max(initial=1))

    def ends(self, rows: CSRBatch, level: float) -> np.ndarray:
        """Low and high ends, taking the posterior of each row's score as normal."""
        if not 0 < level < 1:
            raise OptionError("interval must lie between 0 and 1, such as 0.9.")
        scored, lost = self._parameters.score(rows, self._loss), self._lost_variances(rows)
        affected = np.unique(row_of_entries(rows)[self._first_substitute[rows.indices] >= 0])
        sample_entries = np.diff(rows.indptr)[affected].cumsum() * _SAMPLES
        cuts = np.flatnonzero(np.diff(sample_entries // _BLOCK_ENTRIES)) + 1
        for block in np.split(affected, cuts) if len(affected) else ():
            scored[VARIANCE, block], lost[block] = self._sampled_variances(take_rows(rows, block))
        if quantiles := OutcomeQuantiles.of(self._parameters.state):
            return self._from_quantiles(quantiles, scored, affected, level)
        low, high = (
            posterior_means(self._loss, scored[SCORE] + side * np.sqrt(scored[VARIANCE]), lost)
            for side in (-1, 1)
        )
        variances = ((high - low) / 2) ** 2 + lost + self._parameters.state[NOISE][0]
        spread = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(variances)
        ends = (low + high)[:, None] / 2 + spread[:, None] * [-1, 1]
        return self._target.decode(self._loss.predictions(ends))

    def _from_quantiles(
        self, quantiles: OutcomeQuantiles, scored: np.ndarray, unseen: np.ndarray, level: float
    ) -> np.ndarray:
        """The ends for a count or an amount. The rows `unseen` are widened in quadrature."""
        predictions = self._target.decode(scored[PREDICTION])
        ends, centres = quantiles.ends(predictions, level), predictions[unseen, None]
        reach = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(scored[VARIANCE, unseen, None])
        moved = self._target.decode(
            self._loss.predictions(scored[SCORE, unseen, None] + reach * [-1, 1])
        )
        ends[unseen] = centres + np.hypot(ends[unseen] - centres, moved - centres) * [-1, 1]
        return ends.clip(*self._target.bounds or (0, None))

    def _lost_variances(self, rows: CSRBatch) -> np.ndarray:
        """The variance of each row's score among the draws that a compact model no longer has."""
        feature_variances = self._parameters.state.get(FEATURE_VARIANCES)
        if feature_variances is None:
            return np.zeros(rows.n_rows)
        return score_variances(feature_variances, rows)

    def _sampled_variances(self, rows: CSRBatch) -> tuple[np.ndarray, np.ndarray]:
        """The variance of each row's samples, and the mean of their lost variances."""
        room = len(rows.indices) * _SAMPLES * self._longest
        indptr = np.zeros(rows.n_rows * _SAMPLES + 1, np.int64)
        ids, values = np.empty(room, np.uint32), np.empty(room, np.float32)
        _substitute(rows, self._first_substitute, self._substitutes, CSRBatch(indptr, ids, values))
        samples = CSRBatch(indptr, ids[: indptr[-1]], values[: indptr[-1]])
        draws = np.tile(np.arange(_SAMPLES) % self._parameters.draws, rows.n_rows)
        scores = self._parameters.score_draws(samples, draws).reshape(-1, _SAMPLES)
        lost = self._lost_variances(samples).reshape(-1, _SAMPLES).mean(axis=1)
        if self._parameters.is_compact:
            replaced = self._first_substitute[rows.indices] >= 0
            fields = self._parameters.field_of[rows.indices[replaced]]
            added = self._parameters.state[SWAP_VARIANCES][fields]
            lost += np.bincount(row_of_entries(rows)[replaced], added, rows.n_rows)
        return scores.var(axis=1), lost
