"""The transfer set: the rows on which the student imitates the teacher.

The training rows alone would leave the student free on every pair of values that they lack. So
most rows are recombined: a training row, with one field taken from another. That also makes the
student credit each effect to the same field as the teacher, which unseen ids depend on.
"""

from typing import NamedTuple

import numpy as np

from fm_core.compaction.teacher import label
from fm_core.data.csr import CSRBatch, entries, row_of_entries, value_at
from fm_core.jit.compiler import kernel
from fm_core.losses import Loss
from fm_core.models.parameters import PREDICTION, VARIANCE, Parameters

_NO_FIELD = -1


class Shard(NamedTuple):
    """Shuffled rows, with the teacher's prediction and the variance of its score for each.

    `origins` has the number of each training row, and -1 for a recombined row. `swapped` has
    the field that a recombined row took from another, and -1 for a training row.
    """

    rows: CSRBatch
    origins: np.ndarray
    swapped: np.ndarray
    predictions: np.ndarray
    variances: np.ndarray


class TransferSet(NamedTuple):
    """The shards, and the teacher's labels for the training rows in their first order."""

    shards: list[Shard]
    predictions: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, shards: list[Shard], n_rows: int) -> "TransferSet":
        labels = np.empty((2, n_rows + 1), np.float32)  # Recombined rows go to the spare place.
        for shard in shards:
            labels[:, shard.origins] = shard.predictions, shard.variances
        return cls(shards, *labels[:, :-1])

    def variances_by_swapped_field(self, n_fields: int) -> np.ndarray:
        """The teacher's mean variance on the rows that were recombined in each field, or 0."""
        places = np.hstack([shard.swapped for shard in self.shards]) + 1
        sums = np.bincount(places, np.hstack([s.variances for s in self.shards]), n_fields + 1)
        return (sums / np.bincount(places, minlength=n_fields + 1).clip(1))[1 : n_fields + 1]


@kernel
def _swap_fields(rows: CSRBatch, field_of_entry: np.ndarray, plan: tuple, out: tuple) -> None:
    """Write row `firsts[r]`, with the field `swapped[r]` from row `seconds[r]`, for each r."""
    (firsts, seconds, swapped), (indptr, indices, values) = plan, out
    at = 0
    for row in range(len(firsts)):
        for source, is_donor in ((firsts[row], False), (seconds[row], True)):
            for entry in entries(rows, source):
                indices[at], values[at] = rows.indices[entry], value_at(rows.values, entry)
                at += (field_of_entry[entry] == swapped[row]) == is_donor
        indptr[row + 1] = at


class Recombiner:
    """Makes new rows from training rows."""

    def __init__(self, rows: CSRBatch, field_of: np.ndarray) -> None:
        self._rows, self._lengths = rows, np.diff(rows.indptr)
        if field_of.any():
            self._field_of_entry = field_of[rows.indices]
        else:  # Rows of libsvm have one field. An entry's place in its row says more.
            places = np.arange(len(rows.indices)) - rows.indptr[row_of_entries(rows)]
            self._field_of_entry = places.astype(np.uint16)
        self._n_fields = int(self._field_of_entry.max(initial=0)) + 1

    def random_fields(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self._n_fields, size=count)

    def rows(self, firsts: np.ndarray, swapped: np.ndarray, rng: np.random.Generator) -> CSRBatch:
        """The training rows `firsts`, each with its field in `swapped` from a random row."""
        seconds = rng.integers(len(self._lengths), size=len(firsts))
        room = self._lengths[firsts].sum() + self._lengths[seconds].sum() + 1
        indptr = np.zeros(len(firsts) + 1, np.int64)
        indices, values = np.empty(room, np.uint32), np.empty(room, np.float32)
        plan = firsts, seconds, swapped
        _swap_fields(self._rows, self._field_of_entry, plan, (indptr, indices, values))
        kept_values = None if self._rows.values is None else values[: indptr[-1]]
        return CSRBatch(indptr, indices[: indptr[-1]], kept_values)

    def shard(
        self, teacher: Parameters, loss: Loss, own: np.ndarray, extra: int, rng: np.random.Generator
    ) -> Shard:
        """The training rows `own`, and `extra` rows that are recombined from them."""
        order = rng.permutation(len(own) + extra)
        firsts, is_swapped = rng.permutation(own)[order % len(own)], order >= len(own)
        swapped = np.where(is_swapped, self.random_fields(len(order), rng), _NO_FIELD)
        rows = self.rows(firsts, swapped, rng)
        labels = label(teacher, loss, rows).astype(np.float32)
        origins = np.where(is_swapped, -1, firsts)
        return Shard(rows, origins, swapped, labels[PREDICTION], labels[VARIANCE])
