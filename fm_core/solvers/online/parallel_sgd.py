"""Deterministic parallel SGD: one epoch on several workers, with the same result every time.

Shards are learned in rounds, one shard to a worker. No two workers write the same weight. Each
learns in its own copies, which lie in spare rows after the end of the table, and `averaging` merges
them when the round is over. Threads copy only the features that two shards of the round share.
A cluster's workers are sent all the features that their shard holds.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fm_core import defaults
from fm_core.data.csr import indptr_of
from fm_core.data.dataset import Dataset
from fm_core.jit.compiler import f32, kernel
from fm_core.losses import Loss
from fm_core.parallel.workers import Handle, ThreadWorkers, Workers, identity
from fm_core.solvers.online.averaging import Copies, copy_rows, merge
from fm_core.solvers.online.epochs import Epoch
from fm_core.solvers.online.learner import Learner
from fm_core.solvers.online.optimizers import SGD

_Learned = tuple[float, int, Learner]
"""A shard's summed loss, its number of rows, and the learner that has learned it."""


@kernel
def _mark(indices: np.ndarray, marks: np.ndarray) -> None:
    """marks[indices] = True, without NumPy's conversion of the indices to 64 bits."""
    for entry in range(len(indices)):
        marks[indices[entry]] = True


def _features_in(shard: Dataset, n_features: int) -> np.ndarray:
    marks = np.zeros(n_features, np.bool_)
    _mark(shard.rows.indices, marks)
    return np.flatnonzero(marks).astype(np.uint32)


@kernel
def _look_up(places: np.ndarray, indices: np.ndarray, found: np.ndarray) -> None:
    """found[:] = places[indices], without that conversion."""
    for entry in range(len(indices)):
        found[entry] = places[indices[entry]]


def _renumbered(shard: Dataset, n_features: int, copied: np.ndarray, first: int) -> tuple[Any, ...]:
    """No summary, and the shard with the features `copied` renumbered from `first`."""
    places, indices = np.arange(n_features, dtype=np.uint32), np.empty_like(shard.rows.indices)
    places[copied] = np.arange(first, first + len(copied))
    _look_up(places, shard.rows.indices, indices)
    return None, replace(shard, rows=shard.rows._replace(indices=indices))


def _learn_in_thread(
    learner: Learner, copied: np.ndarray, first: int, shard: Dataset, *how: Any
) -> _Learned:
    copy_rows(learner.state, copied, first)
    copy_rows(learner.factors, copied, first)
    return learner.learn(shard, *how), len(shard), learner


def _learn_on_cluster(sent: Learner, shard: Dataset, *how: Any) -> _Learned:
    learner = sent.copy()  # Dask may run a call again, and what it received may be read-only.
    return learner.learn(shard, *how), len(shard), learner


@dataclass(frozen=True)
class _Round:
    """Where the shards of one round keep their copies.

    Attributes:
        copied: For each shard, the features that it has copies of.
        firsts: The table row of each shard's first copy, and then the end of the last.
        copies: The same copies, by the feature that they belong to.
    """

    copied: list[np.ndarray]
    firsts: list[int]
    copies: Copies

    @classmethod
    def of(cls, copied: list[np.ndarray], firsts: list[int]) -> "_Round":
        return cls(copied, firsts, Copies.of(np.concatenate(copied), firsts[0]))

    @property
    def nbytes(self) -> int:
        return 2 * self.copies.nbytes

    def part(self, low: int, high: int) -> "_Round":
        """The round of only some of the shards."""
        if not low and high >= len(self.copied):
            return self
        return _Round.of(self.copied[low:high], self.firsts[low : high + 1])


class ParallelSGD:
    """Epochs over shards that `workers` hold, with `n_parallel` shards in a round.

    It empties the list `shards`, so that each shard is freed once it has been renumbered.
    """

    def __init__(
        self,
        workers: Workers,
        local: ThreadWorkers,
        n_parallel: int,
        shards: list[Handle],
        size: int,
    ) -> None:
        self._workers, self._local, self._size = workers, local, size
        self._rounds: list[tuple[list[Handle], Handle]] = []
        self.spare_rows = self._rows_learned = 0
        self._sequential = shards[:] if workers is local and n_parallel == 1 else []
        while shards and not self._sequential:
            self._add_round([shards.pop() for _ in shards[:n_parallel]])

    def _add_round(self, shards: list[Handle]) -> None:
        size, in_threads = self._size, self._workers is self._local
        copied = list(self._workers.starmap(_features_in, [(shard, size) for shard in shards]))
        if in_threads:
            is_shared = np.bincount(np.concatenate(copied), minlength=size) > 1
            copied = [features[is_shared[features]] for features in copied]
        firsts = (size + indptr_of(np.array([len(own) for own in copied]))).tolist()
        calls = [
            (shard, size, own, first if in_threads else 0)
            for shard, own, first in zip(shards, copied, firsts, strict=False)
        ]
        shards = [handles[0] for _, handles in self._workers.persist(_renumbered, calls, 1)]
        self._rounds.append((shards, self._local.store(_Round.of(copied, firsts))))
        self.spare_rows = max(self.spare_rows, firsts[-1] - size)

    def epochs(self) -> Epoch:
        """The epoch function for a new learner, whose workers join in one by one."""
        self._rows_learned = 0
        return self._epoch

    def _epoch(
        self, learner: Learner, optimizer: SGD, loss: Loss, rng: np.random.Generator
    ) -> float:
        summed = 0.0
        for index in rng.permutation(len(self._sequential)):
            call = self._sequential[index], optimizer, loss, rng.integers(2**32)
            summed += next(self._local.starmap(learner.learn, [call]))
        for index in rng.permutation(len(self._rounds)):
            shards, stored = self._rounds[index]
            whole, low = next(self._local.starmap(identity, [(stored,)])), 0
            while low < len(shards):
                high = low + max(2, self._rows_learned // defaults.ROWS_PER_JOINING_WORKER)
                work = [(shard, optimizer, loss, rng.integers(2**32)) for shard in shards[low:high]]
                part = whole.part(low, high)
                losses, row_counts, learned = zip(*self._learn(learner, part, work), strict=True)
                gain = f32(defaults.AVERAGING_GAIN * len(work) * optimizer.rate)
                self._average(learner, part.copies, learned, gain)
                summed += sum(losses)
                self._rows_learned += sum(row_counts)
                low = high
        return summed

    def _learn(self, learner: Learner, part: _Round, work: list[tuple[Any, ...]]) -> list[_Learned]:
        """Learn each shard at once, and leave what it taught in its copies."""
        places = list(zip(part.copied, part.firsts, work, strict=False))
        if self._workers is self._local:
            calls = [(learner.with_own_shared(), own, first, *call) for own, first, call in places]
            return list(self._local.starmap(_learn_in_thread, calls))
        sent = ((learner.take(own), *call) for own, _, call in places)
        results = list(self._workers.starmap(_learn_on_cluster, sent))
        for (own, first, _), (*_, learned) in zip(places, results, strict=True):
            learner.state[first : first + len(own)] = learned.state
            learner.factors[first : first + len(own)] = learned.factors
        return results

    def _average(
        self, learner: Learner, copies: Copies, learned: tuple[Learner, ...], gain: float
    ) -> None:
        """Merge the copies of the features, and then those of the weights that all rows share."""
        parts = copies.split(self._local.count)
        list(self._local.starmap(merge, [(learner.state, learner.factors, p, gain) for p in parts]))
        count = len(learner.shared)
        state = np.concatenate([learner.shared, *(own.shared for own in learned)])
        everywhere = np.tile(np.arange(count, dtype=np.uint32), len(learned))
        merge(state, learner.factors[:0, :0].copy(), Copies.of(everywhere, count), gain)
        learner.shared[:] = state[:count]
