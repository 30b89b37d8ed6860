"""What each way of fitting is given, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from fm_core.models.parameters import Parameters
from fm_core.options import Options
from fm_core.parallel.budget import Budget
from fm_core.parallel.workers import Threads, Workers
from fm_core.progress import Listener
from fm_core.training.split import Dealt


@dataclass(frozen=True)
class Job:
    data: Dealt
    options: Options
    budget: Budget
    workers: Workers  # these hold the shards
    here: Threads
    lanes: int  # shards that are learned at once
    items: int  # in the catalogue, if there is one
    progress: Listener
    base: Parameters | None  # what an update continues

    def side_by_side(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """`work` on each item, in this process's threads."""
        parallel = Parallel(min(len(items), self.budget.threads), require="sharedmem")
        return parallel(delayed(work)(item) for item in items)


@dataclass(frozen=True)
class Fitted:
    parameters: Parameters
    chosen: dict[str, Any]
    predictions: np.ndarray | None = None  # of the held-out rows, before they were learned
    linear_predictions: np.ndarray | None = None  # a linear model's, of the same rows
    curve: list[tuple[int, float]] = field(default_factory=list)  # step and held-out loss
