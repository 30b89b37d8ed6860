"""Choose a student's rank on validation rows, and train it again when the teacher changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.compaction.laplace import CHOICES, EVIDENCE, grown, likelihood_state
from fm_core.compaction.projection import Projection
from fm_core.compaction.student import StudentTrainer
from fm_core.compaction.transfer import Recombiner, TransferSet
from fm_core.compaction.uncertainty import (
    SWAP_VARIANCES,
    fit_feature_variances,
    inflation_for_new_rows,
)
from fm_core.data.dataset import Dataset
from fm_core.models.parameters import FEATURE_VARIANCES, NOISE, Parameters
from fm_core.solvers.bayes.draws import last_draws
from fm_core.solvers.calibration import bias_correction, score_histogram
from fm_core.solvers.feature_space import FeatureSpace
from fm_core.solvers.validation import Validation

_JUDGED_ROWS = 4000


class _Trial(NamedTuple):
    """A student, with its start's scale, its validation error and its gap to the teacher."""

    student: Parameters
    shrink: float
    error: float
    gap: float

    def improves_on(self, other: "_Trial") -> bool:
        """The gap is the less noisy measure. Where the gaps are alike, the outcomes decide."""
        margin = defaults.COMPACT_GAP_MARGIN
        if margin * other.gap < self.gap < other.gap / margin:
            return self.error < defaults.COMPACT_GAIN * other.error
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
    max_entries: float = defaults.RECOMBINED_ENTRIES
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

        def measure(student: Parameters) -> tuple[float, float]:
            predictions = judge.predict(student)
            gap = float(np.average(loss.divergences(predictions, wanted), weights=judge.weights))
            return judge.error(predictions) if validation else gap, gap

        best = self._search(teacher, transfer, measure, defaults.COMPACT_TOLERANCE * own_error)
        student = self._finished(best.student, teacher, transfer)
        judge.predict(student)  # This gives forecast features their variance.
        rows = judge.data.take(np.arange(0, len(judge.data), 1 + len(judge.data) // _JUDGED_ROWS))
        inflation = inflation_for_new_rows(student, teacher, loss, rows.rows)
        if not inflation:
            inflation = inflation_for_new_rows(student, teacher, loss, self._fresh_rows().rows)
        return _with_choices(student, transfer, inflation or 1.0, best.shrink)

    def refit(self, teacher: Parameters, previous: Parameters) -> Parameters:
        """A student of the same rank as `previous`.

        It continues `previous` if that is nearer than the projection, or if validation preferred
        what a shrunken start learns.
        """
        inflation, shrink = previous.state[CHOICES].tolist()
        transfer = self._transfer_set(teacher)
        trainer = StudentTrainer(self.space, transfer.shards, self.seed)
        spec, size = replace(previous.spec, n_fields=teacher.spec.n_fields), self.space.n_features
        tables = previous.linear[:, 0], previous.factors[:, : spec.rank]
        start = self.space.point_estimate(spec, previous.bias[0], *(grown(t, size) for t in tables))
        is_new = grown(previous.state[EVIDENCE], size) == 0
        if shrink == 1:
            projected = trainer.calibrated(Projection(teacher, self.data.rows).student(spec.rank))
            if trainer.gap(projected) < trainer.gap(start):
                start, is_new[:] = projected, False
        student = self._finished(trainer.fit(start, is_new), teacher, transfer)
        return _with_choices(student, transfer, inflation, shrink)

    def _search(
        self,
        teacher: Parameters,
        transfer: TransferSet,
        measure: Callable[[Parameters], tuple[float, float]],
        tolerance: float,
    ) -> _Trial:
        """Raise the rank until the gap is within `tolerance`, or until that gains nothing.

        Each rank is tried from the projection, and from a shrunken copy of it. The second learns
        more from the rows, which suits a teacher whose draws differ widely. A start that falls
        far behind is not tried again.
        """
        trainer = StudentTrainer(self.space, transfer.shards, self.seed)
        projection = Projection(teacher, self.data.rows)

        def trial(projected: Parameters, shrink: float) -> _Trial:
            student = trainer.fit(trainer.calibrated(projected, shrink))
            return _Trial(student, shrink, *measure(student))

        shrinks, kept = [1.0, defaults.STUDENT_SHRINK], None
        ranks = self._ranks(teacher)
        while ranks:
            rank = ranks.pop(0)
            found = self.map_in_threads(partial(trial, projection.student(rank)), shrinks)
            best = found[-1] if found[-1].improves_on(found[0]) else found[0]
            if kept and not (best.improves_on(kept) or best.gap < defaults.RANK_GAIN * kept.gap):
                break
            kept = best
            if best.gap <= tolerance:
                break
            if best.gap > defaults.FAR_TOLERANCES * tolerance:
                ranks = ranks[-1:]
            shrinks = [own.shrink for own in found if own is best or own.gap < 2 * best.gap]
        assert kept is not None
        return kept

    def _ranks(self, teacher: Parameters) -> list[int]:
        """The lowest rank, and the others that keep the file small."""
        if not teacher.spec.rank:
            return [0]
        lowest, *others = defaults.COMPACT_RANKS
        most = min(defaults.COMPACT_BYTES / (4 * self.space.n_features), teacher.factors.shape[1])
        return [lowest, *(rank for rank in others if rank <= most)]

    def _transfer_set(self, teacher: Parameters) -> TransferSet:
        """One shard for each thread."""
        n_rows, count = len(self.data), min(self.threads, len(self.data))
        wanted = n_rows * min(self.sweeps / defaults.SWEEPS_PER_COPY, defaults.MAX_COPIES)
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
        rows = recombiner.rows(firsts, recombiner.random_fields(_JUDGED_ROWS, rng), rng)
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


def _with_choices(
    student: Parameters, transfer: TransferSet, inflation: float, shrink: float
) -> Parameters:
    variances = student.state[FEATURE_VARIANCES] * np.float32(inflation)
    changed = {FEATURE_VARIANCES: variances, CHOICES: np.array([inflation, shrink])}
    by_field = transfer.variances_by_swapped_field(student.spec.n_fields)
    changed[SWAP_VARIANCES] = (by_field - inflation * transfer.variances.mean()).clip(0)
    return replace(student, state=student.state | changed)
