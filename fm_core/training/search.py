"""Choose settings on held-out rows, by climbing from a first guess."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from joblib import Parallel, delayed

from fm_core.errors import DivergenceError
from fm_core.progress import Listener, Progress
from fm_core.solvers.feature_space import Hyperparameters

_AT_ONCE = 2  # fixed, so that the choice does not depend on the number of threads
_GAIN = 0.9999  # a smaller one is not worth another trial
_RANKS = range(4, 65)


@dataclass(frozen=True)
class Trial:
    recipe: Hyperparameters  # with the epochs that did best
    loss: float = math.inf
    predictions: np.ndarray | None = None
    curve: list[float] = field(default_factory=list)
    failure: DivergenceError | None = None


def _attempt(run: Callable[[Hyperparameters], Trial], recipe: Hyperparameters) -> Trial:
    try:
        return run(recipe)
    except DivergenceError as error:
        return Trial(recipe, failure=error)


def _neighbours(
    recipe: Hyperparameters, moves: list[tuple[str, float]]
) -> Iterator[tuple[int, Hyperparameters]]:
    for index, (name, factor) in enumerate(moves):
        value = float(f"{getattr(recipe, name) * factor:.6g}")
        if name != "rank":
            yield index, replace(recipe, **{name: value})  # type: ignore[arg-type]
        elif value in _RANKS:
            yield index, replace(recipe, rank=int(value))


def _is_more_cautious(recipe: Hyperparameters, other: Hyperparameters) -> bool:
    """Whether `recipe` is the less likely to overfit. The two differ in one or two settings."""
    return (
        (recipe.l2 or 0) >= (other.l2 or 0)
        and (recipe.learning_rate or 0) <= (other.learning_rate or 0)
        and recipe.rank <= other.rank
    )


def _improves(trial: Trial, best: Trial, beats: Callable[[np.ndarray, np.ndarray], bool]) -> bool:
    if trial.predictions is None or not trial.loss < _GAIN * best.loss:
        return False
    if best.predictions is None or _is_more_cautious(trial.recipe, best.recipe):
        return True
    return beats(trial.predictions, best.predictions)


def climb(
    run: Callable[[Hyperparameters], Trial], beats: Callable[[np.ndarray, np.ndarray], bool],
    start: Hyperparameters, steps: dict[str, float], most: int, threads: int, progress: Listener,
) -> Trial:  # fmt: skip
    """The best of at most `most` trials. A move multiplies or divides one setting by its step.

    A move towards a freer fit is kept only if its predictions `beats` the best trial's clearly.
    """
    moves = [(name, step**sign) for name, step in steps.items() for sign in (-1, 1)]
    tried: set[Hyperparameters] = set()
    centre, best, batch = start, None, [(0, start)]
    with Parallel(min(threads, _AT_ONCE), prefer="threads") as parallel:
        while len(tried) < most:
            progress(Progress("choosing", len(tried), most, best.loss if best else None))
            batch += [near for near in _neighbours(centre, moves) if near[1] not in tried]
            batch = batch[: min(_AT_ONCE, most - len(tried))]
            if not batch:
                break
            trials = parallel(delayed(_attempt)(run, recipe) for _, recipe in batch)
            tried.update(recipe for _, recipe in batch)
            used = [moves[index] for index, recipe in batch if recipe is not start]
            winner = None
            for (index, recipe), trial in zip(batch, trials, strict=True):
                # While all diverge, go on in the first direction, which lowers the rate.
                if best is None or _improves(trial, best, beats) or (best.failure and not index):
                    centre, best, winner = recipe, trial, None if recipe is start else moves[index]
            moves.sort(key=lambda move: (move != winner, move in used))
            batch = []
    assert best is not None
    if best.failure:
        raise best.failure
    return best
