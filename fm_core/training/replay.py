"""The training rows that a model keeps, so that an update can learn from them again.

A model keeps all its rows while they are few, and a uniform sample after that. With all of them, an
update refits the model. A sample still shows the course of time, from which forecasts are made.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset, stack
from fm_core.options import Options
from fm_core.predictor import Predictor
from fm_core.solvers.validation import sampled_weights, traffic_weights
from fm_core.storage.artifact import Arrays
from fm_core.training import stored_rows

_PREFIX = "replay"
_COUNTS = "replay_counts"


@dataclass(frozen=True)
class Replay:
    """Training rows, with their weights as they would be without downsampling.

    Attributes:
        rows: A uniform sample of `n_rows` rows.
        n_rows: How many rows it stands for.
        is_complete: Whether the model was fitted to all these rows at once, and to no others.
    """

    rows: Dataset
    n_rows: int
    is_complete: bool

    @classmethod
    def of(cls, model: Predictor) -> "Replay | None":
        if not (rows := stored_rows.unpack(_PREFIX, model.parameters)):
            return None
        n_rows, is_complete = model.parameters.state[_COUNTS].tolist()
        return cls(rows, n_rows, bool(is_complete))

    @classmethod
    def of_sample(
        cls, rows: Dataset, n_rows: int, mean_weight: float, negative_rate: float
    ) -> "Replay":
        """From a sample of `n_rows` rows with the weights that training gave them."""
        weights = (traffic_weights(rows, negative_rate) * mean_weight).astype(np.float32)
        return cls(replace(rows, weights=weights), n_rows, len(rows) == n_rows)

    def arrays(self) -> Arrays:
        """What a model stores. Too many rows are thinned."""
        arrays = stored_rows.pack(_PREFIX, self.rows)
        if (size := sum(array.nbytes for array in arrays.values())) > defaults.REPLAY_BYTES:
            return self._thinned(0.98 * defaults.REPLAY_BYTES / size).arrays()
        return arrays | {_COUNTS: np.array([self.n_rows, self.is_complete], np.int64)}

    def joined(self, other: "Replay | None") -> "Replay":
        """A uniform sample of the rows of both. None stands for rows that were not kept."""
        if not other:
            return replace(self, is_complete=False)
        share = min(len(part.rows) / part.n_rows for part in (self, other))
        parts = [part._thinned(share * part.n_rows / len(part.rows)) for part in (self, other)]
        rows = stack(*(part.rows for part in parts))
        order = np.random.default_rng(0).permutation(len(rows))
        return Replay(rows.take(order), self.n_rows + other.n_rows, False)

    def suffices_for(self, options: Options) -> bool:
        """Whether an update refits. A user who sets its steps means steps on from the base."""
        return self.is_complete and not options.model_fields_set & {"epochs", "learning_rate"}

    def sampled(self, negative_rate: float) -> Dataset:
        """The rows, weighted like new ones that were downsampled at this rate."""
        return replace(self.rows, weights=sampled_weights(self.rows, negative_rate))

    def _thinned(self, share: float) -> "Replay":
        if share > 1 - 1e-9:
            return self
        order = np.random.default_rng(self.n_rows).permutation(len(self.rows))
        return Replay(self.rows.take(order[: math.ceil(share * len(order))]), self.n_rows, False)
