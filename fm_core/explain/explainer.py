"""Shapley values in closed form.

Every score is a sum of one-field and two-field terms. A field that a coalition leaves out takes
its average over the training rows. Field f then gets what it changes alone, plus half of each term
that needs both f and one other field.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch, row_of_entries, take_rows, values_of
from fm_core.encoding.encoder import Encoder
from fm_core.errors import OptionError
from fm_core.explain.terms import CrossTerms, FactorTerms, by_field
from fm_core.models.parameters import SCORE, Parameters

_BLOCK_CELLS = 1 << 19  # A block's largest array then stays in the cache.


class Explainer:
    """Splits scores among the encoder's fields.

    `inner_means` is what `measure_inner_means` returned in training. Without it, the pairs inside
    a field count as zero on average, which is exact for categories and linear numbers.
    """

    def __init__(
        self, encoder: Encoder, parameters: Parameters, inner_means: Sequence[float] | None = None
    ) -> None:
        self._parameters, fields = parameters, encoder.n_fields
        self._fields, self._fieldless = fields, encoder.sparse and fields == 1
        self._scale, self._centre = encoder.target.scale, encoder.target.centre
        self.names = [field.name for field in encoder.fields]
        self._terms: list[FactorTerms | CrossTerms] = []
        if parameters.spec.has_factors:
            self._terms.append(FactorTerms(parameters, encoder.means, fields))
        if parameters.crosses:
            self._terms.append(CrossTerms(parameters.crosses, parameters, encoder.means, fields))
        weights = parameters.linear[: len(encoder.means)].mean(axis=1, dtype=np.float64)
        self._average_alone = np.bincount(parameters.field_of, weights * encoder.means, fields)
        if inner_means is not None:
            self._average_alone = self._average_alone + np.array(inner_means)
        between = sum(terms.average.sum() for terms in self._terms) / 2
        self._baseline = float(parameters.bias.mean() + self._average_alone.sum() + between)

    def shapley(self, rows: CSRBatch) -> tuple[float, np.ndarray, np.ndarray]:
        """The baseline, contributions (rows, fields), and pair terms (rows, fields, fields).

        Pair terms are symmetric. Each is already in the contributions, half in each of its fields.
        """
        fields = self._fields
        if self._fieldless:
            raise OptionError(
                "This model reads numbered features that belong to no fields, so it has no field "
                "contributions. Train on named columns or a libffm file to explain predictions."
            )
        contributions = np.empty((rows.n_rows, fields))
        pair_terms = np.empty((rows.n_rows, fields, fields))
        for block, own, joint in self._blocks(rows):
            contributions[block], pair_terms[block] = own, joint
        return self._baseline, contributions, pair_terms

    def explain(self, rows: CSRBatch, predictions: np.ndarray, pairs: int) -> list[dict[str, Any]]:
        """Each row's explanation in the target's units, with its `pairs` strongest pair terms."""
        baseline, contributions, pair_terms = self.shapley(rows)
        baseline, names = float(baseline * self._scale + self._centre), self.names
        firsts, seconds = np.triu_indices(len(names), 1)
        by_row = contributions * self._scale, pair_terms[:, firsts, seconds] * self._scale
        return [
            {
                "prediction": prediction,
                "score": baseline + float(shares.sum()),
                "baseline": baseline,
                "contributions": dict(zip(names, shares.tolist(), strict=True)),
                "pairs": [
                    {
                        "fields": [names[firsts[at]], names[seconds[at]]],
                        "contribution": terms.item(at),
                    }
                    for at in np.argsort(-np.abs(terms), kind="stable")[:pairs]
                    if terms[at]
                ],
            }
            for prediction, shares, terms in zip(predictions.tolist(), *by_row, strict=True)
        ]

    def summary(self, rows: CSRBatch, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean size of each field's contribution, and of each pair's term.

        Both are in the target's units.
        """
        fields, shares = self._fields, weights / weights.sum(dtype=np.float64)
        importance, interactions = np.zeros(fields), np.zeros((fields, fields))
        for block, own, joint in self._blocks(rows):
            importance += shares[block] @ np.abs(own)
            interactions += np.tensordot(shares[block], np.abs(joint), 1)
        return importance * self._scale, interactions * self._scale

    def measure_inner_means(self, rows: CSRBatch, weights: np.ndarray) -> list[float]:
        """The mean over training rows of the pairs inside each field.

        A spline, a date or a list sets several features at once, and the mean of their products
        does not follow from the features' own means.
        """
        parts = self._parts(rows)
        amounts = self._parameters.linear[parts.indices].mean(axis=1) * values_of(parts)
        inner = self._alone(parts) - np.bincount(row_of_entries(parts), amounts, parts.n_rows)
        inner[np.diff(parts.indptr) < 2] = 0
        return np.average(inner.reshape(rows.n_rows, -1), axis=0, weights=weights).tolist()

    def _blocks(self, rows: CSRBatch) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Row numbers with their contributions and pair terms, a few rows at a time."""
        fields = self._fields
        size = 1 + _BLOCK_CELLS // (fields * max(fields, self._parameters.factors.shape[1]))
        for first in range(0, rows.n_rows, size):
            block = np.arange(first, min(first + size, rows.n_rows))
            taken = take_rows(rows, block)
            parts = self._parts(taken)
            own = self._alone(parts).reshape(-1, fields) - self._average_alone
            joint = np.zeros((len(block), fields, fields))
            for terms in self._terms:
                with_average, together = terms.split(taken, parts)
                own += with_average
                joint += together
            yield block, own + joint.sum(axis=2) / 2, joint

    def _parts(self, rows: CSRBatch) -> CSRBatch:
        # Only field-aware models heed the field that a libffm row writes beside a feature.
        if not len(rows.fields) or not self._parameters.spec.is_field_aware:
            rows = rows._replace(fields=self._parameters.field_of[rows.indices])
        return by_field(rows, self._fields)

    def _alone(self, parts: CSRBatch) -> np.ndarray:
        """The one-field terms: what each part scores with no other field beside it."""
        return self._parameters.score(parts)[SCORE] - self._parameters.bias.mean()
