"""The validation rows, from being set aside to being ready to measure on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fm_core import defaults
from fm_core.data.csr import join_rows, keep_entries
from fm_core.data.dataset import Dataset, stack
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.parsing.column_names import match_names, quoted_list
from fm_core.encoding.parsing.dates import DAY
from fm_core.errors import DataError, FMError
from fm_core.io import chunks, with_read_options
from fm_core.losses import Loss
from fm_core.solvers.forecast import Forecast, forecast_fields
from fm_core.training.context import TrainingContext
from fm_core.training.encode import ChunkEncoder, EncodedChunk
from fm_core.training.gate.champion import Champion, ChampionRows


@dataclass(frozen=True)
class Holdout:
    """Rows that were set aside.

    Attributes:
        data: The rows, encoded like the training rows.
        order: The split's number for each. Rows with near numbers may err alike.
        keys: A hash of each row's features and of how often those came before in its chunk.
        theirs: The same rows as the champion reads them, if there is one.
    """

    data: Dataset
    order: np.ndarray
    keys: np.ndarray
    theirs: ChampionRows | None

    def take(self, chosen: np.ndarray) -> "Holdout":
        theirs = self.theirs and self.theirs.take(chosen)
        return Holdout(self.data.take(chosen), self.order[chosen], self.keys[chosen], theirs)

    @staticmethod
    def join(parts: Sequence["Holdout"]) -> "Holdout":
        theirs = [part.theirs for part in parts if part.theirs]
        return Holdout(
            stack(*(part.data for part in parts)),
            np.concatenate([part.order for part in parts]),
            np.concatenate([part.keys for part in parts]),
            ChampionRows.join(theirs) if theirs else None,
        )

    def blocks(self) -> np.ndarray:
        """Number a few blocks of rows that are adjacent in `order`, with ties together."""
        ranks = np.searchsorted(np.sort(self.order), self.order)
        if len(np.unique(ranks)) < 3:  # One or two moments or groups show no spread between them.
            ranks = np.argsort(self.keys)
        return ranks * defaults.ERROR_BLOCKS // max(len(ranks), 1)


def read_validation_data(
    encoder: Encoder, context: TrainingContext, champion: Champion | None
) -> Holdout:
    """Encode the user's validation rows. Of too many, a uniform sample is kept."""
    rng, reader = np.random.default_rng(context.options.seed), ChunkEncoder(encoder, [], champion)
    required = [field.name for field in encoder.fields if field.required and not encoder.sparse]
    parts: list[Holdout] = []
    try:
        for chunk in chunks(with_read_options(context.validation_data, context.options.encoding)):
            present = match_names(required, chunk.columns)
            if chunk.n_rows and (lacking := [name for name in required if name not in present]):
                raise DataError(f"The rows lack the fields {quoted_list(lacking)}.")
            encoded: EncodedChunk = reader.encode(chunk)[1]
            order = rng.random(len(encoded.data))
            parts.append(Holdout(encoded.data, order, encoded.keys, encoded.theirs))
            if sum(len(part.data) for part in parts) > defaults.MAX_VALIDATION_ROWS:
                whole = Holdout.join(parts)
                parts = [whole.take(np.argsort(whole.order)[: defaults.MAX_VALIDATION_ROWS])]
        if not any(len(part.data) for part in parts):
            raise DataError("No row has a target.")
    except FMError as error:
        raise DataError(f"In validation_data: {error}") from error
    return Holdout.join(parts)


def as_future(
    rows: Dataset, training: Dataset, encoder: Encoder, loss: Loss, are_split_off: bool
) -> tuple[Dataset, list[Forecast]]:
    """Prepare validation rows whose dates lie past those of `training`, a sample of the others.

    Rows that were split off are known to the encoder. Their dates are encoded again, as they would
    be by a model that had never seen them.
    """
    forecasts = []
    for field in forecast_fields(encoder):
        end, moments = field.end, field.decode_values(rows.rows)
        if are_split_off:
            end = np.fmax.reduce(field.decode_values(training.rows), initial=-np.inf)
            if np.isfinite(end) and (moments > end).any():
                others = encoder.field_of[rows.rows.indices] != encoder.position(field.name)
                dates = field.encode_until(moments, end)
                rows = replace(rows, rows=join_rows(keep_entries(rows.rows, others), dates))
            is_needed = (moments // DAY > end // DAY).any() if np.isfinite(end) else False
        else:
            is_needed = np.isin(rows.rows.indices, field.forecast_features).any()
        if is_needed and (forecast := Forecast.fit(encoder, field, loss, training, end)):
            forecasts.append(forecast)
    return rows, forecasts
