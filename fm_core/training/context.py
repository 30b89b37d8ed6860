"""What every stage of one training run shares: its options, its limits and its workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from joblib import Parallel, delayed

from fm_core.options import Options
from fm_core.parallel.budget import Budget
from fm_core.parallel.workers import ThreadWorkers, Workers
from fm_core.predictor import Predictor
from fm_core.progress import Listener


@dataclass(frozen=True)
class TrainingContext:
    """The setting of one training run.

    Attributes:
        options: What the user asked for.
        budget: The memory and the threads that the run may use.
        workers: They hold the chunks and shards. Without a cluster, they are `local`.
        local: This process's threads.
        progress: It is told of each step.
        base: The model that an update continues.
        validation_data: The user's own validation rows, in any form that training takes.
    """

    options: Options
    budget: Budget
    workers: Workers
    local: ThreadWorkers
    progress: Listener
    base: Predictor | None
    validation_data: Any = None

    @property
    def on_cluster(self) -> bool:
        return self.workers is not self.local

    def map_in_threads(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Call `work` on each item in this process's threads, which share its memory."""
        parallel = Parallel(min(len(items), self.budget.threads), require="sharedmem")
        return parallel(delayed(work)(item) for item in items)
