"""Encoded rows with their targets and weights."""

from dataclasses import dataclass

import numpy as np

from fm_core.data.csr import CSRBatch, stack_rows, take_rows


@dataclass(frozen=True)
class Dataset:
    """The encoded rows that a solver trains on."""

    rows: CSRBatch
    targets: np.ndarray
    """The float32 target of each row: 0 or 1, or a standardised number."""
    weights: np.ndarray
    """The float32 sample weight of each row."""

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def nbytes(self) -> int:
        arrays = (*self.rows, self.targets, self.weights)
        return sum(array.nbytes for array in arrays if array is not None)

    def take(self, chosen: np.ndarray) -> "Dataset":
        """Copy the rows whose numbers are in `chosen`, in that order."""
        return Dataset(take_rows(self.rows, chosen), self.targets[chosen], self.weights[chosen])

    def head(self, count: int) -> "Dataset":
        """Return the first `count` rows."""
        return self if count >= len(self) else self.take(np.arange(count))


def stack(*parts: Dataset) -> Dataset:
    """Concatenate the rows of several datasets."""
    if len(parts) == 1:
        return parts[0]
    return Dataset(
        stack_rows([part.rows for part in parts]),
        np.concatenate([part.targets for part in parts]),
        np.concatenate([part.weights for part in parts]),
    )
