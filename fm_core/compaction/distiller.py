"""Choose a student's rank on validation rows, and train it again when the teacher changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fm_core.compaction import constants
from fm_core.compaction.laplace import EVIDENCE, likelihood_state
from fm_core.compaction.projection import Projection
from fm_core.compaction.student import StudentTrainer
from fm_core.compaction.transfer import Recombiner, TransferSet
from fm_core.compaction.uncertainty import (
    VARIANCE_INFLATION,
    fit_feature_variances,
    inflation_for_new_rows,
)
from fm_core.data.dataset import Dataset
from fm_core.jit.simd import aligned_zeros
from fm_core.models.parameters import FEATURE_VARIANCES, NOISE, Parameters
from fm_core.solvers.bayes.draws import last_draws
from fm_core.solvers.calibration import bias_correction, score_histogram
from fm_core.solvers.feature_space import FeatureSpace
from fm_core.solvers.validation import Validation

_JUDGED_ROWS = 4000


class _Trial(NamedTuple):
    """A student, with its validation error and its divergence from the teacher."""

    student: Parameters
    error: float
    gap: float

    def improves_on(self, other: "_Trial") -> bool:
        """The gap is the less noisy measure. Where the gaps are alike, the outcomes decide."""
        margin = constants.COMPACT_GAP_MARGIN
        if margin * other.gap < self.gap < other.gap / margin:
            return self.error < other.error
        return self.gap < other.gap


def _in_turn(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return list(map(work, items))


@dataclass(frozen=True)
class Distiller:
    """Turns the draws of a Gibbs model, the teacher, into one FM.

    Attributes:
        space: The features and the loss.
        data: The rows that the teacher has learned from.
        sweeps: How long the teacher was sampled. Distilling costs a small share of that.
        seed: For recombining and shuffling the rows.
        max_entries: The most that the recombined rows may have.
        threads: How many calls `map_in_threads` makes at once.
        map_in_threads: Calls a function on each item of a list.
    """

    space: FeatureSpace
    data: Dataset
    sweeps: int
    seed: int = 0
    max_entries: float = constants.RECOMBINED_ENTRIES
    threads: int = 1
    map_in_threads: Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]] = _in_turn

    def choose(self, teacher: Parameters, validation: Validation | None) -> Parameters:
        """The student of the lowest rank that is close to the teacher, or else the best one.

        Without validation rows, students are compared with the teacher on fresh recombined rows.
        """
        transfer, loss = self._transfer_set(teacher), self.space.loss
        judge = validation or Validation(self._fresh_rows(), loss)
        wanted = judge.predict(teacher)
        known, predictions = (
            (judge.data, wanted) if validation else (self.data, transfer.predictions)
        )
        own_error = np.average(loss.divergences(predictions, known.targets), weights=known.weights)

        def measure(student: Parameters) -> _Trial:
            predictions = judge.predict(student)
            gap = float(np.average(loss.divergences(predictions, wanted), weights=judge.weights))
            return _Trial(student, judge.error(predictions) if validation else gap, gap)

        student = self._search(teacher, transfer, measure, constants.COMPACT_TOLERANCE * own_error)
        student = self._finished(student, teacher, transfer)
        rows = judge.data.take(np.arange(0, len(judge.data), 1 + len(judge.data) // _JUDGED_ROWS))
        return _inflated(student, inflation_for_new_rows(student, teacher, loss, rows.rows))

    def refit(self, teacher: Parameters, previous: Parameters) -> Parameters:
        """A student of the same rank as `previous`, from which it starts if that is closer."""
        transfer, n_known = self._transfer_set(teacher), len(previous.field_of)
        trainer = StudentTrainer(self.space, transfer.shards, self.seed)
        start = trainer.calibrated(Projection(teacher, self.data.rows).student(previous.spec.rank))
        factors, linear = aligned_zeros(*start.factors.shape), np.zeros_like(start.linear)
        factors[:n_known], linear[:n_known] = previous.factors, previous.linear
        continued = replace(start, bias=previous.bias, linear=linear, factors=factors)
        if trainer.gap(continued) < trainer.gap(start):
            is_new = np.ones(self.space.n_features, bool)
            is_new[:n_known] = previous.state[EVIDENCE] == 0
            student = trainer.fit(continued, is_new)
        else:
            student = trainer.fit(start)
        inflation = float(previous.state[VARIANCE_INFLATION][0])
        return _inflated(self._finished(student, teacher, transfer), inflation)

    def _search(
        self,
        teacher: Parameters,
        transfer: TransferSet,
        measure: Callable[[Parameters], _Trial],
        tolerance: float,
    ) -> Parameters:
        """Raise the rank until the gap is within `tolerance`, or until that gains nothing.

        Each rank is tried from the projection, and from a shrunken copy of it. The second learns
        more from the rows, which suits a teacher whose draws differ widely. A start that falls
        far behind is not tried again.
        """
        trainer = StudentTrainer(self.space, transfer.shards, self.seed)
        projection = Projection(teacher, self.data.rows)

        def trial(projected: Parameters, shrink: float) -> _Trial:
            return measure(trainer.fit(trainer.calibrated(projected, shrink)))

        shrinks, kept = [1.0, constants.STUDENT_SHRINK], None
        for rank in self._ranks(teacher):
            found = self.map_in_threads(partial(trial, projection.student(rank)), shrinks)
            best = found[-1] if found[-1].improves_on(found[0]) else found[0]
            if kept and not best.improves_on(kept):
                break
            kept = best
            if best.gap <= tolerance:
                break
            pairs = zip(shrinks, found, strict=True)
            shrinks = [shrink for shrink, own in pairs if own is best or own.gap < 2 * best.gap]
        assert kept is not None
        return kept.student

    def _ranks(self, teacher: Parameters) -> list[int]:
        """The lowest rank, and the others that keep the file small."""
        if not teacher.spec.rank:
            return [0]
        lowest, *others = constants.COMPACT_RANKS
        most = min(constants.COMPACT_BYTES / (4 * self.space.n_features), teacher.factors.shape[1])
        return [lowest, *(rank for rank in others if rank <= most)]

    def _transfer_set(self, teacher: Parameters) -> TransferSet:
        """One shard for each thread."""
        n_rows, count = len(self.data), min(self.threads, len(self.data))
        wanted = n_rows * min(self.sweeps / constants.SWEEPS_PER_COPY, constants.MAX_COPIES)
        extra = int(min(wanted, self.max_entries / self.space.row_length)) // count
        recombiner = Recombiner(self.data.rows, self.space.field_of)

        def shard(index: int) -> Any:
            own, rng = np.arange(index, n_rows, count), np.random.default_rng([self.seed, index])
            return recombiner.shard(teacher, self.space.loss, own, extra, rng)

        return TransferSet.of(self.map_in_threads(shard, range(count)), n_rows)

    def _fresh_rows(self) -> Dataset:
        """Recombined rows. Their outcomes are unknown, so the targets mean nothing."""
        rng = np.random.default_rng([self.seed, self.threads])
        firsts = rng.integers(len(self.data), size=_JUDGED_ROWS)
        recombiner = Recombiner(self.data.rows, self.space.field_of)
        rows = recombiner.rows(firsts, np.ones(_JUDGED_ROWS, bool), rng)
        return Dataset(rows, self.data.targets[firsts], self.data.weights[firsts])

    def _finished(
        self, student: Parameters, teacher: Parameters, transfer: TransferSet
    ) -> Parameters:
        """The student with the teacher's mean prediction, and what intervals and updates need."""
        loss, labelled = self.space.loss, replace(self.data, targets=transfer.predictions)
        shift = bias_correction(loss, (score_histogram(student, loss, d) for d in [labelled]))
        variances = fit_feature_variances(self.data.rows, transfer.variances, self.space.n_features)
        state = {NOISE: teacher.state[NOISE], FEATURE_VARIANCES: variances}
        state |= likelihood_state(student, self.space, self.data) | last_draws(teacher)
        return replace(student.shifted(shift), state=state)


def _inflated(student: Parameters, inflation: float) -> Parameters:
    variances = student.state[FEATURE_VARIANCES] * np.float32(inflation)
    changed = {FEATURE_VARIANCES: variances, VARIANCE_INFLATION: np.array([inflation])}
    return replace(student, state=student.state | changed)
