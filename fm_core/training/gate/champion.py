"""Read new rows as the champion does, and tell which of them it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch, stack_rows, take_rows
from fm_core.data.table import Chunk
from fm_core.encoding.encoder import Encoder
from fm_core.predictor import Predictor
from fm_core.training import row_keys
from fm_core.training.gate.record import Record

UNKNOWN, UNSEEN, SEEN, HELD_OUT, N_STANDINGS = range(5)
"""A row's standing with the champion. It depends on the features alone, and never on the target.

A large model remembers only a sample of its rows, so the standing of others is unknown. A row that
it held out was learned later, but the prediction from before that is stored.
"""


@dataclass(frozen=True)
class ChampionRows:
    """Rows in the champion's encoding, with their standings and any stored predictions."""

    rows: CSRBatch
    standings: np.ndarray
    stored: np.ndarray

    @property
    def nbytes(self) -> int:
        arrays = (*self.rows, self.standings, self.stored)
        return sum(array.nbytes for array in arrays if array is not None)

    def take(self, chosen: np.ndarray) -> "ChampionRows":
        return ChampionRows(
            take_rows(self.rows, chosen), self.standings[chosen], self.stored[chosen]
        )

    @staticmethod
    def join(parts: Sequence["ChampionRows"]) -> "ChampionRows":
        return ChampionRows(
            stack_rows([part.rows for part in parts]),
            np.concatenate([part.standings for part in parts]),
            np.concatenate([part.stored for part in parts]),
        )


@dataclass(frozen=True)
class Champion:
    """What workers need of the champion: its encoder, and what it stored of its rows."""

    encoder: Encoder
    record: Record

    @classmethod
    def of(cls, model: Predictor, encoder: Encoder, is_update: bool) -> "Champion":
        """`encoder` is the new model's. Its weights and trials decide which rows count."""
        record = Record.of(model.parameters)._replace(rows=None)
        if is_update:  # Its base has learned the rows that the champion held out.
            record = record._replace(held_keys=row_keys.NO_KEYS)
        target = replace(
            model.encoder.target,
            weight=encoder.target.weight,
            trials=encoder.target.trials,
            is_rate=encoder.target.is_rate,
        )
        return cls(replace(model.encoder, target=target), record)

    def read(self, chunk: Chunk) -> ChampionRows:
        data, record = self.encoder.encode_labelled(chunk), self.record
        keys = row_keys.keys_of(data.rows, data.targets)[0]
        is_seen, is_covered = row_keys.holds(record.seen, keys), row_keys.covers(record.seen, keys)
        for guess in self._target_guesses(data.targets):
            labelled = row_keys.keys_of(data.rows, guess)[1]
            is_seen |= row_keys.holds(record.seen_with_targets, labelled)
            is_covered &= row_keys.covers(record.seen_with_targets, labelled)
        standings = np.select([is_seen, is_covered], [SEEN, UNSEEN], UNKNOWN).astype(np.uint8)
        numbered, stored = row_keys.numbered(keys), np.full(len(keys), np.nan, np.float32)
        is_held = row_keys.holds(record.held_keys, numbered)
        standings[is_held] = HELD_OUT
        stored[is_held] = record.held_predictions[
            np.searchsorted(record.held_keys, numbered[is_held])
        ]
        return ChampionRows(data.rows, standings, stored)

    def _target_guesses(self, targets: np.ndarray) -> list[np.ndarray]:
        """Release 0.1.0 hashed each row with its target, so each likely target is tried."""
        if not (n_seen := len(self.record.seen_with_targets)):
            return []
        levels = np.array([0, 1]) if self.encoder.target.binary else np.unique(targets)
        if len(levels) > defaults.RATING_LEVELS[-1] or n_seen >= defaults.REMEMBERED_ROWS:
            return [targets]
        return [np.full_like(targets, level) for level in levels]
