"""What a model stores so that a later one can be compared with it fairly."""

from typing import NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset, stack
from fm_core.models.parameters import Parameters
from fm_core.storage.artifact import Arrays, prefixed, section
from fm_core.training import row_keys, stored_rows

_PREFIX, _ROWS = "gate", "gate.rows"
_FORMAT_1_SEEN = "seen"
_NO_PREDICTIONS = np.empty(0, np.float32)


class Record(NamedTuple):
    """The rows that a model has seen, and how it predicted some before it learned them.

    Attributes:
        seen: A sketch of its training rows' feature hashes.
        seen_with_targets: The same for rows learned by release 0.1.0, whose hashes hold the target.
        held_keys: The sorted, numbered hashes of its validation rows.
        held_predictions: Its prediction of each of those.
        rows: Some validation rows of its own or of its bases, as a test of what it knows.
        predictions: Its prediction of each of those.
    """

    seen: np.ndarray
    seen_with_targets: np.ndarray = row_keys.NO_KEYS
    held_keys: np.ndarray = row_keys.NO_KEYS
    held_predictions: np.ndarray = _NO_PREDICTIONS
    rows: Dataset | None = None
    predictions: np.ndarray = _NO_PREDICTIONS

    @classmethod
    def of(cls, parameters: Parameters) -> "Record":
        own = section(_PREFIX, parameters.state)
        return cls(
            own.get("seen", row_keys.NO_KEYS),
            parameters.state.get(_FORMAT_1_SEEN, row_keys.NO_KEYS),
            own.get("held_keys", row_keys.NO_KEYS),
            own.get("held_predictions", _NO_PREDICTIONS),
            stored_rows.unpack(_ROWS, parameters),
            own.get("predictions", _NO_PREDICTIONS),
        )

    @classmethod
    def of_validation(
        cls, seen: np.ndarray, rows: Dataset, keys: np.ndarray, predictions: np.ndarray
    ) -> "Record":
        """`keys` holds the numbered hashes of the validation `rows`. NaN is no prediction."""
        known = np.flatnonzero(~np.isnan(predictions))
        by_key = known[np.argsort(keys[known])][: defaults.REMEMBERED_PREDICTIONS]
        tested, predictions = by_key[: defaults.KNOWLEDGE_ROWS], predictions.astype(np.float32)
        held = keys[by_key], predictions[by_key]
        return cls(seen, row_keys.NO_KEYS, *held, rows.take(tested), predictions[tested])

    def after(self, base: "Record", new_share: float) -> "Record":
        """Add the record of an update's base. The new rows are `new_share` of all."""
        rows, predictions = self.rows, self.predictions
        if base.rows:
            new = round(new_share * len(base.rows)) if rows else 0
            parts = [rows.head(new), base.rows] if rows else [base.rows]
            chosen = np.random.default_rng(len(self.seen)).permutation(sum(map(len, parts)))
            chosen = chosen[: defaults.KNOWLEDGE_ROWS]
            rows, predictions = (
                stack(*parts).take(chosen),
                np.r_[predictions[:new], base.predictions][chosen],
            )
        seen = row_keys.remember(base.seen, self.seen)
        return Record(
            seen, base.seen_with_targets, self.held_keys, self.held_predictions, rows, predictions
        )

    def arrays(self, with_rows: bool) -> Arrays:
        own = {
            "seen": self.seen,
            "held_keys": self.held_keys,
            "held_predictions": self.held_predictions,
        }
        arrays = prefixed(_PREFIX, own)
        if len(self.seen_with_targets):
            arrays[_FORMAT_1_SEEN] = self.seen_with_targets
        if with_rows and self.rows:
            arrays |= stored_rows.pack(_ROWS, self.rows) | {
                f"{_PREFIX}.predictions": self.predictions
            }
        return arrays
