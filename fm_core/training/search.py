"""Choose hyperparameters on validation rows, by coordinate search from a first guess."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from joblib import Parallel, delayed

from fm_core import defaults
from fm_core.errors import DivergenceError
from fm_core.progress import Listener, Progress
from fm_core.solvers.feature_space import Hyperparameters
from fm_core.solvers.validation import Validation

_AT_ONCE = 2  # This is fixed, so that the choice does not depend on the number of threads.

_Move = tuple[str, float]
"""A hyperparameter's name, and the factor by which it changes."""


@dataclass(frozen=True)
class Trial:
    """One fit's result on the validation rows. An online fit's `hyper` has its best epoch."""

    hyper: Hyperparameters
    predictions: np.ndarray | None = None
    errors: list[float] = field(default_factory=list)
    failure: DivergenceError | None = None


def _attempt(run: Callable[[Hyperparameters], Trial], hyper: Hyperparameters) -> Trial:
    try:
        return run(hyper)
    except DivergenceError as error:
        return Trial(hyper, failure=error)


def _neighbours(
    hyper: Hyperparameters, moves: list[_Move]
) -> Iterator[tuple[int, Hyperparameters]]:
    """Where each move leads, with the move's number."""
    for index, (name, factor) in enumerate(moves):
        value = float(f"{getattr(hyper, name) * factor:.6g}")
        if name != "rank":
            yield index, replace(hyper, **{name: value})  # type: ignore[arg-type]
        elif value in defaults.SEARCH_RANKS:
            yield index, replace(hyper, spec=replace(hyper.spec, rank=int(value)))


def _is_more_regularised(hyper: Hyperparameters, other: Hyperparameters) -> bool:
    return (
        (hyper.l2 or 0) >= (other.l2 or 0)
        and (hyper.learning_rate or 0) <= (other.learning_rate or 0)
        and hyper.rank <= other.rank
    )


@dataclass(frozen=True)
class CoordinateSearch:
    """At most `max_trials` fits, each one move from the best so far.

    A move multiplies or divides one of the hyperparameters `names` by its step. A move towards a
    freer fit is kept only if it passes a paired test.
    """

    validation: Validation
    names: list[str]
    max_trials: int
    threads: int
    progress: Listener

    def best(self, run: Callable[[Hyperparameters], Trial], start: Hyperparameters) -> Trial:
        """The best trial. If every one diverged, its error is raised."""
        moves = [(n, defaults.SEARCH_STEPS[n] ** sign) for n in self.names for sign in (-1, 1)]
        tried: set[Hyperparameters] = set()
        centre, best, batch = start, None, [(0, start)]
        with Parallel(min(self.threads, _AT_ONCE), prefer="threads") as parallel:
            while len(tried) < self.max_trials:
                error = self._error(best) if best else None
                self.progress(Progress("choosing", len(tried), self.max_trials, error))
                batch += [near for near in _neighbours(centre, moves) if near[1] not in tried]
                if not (batch := batch[: min(_AT_ONCE, self.max_trials - len(tried))]):
                    break
                trials = parallel(delayed(_attempt)(run, hyper) for _, hyper in batch)
                tried.update(hyper for _, hyper in batch)
                used, winner = [moves[index] for index, hyper in batch if hyper is not start], None
                for (index, hyper), trial in zip(batch, trials, strict=True):
                    # While all diverge, go on in the first direction, which lowers the rate.
                    if best is None or self._improves(trial, best) or (best.failure and not index):
                        centre, best = hyper, trial
                        winner = None if hyper is start else moves[index]
                # The winning move is tried again first, and then those that have not been tried.
                moves.sort(key=lambda move: (move != winner, move in used))
                batch = []
        assert best is not None
        if best.failure:
            raise best.failure
        return best

    def _error(self, trial: Trial) -> float:
        return math.inf if trial.predictions is None else self.validation.error(trial.predictions)

    def _improves(self, trial: Trial, best: Trial) -> bool:
        bar = defaults.SEARCH_GAIN * self._error(best)
        if trial.predictions is None or not self._error(trial) < bar:
            return False
        if best.predictions is None or _is_more_regularised(trial.hyper, best.hyper):
            return True
        return self.validation.clearly_beats(trial.predictions, best.predictions)
