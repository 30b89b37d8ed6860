"""One epoch on several workers, with the same result every time.

Shards run in rounds, one to a worker. No two workers write the same parameter: each learns in its
own copies, which sit in spare rows after the table's end and are merged when the round is over.
Threads copy only the features that two shards of the round share. A cluster's workers are sent
the features that their shard touches.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fm_core.data.csr import indptr_of
from fm_core.data.dataset import Dataset
from fm_core.jit.compiler import f32, kernel
from fm_core.parallel.workers import Handle, Threads, Workers, itself
from fm_core.solvers.online.averaging import Copies, copy_rows, merge
from fm_core.solvers.online.epochs import Epoch
from fm_core.solvers.online.learner import Learner

# Features of one row move together, so each gets to its optimum sooner than it would alone.
_EXPOSURE = 24
# Young factors grow in other directions on each worker, so workers join in as rows are learned.
_ROWS_PER_WORKER = 250_000


@kernel
def _mark(ids: np.ndarray, marks: np.ndarray) -> None:
    for entry in range(len(ids)):
        marks[ids[entry]] = True


def _touched(shard: Dataset, features: int) -> np.ndarray:
    marks = np.zeros(features, np.bool_)
    _mark(shard.rows.indices, marks)
    return np.flatnonzero(marks).astype(np.uint32)


@kernel
def _look_up(places: np.ndarray, ids: np.ndarray, found: np.ndarray) -> None:
    for entry in range(len(ids)):
        found[entry] = places[ids[entry]]


def _redirected(shard: Dataset, features: int, copied: np.ndarray, first: int) -> tuple[Any, ...]:
    """The shard with the features `copied` renumbered from `first`."""
    places, ids = np.arange(features, dtype=np.uint32), np.empty_like(shard.rows.indices)
    places[copied] = np.arange(first, first + len(copied))
    _look_up(places, shard.rows.indices, ids)
    return None, replace(shard, rows=shard.rows._replace(indices=ids))


def _learn_in_place(
    learner: Learner, copied: np.ndarray, first: int, shard: Dataset, *how: Any
) -> tuple[float, int, Learner]:
    copy_rows(learner.cells, copied, first)
    copy_rows(learner.factors, copied, first)
    return learner.learn(shard, *how), len(shard), learner


def _learn_apart(sent: Learner, shard: Dataset, *how: Any) -> tuple[float, int, Learner]:
    learner = sent.copy()  # Dask may run a call again, and what it received may be read-only
    return learner.learn(shard, *how), len(shard), learner


@dataclass(frozen=True)
class _Plan:
    copied: list[np.ndarray]  # for each shard of a round, the features that it has copies of
    firsts: list[int]  # the row of each shard's first copy, then the end of the last
    copies: Copies

    @property
    def nbytes(self) -> int:
        return 2 * self.copies.nbytes

    def part(self, low: int, high: int) -> "_Plan":
        copied, firsts = self.copied[low:high], self.firsts[low : high + 1]
        return _Plan(copied, firsts, Copies.of(np.concatenate(copied), firsts[0]))


class ParallelSGD:
    """Takes over `shards`, emptying the list so that each is freed once it is renumbered."""

    def __init__(
        self, workers: Workers, here: Threads, lanes: int, shards: list[Handle], features: int
    ) -> None:
        self._workers, self._here, self._features = workers, here, features
        self._rounds: list[tuple[list[Handle], Handle]] = []
        self.spare_rows = self._learned = 0
        self._shards = shards[:] if workers is here and lanes == 1 else []
        while shards and not self._shards:
            self._add_round([shards.pop() for _ in shards[:lanes]])

    def _add_round(self, shards: list[Handle]) -> None:
        features, in_place = self._features, self._workers is self._here
        copied = list(self._workers.fetch(_touched, [(shard, features) for shard in shards]))
        if in_place:
            shared = np.bincount(np.concatenate(copied), minlength=features) > 1
            copied = [touched[shared[touched]] for touched in copied]
        firsts = (features + indptr_of(np.array([len(own) for own in copied]))).tolist()
        calls = [
            (shard, features, own, first if in_place else 0)
            for shard, own, first in zip(shards, copied, firsts, strict=False)
        ]
        shards = [handles[0] for _, handles in self._workers.keep(_redirected, calls, 1)]
        plan = _Plan(copied, firsts, Copies.of(np.concatenate(copied), features))
        self._rounds.append((shards, self._here.store(plan)))
        self.spare_rows = max(self.spare_rows, firsts[-1] - features)

    def epochs(self) -> Epoch:
        """For a new learner."""
        self._learned = 0
        return self._epoch

    def _epoch(self, learner: Learner, rule: Any, binary: bool, rng: np.random.Generator) -> float:
        """One pass over every shard; returns the weighted sum of the losses."""
        summed = 0.0
        for index in rng.permutation(len(self._shards)):
            call = self._shards[index], rule, binary, rng.integers(2**32)
            summed += next(self._here.fetch(learner.learn, [call]))
        for index in rng.permutation(len(self._rounds)):
            shards, kept = self._rounds[index]
            whole, low = next(self._here.fetch(itself, [(kept,)])), 0
            while low < len(shards):
                high = low + max(2, self._learned // _ROWS_PER_WORKER)
                work = [(shard, rule, binary, rng.integers(2**32)) for shard in shards[low:high]]
                plan = whole if len(work) == len(shards) else whole.part(low, high)
                losses, row_counts, learned = zip(*self._learn(learner, plan, work), strict=True)
                self._merge(learner, plan.copies, learned, f32(_EXPOSURE * len(work) * rule.rate))
                summed, self._learned, low = (
                    summed + sum(losses),
                    self._learned + sum(row_counts),
                    high,
                )
        return summed

    def _learn(
        self, learner: Learner, plan: _Plan, work: list[tuple[Any, ...]]
    ) -> list[tuple[float, int, Learner]]:
        places = list(zip(plan.copied, plan.firsts, work, strict=False))
        if self._workers is self._here:
            calls = [
                (learner.with_own_shared(), copied, first, *call) for copied, first, call in places
            ]
            return list(self._here.fetch(_learn_in_place, calls))
        sent = ((learner.take(copied), *call) for copied, _, call in places)
        results = list(self._workers.fetch(_learn_apart, sent))
        for (copied, first, _), (*_, learned) in zip(places, results, strict=True):
            learner.cells[first : first + len(copied)] = learned.cells
            learner.factors[first : first + len(copied)] = learned.factors
        return results

    def _merge(
        self, learner: Learner, copies: Copies, learned: tuple[Learner, ...], gain: float
    ) -> None:
        parts = copies.split(self._here.count)
        list(self._here.fetch(merge, [(learner.cells, learner.factors, p, gain) for p in parts]))
        count = len(learner.shared)
        cells = np.concatenate([learner.shared, *(own.shared for own in learned)])
        everywhere = np.tile(np.arange(count, dtype=np.uint32), len(learned))
        merge(cells, learner.factors[:0, :0].copy(), Copies.of(everywhere, count), gain)
        learner.shared[:] = cells[:count]
