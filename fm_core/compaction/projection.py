"""A first student, by a truncated singular value decomposition of the draws' factors.

The mean score of D draws of rank k is the score of one FM of rank D x k. Much of that rank is the
noise of single draws, so its few strongest directions carry most of the score.
"""

import numpy as np

from fm_core.data.csr import CSRBatch, values_of
from fm_core.jit.simd import aligned_zeros
from fm_core.models.parameters import Parameters

_SAMPLED_FEATURES = 4096
_SPARE_DIRECTIONS, _POWER_ITERATIONS = 16, 2
_BLOCK_FLOATS = 1 << 20


class Projection:
    """Projects a teacher's factors, weighting each feature by how much the rows use it."""

    def __init__(self, teacher: Parameters, rows: CSRBatch) -> None:
        self._teacher, x, size = teacher, values_of(rows), len(teacher.field_of)
        self._means = (np.bincount(rows.indices, x, size) / rows.n_rows).astype(np.float32)
        # A systematic sample bounds the cost, however many features there are.
        cumulative = np.bincount(rows.indices, x * x, size).cumsum()
        points = (np.arange(_SAMPLED_FEATURES) + 0.5) / _SAMPLED_FEATURES * cumulative[-1]
        sampled, counts = np.unique(np.searchsorted(cumulative, points), return_counts=True)
        self._sample = teacher.factors[sampled]
        self._sample *= np.sqrt(counts, dtype=np.float32)[:, None]

    def student(self, rank: int) -> Parameters:
        """One FM of this rank. Its bias is left at zero."""
        teacher = self._teacher
        spec = type(teacher.spec)(rank, teacher.spec.n_fields)
        factors, linear = aligned_zeros(len(teacher.field_of), spec.width), teacher.linear.mean(1)
        if rank:
            basis = self._basis(rank)
            factors[:, : basis.shape[1]] = teacher.factors @ (basis / teacher.draws**0.5)
            linear += self._lost_against_average_row(basis)
        return Parameters(spec, teacher.field_of, np.zeros(1), linear[:, None], factors)

    def _basis(self, rank: int) -> np.ndarray:
        """The top right singular vectors (floats, rank), by randomised subspace iteration."""
        sample, shape = self._sample, (self._sample.shape[1], rank + _SPARE_DIRECTIONS)
        basis = np.random.default_rng(0).standard_normal(shape, np.float32)
        for _ in range(_POWER_ITERATIONS):
            basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
        projected = sample @ basis
        return basis @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1][:, :rank]

    def _lost_against_average_row(self, basis: np.ndarray) -> np.ndarray:
        """What the dropped directions add to a feature's score beside the other fields' means.

        That part of the pair terms is linear, so the linear weights can keep it.
        """
        from scipy.sparse import csr_array

        factors, field_of = self._teacher.factors, self._teacher.field_of
        by_field = csr_array((self._means, (field_of, np.arange(len(field_of))))) @ factors
        others = by_field.sum(axis=0) - by_field if len(by_field) > 1 else by_field
        dropped = (others - others @ basis @ basis.T) / self._teacher.draws
        size = 1 + _BLOCK_FLOATS // factors.shape[1]
        blocks = [slice(first, first + size) for first in range(0, len(factors), size)]
        return np.hstack(
            [np.einsum("ij,ij->i", factors[at], dropped[field_of[at]]) for at in blocks]
        )
