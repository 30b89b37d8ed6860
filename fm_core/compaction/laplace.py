"""A diagonal Gaussian posterior round a compact model, for an update that lacks the old rows.

A weight's precision is its prior's, plus its feature's evidence times the curvature that one row of
its group brings. The model stores those two. The priors come from its weights, by empirical Bayes.
"""

from dataclasses import replace

import numpy as np

from fm_core import defaults
from fm_core.compaction.student import curvatures
from fm_core.compaction.uncertainty import SWAP_VARIANCES
from fm_core.data.csr import as_matrix, row_of_entries, values_of
from fm_core.data.dataset import Dataset
from fm_core.models.parameters import FEATURE_VARIANCES, NOISE, SCORE, Parameters
from fm_core.solvers.bayes.draws import FACTOR_PRECISIONS, LAST_DRAWS, WEIGHT_PRECISIONS
from fm_core.solvers.feature_space import FeatureSpace

EVIDENCE = "evidence"
"""In a compact model's state, each feature's weighted sum of x squared over the training rows."""
CHOICES = "compact_choices"
"""There too, what validation chose: the factor on the variances, and the scale of the start."""
CURVATURES = "curvatures"
"""There too, one row's mean curvature (groups, 1 + rank) in a weight and each factor, at x = 1."""

_SAMPLE_FLOATS = 1 << 20
_PRIOR_ITERATIONS = 6
_SMALLEST = 1e-8


def _evidence(data: Dataset, n_features: int) -> np.ndarray:
    terms = values_of(data.rows) ** 2 * np.repeat(data.weights, np.diff(data.rows.indptr))
    return np.bincount(data.rows.indices, terms, n_features).astype(np.float32)


def likelihood_state(
    student: Parameters, space: FeatureSpace, data: Dataset
) -> dict[str, np.ndarray]:
    """What a compact model keeps of its shuffled training rows, for `LaplacePosterior`."""
    from scipy.sparse import csr_array

    factors = student.factors[:, : student.spec.rank]
    sample = data.head(1 + int(_SAMPLE_FLOATS / (space.row_length * (1 + factors.shape[1]))))
    rows, x, row_of = sample.rows, values_of(sample.rows), row_of_entries(sample.rows)
    sums = as_matrix(rows, space.n_features, np.float32) @ factors
    others = sums[row_of] - factors[rows.indices] * x[:, None]
    terms = np.column_stack([np.ones_like(x), others**2])
    terms *= curvatures(space.loss, student.score(rows)[SCORE], sample.targets)[row_of, None]
    places = space.group_of[rows.indices], np.arange(len(x))
    shares = csr_array((x * x, places), shape=(len(space.role_of), len(x)))
    # One average entry stands in for a group that the sample lacks.
    average = terms.sum(axis=0) / max(len(x), 1)
    by_group = (shares @ terms + average) / (shares.sum(axis=1)[:, None] + 1)
    return {EVIDENCE: _evidence(data, space.n_features), CURVATURES: by_group.astype(np.float32)}


def grown(table: np.ndarray, n_features: int) -> np.ndarray:
    """A copy of the table, with zeros for new features."""
    return np.pad(table, [(0, n_features - len(table)), *[(0, 0)] * (table.ndim - 1)])


def _prior(values: np.ndarray, likelihoods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the precision of each column, by MacKay's fixed point.

    `values` are posterior means, so they have shrunk by a share that their `likelihoods` give.
    """
    if len(values) < 2:
        return np.zeros(values.shape[1]), np.full(values.shape[1], 1 / defaults.NEW_GROUP_VARIANCE)
    scatter = values.var(axis=0) * len(values) + _SMALLEST
    precision = len(values) / scatter
    for _ in range(_PRIOR_ITERATIONS):
        precision = ((likelihoods / (likelihoods + precision)).sum(axis=0) + 1) / scatter
    return values.mean(axis=0), precision


class LaplacePosterior:
    """`start` has every feature of `space`, and the precisions that ALS takes as its prior."""

    def __init__(self, student: Parameters, space: FeatureSpace) -> None:
        self._student, self._space, rank = student, space, student.spec.rank
        self._evidence = grown(student.state[EVIDENCE], space.n_features)
        values = grown(np.hstack([student.linear, student.factors[:, :rank]]), space.n_features)
        # ALS gives a number's noise the variance 1, so every precision is scaled to match.
        noise = float(student.state[NOISE][0]) or 1.0
        by_group = student.state[CURVATURES]
        new_groups = (0, len(space.role_of) - len(by_group))
        by_group = np.pad(by_group, [new_groups, (0, 0)], "mean")
        precisions = self._evidence[:, None] * by_group[space.group_of]
        is_new = np.arange(space.n_features) >= len(student.field_of)
        for members in self._groups():
            peers = members[self._evidence[members] > 0]
            peers = peers[:: 1 + len(peers) // defaults.NEW_FEATURE_PEERS]
            mean, precision = _prior(values[peers], precisions[peers] / noise)
            values[members[is_new[members]]] = mean
            precisions[members] += precision * noise * defaults.LAPLACE_CAUTION
        spec = replace(student.spec, n_fields=int(space.field_of.max()) + 1)
        start = space.point_estimate(spec, student.bias[0], values[:, 0], values[:, 1:])
        state = {
            WEIGHT_PRECISIONS: precisions[None, :, 0],
            FACTOR_PRECISIONS: precisions[None, :, 1:],
        }
        self.start = replace(start, state=state)

    def compact(self, moved: Parameters, data: Dataset) -> Parameters:
        """The compact model, once ALS has `moved` the start on the rows `data`.

        A feature's variance falls as its precision rises. A new one starts as its group's widest.
        """
        old, size = self._student.state, self._space.n_features
        variances = grown(old[FEATURE_VARIANCES][:-1], size)
        for members in self._groups():
            untrained = members[self._evidence[members] == 0]
            variances[untrained] = np.quantile(variances[members], defaults.NEW_FEATURE_QUANTILE)
        evidence = self._evidence + _evidence(data, size)
        before, after = (model.state[WEIGHT_PRECISIONS][0] for model in (self.start, moved))
        variances *= (evidence > 0) * before / after
        variances = np.append(variances, old[FEATURE_VARIANCES][-1])
        kept = {
            name: old[name] for name in (NOISE, SWAP_VARIANCES, CHOICES, CURVATURES, *LAST_DRAWS)
        }
        return replace(moved, state=kept | {FEATURE_VARIANCES: variances, EVIDENCE: evidence})

    def _groups(self) -> list[np.ndarray]:
        group_of = self._space.group_of
        ends = np.bincount(group_of).cumsum()[:-1]
        return list(filter(len, np.split(np.argsort(group_of, kind="stable"), ends)))
